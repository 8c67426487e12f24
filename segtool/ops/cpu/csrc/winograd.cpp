// Dense convolution by Winograd's method. A 2x2 tile takes 16 multiplications for a 3x3 filter's
// 36, and 64 for a 7x7 filter's 196. A 4x4 tile takes 36 for 144, but it rounds a flat area
// unevenly, so no switch may depend on it.
#include "filter.h"
#include "finish.h"
#include "products.h"
#include "winograd_tiles.h"

namespace segtool {
namespace {

constexpr int kRows = kProductRows;  // Tiles per product.

// The corner of a tile. Tiles are numbered through the whole batch.
template <int M>
struct Cursor {
  Cursor(const Conv& c, Index tile) : height(c.height), width(c.width) {
    const Index across = ceil_div(width, M), down = ceil_div(height, M);
    n = tile / across / down, y = tile / across % down * M, x = tile % across * M;
  }
  void advance() {
    if ((x += M) < width) return;
    x = 0;
    if ((y += M) >= height) y = 0, ++n;
  }
  Index height, width, n, y, x;
};

// Where term t of tile w and channel vector v lies. Vectors go in groups that share a product.
struct Terms {
  Floats* data;
  Index term_step, run, group;
  Floats* at(Index w, Index v) const {
    const Index lane = v & (group - 1);
    return data + (v - lane) * run + w * group + lane;
  }
};

// Transforms the patches of `count` tiles: each tile itself, or with `Pad` pixels all round.
template <int M, int K, int Pad>
[[gnu::noinline]] void transform_patches(const float* image, Index channels, Index real_channels,
                                         Index vectors, Cursor<M> at, Index count,
                                         const Terms terms) {
  constexpr int side = M + 2 * Pad, out = M + K - 1;
  const Index row = at.width * channels;
  for (Index w = 0; w < count; ++w, at.advance()) {
    const Index top = at.y - Pad, left = at.x - Pad;
    const float* corner = image + (at.n * at.height + top) * row + left * channels;
    const bool inside = top >= 0 && left >= 0 && top + side <= at.height && left + side <= at.width;
    Floats padded[side][side];
    if (!inside)
      unroll<side * side>([&](auto i)
                              SEGTOOL_LAMBDA { padded[i / side][i % side] = held(Floats{}); });
    for (Index v = 0; v < vectors; ++v) {
      const float* from = corner + v * kLanes;
      Index down = row, across = channels;
      if (const Index rest = real_channels - v * kLanes; !inside || rest < kLanes) {
        const Index bottom = std::min<Index>(side, at.height - top);
        const auto copy = [&](Index count) SEGTOOL_LAMBDA {
          unroll<side>([&](auto x) SEGTOOL_LAMBDA {
            if (size_t(left + x) >= size_t(at.width)) return;
            for (Index y = std::max<Index>(-top, 0); y < bottom; ++y)
              padded[y][x] = load_first(from + y * row + x * channels, count);
          });
        };
        rest < kLanes ? copy(rest) : copy(kLanes);
        from = (const float*)padded, down = side * kLanes, across = kLanes;
      }
      Floats* to = terms.at(w, v);
      const auto get = [&](auto y, auto x) SEGTOOL_LAMBDA {
        if (x > 0 && y == 0) from = opaque(from + across);
        return load(from + y * down);
      };
      const auto put = [&](auto, const Line<out>& line) SEGTOOL_LAMBDA {
        unroll<out>([&](auto x)
                        SEGTOOL_LAMBDA { *to = line.at[x], to = opaque(to + terms.term_step); });
      };
      if constexpr (Pad > 0) transform<side, out>(get, SEGTOOL_ALONG(of_input), put);
      else transform<side, out>(get, SEGTOOL_ALONG(of_grad), put);
    }
  }
}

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

// One term of a vector of input channels times the gradient's, summed over `count` tiles.
template <int Vectors>
[[gnu::noinline]] void correlate(const Floats* inputs, const Floats* grads, Index count,
                                 Floats* sums) {
  constexpr int rows = std::min(kLanes, kRegisters / 2 / Vectors);
  for (int first = 0; first < kLanes; first += rows, sums += rows * Vectors) {
    Floats acc[rows][Vectors] = {};
    for (Index w = 0; w < count; ++w)
      add_products<rows, 1>(acc, (const float*)(inputs + w) + first, grads + w * Vectors);
    unroll<rows * Vectors>([&](auto i) { sums[i] += acc[i / Vectors][i % Vectors]; });
  }
}

template <int M, int K>
class Winograd {
  static constexpr int pad = K / 2, side = M + K - 1, terms = side * side;

