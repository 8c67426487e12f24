// What the codec's odds see of each site, in integers. ops/reference/odds.py defines every step.
#pragma once

#include "threads.h"

namespace segtool::neighbours {

constexpr int kNeighbours = 48, kNear = 16, kPairs = kNeighbours + 4;
constexpr int kWidest = 128;  // Of a layer.

SEGTOOL_INLINE Ints at_most(Ints v, int32_t most) { return lane_min(v, splat<Ints>(most)); }
SEGTOOL_INLINE Ints at_least(Ints v, int32_t least) { return lane_max(v, splat<Ints>(least)); }
SEGTOOL_INLINE Ints within(Ints v, Ints limit) { return lane_max(lane_min(v, limit), -limit); }

// Straight between powers of two. A float holds these numbers exactly.
SEGTOOL_INLINE Ints log2_of(Ints v) {
  return ((Ints) __builtin_convertvector(v, Floats) >> 15) - (127 << 8);
}

// A vector of sites in one row. `first` counts the sites before it, through all groups.
struct Run {
  const Sites* sites;
  const int32_t* at;
  Index image, first, count;
};

class Runs {
 public:
  explicit Runs(const std::vector<Sites>& groups) : groups_(groups) {
    for (const Sites& s : groups) count += runs_in(s), sites += s.images * s.rows * s.columns;
  }

  // Past the end, there are runs of no sites.
  Run operator[](Index number) const {
    const bool is_real = number < count;
    const Sites* s = groups_.data();
    Index before = 0;
    for (number = std::min(number, count - 1); number >= runs_in(*s); ++s)
      number -= runs_in(*s), before += s->images * s->rows * s->columns;
    const Index per_row = ceil_div(s->columns, kLanes), row = number / per_row;
    const Index column = number % per_row * kLanes, image = row / s->rows;
    const Index place = s->start + image * s->image_pitch + row % s->rows * s->row_pitch + column;
    return {s, s->sheet + place, image, before + row * s->columns + column,
            is_real ? s->columns - column : 0};
  }

  int threads() const { return threads_for(count * kLanes * kPairs); }

  Index count = 0, sites = 0;

 private:
  static Index runs_in(const Sites& s) { return s.images * s.rows * ceil_div(s.columns, kLanes); }
  const std::vector<Sites>& groups_;
};

// The size of the misses around a site: `size` << `shift`.
struct Unit {
  Ints size, shift;

  Ints log2() const { return log2_of(size) + (shift - 11) * 256; }
};

// Calls take(pair, a, b) with each two of the features.
SEGTOOL_INLINE Unit features(const Run& run, auto take) {
  const Sites& s = *run.sites;
  const int32_t *values = run.at, *misses = run.at + s.to_misses;
  Ints sum{};
  for (int t = 0; t < kNear; ++t) sum += load<Ints>(misses + s.offsets[t]);
  sum *= 6;
  for (int t = kNear; t < kNeighbours; ++t) sum += load<Ints>(misses + s.offsets[t]);
  sum = at_least(at_most(sum, 1 << 30) + int32_t(s.floor), 256);
  const Ints shift = at_least((log2_of(sum >> 7) >> 8) - 9, 0), size = sum >> shift;
  const Ints inverse = (1 << 30) / size, limit = size - 1, half = limit >> 1;
  const auto scaled = [&](Ints v) { return within(v >> shift, limit) * inverse >> 15; };
  for (int t = 0; t < kNeighbours; ++t) {
    const Ints miss = lane_min(load<Ints>(misses + s.offsets[t]) >> shift, half);
    take(t, scaled(load<Ints>(values + s.offsets[t])), (miss * inverse >> 14) - 512);
  }
  const Ints base = load<Ints>(values + s.to_base), top = splat<Ints>(s.tops[run.image]);
  const auto level = [](Ints v) {
    return (log2_of(at_most(at_least(v, 0), 4080) + 16) >> 1) - 1024;
  };
  const auto room = [&](Ints v) { return (at_most(at_least(scaled(v), -1024), 4096) >> 2) - 512; };
  const Unit unit{size, shift};
  take(kNeighbours, splat<Ints>(512), at_most(unit.log2(), 1280) >> 1);
  take(kNeighbours + 1, level(base), room(base));
  take(kNeighbours + 2, level(top), room(top - base));
  take(kNeighbours + 3, splat<Ints>(s.depth * 256 - 256), Ints{});
  return unit;
}

}  // namespace segtool::neighbours
