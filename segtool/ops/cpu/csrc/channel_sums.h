// Adding up an image channel by channel.
#pragma once

#include "threads.h"

namespace segtool {

inline Index pixels(const Image& image) { return image.batch * image.height * image.width; }

// Per-channel sums of two terms. Floats add up a short run of pixels, and doubles add up the runs.
class ChannelSums {
 public:
  explicit ChannelSums(const Image& image)
      : image_(image), width_(round_up(image.channels, kLanes)), sums_(2 * width_, image.threads) {}

  // Calls f(item, c, first, second) for each of `items` and each vector of channels.
  template <class F>
  void collect(Index items, const F& f) {
    const Index run = std::max<Index>(16, 2048 / image_.channels);
    split_among(image_.threads, items, [&](int thread, Index begin, Index end) {
      double* sums = sums_.of(thread);
      const F term = f;
      for (Index from = begin; from < end; from += run)
        for (Index c = 0; c < image_.channels; c += kLanes) {
          Floats first{}, second{};
          for (Index i = from; i < std::min(from + run, end); ++i) term(i, c, first, second);
          for (int lane = 0; lane < kLanes; ++lane)
            sums[c + lane] += first[lane], sums[width_ + c + lane] += second[lane];
        }
    });
    total_ = sums_.total();
  }
  double first(Index c) const { return total_[c]; }
  double second(Index c) const { return total_[width_ + c]; }

 private:
  Image image_;
  Index width_;
  PartialSums<double> sums_;
  const double* total_ = nullptr;
};

// Asks for the line that a later run of ChannelSums will read, which hides the strided order.
inline Floats read_on(const float* p, Index count) {
  read_ahead(p + 2048);
  return load_first(p, count);
}

}  // namespace segtool
