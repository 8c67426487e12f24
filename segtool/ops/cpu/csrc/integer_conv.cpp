// Winograd convolution whose products are of 16-bit integers, twice as many to an instruction.
//
// Each term of each tile, and of each output's filter, is a vector over the input channels, and is
// scaled to the same length before it is rounded. So no sum overflows, a faint area is as precise
// as a bright one, and a result depends on nothing beyond its own tile. Transforms are in float32.
#include "filter.h"
#include "pairs.h"
#include "pooled.h"
#include "winograd_runs.h"

namespace segtool {
namespace {

constexpr int kRows = kProductRows;  // Tiles per product.

// One term of kRows tiles times the filter's. The filter's steps follow its `pairs` rows.
template <int Vectors, int StepPitch, bool Vnni>
[[gnu::noinline]] void multiply(const Ints* inputs, const float* steps, Index pairs,
                                const Ints* weights, const char* later, Floats* out) {
  Ints acc[kRows][Vectors] = {};
  for (; pairs > 0; pairs -= kLanes, inputs += kRows) {
    for (int line = 0; line < Vectors * kVectorBytes * kLanes / 8; line += 64, later += 64)
      read_ahead(later);
    const int32_t *pair = (const int32_t*)inputs, *end = pair + std::min<Index>(pairs, kLanes);
    do
      unroll<2>([&](auto) SEGTOOL_LAMBDA {
        Ints right[Vectors];
        for (int line = 0; line < Vectors * kVectorBytes; line += 64)
          __builtin_prefetch((const char*)(weights + 16 * Vectors) + line);
        unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA { right[v] = held(*weights++); });
        unroll<kRows>([&](auto r) SEGTOOL_LAMBDA {
          const Ints left = splat<Ints>(load<int32_t>(pair + r * kLanes));
          unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA {
            acc[r][v] = add_dots<Vnni>(acc[r][v], left, right[v]);
          });
        });
        ++pair;
      });
    while (pair < end);
  }
  Floats right[Vectors];
  unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA { right[v] = (Floats)weights[v]; });
  unroll<kRows>([&](auto r) SEGTOOL_LAMBDA {
    const float step = steps[r * StepPitch];
    unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA {
      out[r * Vectors + v] = __builtin_convertvector(acc[r][v], Floats) * step * right[v];
    });
  });
}

template <class T>
class IntegerWinograd {
  static constexpr int M = T::tile, K = T::kernel, pad = K / 2, side = T::side, terms = side * side;
  static constexpr int step_pitch = round_up(terms, kLanes);

 public:
  explicit IntegerWinograd(const Conv& c)
      : c_(c),
        group_(c.outputs > kLanes ? 2 : 1),
        blocks_(ceil_div(c.outputs, group_ * kLanes)),
        pairs_(round_up(c.inputs, 4) / 2),
        vectors_(ceil_div(c.inputs, kLanes)),
        narrow_(ceil_div(vectors_, 2)),
        tiles_(c.batch * ceil_div(c.height, M) * ceil_div(c.width, M)) {}

  Index bytes() const { return weight(blocks_, 0) * kVectorBytes; }

  void pack(const float* weights, Ints* packed) const {
    const Filter<K> filter(c_, weights);
    const int threads = std::min<Index>(threads_for(bytes() / 4), blocks_ * group_);
    const Scratch<Floats> room(2 * pairs_ * terms, threads);
    share_among(threads, blocks_ * group_, [&](int thread, Index v) {
      Floats *all = room.of(thread), squares[terms] = {}, taps[K * K];
      for (Index input = 0; input < 2 * pairs_; ++input) {
        filter.read(v * kLanes, input, taps);
        transform_filter<T>(taps, all + input * terms, 1);
        for (int t = 0; t < terms; ++t)
          squares[t] += all[input * terms + t] * all[input * terms + t];
      }
      for (int t = 0; t < terms; ++t) {
        const Floats step = step_for(squares[t]), factor = 1 / step, *from = all + t;
        Ints* to = packed + weight(v / group_, t) + v % group_;
        for (Index pair = 0; pair < pairs_; ++pair, from += 2 * terms, to += group_)
          *to = paired(from[0], from[terms], factor);
        *to = (Ints)step;
      }
    });
  }

