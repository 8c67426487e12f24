// The values and switches of a 2x2 pooling, read a vector of channels at a time.
#pragma once

#include "switches.h"

namespace segtool {

struct Pooled {
  Pooled(const float* values, const uint8_t* switches, Index big_height, Index big_width,
         Index channels)
      : values(values),
        switches(switches),
        height((big_height + 1) / 2),
        width((big_width + 1) / 2),
        channels(channels) {}

  Index window(Index n, Index y, Index x) const { return (n * height + y) * width + x; }
  const uint8_t* line(Index window) const { return switches + window * line_bytes(channels, 2); }

  // Channels that do not exist read as zero.
  Floats read(Index window, Index c) const {
    return load_first(values + window * channels + c, channels - c);
  }
  Ints read_switches(Index window, Index c) const {
    const uint32_t word = load_switch_word<kLanes>(line(window) + (c >> 2), channels - c);
    return splat<Ints>(word) >> 2 * lane_numbers<Ints>() & 3;
  }

  const float* values;
  const uint8_t* switches;
  Index height, width, channels;
};

}  // namespace segtool