 public:
  explicit Winograd(const Conv& c)
      : c_(c),
        group_(c.outputs > kLanes ? 2 : 1),
        vectors_(ceil_div(c.inputs, kLanes)),
        depth_(vectors_ * kLanes),
        blocks_(ceil_div(c.outputs, group_ * kLanes)),
        size_(weight(blocks_, 0, 0)),
        tiles_(c.batch * ceil_div(c.height, M) * ceil_div(c.width, M)) {}

  void convolve(const float* x, const float* weights, const Finish& finish) const {
    const Filter<K> filter(c_, weights);
    if (!fits_cache() && tiles_ <= 200) convolve_few_tiles(x, filter, finish);
    else convolve_in_runs(x, filter, finish);
  }

  void filter_grad(const float* x, const float* grad, float* grad_filter) const {
    const Index run = !fits_cache() ? 96 : M == 2 ? 64 : 32;
    // Each thread's own sums cost as much as a few runs, so threads share the outputs instead where
    // there are not that many for each.
    const Index teams = std::clamp<Index>(tiles_ / run, 1, c_.threads);
    const Index parts = std::min(blocks_, c_.threads / teams), own = ceil_div(blocks_, parts);
    const Index input_step = vectors_ * run + 1, grad_step = own * group_ * run + 1;
    const Scratch<Floats> room(terms * (input_step + grad_step), teams * parts);
    const PartialSums<Floats> sums(size_, teams);
    share_among(c_.threads, teams * parts, [&](int, Index task) {
      const Index team = task / parts, b0 = task % parts * own, b1 = std::min(b0 + own, blocks_);
      const Terms inputs{room.of(task), input_step, run, 1};
      const Terms grads{inputs.data + terms * input_step, grad_step, run, group_};
      const auto product = group_ == 2 ? correlate<2> : correlate<1>;
      const Index end = tiles_ * (team + 1) / teams;
      for (Index first = tiles_ * team / teams; first < end && b0 < b1; first += run) {
        const Index count = std::min(run, end - first), skipped = b0 * group_ * kLanes;
        const Cursor<M> start(c_, first);
        transform_patches<M, K, pad>(x, c_.inputs, c_.inputs, vectors_, start, count, inputs);
        transform_patches<M, K, 0>(grad + skipped, c_.outputs, c_.outputs - skipped,
                                   (b1 - b0) * group_, start, count, grads);
        for (int t = 0; t < terms; ++t)
          for (Index b = b0; b < b1; ++b)
            for (Index v = 0; v < vectors_; ++v)
              product(inputs.data + v * run + t * input_step,
                      grads.data + (b - b0) * group_ * run + t * grad_step, count,
                      sums.of(team) + weight(b, t, v * kLanes));
      }
    });
    unpack(sums.total(), Filter<K>(c_, grad_filter));
  }

 private:
  // Each block of the filter is used once, so it is transformed just before. Storing all of it
  // would cost more than the products.
  void convolve_few_tiles(const float* x, const Filter<K>& filter, const Finish& finish) const {
    const int threads = std::min(c_.threads, blocks_);
    const Index run = round_up(tiles_, kRows);
    const Scratch<Floats> input_room(terms * input_step(run)), packed(size_ / blocks_, threads);
    const Scratch<Floats> product_room(terms * product_step(run, 1), threads);
    split_among(c_.threads, vectors_, [&](int, Index begin, Index end) {
      transform_run(x, 0, run, begin, end, input_room.of());
    });
    share_among(threads, blocks_, [&](int thread, Index b) {
      Floats* block = packed.of(thread);
      for (Index input = 0; input < depth_; ++input)
        for (Index v = 0; v < group_; ++v)
          pack(filter, (b * group_ + v) * kLanes, input, block + weight(0, 0, input) + v);
      const Terms products{product_room.of(thread), product_step(run, 1), run, group_};
      for (int t = 0; t < terms; ++t)
        multiply_run(input_room.of() + t * input_step(run), tiles_, block + weight(0, t, 0),
                     block + weight(0, t + 1, 0), products.data + t * products.term_step);
      finish_tiles(finish, products, Cursor<M>(c_, 0), tiles_, b, b + 1);
    });
  }

