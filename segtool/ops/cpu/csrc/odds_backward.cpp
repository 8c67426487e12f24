// The gradients of the odds' weights, in floats. A block of sites goes forward again and then back
// while it is in the first cache.
#include "neighbours.h"

namespace segtool {
namespace {

using namespace neighbours;

constexpr int kFeatures = 2 * kPairs, kBlock = 64, kOutputs = 8;  // The three outputs, padded.
constexpr int kColumns = 16, kVectors = kColumns / kLanes, kRows = 8 / kVectors;

struct Matrix {
  const float* data;
  Index row_pitch, column_pitch;

  Matrix transposed() const { return {data, column_pitch, row_pitch}; }
};

// Calls take(place, vector) with each part of a times b, which is (rows, columns) and dense, as is
// b.
SEGTOOL_INLINE void multiply(Matrix a, const float* b, Index rows, Index depth, Index columns,
                             auto take) {
  for (Index row = 0; row < rows; row += kRows)
    for (Index column = 0; column < columns; column += kColumns) {
      Floats sums[kRows][kVectors] = {};
      const float *from = a.data + row * a.row_pitch, *line = b + column;
      for (Index k = 0; k < depth; ++k, from += a.column_pitch, line += columns)
        unroll<kRows * kVectors>([&](auto i) SEGTOOL_LAMBDA {
          constexpr int r = i / kVectors, v = i % kVectors;
          sums[r][v] += from[r * a.row_pitch] * load(line + v * kLanes);
        });
      unroll<kRows * kVectors>([&](auto i) SEGTOOL_LAMBDA {
        constexpr int r = i / kVectors, v = i % kVectors;
        take((row + r) * columns + column + v * kLanes, sums[r][v]);
      });
    }
}

struct alignas(64) Block {
  float x[kFeatures * kBlock], grad[kOutputs * kBlock];
  float first[kBlock * kWidest], second[kBlock * kWidest];
  float first_grad[kBlock * kWidest], second_grad[kBlock * kWidest];

  void fill(const Runs& runs, Index number, const float* given) {
    const auto real = [](Ints v) { return __builtin_convertvector(v, Floats); };
    for (Index at = 0; at < kBlock; at += kLanes) {
      const Run run = runs[number++];
      const Unit unit = features(run, [&](int pair, Ints a, Ints b) {
        store(x + 2 * pair * kBlock + at, real(a) * 0x1p-9f);
        store(x + (2 * pair + 1) * kBlock + at, real(b) * 0x1p-9f);
      });
      const Floats gains[] = {real(unit.size << unit.shift) * 0x1p-10f, Floats{} + 2, Floats{} + 1};
      for (int i = 0; i < 3; ++i)
        store(grad + i * kBlock + at,
              load_first(given + i * runs.sites + run.first, run.count) * gains[i]);
    }
  }
};

}  // namespace

void odds_backward(std::vector<Sites> groups, Layers l, const float* grad, float* first_grad,
                   float* second_grad, float* last_grad) {
  const Runs runs(groups);
  const Index wide = l.width, narrow = l.second_width, threads = runs.threads();
  const Index to_second = kFeatures * wide, to_last = to_second + narrow * wide;
  const Index count = to_last + kOutputs * narrow;

  // The first layer is transposed, here and in the sums. The second is needed both ways.
  const Scratch<float> weights(count + wide * narrow);
  float *first = weights.of(), *second = first + to_second, *last = first + to_last,
        *turned = first + count;
  const auto weight = [](const int32_t* layer, Index i) {
    return ((const int16_t*)layer)[i] * 0x1p-11f;
  };
  for (Index o = 0; o < wide; ++o)
    for (Index i = 0; i < kFeatures; ++i) first[i * wide + o] = weight(l.first, o * kFeatures + i);
  for (Index o = 0; o < narrow; ++o)
    for (Index i = 0; i < wide; ++i)
      second[o * wide + i] = turned[i * narrow + o] = weight(l.second, o * wide + i);
  for (Index i = 0; i < 3 * narrow; ++i) last[i] = weight(l.last, i);

  const Scratch<Block> blocks(1, threads);
  const PartialSums<float> sums(count, threads);
  split_among(
      threads, ceil_div(runs.count * kLanes, kBlock), [&](int thread, Index begin, Index end) {
        Block& b = *blocks.of(thread);
        std::fill_n(b.grad, kOutputs * kBlock, 0.f);
        const auto rectify = [](float* to) {
          return [=](Index at, Floats v) { store(to + at, lane_max(v, Floats{})); };
        };
        const auto gate = [](float* to, const float* by) {
          return [=](Index at, Floats v) { store(to + at, load(by + at) > 0 ? v : Floats{}); };
        };
        const auto add = [to = sums.of(thread)](Index start) {
          return [=](Index at, Floats v) { store(to + start + at, load(to + start + at) + v); };
        };
        const Matrix x{b.x, kBlock, 1}, outputs{b.grad, kBlock, 1}, inner{b.second_grad, narrow, 1};
        for (Index number = begin; number < end; ++number) {
          b.fill(runs, number * (kBlock / kLanes), grad);
          multiply(x.transposed(), first, kBlock, kFeatures, wide, rectify(b.first));
          multiply({b.first, wide, 1}, turned, kBlock, wide, narrow, rectify(b.second));
          multiply(outputs.transposed(), last, kBlock, 3, narrow, gate(b.second_grad, b.second));
          multiply(inner, second, kBlock, narrow, wide, gate(b.first_grad, b.first));
          for (Index site = 0; site < kBlock; ++site) b.first_grad[site * wide] += b.grad[site];
          multiply(x, b.first_grad, kFeatures, kBlock, wide, add(0));
          multiply(inner.transposed(), b.first, narrow, kBlock, wide, add(to_second));
          multiply(outputs, b.second, kOutputs, kBlock, narrow, add(to_last));
        }
      });
  const float* total = sums.total();
  for (Index o = 0; o < wide; ++o)
    for (Index i = 0; i < kFeatures; ++i) first_grad[o * kFeatures + i] = total[i * wide + o];
  std::copy_n(total + to_second, narrow * wide, second_grad);
  std::copy_n(total + to_last, 3 * narrow, last_grad);
}

}  // namespace segtool
