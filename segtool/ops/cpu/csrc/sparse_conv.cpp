// Convolution of an unpooled tensor, straight from its values and switches. Each non-zero value is
// pushed out through the filter, so the zeros of unpooling and of ReLU cost nothing.
#include "filter.h"
#include "finish.h"
#include "pooled.h"
#include "threads.h"
#include "tiles.h"

namespace segtool {
namespace {

// A bit per channel marks what each unpooled pixel holds. A patch of sums slides along the row in
// registers, and takes one multiply-add per register for each bit.
template <int K>
class WideScatter {
  static constexpr int pad = K / 2;
  static constexpr int patch_rows = K == 3 ? 3 : 1;
  static constexpr int vectors = (K == 3 ? 1 : 2) * kRegisters / 16;
  static constexpr int block = vectors * kLanes;
  static constexpr int patch = patch_rows * K * vectors;
  // Input channels per pass: as many as keep their weights in L1.
  static constexpr int group = std::min(64, 36 * 1024 / (patch * kVectorBytes) / kLanes * kLanes);
  static constexpr int passes = K / patch_rows;
  // The sums have a margin, so that no patch is ever clipped.
  static constexpr int tile_rows = 64, tile_columns = 64, margin = 2 * pad;
  static constexpr int pitch = (tile_columns + 2 * margin + 1) * vectors;
  static constexpr int mask_pitch = tile_columns + 2 * pad + 2;
  static constexpr int mask_rows = tile_rows + 2 * pad + 2;

 public:
  WideScatter(const Conv& c, const Pooled& in, const Finish& finish)
      : c_(c),
        in_(in),
        finisher_(finish, c),
        groups_(ceil_div(c.inputs, group)),
        blocks_(ceil_div(c.outputs, block)),
        weights_(blocks_ * passes * c.inputs * patch),
        sums_((tile_rows + 2 * margin) * pitch, c.threads),
        masks_(groups_ * mask_rows * mask_pitch, c.threads) {}

  void run(Address filter) {
    pack(Filter<K>(c_, filter, true));
    Tiles tiles{c_.batch, c_.height, c_.width, tile_rows, tile_columns};
    tiles.divide(3 * c_.threads, 16);
    // Where tiles are still too few, threads share one's outputs.
    const Index parts = std::min(blocks_, ceil_div(c_.threads, tiles.count()));
    share_among(c_.threads, tiles.count() * parts, [&](int thread, Index i) {
      const Index part = i % parts;
      convolve(thread, tiles[i / parts], blocks_ * part / parts, blocks_ * (part + 1) / parts);
    });
  }

 private:
  Floats* weights(Index b, int pass, Index input) const {
    return weights_.of() + ((b * passes + pass) * c_.inputs + input) * patch;
  }

  void pack(const Filter<K>& filter) {
    split_among(c_.threads, blocks_ * c_.inputs, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        for (int v = 0; v < vectors; ++v) {
          const Index b = i / c_.inputs, input = i % c_.inputs;
          Floats taps[K * K];
          filter.read(b * block + v * kLanes, input, taps);
          for (int tap = 0; tap < K * K; ++tap)
            weights(b, tap / (patch_rows * K), input)[tap % (patch_rows * K) * vectors + v] =
                taps[tap];
        }
    });
  }

  // Marks the windows over rows [top, bottom) and columns [left, right); top and left are even.
  void mark(uint64_t* masks, Index n, Index top, Index bottom, Index left, Index right) const {
    const Pooled in = in_;
    for (Index y = top; y < bottom; y += 2)
      for (Index x = left; x < right; x += 2) {
        const Index window = in.window(n, y >> 1, x >> 1);
        for (Index g = 0; g < groups_; ++g) {
          uint64_t live = 0, odd = 0, lower = 0;
          unroll<group / kLanes>([&](auto v) {
            const Index c = g * group + v * kLanes;
            if (c >= in.channels) return;
            const Ints codes = in.read_switches(window, c);
            live |= uint64_t{equal_lanes(in.read(window, c), Floats{}) ^ kAllLanes} << v * kLanes;
            odd |= uint64_t{equal_lanes(codes & 1, splat<Ints>(1))} << v * kLanes;
            lower |= uint64_t{equal_lanes(codes & 2, splat<Ints>(2))} << v * kLanes;
          });
          uint64_t* at = masks + (g * mask_rows + y - top) * mask_pitch + x - left;
          at[0] = live & ~lower & ~odd, at[1] = live & ~lower & odd;
          at[mask_pitch] = live & lower & ~odd, at[mask_pitch + 1] = live & lower & odd;
        }
      }
  }