  void convolve_in_runs(const float* x, const Filter<K>& filter, const Finish& finish) const {
    const Scratch<Floats> packed(size_);
    for_each_weight([&](Index output, Index input, Index at) {
      pack(filter, output, input, packed.of() + at);
    });
    // While the filter fits L2, short runs keep the terms in L1. Beyond that, long ones reuse it,
    // and each term of the input serves several blocks while it is near.
    const Index longest = fits_cache() ? 12 : 48;
    const Index together = std::min<Index>(blocks_, fits_cache() ? 1 : 8);
    const Index even = round_up(ceil_div(tiles_, longest), c_.threads);
    const Index run = round_up(ceil_div(tiles_, even), kRows), runs = ceil_div(tiles_, run);
    // Where runs are too few, threads share one's outputs, and each transforms its inputs.
    const Index parts = std::min(blocks_, ceil_div(c_.threads, runs));
    const int threads = std::min<Index>(c_.threads, runs * parts);
    const Scratch<Floats> room(terms * (input_step(run) + product_step(run, together)), threads);
    share_among(threads, runs * parts, [&](int thread, Index task) {
      const Index first = task / parts * run, count = std::min(run, tiles_ - first),
                  part = task % parts;
      const Index begin = blocks_ * part / parts, end = blocks_ * (part + 1) / parts;
      Floats* inputs = room.of(thread);
      const Terms products{inputs + terms * input_step(run), product_step(run, together), run,
                           group_};
      transform_run(x, first, run, 0, vectors_, inputs);
      const Cursor<M> next(c_, first + run);
      const Index row = c_.width * c_.inputs, steps = (end - begin) * terms;
      Lookahead reads(x + (next.n * c_.height + next.y + pad) * row + (next.x + pad) * c_.inputs, M,
                      row, run * M * c_.inputs, steps);
      Lookahead writes = outputs_at(finish, c_, Place(c_.height, c_.width, next.n, next.y, next.x),
                                    M, run * M, steps);
      for (Index from = begin; from < end; from += together) {
        const Index stop = std::min(from + together, end);
        for (int t = 0; t < terms; ++t)
          for (Index b = from; b < stop; ++b) {
            reads.step(), writes.step();
            multiply_run(
                inputs + t * input_step(run), count, packed.of() + weight(b, t, 0),
                packed.of() + (b + 1 < stop ? weight(b + 1, t, 0) : weight(from, t + 1, 0)),
                products.at(0, (b - from) * group_) + t * products.term_step);
          }
        finish_tiles(finish, products, Cursor<M>(c_, first), count, from, stop);
      }
    });
  }

  // From term to term. One vector more, so that the terms do not share a cache set.
  Index input_step(Index run) const { return vectors_ * run + 1; }
  Index product_step(Index run, Index blocks) const { return blocks * group_ * run + 1; }

  // Vectors [begin, end) of a run's inputs, as [term][kRows tiles][vector][tile].
  void transform_run(const float* x, Index first, Index run, Index begin, Index end,
                     Floats* to) const {
    for (Index w = 0; w < run && first + w < tiles_; w += kRows) {
      const Index count = std::min<Index>(kRows, tiles_ - first - w), skipped = begin * kLanes;
      const Terms inputs{to + w * vectors_ + begin * kRows, input_step(run), kRows, 1};
      for (int t = 0; count < kRows && t < terms; ++t)
        std::fill_n(inputs.data + t * inputs.term_step, (end - begin) * kRows, Floats{});
      transform_patches<M, K, pad>(x + skipped, c_.inputs, c_.inputs - skipped, end - begin,
                                   Cursor<M>(c_, first + w), count, inputs);
    }
  }

