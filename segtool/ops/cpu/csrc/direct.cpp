// Dense convolutions done directly: those with a picture's few channels on one side, where general
// libraries would leave most of each vector empty, and those with large filters.
#include "filter.h"
#include "finish.h"
#include "threads.h"
#include "tiles.h"

namespace segtool {
namespace {

constexpr int kVectors = 2, kBlock = kVectors * kLanes;
constexpr int kTileRows = 16, kTileColumns = 96;

// A tile of the input, one padded plane per channel, so that every tap is at a constant offset.
template <int K>
struct Planes {
  static constexpr int pad = K / 2, pitch = kTileColumns + 2 * pad;
  using Plane = float[kTileRows + 2 * pad][pitch];
  Plane* at;

  void fill(const Conv& c, const float* x, const Tile& t) const {
    const Index begin = std::max<Index>(t.x - pad, 0);
    const Index end = std::min(t.x + t.columns + pad, c.width), step = c.inputs;
    for (Index row = 0, y = t.y - pad; row < round_up(t.rows, 2) + 2 * pad; ++row, ++y)
      for (Index channel = 0; channel < step; ++channel) {
        float* to = at[channel][row];
        std::fill_n(to, pitch, 0.f);
        if (y < 0 || y >= c.height) continue;
        const float* from = x + (t.n * c.height + y) * c.width * step + channel;
        for (Index i = begin; i < end; ++i) to[i - t.x + pad] = from[i * step];
      }
  }
};

// Calls f(output, input, place) for weights laid out [block][input][tap][vector].
template <int K, class F>
void for_each_weight(const Conv& c, const F& f) {
  for (Index b = 0; b * kBlock < c.outputs; ++b)
    for (Index input = 0; input < c.inputs; ++input)
      for (int v = 0; v < kVectors; ++v)
        f(b * kBlock + v * kLanes, input, (b * c.inputs + input) * K * K * kVectors + v);
}

template <int K>
void convolve(const Conv c, const float* x, Address filter, const Finish finish) {
  constexpr int span = kRegisters == 32 ? 6 : 2;  // Columns at a time, in two rows.
  const Index per_block = c.inputs * K * K * kVectors;
  const Scratch<Floats> weights(ceil_div(c.outputs, kBlock) * per_block);
  for_each_weight<K>(c, [&](Index output, Index input, Index place) {
    Floats taps[K * K];
    Filter<K>(c, filter).read(output, input, taps);
    for (int tap = 0; tap < K * K; ++tap) weights.of()[place + tap * kVectors] = taps[tap];
  });
  Tiles tiles{c.batch, c.height, c.width, kTileRows, kTileColumns};
  tiles.divide(4 * c.threads, 4);
  const Scratch<typename Planes<K>::Plane> room(c.inputs, c.threads);
  share_among(c.threads, tiles.count(), [&](int thread, Index task) {
    const Tile t = tiles[task];
    const Finisher finisher(finish, c);
    const Planes<K> planes{room.of(thread)};
    planes.fill(c, x, t);
    for (Index first = 0; first < c.outputs; first += kBlock)
      for (Index row = 0; row < t.rows; row += 2) {
        const Floats bias[kVectors] = {finisher.bias(first), finisher.bias(first + kLanes)};
        for (Index column = 0; column < t.columns; column += span) {
          const Index next = finisher.window(t.n, t.y + row, t.x + column + span).corner;
          unroll<2 * span * kVectors>([&](auto i) {
            constexpr int p = i / kVectors;
            finisher.expect(next + p / span * c.width + p % span, first + i % kVectors * kLanes);
          });
          Floats acc[2 * span][kVectors];
          unroll<2 * span>([&](auto p) { acc[p][0] = bias[0], acc[p][1] = bias[1]; });
          const Floats* w = weights.of() + first / kBlock * per_block;
          for (Index input = 0; input < c.inputs; ++input)
#pragma GCC unroll 1
            for (int ky = 0; ky < K; ++ky) {
              const float* from = &planes.at[input][row + ky][column];
              unroll<K>([&](auto kx) {
                const Floats w0 = held(w[0]), w1 = held(w[1]);
                w += kVectors;
                from = opaque(from);
                unroll<2 * span>([&](auto p) {
                  const Floats value =
                      held(splat<Floats>(from[p / span * planes.pitch + p % span + kx]));
                  acc[p][0] += value * w0, acc[p][1] += value * w1;
                });
              });
            }
          unroll<span / 2 * kVectors>([&](auto j) SEGTOOL_LAMBDA {
            constexpr int i = j / kVectors * 2, v = j % kVectors;
            if (column + i >= t.columns || first + v * kLanes >= c.outputs) return;
            const Floats four[4] = {acc[i][v], acc[i + 1][v], acc[span + i][v],
                                    acc[span + i + 1][v]};
            finisher.put_window(finisher.window(t.n, t.y + row, t.x + column + i),
                                first + v * kLanes, four);
          });
        }
      }
  });
}

template <int K>
void correlate(const Conv c, const float* x, const float* grad, Address grad_filter) {
  constexpr int rows = K == 3 && kRegisters == 32 ? 3 : 1;  // Of the filter, at a time.
  const Index per_block = c.inputs * K * K * kVectors;
  const PartialSums<Floats> sums(ceil_div(c.outputs, kBlock) * per_block, c.threads, c.threads);
  Tiles tiles{c.batch, c.height, c.width, kTileRows, kTileColumns};
  tiles.divide(4 * c.threads, 4);
  const Scratch<typename Planes<K>::Plane> room(c.inputs, c.threads);
  split_among(c.threads, tiles.count(), [&](int thread, Index begin, Index end) {
    const Planes<K> planes{room.of(thread)};
    Floats line[kTileColumns][kVectors];
    for (Index task = begin; task < end; ++task) {
      const Tile t = tiles[task];
      planes.fill(c, x, t);
      for (Index row = 0; row < t.rows; ++row)
        for (Index first = 0; first < c.outputs; first += kBlock) {
          const float* g = grad + ((t.n * c.height + t.y + row) * c.width + t.x) * c.outputs;
          for (Index i = 0; i < t.columns; ++i)
            for (Index v = 0, at = first; v < kVectors; ++v, at += kLanes)
              line[i][v] = load_first(g + i * c.outputs + at, c.outputs - at);
          Floats* sum = sums.of(thread) + first / kBlock * per_block;
          for (Index input = 0; input < c.inputs; ++input)
            for (int ky = 0; ky < K; ky += rows, sum += rows * K * kVectors) {
              Floats acc[rows * K][kVectors] = {};
              const float* from = planes.at[input][row + ky];
              for (Index i = 0; i < t.columns; ++i, ++from) {
                from = opaque(from);
                unroll<rows * K>([&](auto tap) {
                  const Floats value = held(splat<Floats>(from[tap / K * planes.pitch + tap % K]));
                  acc[tap][0] += value * line[i][0], acc[tap][1] += value * line[i][1];
                });
              }
              unroll<rows * K * kVectors>(
                  [&](auto i) { sum[i] += acc[i / kVectors][i % kVectors]; });
            }
        }
    }
  });
  const Floats* total = sums.total();
  for_each_weight<K>(c, [&](Index output, Index input, Index place) {
    Floats taps[K * K];
    for (int tap = 0; tap < K * K; ++tap) taps[tap] = total[place + tap * kVectors];
    Filter<K>(c, grad_filter).write(output, input, taps);
  });
}

// Vectors run along the input channels, and each pixel ends with a sum across lanes.
template <int Outputs>
void convolve_few_outputs(const Conv c, const float* x, const float* filter, const Finish finish) {
  constexpr int span = kRegisters / 8;
  const Index vectors = ceil_div(c.inputs, kLanes), taps = c.kernel * c.kernel, pad = c.kernel / 2;
  const Scratch<Floats> weights(taps * vectors * Outputs);
  std::fill_n(weights.of(), taps * vectors * Outputs, Floats{});
  for (Index o = 0; o < c.outputs; ++o)
    for (Index i = 0; i < c.inputs; ++i)
      for (Index tap = 0; tap < taps; ++tap)
        weights.of()[(tap * vectors + i / kLanes) * Outputs + o][i % kLanes] =
            c.transposed ? filter[(i * c.outputs + o + 1) * taps - 1 - tap]
                         : filter[(o * c.inputs + i) * taps + tap];
  const Scratch<float> zeros(c.inputs);
  std::fill_n(zeros.of(), c.inputs, 0.f);
  split_among(c.threads, c.batch * c.height, [&](int, Index begin, Index end) {
    const Finisher finisher(finish, c);
    const Floats bias = finisher.bias(0);
    for (Index row = begin; row < end; ++row) {
      const Index y = row % c.height;
      for (Index column = 0; column < c.width; column += span) {
        Floats acc[span][kFew] = {};
        for (Index ky = std::max<Index>(pad - y, 0); ky < std::min(c.kernel, c.height + pad - y);
             ++ky)
          for (Index kx = 0; kx < c.kernel; ++kx) {
            const float* pixel[span];
            unroll<span>([&](auto p) {
              const Index at = column + p + kx - pad;
              const bool real = size_t(at) < size_t(c.width);
              pixel[p] = real ? x + ((row + ky - pad) * c.width + at) * c.inputs : zeros.of();
            });
            const Floats* w = weights.of() + (ky * c.kernel + kx) * vectors * Outputs;
            for (Index i = 0; i < c.inputs; i += kLanes, w += Outputs)
              unroll<span>([&](auto p) {
                const Floats value = held(load_first(pixel[p] + i, c.inputs - i));
                unroll<Outputs>([&](auto o) { acc[p][o] += value * w[o]; });
              });
          }
        unroll<span>([&](auto p) {
          if (column + p >= c.width) return;
          const auto sums = lane_sums(acc[p][0], acc[p][1], acc[p][2], acc[p][3]);
          finisher.put(row * c.width + column + p, 0,
                       Floats{sums[0], sums[1], sums[2], sums[3]} + bias);
        });
      }
    }
  });
}

}  // namespace

void direct_conv(Conv c, Address x, Address filter, Finish finish) {
  with_kernel<1, 3, 5, 7>(c.kernel,
                          [&](auto k) { convolve<k>(c, (const float*)x, filter, finish); });
}

void direct_filter_grad(Conv c, Address x, Address grad, Address grad_filter) {
  with_kernel<1, 3, 5, 7>(
      c.kernel, [&](auto k) { correlate<k>(c, (const float*)x, (const float*)grad, grad_filter); });
}

void few_outputs_conv(Conv c, Address x, Address filter, Finish finish) {
  const auto run = c.outputs == 1   ? convolve_few_outputs<1>
                   : c.outputs <= 3 ? convolve_few_outputs<3>
                                    : convolve_few_outputs<kFew>;
  run(c, (const float*)x, (const float*)filter, finish);
}

}  // namespace segtool