  // Pushes columns [begin, end) of one unpooled row into `sums`, the first patch's corner.
  [[gnu::noinline]] static void slide(const uint64_t* masks, const float* values, Index channels,
                                      Index begin, Index end, const Floats* weights, Floats* sums) {
    Floats acc[patch_rows][K][vectors] = {};
    const auto each = [](auto f) SEGTOOL_LAMBDA {
      unroll<patch_rows>([&](auto r) { unroll<vectors>([&](auto v) { f(r, v); }); });
    };
    for (Index x = begin; x < end; ++x, sums += vectors) {
      const float* window = values + (x >> 1) * channels;
      for (uint64_t mask = *masks++; mask; mask &= mask - 1) {
        const Index c = std::countr_zero(mask);
        const Floats value = splat<Floats>(window[c]);
        const Floats* w = opaque(weights + c * patch);
        each([&](auto r, auto v) {
          unroll<K>([&](auto k) { acc[r][k][v] += value * w[(r * K + k) * vectors + v]; });
        });
      }
      each([&](auto r, auto v) {
        sums[r * pitch + v] += acc[r][0][v];
        unroll<K - 1>([&](auto k) { acc[r][k][v] = acc[r][k + 1][v]; });
        acc[r][K - 1][v] = Floats{};
      });
    }
    each([&](auto r, auto v) {
      unroll<K - 1>([&](auto k) { sums[r * pitch + k * vectors + v] += acc[r][k][v]; });
    });
  }

  void convolve(int thread, const Tile& t, Index first_block, Index end_block) const {
    const Index top = std::max<Index>(t.y - pad, 0), left = std::max<Index>(t.x - pad, 0);
    const Index bottom = std::min(t.y + t.rows + pad, c_.height);
    const Index right = std::min(t.x + t.columns + pad, c_.width);
    uint64_t* masks = masks_.of(thread);
    mark(masks, t.n, top & ~1, bottom, left & ~1, right);
    const auto sum_at = [&](Index y, Index x) {
      return sums_.of(thread) + (y - t.y + margin) * pitch + (x - t.x + margin) * vectors;
    };
    for (Index b = first_block; b < end_block; ++b) {
      for (Index y = top - pad; y < bottom + pad; ++y)
        std::fill(sum_at(y, left - pad), sum_at(y, right + pad), Floats{});
      for (Index g = 0; g < groups_; ++g)
        for (int pass = 0; pass < passes; ++pass)
          for (Index y = top; y < bottom; ++y) {
            const Index first = y - pad + pass * patch_rows;
            if (first + patch_rows <= t.y || first >= t.y + t.rows) continue;
            slide(masks + (g * mask_rows + y - (top & ~1)) * mask_pitch + (left & 1),
                  in_.values + in_.window(t.n, y >> 1, 0) * in_.channels + g * group, in_.channels,
                  left, right, weights(b, pass, g * group), sum_at(first, left - pad));
          }
      const Finisher finisher = finisher_;
      const Index real = std::min<Index>(vectors, ceil_div(c_.outputs - b * block, kLanes));
      Floats bias[vectors];
      for (int v = 0; v < vectors; ++v) bias[v] = finisher.bias(b * block + v * kLanes);
      for (Index y = t.y; y < t.y + t.rows; ++y) {
        const Floats* sums = sum_at(y, t.x);
        const Index first = (t.n * c_.height + y) * c_.width + t.x;
        for (Index x = 0; x < t.columns; ++x)
          unroll<vectors>([&](auto v) {
            finisher.expect(first + c_.width + x, b * block + v * kLanes);
            if (v < real)
              finisher.put(first + x, b * block + v * kLanes, sums[x * vectors + v] + bias[v]);
          });
      }
    }
  }

  const Conv c_;
  const Pooled in_;
  const Finisher finisher_;
  const Index groups_, blocks_;
  Scratch<Floats> weights_, sums_;
  Scratch<uint64_t> masks_;
};

}  // namespace

void sparse_conv(Conv c, Address values, Address switches, Address filter, Finish finish) {
  if (c.kernel == 3 && c.outputs <= kFew)
    return few_outputs_sparse(c, values, switches, filter, finish);
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  with_kernel<3, 5, 7>(c.kernel, [&](auto k) { WideScatter<k>(c, in, finish).run(filter); });
}

}  // namespace segtool
