// Bilinear enlarging by a whole factor, as torch does it without `align_corners`, and its gradient.
// Rows are blended as plain runs of memory, so any number of channels fills the vectors.
#include "finish.h"

namespace segtool {
namespace {

// Along one axis, a big pixel lies between two small ones.
struct Between {
  Index before, after;
  float share;  // Of the one after.

  Between(Index big, Index by, Index length) {
    const Index halves = std::max<Index>(2 * big + 1 - by, 0);
    before = std::min(halves / (2 * by), length - 1), after = std::min(before + 1, length - 1);
    share = float(halves % (2 * by)) / (2 * by);
  }
  float weight(Index small) const {
    return (small == before) * (1 - share) + (small == after) * share;
  }
};

std::vector<Between> along(Index big, Index by, Index small) {
  std::vector<Between> places;
  places.reserve(big);
  for (Index i = 0; i < big; ++i) places.emplace_back(i, by, small);
  return places;
}

}  // namespace

void bilinear(Image small, Index by, Index height, Index width, Finish finish) {
  const Index channels = small.channels, pitch = round_up(width * channels, kLanes) + kLanes;
  const int threads = threads_for(small.batch * height * width * channels);
  const std::vector<Between> columns = along(width, by, small.width);
  const LineFinisher finisher(finish, channels);
  const Scratch<float> lines(2 * pitch, threads);
  split_among(threads, small.batch * height, [&](int thread, Index begin, Index end) {
    Index held_rows[2] = {-1, -1};
    const auto widened = [&, channels](Index row) {
      float* line = lines.of(thread) + row % 2 * pitch;
      if (std::exchange(held_rows[row % 2], row) == row) return line;
      const float* from = small.data + row * small.width * channels;
      float* to = line;
      for (const Between x : columns) {
        const float *a = from + x.before * channels, *b = from + x.after * channels;
        for (Index c = 0; c < channels; c += kLanes)
          store(to + c, (1 - x.share) * load_first(a + c, channels - c) +
                            x.share * load_first(b + c, channels - c));
        to += channels;
      }
      return line;
    };
    for (Index row = begin; row < end; ++row) {
      const Between y(row % height, by, small.height);
      const Index top = row / height * small.height;
      const float *a = widened(top + y.before), *b = widened(top + y.after);
      finisher.put(row * width, width, [=](Index i, Index) {
        return (1 - y.share) * load(a + i) + y.share * load(b + i);
      });
    }
  });
}

void bilinear_backward(Image big, Index by, Index height, Index width, float* small) {
  const Index channels = big.channels, length = big.width * channels;
  const std::vector<Between> rows = along(big.height, by, height),
                             columns = along(big.width, by, width);
  const auto first = [by](Index i) { return std::max<Index>(by * i - by / 2, 0); };
  const auto last = [by](Index i, Index size) { return std::min(by * (i + 1) + by / 2, size); };
  const Scratch<float> lines(length + 2 * kLanes, big.threads);
  split_among(big.threads, big.batch * height,
              [&, channels, length](int thread, Index begin, Index end) {
                float* line = lines.of(thread);
                for (Index row = begin; row < end; ++row) {
                  const Index y = row % height;
                  std::fill_n(line, length + 2 * kLanes, 0.f);
                  for (Index j = first(y); j < last(y, big.height); ++j) {
                    const float *from = big.data + (row / height * big.height + j) * length,
                                weight = rows[j].weight(y);
                    for (Index i = 0; i < length; i += kLanes)
                      store(line + i, load(line + i) + weight * load_first(from + i, length - i));
                  }
                  for (Index x = 0; x < width; ++x)
                    for (Index c = 0, stop = last(x, big.width); c < channels; c += kLanes) {
                      Floats sum{};
                      for (Index j = first(x); j < stop; ++j)
                        sum += columns[j].weight(x) * load(line + j * channels + c);
                      store_first(small + (row * width + x) * channels + c, sum, channels - c);
                    }
                }
              });
}

}  // namespace segtool
