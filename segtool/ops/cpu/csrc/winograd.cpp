// Dense convolution by Winograd's method. A 2x2 tile takes 16 multiplications for a 3x3 filter's
// 36, and 64 for a 7x7 filter's 196. A 4x4 tile takes 36 for 144, but it rounds a flat area
// unevenly, so no switch may depend on it.
#include "filter.h"
#include "winograd_runs.h"

namespace segtool {
namespace {

constexpr int kRows = kProductRows;  // Tiles per product.

// One term of kRows tiles times the filter's, summed over all input channels. Meanwhile it asks for
// an eighth as many weights from `later` on.
template <int Vectors>
[[gnu::noinline]] void multiply(const Floats* inputs, Index vectors, const Floats* weights,
                                const char* later, Floats* out) {
  Floats acc[kRows][Vectors] = {};
  for (Index v = 0; v < vectors; ++v, inputs += kRows) {
    for (int line = 0; line < Vectors * kVectorBytes * kLanes / 8; line += 64, later += 64)
      read_ahead(later);
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane, weights += Vectors) {
      for (int line = 0; line < Vectors * kVectorBytes; line += 64)
        __builtin_prefetch((const char*)(weights + 16 * Vectors) + line);
      add_products<kRows, kLanes>(acc, (const float*)inputs + lane, weights);
    }
  }
  unroll<kRows * Vectors>([&](auto i) { out[i] = acc[i / Vectors][i % Vectors]; });
}

template <int M, int K>
class Winograd : Sizes {
  using T = Transforms<M, K>;
  static constexpr int pad = K / 2, side = M + K - 1, terms = side * side;

 public:
  explicit Winograd(const Conv& c) : Sizes(c, M) {}

  void convolve(const float* x, const float* weights, const Finish& finish) const {
    const Filter<K> filter(c_, weights);
    if (!fits_cache() && tiles_ <= 200) convolve_few_tiles(x, filter, finish);
    else convolve_in_runs(x, filter, finish);
  }

 private:
  // Each block of the filter is used once, so it is transformed just before. Storing all of it
  // would cost more than the products.
  void convolve_few_tiles(const float* x, const Filter<K>& filter, const Finish& finish) const {
    const Index all = round_up(tiles_, kRows);
    // Where blocks are too few, threads share one's tiles, and each transforms its weights.
    const Index run = round_up(ceil_div(tiles_, ceil_div(c_.threads, blocks_)), kRows);
    const Index runs = ceil_div(tiles_, run), threads = std::min(c_.threads, blocks_ * runs);
    const Scratch<Floats> inputs(terms * input_step(all)), packed(size_ / blocks_, threads);
    const Scratch<Floats> room(terms * output_step(run, 1), threads);
    split_among(c_.threads, all / kRows * vectors_, [&](int, Index begin, Index end) {
      for (Index stop; begin < end; begin = stop) {
        const Index first = begin / vectors_ * kRows, v = begin % vectors_;
        stop = std::min(end, begin - v + vectors_);
        transform_rows(x, first, v, v + stop - begin, inputs.of() + first * vectors_,
                       input_step(all));
      }
    });
    share_among(threads, blocks_ * runs, [&](int thread, Index task) {
      const Index b = task / runs, first = task % runs * run, count = std::min(run, tiles_ - first);
      Floats* block = packed.of(thread);
      for (Index input = 0; input < depth_; ++input)
        for (Index v = 0; v < group_; ++v)
          pack(filter, (b * group_ + v) * kLanes, input, block + weight(0, 0, input) + v);
      const Terms products{room.of(thread), output_step(run, 1), run, group_};
      for (int t = 0; t < terms; ++t)
        multiply_run(inputs.of() + t * input_step(all) + first * vectors_, count,
                     block + weight(0, t, 0), block + weight(0, t + 1, 0),
                     products.data + t * products.term_step);
      finish_tiles<T>(c_, finish, products, Cursor<M>(c_, first), count, b, b + 1);
    });
  }

  void convolve_in_runs(const float* x, const Filter<K>& filter, const Finish& finish) const {
    const Scratch<Floats> packed(size_);
    for_each_weight([&](Index output, Index input, Index at) {
      pack(filter, output, input, packed.of() + at);
    });
    const Runs<T> runs(c_, tiles_, blocks_, fits_cache());
    const Index in = input_step(runs.length), out = output_step(runs.length, runs.together);
    const Scratch<Floats> room(terms * (in + out), runs.threads);
    runs.convolve(
        x, false, finish,
        [&](int thread, Index first, Index count) {
          for (Index w = 0; w < count; w += kRows)
            transform_rows(x, first + w, 0, vectors_, room.of(thread) + w * vectors_, in);
          return Terms{room.of(thread) + terms * in, out, runs.length, group_};
        },
        [&](int thread, Index count, Index b, int t, Index next_b, int next_t, Floats* to)
            SEGTOOL_LAMBDA {
              multiply_run(room.of(thread) + t * in, count, packed.of() + weight(b, t, 0),
                           packed.of() + weight(next_b, next_t, 0), to);
            });
  }

  // Vectors [begin, end) of the inputs of kRows tiles. Each term of those is [vector][tile].
  void transform_rows(const float* x, Index first, Index begin, Index end, Floats* to,
                      Index term_step) const {
    const Index count = std::min<Index>(kRows, tiles_ - first), skipped = begin * kLanes;
    const Terms inputs{to + begin * kRows, term_step, kRows, 1};
    for (int t = 0; count < kRows && t < terms; ++t)
      std::fill_n(inputs.data + t * term_step, (end - begin) * kRows, Floats{});
    transform_patches<T, pad>(x + skipped, c_.inputs, c_.inputs - skipped, end - begin,
                              Cursor<M>(c_, first), count, inputs);
  }

  // One term of `count` tiles, for one block. The weights from `later` on are the next to be used.
  SEGTOOL_INLINE void multiply_run(const Floats* inputs, Index count, const Floats* weights,
                                   const Floats* later, Floats* out) const {
    const auto product = group_ == 2 ? multiply<2> : multiply<1>;
    for (Index w = 0, eighth = 0; w < count; w += kRows, eighth = (eighth + 1) % 8)
      product(inputs + w * vectors_, vectors_, weights,
              (const char*)later + eighth * depth_ * group_ * (kVectorBytes / 8), out + w * group_);
  }

  [[gnu::noinline]] void pack(const Filter<K>& filter, Index output, Index input,
                              Floats* to) const {
    Floats taps[K * K];
    filter.read(output, input, taps);
    transform_filter<T>(taps, to, weight(0, 1, 0));
  }
};

}  // namespace

void winograd_conv(Conv c, const float* x, const float* filter, Finish finish) {
  with_size<3, 7>(c.kernel, [&](auto k) { Winograd<2, k>(c).convolve(x, filter, finish); });
}

void winograd4_conv(Conv c, const float* x, const float* filter, Finish finish) {
  Winograd<4, 3>(c).convolve(x, filter, finish);
}

}  // namespace segtool
