// A 3x3 sparse_conv that has a picture's few outputs. A window reaches a 4x4 patch, which fits a
// few registers. A table holds each channel's filter at each of the four places in that patch, so
// there is nothing to branch on.
#include "filter.h"
#include "finish.h"
#include "pairs.h"
#include "pooled.h"
#include "tiles.h"

namespace segtool {
namespace {

constexpr int kColumns = 256, kTogether = 16, kIntegerInputs = 32;

// Makes the patches of `count` windows from a table of floats.
template <int Outputs>
struct FloatPatches {
  static constexpr int patch = ceil_div(16 * Outputs, kLanes);
  static constexpr int chains = std::clamp(12 / patch, 1, 4);
  const Floats* table;  // [channel][place][vector]

  SEGTOOL_INLINE void operator()(const Pooled& in, Index first, Index count, Floats* out) const {
    for (Index i = 0; i < count; ++i) spread(in, first + i, table, out + i * patch);
  }

  SEGTOOL_INLINE static void spread(const Pooled& in, Index window, const Floats* entries,
                                    Floats* out) {
    Floats acc[chains][patch] = {};
    const float* values = in.values + window * in.channels;
    const uint8_t* line = in.line(window);
    // For a byte of switches, how far each of its four entries lies from its channel's first.
    static constexpr auto offsets = [] {
      std::array<std::array<uint16_t, 4>, 256> table{};
      for (int i = 0; i < 4 * 256; ++i)
        table[i / 4][i % 4] = (i / 4 >> i % 4 * 2 & 3) * patch * kVectorBytes;
      return table;
    }();
    const auto add = [&](auto chain, Index i, const uint16_t* offset) SEGTOOL_LAMBDA {
      const Floats all = held(splat<Floats>(values[i]));
      const Floats* w = opaque((const Floats*)((const char*)entries + offset[i])) + 4 * i * patch;
      unroll<patch>([&](auto j) SEGTOOL_LAMBDA { acc[chain % chains][j] += all * w[j]; });
    };
    Index rest = in.channels;
    for (; rest >= 4; rest -= 4, values += 4, entries += 16 * patch) {
      const uint16_t* offset = offsets[*line++].data();
      read_ahead(values + in.width * in.channels);
      unroll<4>([&](auto i) SEGTOOL_LAMBDA { add(i, i, offset); });
    }
    for (Index i = 0; i < rest; ++i)
      add(std::integral_constant<int, 0>{}, i, offsets[*line].data());
    unroll<(chains - 1) * patch>(
        [&](auto i) SEGTOOL_LAMBDA { acc[0][i % patch] += acc[1 + i / patch][i % patch]; });
    unroll<patch>([&](auto i) SEGTOOL_LAMBDA { out[i] = acc[0][i]; });
  }
};

// The same from 16-bit integers, two channels at a time. The table has each pair's 16 pairs of
// places, so it suits only few channels. Each window's values are scaled as in integer_conv.cpp.
template <int Outputs, bool Vnni>
struct IntegerPatches {
  static constexpr int patch = FloatPatches<Outputs>::patch, chains = patch > 4 ? 1 : 2;
  static constexpr int vectors = kIntegerInputs / kLanes;
  const Ints* table;  // [pair][places][vector]
  float table_step;

