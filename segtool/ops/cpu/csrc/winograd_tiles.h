// Winograd's F(M, K): the transforms along one axis that leave M + K - 1 products for M outputs.
// A term is a polynomial's value at 0, at one of some pairs of opposite points, or at infinity.
#pragma once

#include "simd.h"

namespace segtool {

template <int N>
struct Line {
  Floats at[N];
};

template <int Terms>
struct Points;

// Where 1 is among the points, a flat line has no term but that one, which goes equally to all the
// outputs. So ties stay ties, and no switch moves.
template <>
struct Points<4> {
  static constexpr float pairs[] = {1};
  SEGTOOL_INLINE static Line<4> of_input(auto d) {
    return {{d(2) - d(0), d(1) + d(2), d(2) - d(1), d(3) - d(1)}};
  }
};

// These round less than the usual 1 and 2, but unevenly on a flat line.
template <>
struct Points<6> {
  static constexpr float a = 0.70710678f, b = 2 * a, pairs[] = {a, b};
  SEGTOOL_INLINE static Line<6> of_input(auto d) {
    const Floats even_a = d(4) - 2.f * d(2), odd_a = d(3) - 2.f * d(1);
    const Floats even_b = d(4) - .5f * d(2), odd_b = d(3) - .5f * d(1);
    return {{d(0) + d(4) - 2.5f * d(2), even_a + a * odd_a, even_a - a * odd_a, even_b + b * odd_b,
             even_b - b * odd_b, d(1) + d(5) - 2.5f * d(3)}};
  }
};

// The usual points, for integers: those round so coarsely that a flat line must come out exact.
struct EvenPoints {
  static constexpr float pairs[] = {1, 2};
  SEGTOOL_INLINE static Line<6> of_input(auto d) {
    const Floats even_a = d(4) - 4.f * d(2), odd_a = d(3) - 4.f * d(1);
    const Floats even_b = d(4) - d(2), odd_b = d(3) - d(1);
    return {{even_b + 4.f * (d(0) - d(2)), even_a + odd_a, even_a - odd_a, even_b + 2.f * odd_b,
             even_b - 2.f * odd_b, d(5) - d(3) - 4.f * odd_b}};
  }
};

// Differences come first, so that those of a flat line are exactly zero.
template <>
struct Points<8> {
  static constexpr float pairs[] = {1, 2, .5f};
  SEGTOOL_INLINE static Line<8> of_input(auto d) {
    const Floats far = d(6) - d(4), near = d(4) - d(2), odd_far = d(5) - d(3),
                 odd_near = d(3) - d(1);
    const Floats even_a = far - near - 2.25f * d(4), odd_a = odd_far - odd_near - 2.25f * d(3);
    const Floats even_b = far - .25f * near, odd_b = odd_far - .25f * odd_near;
    const Floats even_c = far - 4.f * near, odd_c = odd_far - 4.f * odd_near;
    return {{d(6) - d(0) - 5.25f * near, even_a + odd_a, even_a - odd_a, even_b + 2.f * odd_b,
             even_b - 2.f * odd_b, even_c + .5f * odd_c, even_c - .5f * odd_c,
             d(7) - d(1) - 5.25f * odd_far}};
  }
};

template <int M, int K, class P = Points<M + K - 1>>
struct Transforms : P {
  static constexpr int tile = M, kernel = K, side = M + K - 1;

  SEGTOOL_INLINE static Line<side> of_filter(auto g) { return evaluate<K, true>(g); }
  SEGTOOL_INLINE static Line<M> to_output(auto m) { return combine<M, false>(m); }
  SEGTOOL_INLINE static Line<side> of_grad(auto y) { return evaluate<M, false>(y); }
  SEGTOOL_INLINE static Line<K> to_filter_grad(auto u) { return combine<K, true>(u); }

 private:
  using P::pairs;

  // The point to that power. For a filter, it is divided by its distances from the other points.
  static constexpr float factor(double point, int power, bool filter) {
    double product = 1;
    for (int i = 0; i < power; ++i) product *= point;
    if (!filter) return product;
    for (const double pair : pairs)
      product /= pair == point ? 2 * point * point : point * point - pair * pair;
    return product;
  }

  template <int N, bool Filter>
  SEGTOOL_INLINE static Line<side> evaluate(auto coefficient) {
    constexpr float at_zero = factor(0, 0, Filter);
    Line<side> terms;
    terms.at[0] = at_zero * coefficient(0), terms.at[side - 1] = coefficient(N - 1);
    unroll<side / 2 - 1>([&](auto i) SEGTOOL_LAMBDA {
      Floats halves[2];
      unroll<N>([&](auto k) SEGTOOL_LAMBDA {
        constexpr float by = factor(pairs[i], k, Filter);
        halves[k % 2] = k < 2 ? by * coefficient(k) : halves[k % 2] + by * coefficient(k);
      });
      terms.at[2 * i + 1] = halves[0] + halves[1], terms.at[2 * i + 2] = halves[0] - halves[1];
    });
    return terms;
  }

  // The transpose of `evaluate`.
  template <int N, bool Filter>
  SEGTOOL_INLINE static Line<N> combine(auto term) {
    constexpr float at_zero = factor(0, 0, Filter);
    Line<N> sums;
    sums.at[0] = at_zero * term(0), sums.at[N - 1] = term(side - 1);
    unroll<side / 2 - 1>([&](auto i) SEGTOOL_LAMBDA {
      const Floats halves[2] = {term(2 * i + 1) + term(2 * i + 2),
                                term(2 * i + 1) - term(2 * i + 2)};
      unroll<N>([&](auto k) SEGTOOL_LAMBDA {
        constexpr float by = factor(pairs[i], k, Filter);
        const bool begun = i > 0 || k == 0 || k == N - 1;
        sums.at[k] = begun ? sums.at[k] + by * halves[k % 2] : by * halves[k % 2];
      });
    });
    return sums;
  }
};

#define SEGTOOL_ALONG(name) [](auto at) SEGTOOL_LAMBDA { return T::name(at); }

// Applies f, which maps In vectors to Out, down the columns of get(y, x) and then along the rows.
// Each row of the result goes to put(y, line) as soon as it is made, which frees its registers.
template <int In, int Out>
SEGTOOL_INLINE void transform(auto get, auto f, auto put) {
  Floats half[Out][In];
  unroll<In>([&](auto x) SEGTOOL_LAMBDA {
    Floats given[In];
    unroll<In>([&](auto y) SEGTOOL_LAMBDA { given[y] = get(y, x); });
    const Line<Out> column = f([&](int y) SEGTOOL_LAMBDA { return given[y]; });
    unroll<Out>([&](auto y) SEGTOOL_LAMBDA { half[y][x] = column.at[y]; });
  });
  unroll<Out>([&](auto y)
                  SEGTOOL_LAMBDA { put(y, f([&](int x) SEGTOOL_LAMBDA { return half[y][x]; })); });
}

// The terms of a vector of a filter's outputs, `step` vectors apart.
template <class T>
SEGTOOL_INLINE void transform_filter(const Floats* taps, Floats* terms, Index step) {
  constexpr int K = T::kernel, side = T::side;
  transform<K, side>(
      [&](int y, int x) SEGTOOL_LAMBDA { return taps[K * y + x]; }, SEGTOOL_ALONG(of_filter),
      [&](int, const Line<side>& line) SEGTOOL_LAMBDA {
        unroll<side>([&](auto x) SEGTOOL_LAMBDA { *terms = line.at[x], terms += step; });
      });
}

}  // namespace segtool
