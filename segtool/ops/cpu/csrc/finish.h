// The last step of every fused kernel, taken while the sums are at hand: see `Finish`.
#pragma once

#include <limits>
#include <numeric>

#include "lookahead.h"
#include "switches.h"
#include "threads.h"

namespace segtool {

// Where the 2x2 window at even (y, x) goes. It may hang over the edge.
struct Place {
  Place() = default;
  Place(Index height, Index width, Index n, Index y, Index x)
      : corner((n * height + y) * width + x),
        pooled((n * ((height + 1) >> 1) + (y >> 1)) * ((width + 1) >> 1) + (x >> 1)),
        right(x + 1 < width),
        below(y + 1 < height) {}
  Index corner, pooled;
  bool right, below;
};

// Whether the result is too large to stay in cache, and each vector of it is a whole line. It is
// then written without being read first.
inline bool streams(const Finish& f, const Conv& c) {
  const bool whole = kVectorBytes == 64 && c.outputs % kLanes == 0 && uintptr_t(f.out) % 64 == 0;
  return whole && !f.switches && c.batch * c.height * c.width * c.outputs >= 8 << 20;
}

// The lines that a block of pixels from there on will be written to.
inline Lookahead outputs_at(const Finish& f, const Conv& c, const Place& p, Index rows,
                            Index columns, Index steps) {
  const Index n = c.outputs;
  if (streams(f, c)) return {};
  if (!f.switches) return {f.out + p.corner * n, rows, c.width * n, columns * n, steps};
  return {f.out + p.pooled * n, rows / 2, ceil_div(c.width, 2) * n, columns / 2 * n, steps};
}

// ReLU is the larger of this and the value. With the value second, NaN stays NaN.
inline Floats floor_of(const Finish& f) {
  return splat<Floats>(f.relu ? 0 : -std::numeric_limits<float>::infinity());
}

// For the vector of channels from `c` on.
class Finisher {
 public:
  SEGTOOL_INLINE Finisher(const Finish& f, Index channels, Index width, Index c,
                          bool streams = false)
      : scale_(f.scale ? load_first(f.scale + c, channels - c) : splat<Floats>(1)),
        shift_(f.shift ? load_first(f.shift + c, channels - c) : Floats{}),
        floor_(floor_of(f)),
        out_(f.out + c),
        skip_(f.skip ? f.skip + c : nullptr),
        gate_(f.gate ? f.gate + c : nullptr),
        switches_(f.switches ? f.switches + c / 4 : nullptr),
        channels_(channels),
        width_(width),
        count_(channels - c),
        streams_(streams) {}
  SEGTOOL_INLINE Finisher(const Finish& f, const Conv& conv, Index c)
      : Finisher(f, conv.outputs, conv.width, c, streams(f, conv)) {}

  // Pixels are counted through the batch.
  SEGTOOL_INLINE void put(Index pixel, Floats v) const {
    const Index at = pixel * channels_;
    if (skip_) v += load_first(skip_ + at, count_);
    v = lane_max(floor_, v * scale_ + shift_);
    if (gate_) v = load_first(gate_ + at, count_) != 0 ? v : 0;
    if (kVectorBytes == 64 && streams_) stream(out_ + at, v);
    else store_first(out_ + at, v, count_);
  }

  // Calls f in a copy of its own for each usual case, from which the tests then vanish.
  SEGTOOL_INLINE void specialise(const auto& f) const {
    if (!kTuned || count_ < kLanes) f(std::false_type{});
    else if (switches_) f(std::true_type{});
    else if (gate_) f(std::true_type{});
    else if (skip_) f(std::true_type{});
    else f(std::true_type{});
  }

  SEGTOOL_INLINE void put_window(const Place& p, const Floats (&v)[4]) const {
    if (switches_) return pool(p, v);
    put(p.corner, v[0]);
    if (p.right) put(p.corner + 1, v[1]);
    if (p.below) put(p.corner + width_, v[2]);
    if (p.right && p.below) put(p.corner + width_ + 1, v[3]);
  }