  SEGTOOL_INLINE void operator()(const Pooled& in, Index first, Index count, Floats* out) const {
    alignas(64) float steps[kTogether], factors[kTogether];
    Ints pairs[kTogether][vectors / 2];
    const float* values = in.values + first * kIntegerInputs;
    unroll<kTogether / kLanes>([&](auto part) SEGTOOL_LAMBDA {
      const Floats step = step_for(sums_across<0, kLanes>([&](int i) SEGTOOL_LAMBDA {
        const float* from = values + std::min<Index>(part * kLanes + i, count - 1) * kIntegerInputs;
        Floats squares{};
        unroll<vectors>(
            [&](auto v) { squares += load(from + v * kLanes) * load(from + v * kLanes); });
        return squares;
      }));
      store(steps + part * kLanes, step * table_step), store(factors + part * kLanes, 1 / step);
    });
    for (Index i = 0; i < count; ++i)
      for (int v = 0; v < vectors / 2; ++v, values += 2 * kLanes) {
        const Floats factor = splat<Floats>(factors[i]);
        pairs[i][v] =
            low_halves(rounded(load(values), factor), rounded(load(values + kLanes), factor));
      }
    for (Index i = 0; i < count; ++i, out += patch) {
      Ints acc[chains][patch] = {};
      const uint64_t switches = load<uint64_t>(in.line(first + i));
      const int32_t* given = opaque((const int32_t*)pairs[i]);
      read_ahead(in.values + (first + in.width + i) * kIntegerInputs);
      read_ahead(in.values + (first + in.width + i) * kIntegerInputs + 16);
      unroll<kIntegerInputs / 2>([&](auto p) SEGTOOL_LAMBDA {
        const Ints both = splat<Ints>(load<int32_t>(given + p));
        const Ints* w = opaque(table + (switches >> 4 * p & 15) * patch) + 16 * p * patch;
        unroll<patch>([&](auto j) SEGTOOL_LAMBDA {
          acc[p % chains][j] = add_dots<Vnni>(acc[p % chains][j], both, w[j]);
        });
      });
      unroll<patch>([&](auto j) SEGTOOL_LAMBDA {
        const Ints sum = chains > 1 ? acc[0][j] + acc[chains - 1][j] : acc[0][j];
        out[j] = __builtin_convertvector(sum, Floats) * steps[i];
      });
    }
  }
};

template <int Outputs>
struct Room {
  static constexpr int patch = FloatPatches<Outputs>::patch;
  // A patch is four cells of 2x2 pixels, each of which it shares with three other windows.
  using Part = Vec<float, std::min(kLanes, 8)>;
  static constexpr int parts = ceil_div(2 * Outputs, kCount<Part>);  // In a row of a cell.

  Floats patches[kTogether + 2][patch];
  Part above[kColumns / 2 + 2][2][parts];  // What the windows above gave to this row of cells.
  float lines[2][(kColumns + 4) * Outputs + 2 * kLanes];

