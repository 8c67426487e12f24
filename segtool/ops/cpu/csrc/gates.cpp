// Which values a convolution's ReLU let through, a bit each, and the gradient behind it.
#include "channel_sums.h"

namespace segtool {
namespace {

constexpr int kWordBits = 16;  // The widest vector's lanes, so that none straddles two words.

}  // namespace

void mark_gates(Image out, uint16_t* gates) {
  const Index channels = out.channels, words = ceil_div(channels, kWordBits);
  split_among(out.threads, pixels(out), [=](int, Index begin, Index end) {
    for (Index pixel = begin; pixel < end; ++pixel)
      for (Index word = 0; word < words; ++word) {
        unsigned closed = 0;
        unroll<kWordBits / kLanes>([&](auto part) {
          const Index c = word * kWordBits + part * kLanes;
          if (c >= channels) return;
          const Floats v = load_first(out.data + pixel * channels + c, channels - c);
          closed |= equal_lanes(v, Floats{}) << part * kLanes;
        });
        gates[pixel * words + word] = ~closed;
      }
  });
}

void gate_and_sum(Image grad, const uint16_t* gates, float* gated, float* sums) {
  const Index channels = grad.channels, words = ceil_div(channels, kWordBits);
  const auto pass = [=](Index pixel, size_t c) SEGTOOL_LAMBDA {
    const Index at = pixel * channels + c;
    Floats g = read_on(grad.data + at, channels - c);
    if (gates) {
      const int open = gates[pixel * words + c / kWordBits] >> c % kWordBits;
      g = (splat<Ints>(open) & 1 << lane_numbers<Ints>()) != 0 ? g : 0;
      store_first(gated + at, g, channels - c);
    }
    return g;
  };
  if (!sums)
    return split_among(grad.threads, pixels(grad), [&](int, Index begin, Index end) {
      const auto gate = pass;
      for (Index pixel = begin, count = channels; pixel < end; ++pixel)
        for (Index c = 0; c < count; c += kLanes) gate(pixel, c);
    });
  ChannelSums totals(grad);
  totals.collect(pixels(grad),
                 [=](Index pixel, Index c, Floats& sum, Floats&) { sum += pass(pixel, c); });
  for (Index c = 0; c < channels; ++c) sums[c] = totals.first(c);
}

}  // namespace segtool
