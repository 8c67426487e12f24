// One step of Adam for every parameter, each in its own bases. A filter stays in one core's cache
// from its gradient to its update, where separate library calls would pass over it twenty times.
#include <cmath>

#include "products.h"
#include "threads.h"

namespace segtool {
namespace {

// With no bases, a parameter can be shared among threads in pieces of this many values.
constexpr Index kPiece = 1 << 16;

struct Piece {
  Index parameter, start, count;
};

// out (rows x columns) = keep * out + share * a' b, where a is (depth x rows).
struct Product {
  const float *a, *b;
  float* out;
  Index depth, rows, columns;
  float keep = 0, share = 1;

  template <int Rows, int Vectors, bool Whole>
  [[gnu::noinline]] void block(Index row, Index column) const {
    Floats acc[Rows][Vectors] = {};
    const float *left = a + row, *right = b + column;
    for (Index k = 0; k < depth; ++k, left += rows, right += columns) {
      Floats line[Vectors];
      unroll<Vectors>([&](auto v) {
        line[v] = held(Whole ? load(right + v * kLanes) : load_part(right, 0, columns - column));
      });
      unroll<Rows>([&](auto r) {
        const Floats value = held(splat<Floats>(left[r]));
        unroll<Vectors>([&](auto v) { acc[r][v] += value * line[v]; });
      });
    }
    const Product p = *this;
    unroll<Rows * Vectors>([&](auto i) SEGTOOL_LAMBDA {
      float* to = p.out + (row + i / Vectors) * p.columns + column + i % Vectors * kLanes;
      const Index count = Whole ? kLanes : p.columns - column;
      const Floats sum = acc[i / Vectors][i % Vectors];
      store_first(to, p.keep ? p.keep * load_first(to, count) + p.share * sum : sum, count);
    });
  }

  template <int Rows>
  void band(Index& row) const {
    for (; row + Rows <= rows; row += Rows) {
      Index column = 0;
      for (; column + 2 * kLanes <= columns; column += 2 * kLanes)
        block<Rows, 2, true>(row, column);
      for (; column < columns; column += kLanes) block<Rows, 1, false>(row, column);
    }
  }

  void run() const {
    Index row = 0;
    band<kProductRows>(row), band<4>(row), band<1>(row);
  }
};

void adam(const Rates rates, const float* grad, float* __restrict mean, float* __restrict square,
          float* update, Index count) {
  for (Index i = 0; i < count; ++i) {
    const float g = grad[i] + 1e-17f;  // Or a dead channel's averages would decay into denormals.
    mean[i] += (g - mean[i]) * (1 - rates.momentum);
    square[i] += (g * g - square[i]) * (1 - rates.variance);
    update[i] = mean[i] / (std::sqrt(square[i]) + rates.epsilon);
  }
}

Index side(const Array& square) { return std::lround(std::sqrt(square.count)); }

// Each product moves the axis that it turned to the back, so three restore the order.
void step(float* value, const float* x, const Moments& m, const Piece piece, const Rates rates,
          float* here, float* there, float* back) {
  const Index count = piece.count;
  for (size_t i = 0; i < m.bases.size(); ++i, std::swap(here, there)) {
    const Index size = side(m.bases[i]), rest = count / size;
    Product{x, m.bases[i].data, here, size, rest, size}.run();
    x = here;
    if (const float keep = rates.covariance; keep < 1)
      Product{x, x, m.covariances[i].data, rest, size, size, keep, 1 - keep}.run();
  }
  adam(rates, x, m.mean.data + piece.start, m.square.data + piece.start, there, count);
  for (const Array& basis : m.bases) {
    const Index size = side(basis);
    for (Index row = 0; row < size; ++row)
      for (Index column = 0; column < size; ++column)
        back[row * size + column] = basis.data[column * size + row];
    Product{there, back, here, size, count / size, size}.run();
    std::swap(here, there);
  }
  for (Index i = 0; i < count; ++i) value[i] -= rates.step * there[i];
}

}  // namespace

void soap_step(std::vector<float*> parameters, std::vector<const float*> grads,
               std::vector<Moments> moments, Rates rates) {
  std::vector<Piece> pieces;
  Index largest = 0, widest = 0, total = 0;
  for (Index i = 0; i < std::ssize(moments); ++i) {
    const Index count = moments[i].mean.count, most = moments[i].bases.empty() ? kPiece : count;
    for (Index at = 0; at < count; at += most)
      pieces.push_back({i, at, std::min(most, count - at)});
    for (const Array& basis : moments[i].bases) widest = std::max(widest, basis.count);
    largest = std::max(largest, round_up(std::min(most, count), 16)), total += count;
  }
  std::ranges::sort(pieces, std::greater{}, &Piece::count);
  const Index threads = std::clamp<Index>(pieces.size(), 1, threads_for(8 * total));
  const Scratch<float> room(2 * largest + widest, threads);
  share_among(threads, pieces.size(), [&](int thread, Index task) {
    const Piece p = pieces[task];
    float* mine = room.of(thread);
    step(parameters[p.parameter] + p.start, grads[p.parameter] + p.start, moments[p.parameter], p,
         rates, mine, mine + largest, mine + 2 * largest);
  });
}

}  // namespace segtool
