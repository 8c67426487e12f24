// A dense convolution that has a picture's few outputs. Vectors run along the pixels and channels
// under a row of the filter, which are one run of memory, and each pixel ends with a sum of lanes.
#include "filter.h"
#include "finish.h"

namespace segtool {
namespace {

template <int Outputs>
struct Dots {
  static constexpr int span = std::min(8, (kRegisters - 1 - Outputs) / Outputs);
  Floats acc[span][kFew] = {};

  SEGTOOL_INLINE void add(const float* x, Index inputs, Index length, const Floats* w) {
    const auto one = [&](Index count) SEGTOOL_LAMBDA {
      Floats weights[Outputs];
      unroll<Outputs>([&](auto o) SEGTOOL_LAMBDA { weights[o] = held(w[o]); });
      unroll<span>([&](auto p) SEGTOOL_LAMBDA {
        const Floats value = held(load_first(x + p * inputs, count));
        unroll<Outputs>([&](auto o) SEGTOOL_LAMBDA { acc[p][o] += value * weights[o]; });
      });
    };
    for (; length >= kLanes; length -= kLanes, x += kLanes, w += Outputs) one(kLanes);
    if (length) one(length);
  }
};

template <int Outputs>
void convolve(const Conv c, const float* x, const float* filter, const Finish finish) {
  constexpr int span = Dots<Outputs>::span;
  const Index k = c.kernel, pad = k / 2, length = k * c.inputs, row = c.width * c.inputs;
  const Index per_row = ceil_div(length, kLanes) * Outputs, reach = span + k - 1;
  const Scratch<Floats> weights(k * per_row);
  std::fill_n(weights.of(), k * per_row, Floats{});
  for (Index o = 0; o < Outputs; ++o)
    for (Index i = 0; i < c.inputs; ++i)
      for (Index ky = 0; ky < k; ++ky)
        for (Index kx = 0; kx < k; ++kx) {
          const size_t at = kx * c.inputs + i, tap = ky * k + kx;
          weights.of()[ky * per_row + at / kLanes * Outputs + o][at % kLanes] =
              c.transposed ? filter[(i * Outputs + o + 1) * k * k - 1 - tap]
                           : filter[(o * c.inputs + i) * k * k + tap];
        }
  const LineFinisher finisher(finish, Outputs);
  const Scratch<float> edges(k * reach * c.inputs, c.threads);
  const Scratch<float> lines((c.width + span) * Outputs + kLanes, c.threads);
  share_among(c.threads, c.batch * c.height, [&](int thread, Index task) {
    const Index y = task % c.height, inputs = c.inputs, width = c.width;
    const Index first = std::max<Index>(pad - y, 0), end = std::min(k, c.height + pad - y);
    float *edge = edges.of(thread), *line = lines.of(thread);
    Lookahead ahead(x + (task + pad + 1) * row, 1, 0, row, ceil_div(width, span));
    for (Index column = 0; column < width; column += span) {
      const Index left = column - pad;
      const float* from = x + (task - pad) * row + left * inputs;
      Index down = row;
      if (left < 0 || left + reach > width) {
        const Index lo = std::max<Index>(-left, 0) * inputs,
                    hi = std::min(reach, width - left) * inputs;
        std::fill_n(edge, k * reach * inputs, 0.f);
        for (Index ky = first; ky < end; ++ky)
          std::copy(from + ky * row + lo, from + ky * row + hi, edge + ky * reach * inputs + lo);
        from = edge, down = reach * inputs;
      }
      ahead.step();
      Dots<Outputs> dots;
      for (Index ky = first; ky < end; ++ky)
        dots.add(from + ky * down, inputs, length, weights.of() + ky * per_row);
      unroll<span>([&](auto p) SEGTOOL_LAMBDA {
        const auto& acc = dots.acc[p];
        store(line + (column + p) * Outputs, lane_sums(acc[0], acc[1], acc[2], acc[3]));
      });
    }
    finisher.put(task * width, width, [line](Index i, Index) { return load(line + i); });
  });
}

}  // namespace

void few_outputs_conv(Conv c, const float* x, const float* filter, Finish finish) {
  with_size<1, 2, 3, kFew>(c.outputs, [&](auto n) { convolve<n>(c, x, filter, finish); });
}

}  // namespace segtool
