// How each tensor dtype is stored, and its conversion to and from the lanes that we compute in.
#pragma once

#include <limits>
#include <stdexcept>

#include "simd.h"

namespace segtool {

template <class T, class Int>
struct Native {
  using Stored = T;
  static constexpr int lanes = kVectorBytes / sizeof(T);
  using Reals = Vec<T, lanes>;
  using Codes = Vec<Int, lanes>;
  using Raw = Reals;
  static constexpr T minus_infinity = -std::numeric_limits<T>::infinity();
  static Reals widen(Raw v) { return v; }
  static Reals round(Reals v) { return v; }
  static Raw narrow(Reals v) { return v; }
};
using Float32 = Native<float, int32_t>;
using Float64 = Native<double, int64_t>;

struct TwoBytes {
  using Stored = uint16_t;
  static constexpr int lanes = kLanes;
  using Reals = Floats;
  using Codes = Ints;
  using Raw = Vec<uint16_t, kLanes>;
};

// `narrow` only truncates, which is all that a copied value needs; a computed one takes `round`
// first.
struct BFloat16 : TwoBytes {
  static constexpr Stored minus_infinity = 0xff80;
  static Reals widen(Raw v) { return (Reals)(resize_lanes<uint32_t>(v) << 16); }
  static Reals round(Reals v) {
    const Words bits = (Words)v;
    return v == v ? (Reals)(bits + 0x7fff + (bits >> 16 & 1)) : v;
  }
  static Raw narrow(Reals v) { return resize_lanes<uint16_t>((Words)v >> 16); }
};

struct Float16 : TwoBytes {
  static constexpr Stored minus_infinity = 0xfc00;
  static Reals round(Reals v) { return v; }
#if defined(__AVX512F__)
  static Reals widen(Raw v) { return _mm512_maskz_cvtph_ps(-1, (__m256i)v); }
  static Raw narrow(Reals v) { return (Raw)_mm512_maskz_cvtps_ph(-1, v, 0); }
#elif defined(__AVX2__)
  static Reals widen(Raw v) { return _mm256_cvtph_ps((__m128i)v); }
  static Raw narrow(Reals v) { return (Raw)_mm256_cvtps_ph(v, 0); }
#elif defined(__aarch64__)
  static Reals widen(Raw v) { return vcvt_f32_f16((float16x4_t)v); }
  static Raw narrow(Reals v) { return (Raw)vcvt_f16_f32(v); }
#else
  // By hand, as _Float16 would need a newer libgcc than torch does, or compiler-rt.
  static Reals widen(Raw v) {
    const Words bits = resize_lanes<uint32_t>(v), size = (bits & 0x7fff) << 13;
    const Words finite = (Words)((Reals)size * 0x1p112f);
    return (Reals)((size >= 0x7c00 << 13 ? size | 0x7f800000 : finite) | (bits & 0x8000) << 16);
  }
  static Raw narrow(Reals v) {
    const Ints size = (Ints)v & 0x7fffffff;
    const Ints usual = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const Ints tiny = (Ints)((Reals)size + 0.5f) - (126 << 23);
    const Ints special = size > 0x7f800000 ? splat<Ints>(0x7e00) : splat<Ints>(0x7c00);
    const Ints half = size >= 143 << 23 ? special : size < 113 << 23 ? tiny : usual;
    return resize_lanes<uint16_t>((Words)half | ((Words)v >> 16 & 0x8000));
  }
#endif
};

// Calls f with the type for `dtype`, numbered as in DTYPES on the Python side.
template <class F>
void with_dtype(Index dtype, F&& f) {
  switch (dtype) {
    case 0: return f(Float32{});
    case 1: return f(Float64{});
    case 2: return f(Float16{});
    case 3: return f(BFloat16{});
    default: throw std::invalid_argument("unknown dtype");
  }
}

// Lanes [lo, hi) when Edge, else the whole vector.
template <class T, bool Edge>
SEGTOOL_INLINE auto load_reals(const typename T::Stored* p, Index lo, Index hi,
                               typename T::Stored fill) {
  using Raw = typename T::Raw;
  return T::widen(Edge ? load_part<Raw>(p, lo, hi, splat<Raw>(fill)) : load<Raw>(p));
}

template <bool Edge, class V>
SEGTOOL_INLINE void store_lanes(void* p, V v, Index count, bool streams) {
  if (Edge && count < kCount<V>) store_part(p, v, count);
  else streams ? stream(p, v) : store(p, v);
}

template <class T, bool Edge>
SEGTOOL_INLINE void store_reals(typename T::Stored* p, typename T::Reals v, Index count,
                                bool streams = false) {
  store_lanes<Edge>(p, T::narrow(v), count, streams);
}

// The even or odd elements of two vectors' worth of memory, of which [lo, hi) exist.
template <class T, bool Edge, int Phase>
SEGTOOL_INLINE typename T::Reals load_alternate(const typename T::Stored* p, Index lo, Index hi,
                                                typename T::Stored fill) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    using Pairs = Vec<uint16_t, 2 * kLanes>;
    const auto bits = (Words)(Edge ? load_part(p, lo, hi, splat<Pairs>(fill)) : load<Pairs>(p));
    return (Floats)(Phase ? bits & 0xffff0000 : bits << 16);
  } else {
    constexpr int n = T::lanes;
    return unzip<Phase>(load_reals<T, Edge>(p, lo, hi, fill),
                        load_reals<T, Edge>(p + n, lo - n, hi - n, fill));
  }
}

template <class T, bool Edge>
SEGTOOL_INLINE void store_interleaved(typename T::Stored* p, typename T::Reals even,
                                      typename T::Reals odd, Index count, bool streams) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto pairs = (Vec<uint16_t, 2 * kLanes>)((Words)even >> 16 | ((Words)odd & 0xffff0000));
    store_lanes<Edge>(p, pairs, count, streams);
  } else {
    store_reals<T, Edge>(p, zip<0>(even, odd), count, streams);
    store_reals<T, Edge>(p + T::lanes, zip<1>(even, odd), count - T::lanes, streams);
  }
}

}  // namespace segtool
