// The last step of every fused kernel: bias, skip, ReLU and pooling, while the sums are in
// registers.
#pragma once

#include "switches.h"

namespace segtool {

class Finisher {
 public:
  Finisher(const Finish& f, Index height, Index width, Index channels)
      : f_(f), height_(height), width_(width), channels_(channels) {}
  Finisher(const Finish& f, const Conv& c) : Finisher(f, c.height, c.width, c.outputs) {}

  Floats bias(Index c) const {
    return f_.bias ? load_first((const float*)f_.bias + c, channels_ - c) : Floats{};
  }

  // Stores channels from `c` on of one pixel, counted through the batch. `v` includes the bias.
  void put(Index pixel, Index c, Floats v) const {
    const Index at = pixel * channels_ + c;
    store_first((float*)f_.out + at, activate(at, c, v), channels_ - c);
  }

  // The same for the 2x2 window at even (y, x), which may hang over the edge.
  [[gnu::always_inline]] void put_window(Index n, Index y, Index x, Index c,
                                         const Floats (&v)[4]) const {
    const Index corner = (n * height_ + y) * width_ + x;
    const bool right = x + 1 < width_, below = y + 1 < height_;
    const bool real[4] = {true, right, below, right && below};
    const Index pixel[4] = {corner, corner + 1, corner + width_, corner + width_ + 1};
    if (!f_.switches) {
      unroll<4>([&](auto i) {
        if (real[i]) put(pixel[i], c, v[i]);
      });
      return;
    }
    Floats best = activate(corner * channels_ + c, c, v[0]);
    Ints chosen{};
    unroll<3>([&](auto j) {
      constexpr int i = j + 1;
      if (!real[i]) return;
      const Floats value = activate(pixel[i] * channels_ + c, c, v[i]);
      const auto wins = (value > best) | (value != value);
      best = wins ? value : best;
      chosen = wins ? splat<Ints>(i) : chosen;
    });
    const Index window = (n * ((height_ + 1) >> 1) + (y >> 1)) * ((width_ + 1) >> 1) + (x >> 1);
    uint8_t* line = (uint8_t*)f_.switches + window * line_bytes(channels_, 2);
    store_first((float*)f_.out + window * channels_ + c, best, channels_ - c);
    if (channels_ - c >= kLanes) store_switches<false>(line, 2, c, chosen, kLanes);
    else store_switches<true>(line, 2, c, chosen, channels_ - c);
  }

 private:
  Floats activate(Index at, Index c, Floats v) const {
    if (f_.skip) v += load_first((const float*)f_.skip + at, channels_ - c);
    return f_.relu ? (v < 0 ? 0 : v) : v;  // This way round, NaN stays NaN.
  }

  Finish f_;
  Index height_, width_, channels_;
};

}  // namespace segtool
