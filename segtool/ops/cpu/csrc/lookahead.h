// Prefetching that is spread over a kernel's arithmetic.
#pragma once

#include "simd.h"

namespace segtool {

// Asks for the lines of a few rows, some at each step of the work that comes before their use. That
// work then hides the wait for memory.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const float* first, Index rows, Index pitch, Index length, Index steps)
      : at_(first),
        end_(first + length),
        rows_(rows),
        pitch_(pitch),
        share_(round_up(ceil_div(length, steps), 16)) {}

  SEGTOOL_INLINE void step() {
    for (const float* stop = std::min(at_ + share_, end_); at_ < stop; at_ += 16)
      for (Index row = 0; row < rows_; ++row) read_ahead(at_ + row * pitch_);
  }

 private:
  const float *at_ = nullptr, *end_ = nullptr;
  Index rows_ = 0, pitch_ = 0, share_ = 0;
};

}  // namespace segtool
