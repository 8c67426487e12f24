// Dense 3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplications per pooling window, not 36.
// Larger tiles would save more, but round a flat area unevenly and so move its switches.
#include "filter.h"
#include "finish.h"
#include "threads.h"

namespace segtool {
namespace {

constexpr int kVectors = 2, kBlock = kVectors * kLanes;  // Output channels per product.
constexpr int kRows = kRegisters == 32 ? 12 : 6;         // Windows per product.

// Applies f, which maps In vectors to Out, down the columns and then along the rows.
template <int In, int Out, class F>
SEGTOOL_INLINE void transform(const Floats (&in)[In * In], Floats (&out)[Out * Out], F f) {
  Floats half[Out * In];
  unroll<In>([&](auto x) {
    const auto column = f([&](int y) { return in[y * In + x]; });
    unroll<Out>([&](auto y) { half[y * In + x] = column.at[y]; });
  });
  unroll<Out>([&](auto y) {
    const auto row = f([&](int x) { return half[y * In + x]; });
    unroll<Out>([&](auto x) { out[y * Out + x] = row.at[x]; });
  });
}

template <int N>
struct Line {
  Floats at[N];
};

constexpr auto of_input = [](auto d) {
  return Line<4>{{d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3)}};
};
constexpr auto of_filter = [](auto g) {
  const Floats ends = g(0) + g(2);
  return Line<4>{{g(0), (ends + g(1)) * .5f, (ends - g(1)) * .5f, g(2)}};
};
constexpr auto to_output = [](auto m) { return Line<2>{{m(0) + m(1) + m(2), m(1) - m(2) - m(3)}}; };
constexpr auto of_grad = [](auto y) { return Line<4>{{y(0), y(0) + y(1), y(0) - y(1), -y(1)}}; };
constexpr auto to_filter_grad = [](auto u) {
  const Floats middle = (u(1) + u(2)) * .5f;
  return Line<3>{{u(0) + middle, (u(1) - u(2)) * .5f, middle + u(3)}};
};

// The corner of a 2x2 window. Windows are numbered through the whole batch.
struct Cursor {
  Cursor(const Conv& c, Index window) : height(c.height), width(c.width) {
    const Index across = ceil_div(width, 2), down = ceil_div(height, 2);
    n = window / across / down, y = window / across % down * 2, x = window % across * 2;
  }
  void advance() {
    if ((x += 2) < width) return;
    x = 0;
    if ((y += 2) >= height) y = 0, ++n;
  }
  Index height, width, n, y, x;
};

// Transforms the Side x Side patches around `count` windows. Term t of window w and channel vector
// v goes to out[t * term_step + w * window_step + place(v)].
template <int Side, class F, class Place>
void transform_patches(const float* image, Index channels, Index vectors, Cursor at, Index count,
                       F f, Floats* out, Index term_step, Index window_step, Place place) {
  constexpr int pad = Side / 2 - 1;
  const Index row = at.width * channels;
  for (Index w = 0; w < count; ++w, at.advance()) {
    const Index top = at.y - pad, left = at.x - pad;
    const float* corner = image + (at.n * at.height + top) * row + left * channels;
    const bool inside = top >= 0 && left >= 0 && top + Side <= at.height && left + Side <= at.width;
    for (Index v = 0; v < vectors; ++v) {
      const Index rest = channels - v * kLanes;
      Floats patch[Side * Side], terms[16];
      const auto address = [&](int i) {
        return corner + i / Side * row + i % Side * channels + v * kLanes;
      };
      if (inside && rest >= kLanes) {
        unroll<Side * Side>([&](auto i) { patch[i] = load(address(i)); });
      } else {
        unroll<Side * Side>([&](auto i) {
          const Index y = top + i / Side, x = left + i % Side;
          const bool real = y >= 0 && y < at.height && x >= 0 && x < at.width;
          patch[i] = real ? load_first(address(i), rest) : Floats{};
        });
      }
      transform<Side, 4>(patch, terms, f);
      Floats* to = out + w * window_step + place(v);
      unroll<16>([&](auto t) { to[t * term_step] = terms[t]; });
    }
  }
}

// acc[r] += a[r * RowStep] * b, for Rows rows.
template <int Rows, int RowStep>
SEGTOOL_INLINE void add_products(Floats (&acc)[Rows][kVectors], const float* a, const Floats* b) {
  const Floats b0 = held(b[0]), b1 = held(b[1]);
  unroll<Rows>([&](auto r) {
    const Floats value = held(splat<Floats>(a[r * RowStep]));
    acc[r][0] += value * b0;
    acc[r][1] += value * b1;
  });
}

// One term of kRows windows times the filter's, summed over all input channels.
[[gnu::noinline]] void multiply(const Floats* inputs, Index vectors, Index vector_step,
                                const Floats* weights, Floats* out) {
  Floats acc[kRows][kVectors] = {};
  for (Index v = 0; v < vectors; ++v, inputs += vector_step)
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane, weights += kVectors) {
      __builtin_prefetch(weights + 16 * kVectors);
      __builtin_prefetch(weights + 16 * kVectors + 1);
      add_products<kRows, kLanes>(acc, (const float*)inputs + lane, weights);
    }
  unroll<kRows * kVectors>([&](auto i) { out[i] = acc[i / kVectors][i % kVectors]; });
}

// One term of a vector of input channels times the gradient's, summed over `count` windows.
[[gnu::noinline]] void correlate(const Floats* inputs, const Floats* grads, Index count,
                                 Floats* sums) {
  constexpr int rows = std::min(kLanes, kRegisters / 4);
  for (int first = 0; first < kLanes; first += rows, sums += rows * kVectors) {
    Floats acc[rows][kVectors] = {};
    for (Index w = 0; w < count; ++w)
      add_products<rows, 1>(acc, (const float*)(inputs + w) + first, grads + w * kVectors);
    unroll<rows * kVectors>([&](auto i) { sums[i] += acc[i / kVectors][i % kVectors]; });
  }
}

