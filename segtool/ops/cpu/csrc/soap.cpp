// One step of Adam for every parameter, each in its own bases. A filter stays in one core's cache
// from its gradient to its update, where separate library calls would pass over it twenty times.
#include <cmath>

#include "threads.h"

namespace segtool {
namespace {

struct Rates {
  float step, momentum, variance, covariance, epsilon;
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
    band<kRegisters * 3 / 8>(row), band<4>(row), band<1>(row);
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

// Each product moves the axis that it turned to the back, so three restore the order.
void step(const Parameter& p, const Rates rates, float* here, float* there, float* back) {
  const float* x = (const float*)p.grad;
  const int axes = p.bases[0] ? 3 : 0;
  for (int i = 0; i < axes; ++i, std::swap(here, there)) {
    const Index size = p.sizes[i], rest = p.count / size;
    Product{x, (const float*)p.bases[i], here, size, rest, size}.run();
    x = here;
    if (rates.covariance < 1)
      Product{x,    x,    (float*)p.covariances[i], rest,
              size, size, rates.covariance,         1 - rates.covariance}
          .run();
  }
  adam(rates, x, (float*)p.mean, (float*)p.square, there, p.count);
  for (int i = 0; i < axes; ++i, std::swap(here, there)) {
    const Index size = p.sizes[i];
    for (Index row = 0; row < size; ++row)
      for (Index column = 0; column < size; ++column)
        back[row * size + column] = ((const float*)p.bases[i])[column * size + row];
    Product{there, back, here, size, p.count / size, size}.run();
  }
  for (Index i = 0; i < p.count; ++i) ((float*)p.value)[i] -= rates.step * there[i];
}

}  // namespace

void soap_step(int threads, Address table, Index count, float step_size, float momentum,
               float variance, float covariance, float epsilon) {
  const Parameter* parameters = (const Parameter*)table;
  const Rates rates{step_size, momentum, variance, covariance, epsilon};
  Index largest = 0, widest = 0;
  for (const Parameter* p = parameters; p < parameters + count; ++p) {
    largest = std::max(largest, round_up(p->count, 16));
    widest = std::max({widest, p->sizes[0], p->sizes[1], p->sizes[2]});
  }
  const Scratch<float> room(2 * largest + widest * widest, threads);
  share_among(threads, count, [&](int thread, Index i) {
    float* mine = room.of(thread);
    step(parameters[i], rates, mine, mine + largest, mine + 2 * largest);
  });
}

}  // namespace segtool
