// Winograd's F(M, 3): the transforms along one axis that leave M + 2 products for M outputs.
#pragma once

#include "simd.h"

namespace segtool {

template <int N>
struct Line {
  Floats at[N];
};

template <int M>
struct Transforms;

// This one is exact on a flat area, so ties stay ties and no switch moves.
template <>
struct Transforms<2> {
  SEGTOOL_INLINE static Line<4> of_input(auto d) {
    return {{d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3)}};
  }
  SEGTOOL_INLINE static Line<4> of_filter(auto g) {
    const Floats ends = g(0) + g(2);
    return {{g(0), (ends + g(1)) * .5f, (ends - g(1)) * .5f, g(2)}};
  }
  SEGTOOL_INLINE static Line<2> to_output(auto m) {
    return {{m(0) + m(1) + m(2), m(1) - m(2) - m(3)}};
  }
  SEGTOOL_INLINE static Line<4> of_grad(auto y) {
    return {{y(0), y(0) + y(1), y(0) - y(1), -y(1)}};
  }
  SEGTOOL_INLINE static Line<3> to_filter_grad(auto u) {
    const Floats middle = (u(1) + u(2)) * .5f;
    return {{u(0) + middle, (u(1) - u(2)) * .5f, middle + u(3)}};
  }
};

// From the points 0, +-a, +-b and infinity, which round less than the usual 1 and 2.
template <>
struct Transforms<4> {
  static constexpr float a = 0.70710678f, b = 2 * a, for_a = -1 / 1.5f, for_b = 1 / 6.f;

  SEGTOOL_INLINE static Line<6> of_input(auto d) {
    const Floats even_a = d(4) - 2.f * d(2), odd_a = d(3) - 2.f * d(1);
    const Floats even_b = d(4) - .5f * d(2), odd_b = d(3) - .5f * d(1);
    return {{d(0) + d(4) - 2.5f * d(2), even_a + a * odd_a, even_a - a * odd_a, even_b + b * odd_b,
             even_b - b * odd_b, d(1) + d(5) - 2.5f * d(3)}};
  }
  SEGTOOL_INLINE static Line<6> of_filter(auto g) {
    const Floats even_a = (g(0) + .5f * g(2)) * for_a, even_b = (g(0) + 2.f * g(2)) * for_b;
    const Floats odd_a = g(1) * (a * for_a), odd_b = g(1) * (b * for_b);
    return {{g(0), even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, g(2)}};
  }
  SEGTOOL_INLINE static Line<4> to_output(auto m) {
    const Floats even_a = m(1) + m(2), odd_a = m(1) - m(2);
    const Floats even_b = m(3) + m(4), odd_b = m(3) - m(4);
    return {{m(0) + even_a + even_b, a * odd_a + b * odd_b, .5f * even_a + 2.f * even_b,
             m(5) + a / 2 * odd_a + 2 * b * odd_b}};
  }
  SEGTOOL_INLINE static Line<6> of_grad(auto y) {
    const Floats even_a = y(0) + .5f * y(2), odd_a = y(1) + .5f * y(3);
    const Floats even_b = y(0) + 2.f * y(2), odd_b = y(1) + 2.f * y(3);
    return {{y(0), even_a + a * odd_a, even_a - a * odd_a, even_b + b * odd_b, even_b - b * odd_b,
             y(3)}};
  }
  SEGTOOL_INLINE static Line<3> to_filter_grad(auto u) {
    const Floats even_a = (u(1) + u(2)) * for_a, even_b = (u(3) + u(4)) * for_b;
    return {{u(0) + even_a + even_b, (u(1) - u(2)) * (a * for_a) + (u(3) - u(4)) * (b * for_b),
             u(5) + .5f * even_a + 2.f * even_b}};
  }
};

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

}  // namespace segtool