  // One term of `count` tiles, for one block. The weights from `later` on are the next to be used.
  SEGTOOL_INLINE void multiply_run(const Floats* inputs, Index count, const Floats* weights,
                                   const Floats* later, Floats* out) const {
    const auto product = group_ == 2 ? multiply<2> : multiply<1>;
    for (Index w = 0, eighth = 0; w < count; w += kRows, eighth = (eighth + 1) % 8)
      product(inputs + w * vectors_, vectors_, weights,
              (const char*)later + eighth * depth_ * group_ * (kVectorBytes / 8), out + w * group_);
  }

  bool fits_cache() const { return size_ * kVectorBytes <= 600 * 1024; }

  // The transformed filter is [block of outputs][term][input][vector]. Each term has room for one
  // input more, so that they do not share a cache set.
  Index weight(Index block, int term, Index input) const {
    return ((block * terms + term) * (depth_ + 1) + input) * group_;
  }

  void for_each_weight(const auto& f) const {
    split_among(threads_for(size_ * kLanes), blocks_ * depth_, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        for (int v = 0; v < group_; ++v)
          f((i / depth_ * group_ + v) * kLanes, i % depth_, weight(i / depth_, 0, i % depth_) + v);
    });
  }

  [[gnu::noinline]] void pack(const Filter<K>& filter, Index output, Index input,
                              Floats* to) const {
    Floats taps[K * K];
    filter.read(output, input, taps);
    transform_filter<M, K>(taps, to, weight(0, 1, 0));
  }

  void unpack(const Floats* sums, const Filter<K>& filter) const {
    for_each_weight([&](Index output, Index input, Index at) {
      if (input >= c_.inputs) return;
      Floats taps[K * K];
      transform<side, K>(
          [&](int y, int x) { return sums[at + weight(0, y * side + x, 0)]; },
          SEGTOOL_ALONG(to_filter_grad),
          [&](int y, const Line<K>& line) { std::copy_n(line.at, K, taps + K * y); });
      filter.write(output, input, taps);
    });
  }

  [[gnu::noinline]] void finish_tiles(const Finish& finish, const Terms products,
                                      const Cursor<M> start, Index count, Index first_block,
                                      Index end_block) const {
    const Index first = first_block * group_ * kLanes,
                end = std::min(end_block * group_ * kLanes, c_.outputs);
    for (Index v = 0; first + v * kLanes < end; ++v) {
      const Finisher finisher(finish, c_, first + v * kLanes);
      Cursor<M> at = start;
      for (Index w = 0; w < count; ++w, at.advance()) {
        const Floats* column = products.at(w, v);
        Line<M> above;
        const auto get = [&](auto y, auto x) SEGTOOL_LAMBDA {
          if (x > 0 && y == 0) column = opaque(column + products.term_step);
          return column[y * side * products.term_step];
        };
        transform<side, M>(get, SEGTOOL_ALONG(to_output), [&](auto y, Line<M> line) SEGTOOL_LAMBDA {
          if (y % 2 == 0) return void(above = line);
          unroll<M / 2>([&](auto i) SEGTOOL_LAMBDA {
            const Index top = at.y + y - 1, left = at.x + 2 * i;
            if (M > 2 && (top >= at.height || left >= at.width)) return;
            finisher.put_window(
                Place(at.height, at.width, at.n, top, left),
                {above.at[2 * i], above.at[2 * i + 1], line.at[2 * i], line.at[2 * i + 1]});
          });
        });
      }
    }
  }

  const Conv c_;
  const Index group_;  // Vectors of outputs per product.
  const Index vectors_, depth_, blocks_, size_, tiles_;
};

}  // namespace

void winograd_conv(Conv c, const float* x, const float* filter, Finish finish) {
  with_size<3, 7>(c.kernel, [&](auto k) { Winograd<2, k>(c).convolve(x, filter, finish); });
}

void winograd_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter) {
  with_size<3, 7>(c.kernel, [&](auto k) { Winograd<2, k>(c).filter_grad(x, grad, grad_filter); });
}

void winograd4_conv(Conv c, const float* x, const float* filter, Finish finish) {
  Winograd<4, 3>(c).convolve(x, filter, finish);
}

void winograd4_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter) {
  Winograd<4, 3>(c).filter_grad(x, grad, grad_filter);
}

}  // namespace segtool