 private:
  SEGTOOL_INLINE void pool(const Place& p, const Floats (&sums)[4]) const {
    Floats v[4];
    unroll<4>([&](auto i) SEGTOOL_LAMBDA { v[i] = sums[i] * scale_ + shift_; });
    // Once the first is rectified, no negative value can win, so the others need not be.
    const Floats first = lane_max(floor_, v[0]);
    Floats best;
    unsigned right, lower;
    if (p.right && p.below && !any_nan(v)) [[likely]] {
      const Floats top = lane_max(v[1], first), bottom = lane_max(v[3], v[2]);
      best = lane_max(bottom, top), lower = greater_lanes(bottom, top);
      right = (greater_lanes(v[1], first) & ~lower) | (greater_lanes(v[3], v[2]) & lower);
    } else {
      const bool real[4] = {true, p.right, p.below, p.right && p.below};
      Ints chosen{};
      best = first;
      unroll<3>([&](auto j) SEGTOOL_LAMBDA {
        constexpr int i = j + 1;
        if (!real[i]) return;
        const auto wins = (v[i] > best) | (v[i] != v[i]);
        best = wins ? v[i] : best, chosen = wins ? splat<Ints>(i) : chosen;
      });
      right = true_lanes((chosen & 1) != 0), lower = true_lanes(chosen > 1);
    }
    float* out = out_ + p.pooled * channels_;
    uint8_t* line = switches_ + p.pooled * line_bytes(channels_, 2);
    const uint32_t word = switch_word(right, lower);
    if (count_ >= kLanes) [[likely]] {
      store(out, best);
      store_switch_word<kLanes>(line, word, kLanes);
    } else {
      store_part(out, best, count_);
      store_switch_word<kLanes>(line, word & ((1u << 2 * count_) - 1), count_);
    }
  }

  Floats scale_, shift_, floor_;
  float* out_;
  const float *skip_, *gate_;
  uint8_t* switches_;
  Index channels_, width_, count_;
  bool streams_;
};

// For a line of pixels in the order of memory, whichever channels a vector then holds. No pooling.
class LineFinisher {
 public:
  LineFinisher(const Finish& f, Index channels)
      : f_(f), channels_(channels), period_(std::lcm(channels, kLanes)), terms_(2 * period_) {
    for (Index i = 0; i < period_; ++i) {
      terms_.of()[i] = f.scale ? f.scale[i % channels] : 1;
      terms_.of()[period_ + i] = f.shift ? f.shift[i % channels] : 0;
    }
  }

  // sums(i, count) gives the line's floats from the i-th on, of which `count` are left.
  template <class F>
  SEGTOOL_INLINE void put(Index first_pixel, Index pixels, const F sums) const {
    const Index length = pixels * channels_, period = period_;
    float* out = f_.out + first_pixel * channels_;
    const float *skip = f_.skip ? f_.skip + first_pixel * channels_ : nullptr, *terms = terms_.of();
    const float* gate = f_.gate ? f_.gate + first_pixel * channels_ : nullptr;
    const Floats floor = floor_of(f_);
    Index i = 0, phase = 0;
    const auto one = [&](Index count) SEGTOOL_LAMBDA {
      Floats v = sums(i, count);
      if (skip) v += load_first(skip + i, count);
      v = lane_max(floor, v * load(terms + phase) + load(terms + period + phase));
      if (gate) v = load_first(gate + i, count) != 0 ? v : 0;
      store_first(out + i, v, count);
    };
    for (; i + kLanes <= length; i += kLanes, phase = phase + kLanes < period ? phase + kLanes : 0)
      one(kLanes);
    if (i < length) one(length - i);
  }

 private:
  Finish f_;
  Index channels_, period_;
  Scratch<float> terms_;
};

}  // namespace segtool
