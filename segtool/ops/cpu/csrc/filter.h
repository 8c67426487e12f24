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
  Filter(const Conv& c, const float* data, bool mirrored = false)
      : data_(const_cast<float*>(data)),
        inputs_(c.inputs),
        outputs_(c.outputs),
        output_step_(c.transposed ? taps : c.inputs * taps),
        input_step_(c.transposed ? c.outputs * taps : taps),
        reversed_(mirrored != bool(c.transposed)) {}

  // Lane j of each tap joins `input` to `output + j`. Channels that do not exist are zero.
  void read(Index output, Index input, Taps& out) const {
    const float* first = data_ + output * output_step_ + input * input_step_;
    const Index real = input < inputs_ ? outputs_ - output : 0;
    if (real >= kLanes) return read_lanes(first, kLanes, out);
    read_lanes(first, real, out);
  }

  void write(Index output, Index input, const Taps& in) const {
    float* first = data_ + output * output_step_ + input * input_step_;
    const Index real = outputs_ - output;
    for (int tap = 0; tap < transposed_taps; tap += kLanes) {
      Floats rows[kLanes];
      unroll<kLanes>([&](auto i) { rows[i] = tap + i < taps ? in[place(tap + i)] : Floats{}; });
      transpose(rows);
      unroll<kLanes>([&](auto j) {
        if (j < real) store_first(first + j * output_step_ + tap, rows[j], taps - tap);
      });
    }
    if constexpr (transposed_taps < taps)
      for (Index j = 0; j < std::min<Index>(real, kLanes); ++j)
        first[j * output_step_ + taps - 1] = in[place(taps - 1)][j];
  }

 private:
  // An odd square is one more than a multiple of 8, and that tap is not worth a transposition.
  static constexpr int transposed_taps = taps - (taps % kLanes == 1);

  SEGTOOL_INLINE void read_lanes(const float* first, Index real, Taps& out) const {
    for (int tap = 0; tap < transposed_taps; tap += kLanes) {
      Floats rows[kLanes];
      unroll<kLanes>([&](auto j) SEGTOOL_LAMBDA {
        rows[j] = j < real ? load_first(first + j * output_step_ + tap, taps - tap) : Floats{};
      });
      transpose(rows);
      unroll<kLanes>([&](auto i) SEGTOOL_LAMBDA {
        if (tap + i < taps) out[place(tap + i)] = rows[i];
      });
    }
    if constexpr (transposed_taps < taps)
      out[place(taps - 1)] = [&]<int... J>(std::integer_sequence<int, J...>) SEGTOOL_LAMBDA {
        return Floats{(J < real ? first[J * output_step_ + taps - 1] : 0)...};
      }(std::make_integer_sequence<int, kLanes>{});
  }

  int place(int tap) const { return reversed_ ? taps - 1 - tap : tap; }

  float* data_;
  Index inputs_, outputs_, output_step_, input_step_;
  bool reversed_;
};

// Calls f with `size` as a constant, if it is one of Sizes.
template <int... Sizes, class F>
void with_size(Index size, F&& f) {
  if (!((size == Sizes && (f(std::integral_constant<int, Sizes>{}), true)) || ...))
    throw std::invalid_argument("no kernel for a filter of this shape");
}

// Up to this many channels count as few: a picture's, as against a feature map's.
constexpr int kFew = 4;

}  // namespace segtool