  void convolve(const float* x, const uint8_t* switches, const Ints* packed, const Finish& finish,
                bool vnni) const {
    const auto product =
        group_ == 2 ? (vnni ? multiply<2, step_pitch, true> : multiply<2, step_pitch, false>)
                    : (vnni ? multiply<1, step_pitch, true> : multiply<1, step_pitch, false>);
    const Pooled pooled(x, switches, c_.height, c_.width, c_.inputs);
    const Runs<T> runs(c_, tiles_, blocks_, bytes() <= kCachedBytes);
    const Index in = narrow_ * runs.length + 1, out = runs.together * group_ * runs.length + 1;
    const Scratch<Ints> inputs(terms * in, runs.threads);
    const Scratch<Floats> room(terms * (out + vectors_), runs.threads), zeros(vectors_);
    const Scratch<float> steps(runs.length * step_pitch, runs.threads);
    std::fill_n(zeros.of(), vectors_, Floats{});
    runs.convolve(
        x, switches, finish,
        [&](int thread, Index first, Index count) {
          Floats* stage = room.of(thread) + terms * out;
          float* step = steps.of(thread);
          Cursor<M> at(c_, first);
          for (Index w = 0; w < count; ++w, at.advance(), step += step_pitch) {
            if (switches) transform_unpooled(pooled, (const float*)zeros.of(), at, stage);
            else if (is_inside(at)) transform_inside(x, at, stage);
            else
              transform_patches<T, pad>(x, c_.inputs, c_.inputs, vectors_, at, 1,
                                        {stage, 1, terms, 1});
            narrow(stage, step, inputs.of(thread) + w / kRows * kRows * narrow_ + w % kRows, in);
          }
          std::fill_n(step, (runs.length - count) * step_pitch, 0.f);
          return Terms{room.of(thread), out, runs.length, group_};
        },
        [&](int thread, Index count, Index b, int t, Index next_b, int next_t,
            Floats* to) SEGTOOL_LAMBDA {
          const char* later = (const char*)(packed + weight(next_b, next_t));
          for (Index w = 0; w < count; w += kRows, later += pairs_ * group_ * (kVectorBytes / 8))
            product(inputs.of(thread) + t * in + w * narrow_, steps.of(thread) + w * step_pitch + t,
                    pairs_, packed + weight(b, t), later, to + w * group_);
        });
  }

 private:
  // The packed filter is [block of outputs][term][pair of inputs, then the step][vector].
  Index weight(Index block, int term) const {
    return (block * terms + term) * (pairs_ + 1) * group_;
  }

  bool is_inside(const Cursor<M>& at) const {
    return c_.inputs % kLanes == 0 && at.y >= pad && at.x >= pad && at.y + M + pad <= c_.height &&
           at.x + M + pad <= c_.width;
  }

  // The terms of one tile wait as [vector][term] until their lengths are known.
  SEGTOOL_INLINE static void stage_terms(const auto& get, Floats* to) {
    transform<side, side>(
        get, SEGTOOL_ALONG(of_input), [&](auto y, const Line<side>& line) SEGTOOL_LAMBDA {
          unroll<side>([&](auto x) SEGTOOL_LAMBDA { to[y * side + x] = line.at[x]; });
        });
  }

  [[gnu::noinline]] void transform_inside(const float* x, const Cursor<M>& at, Floats* to) const {
    const Index across = c_.inputs, down = c_.width * across;
    x += (at.n * c_.height + at.y - pad) * down + (at.x - pad) * across;
    for (const float* end = x + across; x < end; x += kLanes, to += terms) {
      const float* from = x;
      stage_terms(
          [&](auto y, auto x) SEGTOOL_LAMBDA {
            if (x > 0 && y == 0) from = opaque(from + across);
            if (x >= side - M) __builtin_prefetch(from + y * down + M * across);
            return load(from + y * down);
          },
          to);
    }
  }

