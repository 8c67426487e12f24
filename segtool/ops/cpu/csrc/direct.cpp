// Dense convolutions of a picture's few channels, done directly, and their filters' gradients.
#include "filter.h"
#include "finish.h"
#include "products.h"
#include "threads.h"
#include "tiles.h"

namespace segtool {
namespace {

constexpr int kVectors = 2, kBlock = kVectors * kLanes;
constexpr int kTileRows = 16, kTileColumns = 96, kSpan = kProductRows;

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

// The sums of kSpan pixels in a row.
template <int K>
[[gnu::noinline]] void sum_row(const float* corner, Index inputs, const Floats* w, Floats* sums) {
  Floats acc[kSpan][kVectors] = {};
  for (Index input = 0; input < inputs; ++input, corner += sizeof(typename Planes<K>::Plane) / 4)
#pragma GCC unroll 1
    for (int ky = 0; ky < K; ++ky) {
      const float* from = corner + ky * Planes<K>::pitch;
      unroll<K>([&](auto kx) SEGTOOL_LAMBDA {
        from = opaque(from);
        add_products<kSpan, 1>(acc, from + kx, w);
        w += kVectors;
      });
    }
  unroll<kSpan * kVectors>([&](auto i) { sums[i] = acc[i / kVectors][i % kVectors]; });
}

template <int K>
void convolve(const Conv c, const float* x, const float* filter, const Finish finish) {
  const Index per_block = c.inputs * K * K * kVectors;
  const Scratch<Floats> weights(ceil_div(c.outputs, kBlock) * per_block);
  for_each_weight<K>(c, [&](Index output, Index input, Index place) {
    Floats taps[K * K];
    Filter<K>(c, filter).read(output, input, taps);
    for (int tap = 0; tap < K * K; ++tap) weights.of()[place + tap * kVectors] = taps[tap];
  });
  Tiles tiles{c.batch, c.height, c.width, kTileRows, kTileColumns};
  tiles.divide(4 * c.threads, 2);
  const Scratch<typename Planes<K>::Plane> room(c.inputs, c.threads);
  share_among(c.threads, tiles.count(), [&](int thread, Index task) {
    const Tile t = tiles[task];
    const Planes<K> planes{room.of(thread)};
    planes.fill(c, x, t);
    Floats sums[2][kTileColumns][kVectors];
    for (Index first = 0; first < c.outputs; first += kBlock)
      for (Index row = 0; row < t.rows; row += 2) {
        for (Index y = 0; y < 2; ++y)
          for (Index column = 0; column < t.columns; column += kSpan)
            sum_row<K>(&planes.at[0][row + y][column], c.inputs,
                       weights.of() + first / kBlock * per_block, sums[y][column]);
        for (Index v = 0; v < kVectors && first + v * kLanes < c.outputs; ++v) {
          const Finisher finisher(finish, c, first + v * kLanes);
          for (Index i = 0; i < t.columns; i += 2)
            finisher.put_window(
                Place(c.height, c.width, t.n, t.y + row, t.x + i),
                {sums[0][i][v], sums[0][i + 1][v], sums[1][i][v], sums[1][i + 1][v]});
        }
      }
  });
}

template <int K>
void correlate(const Conv c, const float* x, const float* grad, float* grad_filter) {
  constexpr int rows = K == 3 && kRegisters == 32 ? 3 : 1;  // Of the filter, at a time.
  const Index per_block = c.inputs * K * K * kVectors;
  const PartialSums<Floats> sums(ceil_div(c.outputs, kBlock) * per_block, c.threads);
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

}  // namespace

void direct_conv(Conv c, const float* x, const float* filter, Finish finish) {
  with_size<1, 5, 7>(c.kernel, [&](auto k) { convolve<k>(c, x, filter, finish); });
}

void direct_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter) {
  with_size<1, 3, 5, 7>(c.kernel, [&](auto k) { correlate<k>(c, x, grad, grad_filter); });
}

}  // namespace segtool