// The transformed filter is [block of outputs][term][input][vector].
struct Shape {
  explicit Shape(const Conv& c)
      : vectors(ceil_div(c.inputs, kLanes)),
        depth(vectors * kLanes),
        blocks(ceil_div(c.outputs, kBlock)),
        weights(blocks * 16 * depth * kVectors),
        windows(c.batch * ceil_div(c.height, 2) * ceil_div(c.width, 2)) {}

  Index weight(Index block, int term, Index input) const {
    return ((block * 16 + term) * depth + input) * kVectors;
  }
  template <class F>
  void for_each_weight(Index threads, const F& f) const {
    split_among(threads, blocks * depth, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        for (int v = 0; v < kVectors; ++v)
          f(i / depth * kBlock + v * kLanes, i % depth, weight(i / depth, 0, i % depth) + v);
    });
  }

  Index vectors, depth, blocks, weights, windows;
};

}  // namespace

void winograd_conv(Conv c, Address x, Address filter, Finish finish) {
  const Shape s(c);
  const Scratch<Floats> weights(s.weights);
  s.for_each_weight(c.threads, [&](Index output, Index input, Index at) {
    Floats taps[9], terms[16];
    Filter<3>(c, filter).read(output, input, taps);
    transform<3, 4>(taps, terms, of_filter);
    for (int t = 0; t < 16; ++t) weights.of()[at + s.weight(0, t, 0)] = terms[t];
  });

  // While the filter fits L2, short runs keep the terms in L1. Beyond that, long ones reuse it.
  const Index longest = s.weights * kVectorBytes <= 600 * 1024 ? 12 : 72;
  const Index tasks = round_up(ceil_div(s.windows, longest), c.threads);
  const Index run = round_up(ceil_div(s.windows, tasks), kRows);
  // One vector more, so that the 16 terms do not share a cache set.
  const Index input_step = s.vectors * run + 1, product_step = run * kVectors + 1;
  const Scratch<Floats> all_inputs(16 * input_step, c.threads);
  const Scratch<Floats> all_products(16 * product_step, c.threads);
  split_among(c.threads, ceil_div(s.windows, run), [&](int thread, Index begin, Index end) {
    Floats *inputs = all_inputs.of(thread), *products = all_products.of(thread);
    std::fill_n(inputs, 16 * input_step, Floats{});
    const Finisher finisher(finish, c);
    for (Index first = begin * run; first < end * run; first += run) {
      const Index count = std::min(run, s.windows - first);
      const Cursor start(c, first);
      transform_patches<4>((const float*)x, c.inputs, s.vectors, start, count, of_input, inputs,
                           input_step, 1, [&](Index v) { return v * run; });
      for (Index b = 0; b < s.blocks; ++b) {
        for (int t = 0; t < 16; ++t)
          for (Index w = 0; w < count; w += kRows)
            multiply(inputs + t * input_step + w, s.vectors, run, weights.of() + s.weight(b, t, 0),
                     products + t * product_step + w * kVectors);
        Cursor at = start;
        for (Index w = 0; w < count; ++w, at.advance())
          for (Index v = 0, output = b * kBlock; v < kVectors && output < c.outputs;
               ++v, output += kLanes) {
            Floats terms[16], window[4];
            unroll<16>([&](auto t) { terms[t] = products[t * product_step + w * kVectors + v]; });
            terms[5] += finisher.bias(output);  // This term reaches all four pixels.
            transform<4, 2>(terms, window, to_output);
            finisher.put_window(finisher.window(at.n, at.y, at.x), output, window);
          }
      }
    }
  });
}

void winograd_filter_grad(Conv c, Address x, Address grad, Address grad_filter) {
  constexpr Index run = 64;
  const Shape s(c);
  const Index input_step = s.vectors * run + 1, grad_step = s.blocks * kVectors * run + 1;
  const Scratch<Floats> all_inputs(16 * input_step, c.threads);
  const Scratch<Floats> all_grads(16 * grad_step, c.threads);
  const PartialSums<Floats> sums(s.weights, c.threads);
  split_among(c.threads, s.windows, [&](int thread, Index begin, Index end) {
    Floats *inputs = all_inputs.of(thread), *grads = all_grads.of(thread);
    for (Index first = begin; first < end; first += run) {
      const Index count = std::min(run, end - first);
      const Cursor start(c, first);
      transform_patches<4>((const float*)x, c.inputs, s.vectors, start, count, of_input, inputs,
                           input_step, 1, [&](Index v) { return v * run; });
      transform_patches<2>((const float*)grad, c.outputs, s.blocks * kVectors, start, count,
                           of_grad, grads, grad_step, kVectors,
                           [&](Index v) { return v / kVectors * run * kVectors + v % kVectors; });
      for (int t = 0; t < 16; ++t)
        for (Index b = 0; b < s.blocks; ++b)
          for (Index v = 0; v < s.vectors; ++v)
            correlate(inputs + t * input_step + v * run, grads + t * grad_step + b * run * kVectors,
                      count, sums.of(thread) + s.weight(b, t, v * kLanes));
    }
  });
  const Floats* total = sums.total();
  s.for_each_weight(c.threads, [&](Index output, Index input, Index at) {
    if (input >= c.inputs) return;
    Floats terms[16], taps[9];
    for (int t = 0; t < 16; ++t) terms[t] = total[at + s.weight(0, t, 0)];
    transform<4, 3>(terms, taps, to_filter_grad);
    Filter<3>(c, grad_filter).write(output, input, taps);
  });
}

}  // namespace segtool