  // Takes windows [begin, end) of a row, and finishes the two lines of pixels that start above it.
  [[gnu::noinline]] void sweep(const Pooled in, Index first, Index begin, Index end, Index limit,
                               const auto make_patches, Lookahead (&ahead)[2]) {
    std::fill_n(patches[0], patch, Floats{});
    for (Index x = begin; x < end; x += kTogether) {
      const Index count = std::min<Index>(kTogether, end - x);
      const Index low = std::clamp<Index>(-x, 0, count), high = std::clamp(limit - x, low, count);
      for (Lookahead& lines : ahead) lines.step();
      std::fill(patches[1], patches[low + 1], Floats{});
      if (low < high) make_patches(in, first + x + low, high - low, patches[low + 1]);
      std::fill(patches[high + 1], patches[count + 1], Floats{});
      for (Index i = 0, cell = x - begin; i < count; ++i, ++cell)
        unroll<2 * parts>([&](auto j) SEGTOOL_LAMBDA {
          constexpr int row = j / parts, at = j % parts * kCount<Part>;
          const auto shared = [&](int y) SEGTOOL_LAMBDA {
            return load<Part>((float*)patches[i + 1] + 4 * y * Outputs + at) +
                   load<Part>((float*)patches[i] + (4 * y + 2) * Outputs + at);
          };
          Part& carried = above[cell][row][j % parts];
          store(lines[row] + 2 * cell * Outputs + at, shared(row) + carried);
          carried = shared(row + 2);
        });
      std::copy_n(patches[count], patch, patches[0]);
    }
  }
};

template <int Outputs>
void fill_table(const Conv& c, const float* filter, const Scratch<Floats>& table) {
  constexpr int patch = Room<Outputs>::patch;
  std::fill_n(table.of(), c.inputs * 4 * patch, Floats{});
  for (Index input = 0; input < c.inputs; ++input) {
    Floats taps[9];
    Filter<3>(c, filter, true).read(0, input, taps);
    unroll<4 * 9>([&](auto i) {
      constexpr int code = i / 9, tap = i % 9, y = code / 2 + tap / 3, x = code % 2 + tap % 3;
      float* entry = (float*)(table.of() + (input * 4 + code) * patch);
      std::memcpy(entry + (4 * y + x) * Outputs, &taps[tap], Outputs * sizeof(float));
    });
  }
}

template <int Outputs>
void convolve(const Conv c, const Pooled in, const auto make_patches, const Finish finish) {
  Tiles tiles{c.batch, c.height, c.width, 128, kColumns};
  tiles.divide(4 * c.threads, 16);
  const LineFinisher finisher(finish, Outputs);
  const Scratch<Room<Outputs>> rooms(1, c.threads);
  share_among(c.threads, tiles.count(), [&](int thread, Index task) {
    const Tile t = tiles[task];
    Room<Outputs>& room = *rooms.of(thread);
    const Index begin = t.x / 2 - 1, end = (t.x + t.columns) / 2 + 1;
    std::memset(room.patches, 0, sizeof room.patches);
    std::memset(room.above, 0, (end - begin) * sizeof room.above[0]);
    for (Index y = std::max<Index>(t.y / 2 - 1, 0); 2 * y - 1 < t.y + t.rows; ++y) {
      const Index next = ((t.n * c.height + 2 * y + 1) * c.width + t.x) * Outputs;
      const auto lines_of = [&](const float* image) {
        return Lookahead(image + next, 2, c.width * Outputs, image ? t.columns * Outputs : 0,
                         ceil_div(end - begin, kTogether));
      };
      Lookahead ahead[2] = {lines_of(finish.out), lines_of(finish.skip)};
      room.sweep(in, in.window(t.n, y, 0), begin, end, y < in.height ? in.width : 0, make_patches,
                 ahead);
      for (Index row = std::max(2 * y - 1, t.y); row < std::min(2 * y + 1, t.y + t.rows); ++row) {
        const float* line = room.lines[row + 1 - 2 * y] + 3 * Outputs;
        finisher.put((t.n * c.height + row) * c.width + t.x, t.columns,
                     [line](Index i, Index) { return load(line + i); });
      }
    }
  });
}

}  // namespace

void few_outputs_sparse(Conv c, const float* values, const uint8_t* switches, const float* filter,
                        Finish finish) {
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  with_size<1, 2, 3, kFew>(c.outputs, [&](auto n) {
    const Scratch<Floats> table(c.inputs * 4 * Room<n>::patch);
    fill_table<n>(c, filter, table);
    convolve<n>(c, in, FloatPatches<n>{table.of()}, finish);
  });
}

void few_outputs_integer(Conv c, const float* values, const uint8_t* switches, const float* filter,
                         Finish finish, bool vnni) {
  if (c.inputs != kIntegerInputs || c.kernel != 3) throw std::invalid_argument("no such kernel");
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  with_size<1, 2, 3, kFew>(c.outputs, [&](auto n) {
    constexpr int patch = Room<n>::patch;
    const Scratch<Floats> floats(c.inputs * 4 * patch);
    fill_table<n>(c, filter, floats);
    // No sum meets more than one of each input's weights.
    float squares = 0;
    for (Index input = 0; input < c.inputs; ++input) {
      const float* entry = (const float*)(floats.of() + input * 4 * patch);
      for (int i = 0; i < 16 * n; ++i) squares += entry[i] * entry[i];
    }
    const Floats step = step_for(splat<Floats>(squares));
    const Scratch<Ints> table(c.inputs * 8 * patch);
    for (Index i = 0; i < c.inputs * 8 * patch; ++i) {
      const Index places = i / patch % 16;
      const Floats* first = floats.of() + i / patch / 16 * 8 * patch + i % patch;
      table.of()[i] = paired(first[places % 4 * patch], first[(4 + places / 4) * patch], 1 / step);
    }
    if (vnni) convolve<n>(c, in, IntegerPatches<n, true>{table.of(), step[0]}, finish);
    else convolve<n>(c, in, IntegerPatches<n, false>{table.of(), step[0]}, finish);
  });
}

}  // namespace segtool
