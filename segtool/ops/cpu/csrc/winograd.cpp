// Dense 3x3 convolution by Winograd's method: 16 multiplications for a 2x2 tile's 36, or 36 for a
// 4x4 tile's 144. The larger tile rounds a flat area unevenly, so no switch may depend on it.
#include "filter.h"
#include "finish.h"
#include "threads.h"
#include "winograd_tiles.h"

#define SEGTOOL_ALONG(name) [](auto at) SEGTOOL_LAMBDA { return Transforms<M>::name(at); }

namespace segtool {
namespace {

constexpr int kRows = kRegisters == 32 ? 12 : 6;  // Tiles per product.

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

// Transforms the patches of `count` tiles: each tile itself, or with a pixel more all round.
template <int M, int Pad>
[[gnu::noinline]] void transform_patches(const float* image, Index channels, Index real_channels,
                                         Index vectors, Cursor<M> at, Index count,
                                         const Terms terms) {
  constexpr int side = M + 2 * Pad;
  const Index row = at.width * channels;
  for (Index w = 0; w < count; ++w, at.advance()) {
    const Index top = at.y - Pad, left = at.x - Pad;
    const float* corner = image + (at.n * at.height + top) * row + left * channels;
    const bool inside = top >= 0 && left >= 0 && top + side <= at.height && left + side <= at.width;
    for (Index v = 0; v < vectors; ++v) {
      const float* from = corner + v * kLanes;
      Index down = row, across = channels;
      Floats padded[side][side];
      if (const Index rest = real_channels - v * kLanes; !inside || rest < kLanes) {
        for (Index y = 0; y < side; ++y)
          for (Index x = 0; x < side; ++x) {
            const bool real =
                size_t(top + y) < size_t(at.height) && size_t(left + x) < size_t(at.width);
            padded[y][x] = real ? load_first(from + y * row + x * channels, rest) : Floats{};
          }
        from = (const float*)padded, down = side * kLanes, across = kLanes;
      }
      Floats* to = terms.at(w, v);
      const auto get = [&](auto y, auto x) SEGTOOL_LAMBDA {
        if (x > 0 && y == 0) from = opaque(from + across);
        return load(from + y * down);
      };
      const auto put = [&](auto, const Line<M + 2>& line) SEGTOOL_LAMBDA {
        unroll<M + 2>([&](auto x)
                          SEGTOOL_LAMBDA { *to = line.at[x], to = opaque(to + terms.term_step); });
      };
      if constexpr (Pad) transform<side, M + 2>(get, SEGTOOL_ALONG(of_input), put);
      else transform<side, M + 2>(get, SEGTOOL_ALONG(of_grad), put);
    }
  }
}

// acc[r] += a[r * RowStep] * b, for Rows rows.
template <int Rows, int RowStep, int Vectors>
SEGTOOL_INLINE void add_products(Floats (&acc)[Rows][Vectors], const float* a, const Floats* b) {
  Floats right[Vectors];
  unroll<Vectors>([&](auto v) { right[v] = held(b[v]); });
  unroll<Rows>([&](auto r) {
    Floats value = splat<Floats>(a[r * RowStep]);
    if constexpr (Vectors > 1) value = held(value);
    unroll<Vectors>([&](auto v) { acc[r][v] += value * right[v]; });
  });
}

// One term of kRows tiles times the filter's, summed over all input channels.
template <int Vectors>
[[gnu::noinline]] void multiply(const Floats* inputs, Index vectors, Index vector_step,
                                const Floats* weights, Floats* out) {
  Floats acc[kRows][Vectors] = {};
  for (Index v = 0; v < vectors; ++v, inputs += vector_step)
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane, weights += Vectors) {
      for (int line = 0; line < Vectors * kVectorBytes; line += 64)
        __builtin_prefetch((const char*)(weights + 16 * Vectors) + line);
      add_products<kRows, kLanes>(acc, (const float*)inputs + lane, weights);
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

template <int M>
class Winograd {
  static constexpr int side = M + 2, terms = side * side;

 public:
  explicit Winograd(const Conv& c)
      : c_(c),
        group_(c.outputs > kLanes ? 2 : 1),
        vectors_(ceil_div(c.inputs, kLanes)),
        depth_(vectors_ * kLanes),
        blocks_(ceil_div(c.outputs, group_ * kLanes)),
        size_(blocks_ * terms * depth_ * group_),
        tiles_(c.batch * ceil_div(c.height, M) * ceil_div(c.width, M)) {}

  void convolve(const float* x, Address filter, const Finish& finish) const {
    const Scratch<Floats> weights(size_);
    pack(Filter<3>(c_, filter), weights.of());
    // While the filter fits L2, short runs keep the terms in L1. Beyond that, long ones reuse it.
    const Index longest = fits_cache() ? 12 : 72;
    const Index even = round_up(ceil_div(tiles_, longest), c_.threads);
    const Index run = round_up(ceil_div(tiles_, even), kRows), runs = ceil_div(tiles_, run);
    // Where runs are too few, threads share one's outputs, and each transforms its inputs.
    const Index parts = std::min(blocks_, ceil_div(c_.threads, runs));
    const int threads = std::min<Index>(c_.threads, runs * parts);
    // One vector more, so that the terms do not share a cache set.
    const Index input_step = vectors_ * run + 1, product_step = run * group_ + 1;
    const Scratch<Floats> room(terms * (input_step + product_step), threads);
    split_among(threads, runs * parts, [&](int thread, Index begin, Index end) {
      const Terms inputs{room.of(thread), input_step, run, 1};
      const Terms products{inputs.data + terms * input_step, product_step, run, group_};
      if (tiles_ % run) std::fill_n(inputs.data, terms * input_step, Floats{});
      const Finisher finisher(finish, c_);
      const auto product = group_ == 2 ? multiply<2> : multiply<1>;
      for (Index task = begin; task < end; ++task) {
        const Index first = task / parts * run, count = std::min(run, tiles_ - first);
        const Index part = task % parts;
        const Cursor<M> start(c_, first);
        if (task == begin || !part)
          transform_patches<M, 1>(x, c_.inputs, c_.inputs, vectors_, start, count, inputs);
        for (Index b = blocks_ * part / parts; b < blocks_ * (part + 1) / parts; ++b) {
          for (int t = 0; t < terms; ++t)
            for (Index w = 0; w < count; w += kRows)
              product(inputs.at(w, 0) + t * input_step, vectors_, run,
                      weights.of() + weight(b, t, 0),
                      products.data + w * group_ + t * product_step);
          finish_tiles(finisher, products, start, count, b * group_ * kLanes);
        }
      }
    });
  }

  void filter_grad(const float* x, const float* grad, Address grad_filter) const {
    const Index run = !fits_cache() ? 96 : M == 2 ? 64 : 32;
    // Each thread's own sums cost as much as a few runs, so threads share the outputs instead where
    // there are not that many for each.
    const Index teams = std::clamp<Index>(tiles_ / run, 1, c_.threads);
    const Index parts = std::min(blocks_, c_.threads / teams), own = ceil_div(blocks_, parts);
    const Index input_step = vectors_ * run + 1, grad_step = own * group_ * run + 1;
    const Scratch<Floats> room(terms * (input_step + grad_step), teams * parts);
    const PartialSums<Floats> sums(size_, teams, c_.threads);
    share_among(c_.threads, teams * parts, [&](int, Index task) {
      const Index team = task / parts, b0 = task % parts * own, b1 = std::min(b0 + own, blocks_);
      const Terms inputs{room.of(task), input_step, run, 1};
      const Terms grads{inputs.data + terms * input_step, grad_step, run, group_};
      const auto product = group_ == 2 ? correlate<2> : correlate<1>;
      const Index end = tiles_ * (team + 1) / teams;
      for (Index first = tiles_ * team / teams; first < end && b0 < b1; first += run) {
        const Index count = std::min(run, end - first), skipped = b0 * group_ * kLanes;
        const Cursor<M> start(c_, first);
        transform_patches<M, 1>(x, c_.inputs, c_.inputs, vectors_, start, count, inputs);
        transform_patches<M, 0>(grad + skipped, c_.outputs, c_.outputs - skipped,
                                (b1 - b0) * group_, start, count, grads);
        for (int t = 0; t < terms; ++t)
          for (Index b = b0; b < b1; ++b)
            for (Index v = 0; v < vectors_; ++v)
              product(inputs.data + v * run + t * input_step,
                      grads.data + (b - b0) * group_ * run + t * grad_step, count,
                      sums.of(team) + weight(b, t, v * kLanes));
      }
    });
    unpack(sums.total(), Filter<3>(c_, grad_filter));
  }

 private:
  bool fits_cache() const { return size_ * kVectorBytes <= 600 * 1024; }

  // The transformed filter is [block of outputs][term][input][vector].
  Index weight(Index block, int term, Index input) const {
    return ((block * terms + term) * depth_ + input) * group_;
  }

  void for_each_weight(const auto& f) const {
    split_among(threads_for(c_.threads, size_ * kLanes), blocks_ * depth_,
                [&](int, Index begin, Index end) {
                  for (Index i = begin; i < end; ++i)
                    for (int v = 0; v < group_; ++v)
                      f((i / depth_ * group_ + v) * kLanes, i % depth_,
                        weight(i / depth_, 0, i % depth_) + v);
                });
  }

  void pack(const Filter<3>& filter, Floats* weights) const {
    for_each_weight([&](Index output, Index input, Index at) {
      Floats taps[9];
      filter.read(output, input, taps);
      transform<3, side>([&](int y, int x) { return taps[3 * y + x]; }, SEGTOOL_ALONG(of_filter),
                         [&](int y, const Line<side>& line) {
                           for (int x = 0; x < side; ++x)
                             weights[at + weight(0, y * side + x, 0)] = line.at[x];
                         });
    });
  }

  void unpack(const Floats* sums, const Filter<3>& filter) const {
    for_each_weight([&](Index output, Index input, Index at) {
      if (input >= c_.inputs) return;
      Floats taps[9];
      transform<side, 3>(
          [&](int y, int x) { return sums[at + weight(0, y * side + x, 0)]; },
          SEGTOOL_ALONG(to_filter_grad),
          [&](int y, const Line<3>& line) { std::copy_n(line.at, 3, taps + 3 * y); });
      filter.write(output, input, taps);
    });
  }

  [[gnu::noinline]] void finish_tiles(const Finisher finisher, const Terms products, Cursor<M> at,
                                      Index count, Index first) const {
    const Index real = std::min(group_, ceil_div(c_.outputs - first, kLanes));
    for (Index w = 0; w < count; ++w, at.advance())
      for (Index v = 0; v < real; ++v) {
        const Index output = first + v * kLanes;
        const Floats *column = products.data + w * products.group + v, bias = finisher.bias(output);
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
            const Floats window[4] = {above.at[2 * i] + bias, above.at[2 * i + 1] + bias,
                                      line.at[2 * i] + bias, line.at[2 * i + 1] + bias};
            finisher.put_window(finisher.window(at.n, top, left), output, window);
          });
        });
      }
  }

  const Conv c_;
  const Index group_;  // Vectors of outputs per product.
  const Index vectors_, depth_, blocks_, size_, tiles_;
};

}  // namespace

void winograd_conv(Conv c, Address x, Address filter, Finish finish) {
  Winograd<2>(c).convolve((const float*)x, filter, finish);
}

void winograd_filter_grad(Conv c, Address x, Address grad, Address grad_filter) {
  Winograd<2>(c).filter_grad((const float*)x, (const float*)grad, grad_filter);
}

void winograd4_conv(Conv c, Address x, Address filter, Finish finish) {
  Winograd<4>(c).convolve((const float*)x, filter, finish);
}

void winograd4_filter_grad(Conv c, Address x, Address grad, Address grad_filter) {
  Winograd<4>(c).filter_grad((const float*)x, (const float*)grad, grad_filter);
}

}  // namespace segtool
