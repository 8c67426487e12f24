// A 3x3 sparse_conv that has a picture's few outputs. A window reaches a 4x4 patch, which fits a
// few registers. A table holds each channel's filter at each of the four places in that patch, so
// there is nothing to branch on.
#include "filter.h"
#include "finish.h"
#include "pooled.h"
#include "threads.h"
#include "tiles.h"

namespace segtool {
namespace {

// A patch is four cells of 2x2 pixels, each of which it shares with three other windows.
constexpr int kCell = 4 * kFew / kLanes, kPatch = 4 * kCell;
constexpr int kChains = std::max(1, 8 / kPatch), kColumns = 256;
using Pixel = Vec<float, kFew>;

struct Room {
  Floats cells[kColumns / 2 + 2][kCell];  // What the windows above gave to this row of them.
  float lines[2][(kColumns + 5) * kFew + kLanes];
};

// Takes windows [begin, end) of a row, and finishes the two lines of pixels that start above it.
[[gnu::noinline]] void sweep(const Pooled in, Index first, Index begin, Index end, Index limit,
                             const Floats* table, Index outputs, Pixel bias, Room& room) {
  Floats carried[2][kCell] = {};
  for (Index x = begin; x < end; ++x) {
    Floats acc[kChains][kPatch] = {};
    if (size_t(x) < size_t(limit)) {
      const float* values = in.values + (first + x) * in.channels;
      const uint8_t* line = in.line(first + x);
      const Floats* entries = table;
      const auto add = [&](auto chain, float value, const Floats* w) SEGTOOL_LAMBDA {
        const Floats all = held(splat<Floats>(value));
        w = opaque(w);
        unroll<kPatch>([&](auto i) SEGTOOL_LAMBDA { acc[chain % kChains][i] += all * w[i]; });
      };
      Index rest = in.channels;
      for (; rest >= 4; rest -= 4, values += 4, entries += 16 * kPatch) {
        const unsigned codes = *line++;
        unroll<4>([&](auto i) SEGTOOL_LAMBDA {
          add(i, values[i], entries + (4 * i + (codes >> 2 * i & 3)) * kPatch);
        });
      }
      for (Index i = 0; i < rest; ++i)
        add(std::integral_constant<int, 0>{}, values[i],
            entries + (4 * i + (*line >> 2 * i & 3)) * kPatch);
      unroll<(kChains - 1) * kPatch>(
          [&](auto i) { acc[0][i % kPatch] += acc[1 + i / kPatch][i % kPatch]; });
    }
    Floats done[kCell];
    unroll<kCell>([&](auto i) SEGTOOL_LAMBDA {
      Floats& above = room.cells[x - begin][i];
      done[i] = acc[0][i] + carried[0][i] + above;
      above = acc[0][2 * kCell + i] + carried[1][i];
      carried[0][i] = acc[0][kCell + i], carried[1][i] = acc[0][3 * kCell + i];
    });
    unroll<4>([&](auto p) SEGTOOL_LAMBDA {
      constexpr int at = p * kFew % kLanes;
      const Floats v = done[p * kFew / kLanes];
      store(room.lines[p / 2] + (2 * (x - begin) + p % 2) * outputs,
            __builtin_shufflevector(v, v, at, at + 1, at + 2, at + 3) + bias);
    });
  }
}

}  // namespace

void few_outputs_sparse(Conv c, Address values, Address switches, Address filter, Finish finish) {
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  const Scratch<Floats> table(c.inputs * 4 * kPatch);
  std::fill_n(table.of(), c.inputs * 4 * kPatch, Floats{});
  for (Index input = 0; input < c.inputs; ++input) {
    Floats taps[9];
    Filter<3>(c, filter, true).read(0, input, taps);
    for (int code = 0; code < 4; ++code)
      for (int tap = 0; tap < 9; ++tap) {
        const int y = code / 2 + tap / 3, x = code % 2 + tap % 3;
        const int pixel = (y / 2 * 2 + x / 2) * 4 + y % 2 * 2 + x % 2;
        std::memcpy((Pixel*)(table.of() + (input * 4 + code) * kPatch) + pixel, &taps[tap],
                    sizeof(Pixel));
      }
  }
  Tiles tiles{c.batch, c.height, c.width, 128, kColumns};
  tiles.divide(4 * c.threads, 16);
  const Scratch<Room> rooms(1, c.threads);
  share_among(c.threads, tiles.count(), [&](int thread, Index task) {
    const Tile t = tiles[task];
    const Finisher finisher(finish, c);
    const Floats biases = finisher.bias(0);
    Room& room = *rooms.of(thread);
    const Index begin = t.x / 2 - 1, end = (t.x + t.columns) / 2 + 1, count = t.columns * c.outputs;
    std::fill_n(room.cells[0], (end - begin) * kCell, Floats{});
    for (Index y = std::max<Index>(t.y / 2 - 1, 0); 2 * y - 1 < t.y + t.rows; ++y) {
      sweep(in, in.window(t.n, y, 0), begin, end, y < in.height ? in.width : 0, table.of(),
            c.outputs, __builtin_shufflevector(biases, biases, 0, 1, 2, 3), room);
      for (Index row = std::max(2 * y - 1, t.y); row < std::min(2 * y + 1, t.y + t.rows); ++row) {
        const float* line = room.lines[row + 1 - 2 * y] + 3 * c.outputs;
        const Index first = ((t.n * c.height + row) * c.width + t.x) * c.outputs;
        for (Index i = 0; i < count; i += kLanes)
          finisher.put_run(first + i, load(line + i), count - i);
      }
    }
  });
}

}  // namespace segtool
