// Convolution of an unpooled tensor, straight from its values and switches. Each non-zero value is
// pushed out through the filter, so the zeros of unpooling and of ReLU cost nothing.
#include "filter.h"
#include "finish.h"
#include "pooled.h"
#include "tiles.h"

namespace segtool {
namespace {

// A row of the output is made from the K rows of input around it, a group of channels at a time.
// One word has a bit for each value that a column of those rows holds. K sums slide along the row
// in registers, and each takes a multiply-add for each bit.
template <int K, int Vectors>
class WideScatter {
  static constexpr int pad = K / 2, block = Vectors * kLanes, patch = K * Vectors;
  // As many channels as fit the word, and keep their weights in a 32 kB L1.
  static constexpr int group = K == 3 ? 16 : kLanes == 16 ? 4 : 8, bits = K * group;
  static constexpr int tile_rows = 16, tile_columns = K == 3 ? 64 : 192;
  static constexpr int margin = round_up(pad, 2);  // Even, so that it takes whole windows.
  static constexpr int reach_rows = tile_rows + 2 * margin, reach = tile_columns + 2 * margin;

  using Marks = uint16_t[reach_rows][reach];  // For one group, a bit per channel.
  using Sums = Floats[reach][Vectors];
  struct Room {
    Sums sums[tile_rows], zeros;
    uint64_t words[reach];
    // For each column of windows. From any row on, they are in the order of a word's bits.
    alignas(64) float values[reach / 2][reach_rows + 1][group];
  };

 public:
  WideScatter(const Conv& c, const Pooled& in, const Finish& finish)
      : c_(c),
        in_(in),
        finish_(finish),
        groups_(ceil_div(c.inputs, group)),
        blocks_(ceil_div(c.outputs, block)),
        weights_(blocks_ * groups_ * bits * patch),
        rooms_(1, c.threads),
        marks_(round_up(groups_, 16 / group), c.threads) {}

  void run(const float* filter) {
    pack(Filter<K>(c_, filter, true));
    Tiles tiles{c_.batch, c_.height, c_.width, tile_rows, tile_columns};
    tiles.divide(ceil_div(3 * c_.threads, blocks_), 2);
    // Where tiles are still too few, threads share one's outputs.
    const Index parts = std::min(blocks_, ceil_div(3 * c_.threads, tiles.count()));
    share_among(c_.threads, tiles.count() * parts, [&](int thread, Index i) {
      const Index part = i / tiles.count();
      convolve(thread, tiles[i % tiles.count()], blocks_ * part / parts,
               blocks_ * (part + 1) / parts);
    });
  }

 private:
  Floats* weights(Index b, Index g) const {
    return weights_.of() + (b * groups_ + g) * bits * patch;
  }

  void pack(const Filter<K>& filter) {
    const int threads = threads_for(c_.outputs * c_.inputs * K * K);
    split_among(threads, blocks_ * c_.inputs, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        for (int v = 0; v < Vectors; ++v) {
          const Index b = i / c_.inputs, input = i % c_.inputs;
          Floats taps[K * K], *first = weights(b, input / group) + input % group * patch + v;
          filter.read(b * block + v * kLanes, input, taps);
          for (int tap = 0; tap < K * K; ++tap)
            first[(K - 1 - tap / K) * group * patch + tap % K * Vectors] = taps[tap];
        }
    });
  }

  // Marks the tile and its margin.
  void mark(Marks* marks, const Tile& t) const {
    const Pooled in = in_;
    for (Index y = 0; y < t.rows + 2 * margin; y += 2)
      for (Index x = 0; x < t.columns + 2 * margin; x += 2) {
        const Index row = (t.y + y - margin) >> 1, column = (t.x + x - margin) >> 1;
        const bool real = size_t(row) < size_t(in.height) && size_t(column) < size_t(in.width);
        // Only a damaged switch names a pixel beyond the edge.
        const unsigned has_right = 2 * column + 1 < c_.width ? ~0u : 0;
        const unsigned has_lower = 2 * row + 1 < c_.height ? ~0u : 0;
        const Index window = in.window(t.n, row, column);
        Marks* to = marks;
        for (Index first = 0; first < in.channels; first += 16) {
          unsigned live = 0, right = 0, lower = 0;
          unroll<16 / kLanes>([&](auto v) SEGTOOL_LAMBDA {
            const Index c = first + v * kLanes;
            if (!real || c >= in.channels) return;
            const Ints codes = in.read_switches(window, c);
            live |= (equal_lanes(in.read(window, c), Floats{}) ^ kAllLanes) << v * kLanes;
            right |= true_lanes(codes << 31) << v * kLanes, lower |= true_lanes(codes << 30)
                                                                     << v * kLanes;
          });
          const unsigned four[4] = {~lower & ~right, ~lower & right & has_right,
                                    lower & ~right & has_lower,
                                    lower & right & has_right & has_lower};
          unroll<16 / group>([&](auto g) SEGTOOL_LAMBDA {
            unroll<4>([&](auto p) SEGTOOL_LAMBDA {
              (*to)[y + p / 2][x + p % 2] = (live & four[p]) >> g * group & ((1 << group) - 1);
            });
            ++to;
          });
        }
      }
  }

