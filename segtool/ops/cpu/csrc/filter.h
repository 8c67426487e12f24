// Reading and writing a convolution's filter a vector of output channels at a time.
#pragma once

#include <stdexcept>

#include "simd.h"

namespace segtool {

template <int K>
class Filter {
 public:
  static constexpr int taps = K * K;
  using Taps = Floats[taps];

  // `mirrored` reverses the taps, for kernels that push inputs out where others pull them in.
  Filter(const Conv& c, Address data, bool mirrored = false)
      : data_((float*)data),
        inputs_(c.inputs),
        outputs_(c.outputs),
        output_step_(c.transposed ? taps : c.inputs * taps),
        input_step_(c.transposed ? c.outputs * taps : taps),
        reversed_(mirrored != bool(c.transposed)) {}

  // Lane j of each tap joins `input` to `output + j`. Channels that do not exist are zero.
  void read(Index output, Index input, Taps& out) const {
    const float* first = data_ + output * output_step_ + input * input_step_;
    const Index real = input < inputs_ ? outputs_ - output : 0;
    for (int tap = 0; tap < taps; tap += kLanes) {
      Floats rows[kLanes];
      unroll<kLanes>([&](auto j) {
        rows[j] = j < real ? load_first(first + j * output_step_ + tap, taps - tap) : Floats{};
      });
      transpose(rows);
      for (int i = 0; i < std::min(kLanes, taps - tap); ++i) out[place(tap + i)] = rows[i];
    }
  }

  void write(Index output, Index input, const Taps& in) const {
    float* first = data_ + output * output_step_ + input * input_step_;
    for (int tap = 0; tap < taps; tap += kLanes) {
      Floats rows[kLanes];
      unroll<kLanes>([&](auto i) { rows[i] = tap + i < taps ? in[place(tap + i)] : Floats{}; });
      transpose(rows);
      unroll<kLanes>([&](auto j) {
        if (output + j < outputs_) store_first(first + j * output_step_ + tap, rows[j], taps - tap);
      });
    }
  }

 private:
  int place(int tap) const { return reversed_ ? taps - 1 - tap : tap; }

  float* data_;
  Index inputs_, outputs_, output_step_, input_step_;
  bool reversed_;
};

// Calls f with `kernel` as a constant, if it is one of Sizes.
template <int... Sizes, class F>
void with_kernel(Index kernel, F&& f) {
  if (!((kernel == Sizes && (f(std::integral_constant<int, Sizes>{}), true)) || ...))
    throw std::invalid_argument("no kernel for this filter size");
}

// Up to this many channels count as few: a picture's, as against a feature map's.
constexpr int kFew = 4;

}  // namespace segtool
