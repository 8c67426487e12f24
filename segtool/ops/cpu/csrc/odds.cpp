// The codec's odds, in integers alone. ops/reference/odds.py defines every step.
#include "neighbours.h"
#include "pairs.h"

namespace segtool {
namespace {

using namespace neighbours;

constexpr int kTogether = 2, kRows = kRegisters / 4;

// Inlined, GCC would copy each sum twice in each turn of the loop.
template <bool Vnni, int Rows>
[[gnu::noinline]] void multiply(const Ints (*x)[kTogether], Index pairs, const int32_t* w,
                                Ints* out) {
  Ints sums[Rows * kTogether] = {};
  const int32_t* end = w + pairs;
  do {
    const Ints values[] = {held(x[0][0]), held(x[0][1])};
    unroll<Rows>([&](auto row) SEGTOOL_LAMBDA {
      const Ints weight = held(splat<Ints>(w[row * pairs]));
      unroll<kTogether>([&](auto i) SEGTOOL_LAMBDA {
        sums[row * kTogether + i] = add_dots<Vnni>(sums[row * kTogether + i], values[i], weight);
      });
    });
  } while (++x, ++w < end);
  unroll<Rows * kTogether>([&](auto i) SEGTOOL_LAMBDA { out[i] = held(sums[i]); });
}

// Calls take(first, sums) for each `Rows` outputs of a layer.
template <bool Vnni, int Rows>
SEGTOOL_INLINE void layer(const Ints (*x)[kTogether], Index pairs, const int32_t* weights,
                          Index outputs, auto take) {
  for (Index first = 0; first < outputs; first += Rows) {
    Ints sums[Rows][kTogether];
    multiply<Vnni, Rows>(x, pairs, weights + first * pairs, sums[0]);
    take(first, sums);
  }
}

template <bool Vnni>
void predict(const Runs& runs, const Layers& l, Index number, int32_t* out) {
  Ints x[kPairs][kTogether], first[kWidest / 2][kTogether], second[kWidest / 2][kTogether];
  Ints linear[kTogether] = {};
  const Run run[kTogether] = {runs[number], runs[number + 1]};
  Unit unit[kTogether];
  for (int i = 0; i < kTogether; ++i)
    unit[i] = features(run[i], [&](int pair, Ints a, Ints b) {
      x[pair][i] = (a & 0xffff) | (Ints)((Words)b << 16);
    });

  const auto rectify = [](Ints(*into)[kTogether], const auto& sums) SEGTOOL_LAMBDA {
    const auto one = [](Ints sum) { return at_most(at_least(((sum >> 10) + 1) >> 1, 0), 32767); };
    unroll<kRows / 2>([&](auto pair) SEGTOOL_LAMBDA {
      unroll<kTogether>([&](auto i) SEGTOOL_LAMBDA {
        into[pair][i] = one(sums[2 * pair][i]) | one(sums[2 * pair + 1][i]) << 16;
      });
    });
  };
  layer<Vnni, kRows>(x, kPairs, l.first, l.width, [&](Index at, const auto& sums) SEGTOOL_LAMBDA {
    if (at == 0) linear[0] = sums[0][0], linear[1] = sums[0][1];
    rectify(first + at / 2, sums);
  });
  layer<Vnni, kRows>(first, l.width / 2, l.second, l.second_width,
                     [&](Index at, const auto& sums)
                         SEGTOOL_LAMBDA { rectify(second + at / 2, sums); });
  const Index sites = runs.sites;
  layer<Vnni, 3>(
      second, l.second_width / 2, l.last, 3, [&](Index, const auto& sums) SEGTOOL_LAMBDA {
        unroll<kTogether>([&](auto i) SEGTOOL_LAMBDA {
          const auto [size, shift] = unit[i];
          const Ints ratio = within((linear[i] >> 11) + (sums[0][i] >> 11) + 1, splat<Ints>(32767));
          const Ints mean = ((ratio * (size >> 2) >> 12) + 1) >> 1;
          int32_t* to = out + run[i].first;
          store_part(to, within(mean, (1 << 26) >> shift) * (1 << shift), run[i].count);
          const Ints spread = unit[i].log2() + (sums[1][i] >> 11), shape = sums[2][i] >> 11;
          store_part(to + sites, spread, run[i].count);
          store_part(to + 2 * sites, shape, run[i].count);
          const Ints table = 8 * at_most(at_least((spread + 1312) >> 6, 0), 104) +
                             at_most(at_least((shape + 1792) >> 9, 0), 6);
          store_part(to + 3 * sites, table, run[i].count);
        });
      });
}

}  // namespace

void odds(std::vector<Sites> groups, Layers layers, int32_t* out, bool vnni) {
  const Runs runs(groups);
  split_among(runs.threads(), ceil_div(runs.count, kTogether), [&](int, Index begin, Index end) {
    for (Index task = begin; task < end; ++task)
      (vnni ? predict<kTuned> : predict<false>)(runs, layers, task * kTogether, out);
  });
}

}  // namespace segtool
