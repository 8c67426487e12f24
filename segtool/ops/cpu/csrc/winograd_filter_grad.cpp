// A filter's gradient by Winograd's method: each term of the input's patches times that of the
// gradient's tiles, added up over the tiles and then transformed back.
#include "filter.h"
#include "products.h"
#include "winograd_terms.h"

namespace segtool {
namespace {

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
class FilterGrad : Sizes {
  using T = Transforms<M, K>;
  static constexpr int side = M + K - 1, terms = side * side;

 public:
  FilterGrad(const Conv& c, const float* x, const float* grad, float* grad_filter)
      : Sizes(c, M), x_(x), grad_(grad), filter_(c, grad_filter) {}

  // A thread's own sums of the whole filter cost as much as a run of tiles does.
  void run() const {
    const Index run = !fits_cache() ? 96 : M == 2 ? 64 : 32;
    const Index teams = std::clamp<Index>(tiles_ / run, 1, c_.threads);
    if (tiles_ <= run * c_.threads && blocks_ * vectors_ > teams) share_channels();
    else share_tiles(run, teams);
  }

 private:
  void share_tiles(Index run, Index teams) const {
    const Scratch<Floats> room(terms * (input_step(run) + output_step(run, blocks_)), teams);
    const PartialSums<Floats> sums(size_, teams);
    split_among(teams, tiles_, [&](int team, Index begin, Index end) {
      const auto [inputs, grads] = places(room.of(team), run);
      for (Index first = begin; first < end; first += run) {
        const Index count = std::min(run, end - first);
        transform_tiles(first, count, inputs, grads);
        for (int t = 0; t < terms; ++t)
          for (Index b = 0; b < blocks_; ++b)
            for (Index v = 0; v < vectors_; ++v)
              add(inputs, grads, count, t, b, v, sums.of(team) + weight(b, t, v * kLanes));
      }
    });
    const Floats* total = sums.total();
    for_each_weight([&](Index output, Index input, Index at) {
      unpack(total + at, weight(0, 1, 0), output, input);
    });
  }

  // All tiles are transformed first. Then the sums of a few channels at a time never leave L1.
  void share_channels() const {
    const Scratch<Floats> room(terms * (input_step(tiles_) + output_step(tiles_, blocks_)));
    const auto both = places(room.of(), tiles_);
    split_among(c_.threads, tiles_, [&](int, Index begin, Index end) {
      Terms inputs = both.first, grads = both.second;
      inputs.data = inputs.at(begin, 0), grads.data = grads.at(begin, 0);
      transform_tiles(begin, end - begin, inputs, grads);
    });
    const Index step = (kLanes + 1) * group_, threads = std::min(c_.threads, blocks_ * vectors_);
    const Scratch<Floats> small_sums(terms * step, threads);
    share_among(threads, blocks_ * vectors_, [&](int thread, Index task) {
      const Index b = task / vectors_, v = task % vectors_;
      Floats* sums = small_sums.of(thread);
      std::fill_n(sums, terms * step, Floats{});
      for (int t = 0; t < terms; ++t)
        add(both.first, both.second, tiles_, t, b, v, sums + t * step);
      for (Index i = 0; i < kLanes * group_; ++i)
        unpack(sums + i, step, (b * group_ + i % group_) * kLanes, v * kLanes + i / group_);
    });
  }

  std::pair<Terms, Terms> places(Floats* room, Index run) const {
    return {{room, input_step(run), run, 1},
            {room + terms * input_step(run), output_step(run, blocks_), run, group_}};
  }

  void transform_tiles(Index first, Index count, const Terms& inputs, const Terms& grads) const {
    const Cursor<M> start(c_, first);
    transform_patches<T, K / 2>(x_, c_.inputs, c_.inputs, vectors_, start, count, inputs);
    transform_patches<T, 0>(grad_, c_.outputs, c_.outputs, blocks_ * group_, start, count, grads);
  }

  void add(const Terms& inputs, const Terms& grads, Index count, int t, Index b, Index v,
           Floats* sums) const {
    const auto product = group_ == 2 ? correlate<2> : correlate<1>;
    product(inputs.at(0, v) + t * inputs.term_step, grads.at(0, b * group_) + t * grads.term_step,
            count, sums);
  }

  [[gnu::noinline]] void unpack(const Floats* sums, Index step, Index output, Index input) const {
    if (input >= c_.inputs) return;
    Floats taps[K * K];
    transform<side, K>([&](int y, int x) { return sums[(y * side + x) * step]; },
                       SEGTOOL_ALONG(to_filter_grad),
                       [&](int y, const Line<K>& line) { std::copy_n(line.at, K, taps + K * y); });
    filter_.write(output, input, taps);
  }

  const float *x_, *grad_;
  const Filter<K> filter_;
};

}  // namespace

void winograd_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter) {
  with_size<3, 7>(c.kernel, [&](auto k) { FilterGrad<2, k>(c, x, grad, grad_filter).run(); });
}

void winograd4_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter) {
  FilterGrad<4, 3>(c, x, grad, grad_filter).run();
}

}  // namespace segtool