  // The patch starts in the middle of a window.
  [[gnu::noinline]] void transform_unpooled(const Pooled in, const float* zeros, const Cursor<M> at,
                                            Floats* to) const {
    constexpr int reach = side / 2 + 1;
    const float* values[reach][reach];
    const uint8_t* lines[reach][reach];
    unroll<reach * reach>([&](auto i) SEGTOOL_LAMBDA {
      const Index y = ((at.y - pad) >> 1) + i / reach, x = ((at.x - pad) >> 1) + i % reach;
      const bool real = size_t(y) < size_t(in.height) && size_t(x) < size_t(in.width);
      values[i / reach][i % reach] = real ? in.values + in.window(at.n, y, x) * in.channels : zeros;
      lines[i / reach][i % reach] = real ? in.line(in.window(at.n, y, x)) : (const uint8_t*)zeros;
    });
    const auto one = [&](Index c, Index count) SEGTOOL_LAMBDA {
      const Words right = 1u << 2 * lane_numbers<Words>();
      const auto get = [&](auto y, auto x) SEGTOOL_LAMBDA {
        constexpr int row = (y + 1) / 2, column = (x + 1) / 2, code = (y + 1) % 2 * 2 + (x + 1) % 2;
        const Words word =
            splat<Words>(load_switch_word<kLanes>(lines[row][column] + c / 4, count));
        return (word & 3 * right) == code * right ? load_first(values[row][column] + c, count) : 0;
      };
      stage_terms(get, to);
      to += terms;
    };
    Index c = 0;
    for (; c + kLanes <= in.channels; c += kLanes) one(c, kLanes);
    if (c < in.channels) one(c, in.channels - c);
  }

  // Rounds one tile's terms, and notes the step of each.
  [[gnu::noinline]] void narrow(const Floats* stage, float* steps, Ints* to,
                                Index term_step) const {
    alignas(64) float factors[step_pitch];
    unroll<step_pitch / kLanes>([&](auto part) SEGTOOL_LAMBDA {
      constexpr int first = part * kLanes, count = std::min(kLanes, terms - first);
      Floats squares[count];
      unroll<count>([&](auto t)
                        SEGTOOL_LAMBDA { squares[t] = stage[first + t] * stage[first + t]; });
      for (const Floats* v = stage + terms + first; v < stage + vectors_ * terms; v += terms)
        unroll<count>([&](auto t) SEGTOOL_LAMBDA { squares[t] += v[t] * v[t]; });
      const Floats step =
          step_for(sums_across<0, count>([&](int t) SEGTOOL_LAMBDA { return squares[t]; }));
      store(steps + first, step), store(factors + first, 1 / step);
    });
    for (Index v = 0; v < vectors_; v += 2, stage += 2 * terms, to += kRows) {
      const Floats* second = v + 1 < vectors_ ? stage + terms : stage;
      Ints* term = to;
#pragma GCC unroll 4
      for (int t = 0; t < terms; ++t, term += term_step) {
        const Floats factor = splat<Floats>(factors[t]);
        *term = low_halves(rounded(stage[t], factor), rounded(second[t], factor));
      }
    }
  }

  const Conv c_;
  const Index group_, blocks_, pairs_, vectors_, narrow_, tiles_;
};

void with_method(const Conv& c, auto f) {
  with_size<3, 7>(c.kernel, [&](auto k) {
    using T = std::conditional_t<k == 3, Transforms<4, 3, EvenPoints>, Transforms<2, 7>>;
    f(IntegerWinograd<T>(c));
  });
}

}  // namespace

Index integer_filter_bytes(Conv c) {
  Index bytes = 0;
  with_method(c, [&](const auto& method) { bytes = method.bytes(); });
  return bytes;
}

void pack_integer_filter(Conv c, const float* filter, Address packed) {
  with_method(c, [&](const auto& method) { method.pack(filter, (Ints*)packed); });
}

void integer_conv(Conv c, const float* x, const uint8_t* switches, Address packed, Finish finish,
                  bool vnni) {
  with_method(c, [&](const auto& method) {
    method.convolve(x, switches, (const Ints*)packed, finish, vnni);
  });
}

}  // namespace segtool
