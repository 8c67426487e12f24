// One step of Adam for every parameter, each in its own bases. A filter stays in one core's cache
// from its gradient to its update, where separate library calls would pass over it twenty times.
#include <cmath>
#include <functional>

#include "products.h"
#include "threads.h"

namespace segtool {
namespace {

// With no bases, a parameter can be shared among threads in pieces of this many values.
constexpr Index kPiece = 1 << 16;

struct Piece {
  Index parameter, start, count;
};

constexpr Index kPanel = 2 * kLanes, kDepth = 128;

// out (rows x columns) = keep * out + share * a' b, where a is (depth x rows).
struct Product {
  const float *a, *b;
  float* out;
  Index depth, rows, columns;
  float keep = 0, share = 1;

  // A filter's rows are often a power of two apart, and share a few cache sets. So b is copied into
  // `panels`, and a few columns of a at a time into `left`.
  void run(Floats* panels) const {
    Product p = *this;
    for (Index k = 0; k < depth; k += kDepth, p.keep = 1) {
      p.a = a + k * rows, p.b = b + k * columns, p.depth = std::min(kDepth, depth - k);
      p.run_shallow(panels);
    }
    for (Index row = 0; symmetric() && row < rows; ++row)
      for (Index column = row + 1; column < columns; ++column)
        out[row * columns + column] = out[column * columns + row];
  }

 private:
  static constexpr int kBlocks = 4, kBand = kBlocks * kProductRows;
  static_assert(kBand % kLanes == 0);

  bool symmetric() const { return a == b; }

  void run_shallow(Floats* panels) const {
    for (Index k = 0; k < depth; ++k)
      for (Index v = 0; v < ceil_div(columns, kLanes); ++v)
        panels[(v / 2 * depth + k) * 2 + v % 2] =
            load_first(b + k * columns + v * kLanes, columns - v * kLanes);
    Floats left[kDepth][kBand / kLanes];
    for (Index row = 0; row < rows; row += kBand) {
      for (Index k = 0; k < depth; ++k) {
        const float* from = a + k * rows + row;
        unroll<kBand / kLanes>([&](auto v) SEGTOOL_LAMBDA {
          read_ahead(from + kBand + v * kLanes);
          left[k][v] = load_first(from + v * kLanes, rows - row - v * kLanes);
        });
      }
      for (Index column = 0; column < columns; column += kPanel)
        for (Index r = 0; r < kBand && row + r < rows; r += kProductRows) {
          if (symmetric() && column >= row + r + kProductRows) continue;
          const float* values = (const float*)left + r;
          const Floats* panel = panels + column / kLanes * depth;
          if (columns - column > kLanes) block<2>(values, panel, row + r, column);
          else block<1>(values, panel, row + r, column);
        }
    }
  }

  template <int Vectors>
  [[gnu::noinline]] void block(const float* left, const Floats* panel, Index row,
                               Index column) const {
    Floats acc[kProductRows][Vectors] = {};
    const Product p = *this;
#pragma GCC unroll 2
    for (Index k = 0; k < p.depth; ++k, left += kBand, panel += 2)
      add_products<kProductRows, 1>(acc, left, panel);
    unroll<kProductRows * Vectors>([&](auto i) SEGTOOL_LAMBDA {
      constexpr int r = i / Vectors, at = i % Vectors * kLanes;
      if (row + r >= p.rows) return;
      float* to = p.out + (row + r) * p.columns + column + at;
      const Index count = p.columns - column - at;
      const Floats sum = p.share * acc[r][i % Vectors];
      store_first(to, p.keep ? p.keep * load_first(to, count) + sum : sum, count);
    });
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
          float* here, float* there, float* back, Floats* panels) {
  const Index count = piece.count;
  for (size_t i = 0; i < m.bases.size(); ++i, std::swap(here, there)) {
    const Index size = side(m.bases[i]), rest = count / size;
    Product{x, m.bases[i].data, here, size, rest, size}.run(panels);
    x = here;
    if (const float keep = rates.covariance; keep < 1)
      Product{x, x, m.covariances[i].data, rest, size, size, keep, 1 - keep}.run(panels);
  }
  adam(rates, x, m.mean.data + piece.start, m.square.data + piece.start, there, count);
  for (const Array& basis : m.bases) {
    const Index size = side(basis);
    for (Index row = 0; row < size; ++row)
      for (Index column = 0; column < size; ++column)
        back[row * size + column] = basis.data[column * size + row];
    Product{there, back, here, size, count / size, size}.run(panels);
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
    for (const Array& basis : moments[i].bases) widest = std::max(widest, side(basis));
    largest = std::max(largest, round_up(std::min(most, count), 16)), total += count;
  }
  std::ranges::sort(pieces, std::greater{}, &Piece::count);
  const Index threads = std::clamp<Index>(pieces.size(), 1, threads_for(8 * total));
  const Scratch<float> room(2 * largest + widest * widest, threads);
  const Scratch<Floats> panels(kDepth * round_up(widest, kPanel) / kLanes, threads);
  share_among(threads, pieces.size(), [&](int thread, Index task) {
    const Piece p = pieces[task];
    float* mine = room.of(thread);
    step(parameters[p.parameter] + p.start, grads[p.parameter] + p.start, moments[p.parameter], p,
         rates, mine, mine + largest, mine + 2 * largest, panels.of(thread));
  });
}

}  // namespace segtool
