// Which values a convolution's ReLU let through, a bit each, and the gradient behind it.
#include "channel_sums.h"

namespace segtool {
namespace {

constexpr int kWordBits = 16;  // The widest vector's lanes, so that none straddles two words.

}  // namespace

void mark_gates(Image image, Address out, Address gates) {
  const Index channels = image.channels, words = ceil_div(channels, kWordBits);
  split_among(image.threads, pixels(image), [=](int, Index begin, Index end) {
    for (Index pixel = begin; pixel < end; ++pixel)
      for (Index word = 0; word < words; ++word) {
        unsigned closed = 0;
        unroll<kWordBits / kLanes>([&](auto part) {
          const Index c = word * kWordBits + part * kLanes;
          if (c >= channels) return;
          const Floats v = load_first((const float*)out + pixel * channels + c, channels - c);
          closed |= equal_lanes(v, Floats{}) << part * kLanes;
        });
        ((uint16_t*)gates)[pixel * words + word] = ~closed;
      }
  });
}

void gate_and_sum(Image image, Address grad, Address gates, Address gated, Address sums) {
  const Index channels = image.channels, words = ceil_div(channels, kWordBits);
  ChannelSums totals(image);
  totals.collect(pixels(image), [=](Index pixel, Index c, Floats& sum, Floats&) {
    const Index at = pixel * channels + c;
    Floats g = read_on((const float*)grad + at, channels - c);
    if (gates) {
      const int open = ((const uint16_t*)gates)[pixel * words + c / kWordBits] >> c % kWordBits;
      g = (splat<Ints>(open) & 1 << lane_numbers<Ints>()) != 0 ? g : 0;
      store_first((float*)gated + at, g, channels - c);
    }
    sum += g;
  });
  for (Index c = 0; c < channels; ++c) ((float*)sums)[c] = totals.first(c);
}

}  // namespace segtool
