// Both gradients of a 3x3 sparse_conv that has a picture's few outputs. For one tap and output, the
// values of a window can meet only four gradients, so their switches pick from those in a register.
#include "filter.h"
#include "pooled.h"
#include "threads.h"
#include "tiles.h"

namespace segtool {
namespace {

constexpr int kRows = 4, kColumns = 32;  // Windows in a tile.
constexpr int kPitch = round_up(2 * kColumns + 2, kLanes);

struct Room {
  float planes[kFew][2 * kRows + 2][kPitch];
  // Each row zipped with the next, which puts every 2x2 square in four floats, column by column.
  float squares[kFew][2 * kRows + 1][2 * kPitch];
  Floats values[kRows * kColumns], grads[kRows * kColumns];
  Ints codes[kRows * kColumns];

  void fill(const Conv& c, const float* grad, const Tile& t) {
    const Index left = 2 * t.x - 1, begin = std::max<Index>(left, 0);
    const Index end = std::min(left + 2 * t.columns + 2, c.width), outputs = c.outputs;
    for (Index o = 0; o < outputs; ++o)
      for (Index row = 0, y = 2 * t.y - 1; row < 2 * t.rows + 2; ++row, ++y) {
        float* line = planes[o][row];
        unroll<kPitch / kLanes>([&](auto i) { store(line + i * kLanes, Floats{}); });
        const float* from = grad + (t.n * c.height + y) * c.width * outputs + o;
        if (y >= 0 && y < c.height)
#pragma GCC unroll 4
          for (Index x = begin; x < end; ++x) line[x - left] = from[x * outputs];
      }
    for (Index o = 0; o < outputs; ++o)
      for (Index row = 0; row < 2 * t.rows + 1; ++row)
        for (int x = 0; x < kPitch; x += kLanes) {
          const Floats above = load(planes[o][row] + x), below = load(planes[o][row + 1] + x);
          store(squares[o][row] + 2 * x, zip<0>(above, below));
          store(squares[o][row] + 2 * x + kLanes, zip<1>(above, below));
        }
  }

  template <bool ForValues>
  [[gnu::noinline]] void add(const Tile t, Index output, const Floats* weights, Floats* sums) {
    Floats acc[9] = {};
    for (Index y = 0, i = 0; y < t.rows; ++y) {
      const float* corner = squares[output][2 * y];
      for (Index x = 0; x < t.columns; ++x, ++i, corner += 4) {
        const Floats value = values[i];
        const Ints code = codes[i];
        Floats sum = ForValues ? grads[i] : Floats{};
        corner = opaque(corner);
        unroll<9>([&](auto tap) SEGTOOL_LAMBDA {
          const Floats g = pick_of_four(corner + tap / 3 * 2 * kPitch + tap % 3 * 2, code);
          acc[tap] += g * value;
          if constexpr (ForValues) sum += g * weights[tap];
        });
        if constexpr (ForValues) grads[i] = sum;
      }
    }
    unroll<9>([&](auto tap) { sums[tap] += acc[tap]; });
  }
};

// Calls f with each weight's place in the filter, and in [vector][output][tap][lane].
void for_each_weight(const Conv& c, const auto& f) {
  for (Index i = 0; i < c.inputs; ++i)
    for (Index o = 0; o < c.outputs; ++o)
      for (int tap = 0; tap < 9; ++tap)
        f(c.transposed ? (i * c.outputs + o) * 9 + tap : (o * c.inputs + i) * 9 + 8 - tap,
          ((i / kLanes * c.outputs + o) * 9 + tap) * kLanes + i % kLanes);
}

}  // namespace

void few_outputs_backward(Conv c, const float* values, const uint8_t* switches, const float* filter,
                          const float* grad, float* grad_values, float* grad_filter,
                          bool rectified) {
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  const Index size = ceil_div(c.inputs, kLanes) * c.outputs * 9;
  const Scratch<Floats> weights(size);
  std::fill_n(weights.of(), size, Floats{});
  for_each_weight(c, [&](Index at, Index place) { ((float*)weights.of())[place] = filter[at]; });
  const Tiles tiles{c.batch, in.height, in.width, kRows, kColumns};
  const Scratch<Room> rooms(1, c.threads);
  const PartialSums<Floats> sums(size, c.threads);
  split_among(c.threads, tiles.count(), [&, in](int thread, Index begin, Index end) {
    Room& room = *rooms.of(thread);
    for (Index task = begin; task < end; ++task) {
      const Tile t = tiles[task];
      const auto for_each_window = [&](auto f) {
        for (Index y = 0, i = 0; y < t.rows; ++y)
          for (Index x = 0; x < t.columns; ++x) f(i++, in.window(t.n, t.y + y, t.x + x));
      };
      room.fill(c, grad, t);
      for (Index first = 0, at = 0; first < in.channels; first += kLanes) {
        for_each_window([&](Index i, Index window) {
          const Ints codes = in.read_switches(window, first);
          room.values[i] = in.read(window, first), room.grads[i] = Floats{};
          room.codes[i] = (codes >> 1) + (codes & 1) * 2;
        });
        for (Index o = 0; o < c.outputs; ++o, at += 9)
          if (grad_values) room.add<true>(t, o, weights.of() + at, sums.of(thread) + at);
          else room.add<false>(t, o, nullptr, sums.of(thread) + at);
        if (grad_values)
          for_each_window([&](Index i, Index window) {
            const Floats g = rectified ? (room.values[i] != 0 ? room.grads[i] : 0) : room.grads[i];
            store_first(grad_values + window * in.channels + first, g, in.channels - first);
          });
      }
    }
  });
  const float* total = (const float*)sums.total();
  if (grad_filter)
    for_each_weight(c, [&](Index at, Index place) { grad_filter[at] = total[place]; });
}

}  // namespace segtool
