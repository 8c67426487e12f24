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
  SEGTOOL_INLINE void put(Index pixel, Index c, Floats v) const {
    put_run(pixel * channels_ + c, v, channels_ - c);
  }

  // The same for up to `count` values in the order of memory, whichever pixels they belong to.
  SEGTOOL_INLINE void put_run(Index at, Floats v, Index count) const {
    if (f_.skip) v += load_first((const float*)f_.skip + at, count);
    store_first((float*)f_.out + at, activate(v), count);
  }

  // Asks for the line that `put` will write, so that it arrives while the sums are being made.
  SEGTOOL_INLINE void expect(Index pixel, Index c) const {
    if (!f_.switches) __builtin_prefetch((float*)f_.out + pixel * channels_ + c, 1);
  }

  // Where the 2x2 window at even (y, x) goes. It may hang over the edge.
  struct Window {
    Index corner, pooled;
    bool right, below;
  };
  Window window(Index n, Index y, Index x) const {
    return {(n * height_ + y) * width_ + x,
            (n * ((height_ + 1) >> 1) + (y >> 1)) * ((width_ + 1) >> 1) + (x >> 1), x + 1 < width_,
            y + 1 < height_};
  }

  // Like `put`. A window that is pooled takes no skip.
  SEGTOOL_INLINE void put_window(const Window& w, Index c, const Floats (&v)[4]) const {
    const bool real[4] = {true, w.right, w.below, w.right && w.below};
    if (!f_.switches) {
      put(w.corner, c, v[0]);
      if (real[1]) put(w.corner + 1, c, v[1]);
      if (real[2]) put(w.corner + width_, c, v[2]);
      if (real[3]) put(w.corner + width_ + 1, c, v[3]);
      return;
    }
    // Once the first is rectified, no negative value can win, so the others need not be.
    Floats best = activate(v[0]);
    Ints chosen{};
    unroll<3>([&](auto j) SEGTOOL_LAMBDA {
      constexpr int i = j + 1;
      if (!real[i]) return;
      const auto wins = (v[i] > best) | (v[i] != v[i]);
      best = wins ? v[i] : best;
      chosen = wins ? splat<Ints>(i) : chosen;
    });
    float* out = (float*)f_.out + w.pooled * channels_ + c;
    uint8_t* line = (uint8_t*)f_.switches + w.pooled * line_bytes(channels_, 2);
    if (channels_ - c >= kLanes) {
      store(out, best);
      store_switches<false>(line, 2, c, chosen, kLanes);
    } else {
      store_part(out, best, channels_ - c);
      store_switches<true>(line, 2, c, chosen, channels_ - c);
    }
  }

 private:
  SEGTOOL_INLINE Floats activate(Floats v) const {
    return f_.relu ? (v < 0 ? 0 : v) : v;  // This way round, NaN stays NaN.
  }

  Finish f_;
  Index height_, width_, channels_;
};

}  // namespace segtool