  // Lays out the values of group g that the tile is made from.
  void gather(Room& room, const Tile& t, Index g) const {
    const Index channels = in_.channels, count = std::min<Index>(group, channels - g * group);
    const Index left = (t.x - margin) >> 1, begin = std::max<Index>(-left, 0);
    const Index end = std::min(ceil_div(t.columns, 2) + margin, in_.width - left);
    using Piece = Vec<float, std::min(group, kLanes)>;
    const auto copy = [&](auto read) SEGTOOL_LAMBDA {
      for (Index y = 0; y < t.rows + 2 * margin; y += 2) {
        const Index row = std::clamp<Index>((t.y + y - margin) >> 1, 0, in_.height - 1);
        const float* from = in_.values + in_.window(t.n, row, left) * channels + g * group;
        for (Index i = begin; i < end; ++i)
          unroll<group / kCount<Piece>>([&](auto j) SEGTOOL_LAMBDA {
            constexpr int c = j * kCount<Piece>;
            const Piece piece = read(from + i * channels + c, c);
            store(room.values[i][y] + c, piece), store(room.values[i][y + 1] + c, piece);
          });
      }
    };
    if (count == group) copy([](const float* p, int) { return load<Piece>(p); });
    else copy([count](const float* p, int c) { return load_part<Piece>(p, 0, count - c); });
  }

  // Sums that are finished at column x of the marks are those of `pad` columns before it.
  [[gnu::noinline]] static void slide(const Room& room, Index y, Index end, const Floats* weights,
                                      const Sums& before, Sums& after, const float* out,
                                      const float* skip, Index step) {
    Floats acc[K][Vectors] = {};
    for (Index x = margin - pad; x < end; ++x, out += step, skip += step) {
      for (int line = 0; line < block; line += 16) read_ahead(out + line), read_ahead(skip + line);
      const float* values = (const float*)&room.values[x >> 1] + (y + margin - pad) * group;
      for (uint64_t word = room.words[x]; word; word &= word - 1) {
        const uint64_t bit = std::countr_zero(word);
        const Floats value = splat<Floats>(values[bit]), *w = opaque(weights + bit * patch);
        unroll<patch>([&](auto i)
                          SEGTOOL_LAMBDA { acc[i / Vectors][i % Vectors] += value * w[i]; });
      }
      unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA {
        after[x][v] = before[x][v] + acc[0][v];
        unroll<K - 1>([&](auto k) SEGTOOL_LAMBDA { acc[k][v] = acc[k + 1][v]; });
        acc[K - 1][v] = Floats{};
      });
    }
  }

  void convolve(int thread, const Tile& t, Index first_block, Index end_block) const {
    Room& room = *rooms_.of(thread);
    const Marks* marks = marks_.of(thread);
    const Index end = t.columns + margin + pad;
    mark(marks_.of(thread), t);
    std::fill_n(room.zeros[0], end * Vectors, Floats{});
    for (Index b = first_block; b < end_block; ++b)
      for (Index g = 0; g < groups_; ++g) {
        gather(room, t, g);
        std::fill_n(room.words, end, 0);
        for (Index y = -2 * pad; y < t.rows; ++y) {
          const uint16_t* newest = marks[g][y + margin + pad];
          for (Index x = 0; x < end; ++x)
            room.words[x] = room.words[x] >> group | uint64_t{newest[x]} << (bits - group);
          if (y < 0) continue;
          const bool last = g == groups_ - 1;
          const Index pixel = (t.n * c_.height + t.y + y) * c_.width + t.x;
          const Index at = pixel * c_.outputs + b * block;
          Sums& sums = room.sums[groups_ > 1 ? y : 0];
          slide(room, y, end, weights(b, g), g ? sums : room.zeros, sums, finish_.out + at,
                (finish_.skip ? finish_.skip : finish_.out) + at, last ? c_.outputs : 0);
          for (Index v = 0; last && v < Vectors && b * block + v * kLanes < c_.outputs; ++v) {
            const Finisher finisher(finish_, c_.outputs, c_.width, b * block + v * kLanes);
            for (Index x = 0, count = t.columns; x < count; ++x)
              finisher.put(pixel + x, sums[x + margin + pad][v]);
          }
        }
      }
  }

  const Conv c_;
  const Pooled in_;
  const Finish finish_;
  const Index groups_, blocks_;
  Scratch<Floats> weights_;
  Scratch<Room> rooms_;
  Scratch<Marks> marks_;
};

}  // namespace

void sparse_conv(Conv c, const float* values, const uint8_t* switches, const float* filter,
                 Finish finish) {
  if (c.kernel == 3 && c.outputs <= kFew)
    return few_outputs_sparse(c, values, switches, filter, finish);
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  if (c.kernel == 3 && c.outputs > 2 * kLanes) return WideScatter<3, 4>(c, in, finish).run(filter);
  with_size<3, 5, 7>(c.kernel, [&](auto k) {
    if (c.outputs <= kLanes) WideScatter<k, 1>(c, in, finish).run(filter);
    else WideScatter<k, 2>(c, in, finish).run(filter);
  });
}

}  // namespace segtool
