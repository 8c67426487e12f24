// Vectors whose lanes each hold two 16-bit integers. One instruction multiplies both.
#pragma once

#include "simd.h"

namespace segtool {

// Two vectors that are no longer than this have a dot product, and partial sums, that fit 32 bits.
constexpr float kLongest = 32000;

// The length of a vector over kLongest, from its sum of squares. Never zero, and NaN stays NaN.
SEGTOOL_INLINE Floats step_for(Floats squares) {
  squares += 1e-34f;
#if defined(__AVX512F__)
  squares = _mm512_maskz_sqrt_ps(-1, squares);
#elif defined(__AVX2__)
  squares = _mm256_sqrt_ps(squares);
#else
  unroll<kLanes>([&](auto i) { squares[int{i}] = __builtin_sqrtf(squares[int{i}]); });
#endif
  return squares * (1 / kLongest);
}

// The low half of each lane is `v * factor`, rounded.
SEGTOOL_INLINE Ints rounded(Floats v, Floats factor) { return (Ints)(v * factor + 0x1.8p23f); }

// Each lane has a's value and b's, times `factor`.
SEGTOOL_INLINE Ints paired(Floats a, Floats b, Floats factor) {
  return (rounded(a, factor) & 0xffff) | (Ints)((Words)rounded(b, factor) << 16);
}

// The low halves of a's lanes and then of b's, two to a lane.
SEGTOOL_INLINE Ints low_halves(Ints a, Ints b) {
#if defined(__AVX512F__)
  const Vec<int16_t, 32> evens = 2 * lane_numbers<Vec<int16_t, 32>>();
  return (Ints)_mm512_permutex2var_epi16((__m512i)a, (__m512i)evens, (__m512i)b);
#elif defined(__AVX2__)
  const __m256i mixed = _mm256_packus_epi32((__m256i)(a & 0xffff), (__m256i)(b & 0xffff));
  return (Ints)_mm256_permute4x64_epi64(mixed, 0xd8);
#endif
  using Shorts = Vec<int16_t, 2 * kLanes>;
  return (Ints)unzip<0>((Shorts)a, (Shorts)b);
}

// `sums` plus the dot product of each lane's pairs. Overflow wraps around.
template <bool Vnni>
SEGTOOL_INLINE Ints add_dots(Ints sums, Ints a, Ints b) {
#if defined(__AVX512F__)
  if constexpr (Vnni) asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  else sums = held((Ints)((Words)sums + (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b)));
#elif defined(__AVX2__)
  if constexpr (Vnni) asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  else sums = held((Ints)((Words)sums + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b)));
#else
  const auto low = [](Ints v) { return (Ints)((Words)v << 16) >> 16; };
  sums = (Ints)((Words)sums + (Words)(low(a) * low(b)) + (Words)((a >> 16) * (b >> 16)));
#endif
  return sums;
}

// Lane i is the sum of the lanes of get(First + i). Those from Count on are zero.
template <int First, int Count, int Span = kLanes>
SEGTOOL_INLINE Floats sums_across(auto get) {
  if constexpr (First >= Count) return Floats{};
  else if constexpr (Span == 1) return get(First);
  else {
    const Floats a = sums_across<First, Count, Span / 2>(get);
    const Floats b = sums_across<First + Span / 2, Count, Span / 2>(get);
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (Span < 8) return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
    else return zip<0, 4>(a, b) + zip<1, 4>(a, b);
#endif
    return unzip<0>(a, b) + unzip<1>(a, b);
  }
}

}  // namespace segtool
