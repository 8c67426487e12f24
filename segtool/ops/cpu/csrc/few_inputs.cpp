// A 3x3 convolution of a picture's few channels, by Winograd's F(2, 3). The channels would not fill
// a vector, so the input is transformed as whole rows of memory, at odd pixels as well as even.
#include "filter.h"
#include "finish.h"
#include "products.h"
#include "tiles.h"
#include "winograd_tiles.h"

namespace segtool {
namespace {

constexpr int kVectors = 2, kBlock = kVectors * kLanes;
constexpr int kWindows = kProductRows / 2, kColumns = 96;

template <int Inputs>
struct Band {
  static constexpr int pitch = round_up((kColumns + 2) * Inputs, kLanes) + 2 * kLanes;
  // For each term down the window, three along it. The fourth is the first, a pixel further on.
  float terms[4][3][pitch];

  // For the windows whose upper row is y.
  void fill(const Conv& c, const float* x, const Tile& t, Index y) {
    const Index length = (round_up(t.columns, 2 * kWindows) + 2) * Inputs;
    const Index start = (t.x - 1) * Inputs, row = c.width * Inputs;
    const float* first = x + (t.n * c.height + y - 1) * row + start;
    const bool rows_inside = y > 0 && y + 2 < c.height;
    alignas(64) float down[4][pitch];
    for (Index i = 0; i < length + kLanes; i += kLanes) {
      const Index lo = -start - i, hi = lo + row;
      Floats given[4];
      read_ahead(first + 4 * row + i), read_ahead(first + 5 * row + i);
      if (rows_inside && lo <= 0 && hi >= kLanes)
        unroll<4>([&](auto r) { given[r] = load(first + r * row + i); });
      else
        for (Index r = 0; r < 4; ++r)
          given[r] = size_t(y - 1 + r) < size_t(c.height) ? load_part(first + r * row + i, lo, hi)
                                                          : Floats{};
      const Line<4> line = Points<4>::of_input([&](int r) { return given[r]; });
      unroll<4>([&](auto r) { store(down[r] + i, line.at[r]); });
    }
    for (int r = 0; r < 4; ++r)
      for (Index i = 0; i < length - 2 * Inputs; i += kLanes) {
        const Line<4> line =
            Points<4>::of_input([&](int p) { return load(down[r] + i + p * Inputs); });
        unroll<3>([&](auto p) { store(terms[r][p] + i, line.at[p]); });
      }
  }

  // For kWindows from `column` on and each term down them, the sums of their left and right pixels.
  SEGTOOL_INLINE void multiply(Index column, const Floats* w,
                               Floats (&sums)[4][2][kWindows][kVectors]) const {
    const auto each = [](auto f) SEGTOOL_LAMBDA {
      unroll<kWindows>([&](auto i) SEGTOOL_LAMBDA {
        unroll<kVectors>([&](auto v) SEGTOOL_LAMBDA { f(i, v); });
      });
    };
#pragma GCC unroll 1
    for (int r = 0; r < 4; ++r, w += 4 * Inputs * kVectors) {
      const float* from = terms[r][0] + column * Inputs;
      const auto add = [&](auto& acc, int term) SEGTOOL_LAMBDA {
        unroll<Inputs>([&](auto input) SEGTOOL_LAMBDA {
          from = opaque(from);
          add_products<kWindows, 2 * Inputs>(acc,
                                             from + term % 3 * pitch + term / 3 * Inputs + input,
                                             w + (term * Inputs + input) * kVectors);
        });
      };
      Floats left[kWindows][kVectors], right[kWindows][kVectors];
      each([&](auto i, auto v) SEGTOOL_LAMBDA { left[i][v] = right[i][v] = -Floats{}; });
      add(left, 1), add(right, 2);
      each([&](auto i, auto v) SEGTOOL_LAMBDA {
        const Floats sum = left[i][v] + right[i][v];
        right[i][v] = held(left[i][v] - right[i][v]), left[i][v] = held(sum);
      });
      add(left, 0), add(right, 3);
      each([&](auto i, auto v)
               SEGTOOL_LAMBDA { sums[r][0][i][v] = left[i][v], sums[r][1][i][v] = right[i][v]; });
    }
  }

  [[gnu::noinline]] void convolve(const Conv c, const Tile t, Index y, Index first,
                                  const Floats* weights, const Finish& finish,
                                  Lookahead& ahead) const {
    const bool both = first + kLanes < c.outputs;
    const Finisher finishers[kVectors] = {{finish, c, first}, {finish, c, first + both * kLanes}};
    Place place(c.height, c.width, t.n, y, t.x);
    for (Index column = 0; column < t.columns; column += 2 * kWindows) {
      Floats sums[4][2][kWindows][kVectors];
      ahead.step();
      multiply(column, weights, sums);
      const Index count = std::min<Index>(kWindows, ceil_div(t.columns - column, 2));
#pragma GCC unroll 1
      for (Index i = 0; i < count; ++i, place.corner += 2, ++place.pooled) {
        place.right = column + 2 * i + 1 < t.columns;
        unroll<kVectors>([&](auto v) SEGTOOL_LAMBDA {
          if (v > 0 && !both) return;
          const auto side = [&](int s) SEGTOOL_LAMBDA {
            return Transforms<2, 3>::to_output([&](int r)
                                                   SEGTOOL_LAMBDA { return sums[r][s][i][v]; });
          };
          const Line<2> left = side(0), right = side(1);
          finishers[v].put_window(place, {left.at[0], right.at[0], left.at[1], right.at[1]});
        });
      }
    }
  }
};

template <int Inputs>
void convolve(const Conv c, const float* x, const float* filter, const Finish finish) {
  constexpr int per_block = 16 * Inputs * kVectors;  // [term][input][vector]
  const Index blocks = ceil_div(c.outputs, kBlock);
  const Scratch<Floats> weights(blocks * per_block);
  for (Index v = 0; v < blocks * kVectors; ++v)
    for (int input = 0; input < Inputs; ++input) {
      Floats taps[9];
      Filter<3>(c, filter).read(v * kLanes, input, taps);
      Floats* first = weights.of() + v / kVectors * per_block + input * kVectors + v % kVectors;
      transform_filter<Transforms<2, 3>>(taps, first, Inputs * kVectors);
    }
  Tiles tiles{c.batch, c.height, c.width, 8, kColumns};
  tiles.divide(4 * c.threads, 2);
  const Scratch<Band<Inputs>> bands(1, c.threads);
  share_among(c.threads, tiles.count(), [&](int thread, Index task) {
    const Tile t = tiles[task];
    Band<Inputs>& band = *bands.of(thread);
    for (Index y = t.y; y < t.y + t.rows; y += 2) {
      band.fill(c, x, t, y);
      Lookahead ahead = outputs_at(finish, c, Place(c.height, c.width, t.n, y + 2, t.x), 2,
                                   t.columns, blocks * ceil_div(t.columns, 2 * kWindows));
      for (Index b = 0; b < blocks; ++b) {
        band.convolve(c, t, y, b * kBlock, weights.of() + b * per_block, finish, ahead);
      }
    }
  });
}

}  // namespace

void few_inputs_conv(Conv c, const float* x, const float* filter, Finish finish) {
  with_size<1, 2, 3, kFew>(c.inputs, [&](auto inputs) { convolve<inputs>(c, x, filter, finish); });
}

}  // namespace segtool
