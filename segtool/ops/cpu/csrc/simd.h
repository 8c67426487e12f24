// Vector types and the few primitives that need intrinsics. Every kernel is written once on top of
// these, and the build compiles it once per instruction set.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels.h"

// Left to itself, GCC stops inlining part-way through a large kernel.
#define SEGTOOL_INLINE [[gnu::always_inline]] inline
#define SEGTOOL_LAMBDA __attribute__((always_inline))

namespace segtool {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

// Plain x86-64 serves only processors from before 2013, so it is built for a short compile.
#if defined(__x86_64__) && !defined(__AVX2__)
constexpr bool kTuned = false;
#else
constexpr bool kTuned = true;
#endif

template <class E, int N>
struct VecOf {
  typedef E type __attribute__((vector_size(N * sizeof(E))));
};
template <class E, int N>
using Vec = typename VecOf<E, N>::type;
template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
constexpr int kCount = sizeof(V) / sizeof(Element<V>);

constexpr int kLanes = kVectorBytes / sizeof(float);
using Floats = Vec<float, kLanes>;
using Ints = Vec<int32_t, kLanes>;
using Words = Vec<uint32_t, kLanes>;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Calls f(0) ... f(N - 1) with constants, so that arrays indexed by them stay in registers.
template <int N, class F>
SEGTOOL_INLINE void unroll(F&& f) {
  [&]<int... I>(std::integer_sequence<int, I...>) SEGTOOL_LAMBDA {
    (f(std::integral_constant<int, I>{}), ...);
  }(std::make_integer_sequence<int, N>{});
}

template <class V>
SEGTOOL_INLINE V splat(Element<V> x) {
  return x - V{};  // Unlike an addition, this keeps -0 and so compiles to a bare broadcast.
}

template <class V>
SEGTOOL_INLINE V lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return V{I...};
  }(std::make_integer_sequence<int, kCount<V>>{});
}

template <class V>
SEGTOOL_INLINE V lane_min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
SEGTOOL_INLINE V lane_max(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>) return _mm512_maskz_max_ps(-1, a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Floats>) return _mm256_max_ps(a, b);
#elif defined(__aarch64__)
  if constexpr (std::is_same_v<V, Floats>) return vmaxq_f32(a, b);
#endif
  return a > b ? a : b;
}

template <class V = Floats>
SEGTOOL_INLINE V load(const void* p) {
  V v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

template <class V>
SEGTOOL_INLINE void store(void* p, V v) {
  std::memcpy(p, &v, sizeof v);
}

// Writes a vector to an address that is aligned for it, without first reading the line into cache.
template <class V>
SEGTOOL_INLINE void stream(void* p, V v) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) return _mm512_stream_si512((__m512i*)p, (__m512i)v);
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32) return _mm256_stream_si256((__m256i*)p, (__m256i)v);
  if constexpr (sizeof(V) == 16) return _mm_stream_si128((__m128i*)p, (__m128i)v);
#endif
  store(p, v);
}

SEGTOOL_INLINE void finish_streaming() {
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

// Asks for a line that will be read later. The hardware's prefetcher stops at each 4 kB page.
SEGTOOL_INLINE void read_ahead(const void* p) { __builtin_prefetch(p, 0, 2); }

// Reads lanes [lo, hi) only, clamped to the vector; the others keep `fill`.
template <class V = Floats>
SEGTOOL_INLINE V load_part(const void* p, Index lo, Index hi, V fill = V{}) {
  constexpr Index size = sizeof(Element<V>);
  lo = std::clamp<Index>(lo, 0, kCount<V>) * size;
  hi = std::clamp<Index>(hi, 0, kCount<V>) * size;
#if defined(__AVX512F__)
  const uint64_t mask = _bzhi_u64(~0ull, hi) & ~_bzhi_u64(~0ull, lo);
  if constexpr (sizeof(V) == 64) return (V)_mm512_mask_loadu_epi8((__m512i)fill, mask, p);
  if constexpr (sizeof(V) == 32) return (V)_mm256_mask_loadu_epi8((__m256i)fill, mask, p);
  if constexpr (sizeof(V) == 16) return (V)_mm_mask_loadu_epi8((__m128i)fill, mask, p);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Floats>) {
    const Ints at = lane_numbers<Ints>() * 4, mask = (at >= int(lo)) & (at < int(hi));
    return mask ? _mm256_maskload_ps((const float*)p, (__m256i)mask) : fill;
  }
#endif
  if (hi - lo == sizeof(V)) return load<V>(p);
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Copying into memory and loading that would stall, so the parts meet in a register.
  if constexpr (size == 2 && sizeof(V) >= 16) {
    using Pairs = Vec<int32_t, kCount<V> / 2>;
    if (lo >= hi) return fill;
    const Pairs first = lane_numbers<Pairs>() * 4,
                whole = (first >= int(lo)) & (first + 4 <= int(hi));
    V v;
    if constexpr (sizeof(V) == 32) v = (V)_mm256_maskload_epi32((const int*)p, (__m256i)whole);
    else v = (V)_mm_maskload_epi32((const int*)p, (__m128i)whole);
    v = (V)whole != 0 ? v : fill;
    for (const Index i : {lo / 2, hi / 2 - 1})
      v = lane_numbers<V>() == Element<V>(i) ? splat<V>(((const Element<V>*)p)[i]) : v;
    return v;
  } else if constexpr (size == 1 && sizeof(V) == 8) {
    uint64_t word = (uint64_t)fill;
    for (Index i = lo; i < hi; ++i)
      word = (word & ~(0xffull << 8 * i)) | uint64_t{((const uint8_t*)p)[i]} << 8 * i;
    return (V)word;
  }
#endif
  if (lo < hi) std::memcpy((char*)&fill + lo, (const char*)p + lo, hi - lo);
  return fill;
}

// Writes the first `count` lanes only, clamped to the vector.
template <class V>
SEGTOOL_INLINE void store_part(void* p, V v, Index count) {
  const Index bytes = std::clamp<Index>(count, 0, kCount<V>) * sizeof(Element<V>);
#if defined(__AVX512F__)
  const uint64_t mask = _bzhi_u64(~0ull, bytes);
  if constexpr (sizeof(V) == 64) return _mm512_mask_storeu_epi8(p, mask, (__m512i)v);
  if constexpr (sizeof(V) == 32) return _mm256_mask_storeu_epi8(p, mask, (__m256i)v);
  if constexpr (sizeof(V) == 16) return _mm_mask_storeu_epi8(p, mask, (__m128i)v);
#endif
  if (bytes == sizeof(V)) return store(p, v);
  // Pieces of a constant size, as a call to memcpy would spill every register, and AMD takes 40
  // micro-ops over AVX2's masked store.
  unroll<std::countr_zero(sizeof(V) / sizeof(Element<V>))>([&](auto i) SEGTOOL_LAMBDA {
    constexpr Index piece = sizeof(V) >> (i + 1);
    const Index at = bytes & ~(2 * piece - 1);
    if (bytes & piece) std::memcpy((char*)p + at, (const char*)&v + at, piece);
  });
}

// Up to a vector of floats: the channels that are left at the end of a pixel, then zeros.
SEGTOOL_INLINE Floats load_first(const float* p, Index count) {
  return count >= kLanes ? load(p) : load_part(p, 0, count);
}

SEGTOOL_INLINE void store_first(float* p, Floats v, Index count) {
  count >= kLanes ? store(p, v) : store_part(p, v, count);
}

// Keeps `v` in a register. Otherwise GCC reloads it for each use, and loads become the limit.
template <class V>
SEGTOOL_INLINE V held(V v) {
#if defined(__x86_64__)
  asm("" : "+v"(v));
#endif
  return v;
}

// Hides where a pointer came from. GCC then gives it a register of its own, where an indexed
// operand would cost an extra micro-op, and does not hoard what it read through it before.
template <class E>
SEGTOOL_INLINE E* opaque(E* p) {
  asm("" : "+r"(p));
  return p;
}

// Changes the width of integer lanes. GCC splits the generic form into halves, hence the
// intrinsics.
template <class E, class V>
SEGTOOL_INLINE Vec<E, kCount<V>> resize_lanes(V v) {
  using To = Vec<E, kCount<V>>;
#if defined(__AVX2__) || defined(__aarch64__)
  constexpr int from = kCount<V> == kLanes ? sizeof(Element<V>) : 0, to = sizeof(E);
#endif
#if defined(__AVX512F__)
  if constexpr (from == 1 && to == 4) return (To)_mm512_maskz_cvtepu8_epi32(-1, (__m128i)v);
  if constexpr (from == 2 && to == 4) return (To)_mm512_maskz_cvtepu16_epi32(-1, (__m256i)v);
  if constexpr (from == 4 && to == 1) return (To)_mm512_maskz_cvtepi32_epi8(-1, (__m512i)v);
  if constexpr (from == 4 && to == 2) return (To)_mm512_maskz_cvtepi32_epi16(-1, (__m512i)v);
#elif defined(__AVX2__)
  if constexpr (from == 1 && to == 4)
    return (To)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)v));
  if constexpr (from == 2 && to == 4) return (To)_mm256_cvtepu16_epi32((__m128i)v);
  if constexpr (from == 4 && to < 4) {
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                           _mm256_extracti128_si256((__m256i)v, 1));
    if constexpr (to == 2) return (To)words;
    else return (To)_mm_cvtsi128_si64(_mm_packus_epi16(words, words));
  }
#elif defined(__aarch64__)
  if constexpr (from == 1 && to == 4)
    return (To)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8((uint32_t)v))));
  if constexpr (from == 2 && to == 4) return (To)vmovl_u16((uint16x4_t)v);
  if constexpr (from == 4 && to < 4) {
    const uint16x4_t words = vmovn_u32((uint32x4_t)v);
    if constexpr (to == 2) return (To)words;
    else return (To)vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(words, words)), 0);
  }
#endif
  return __builtin_convertvector(v, To);
}

// Every second lane of a then b, starting from lane Phase.
template <int Phase, class V>
SEGTOOL_INLINE V unzip(V a, V b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>)  // GCC would take five shuffles.
    return (V)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, Phase ? 0xdd : 0x88), 0xd8);
#endif
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b, (2 * I + Phase)...);
  }(std::make_integer_sequence<int, kCount<V>>{});
}

// The first or second half of a0, b0, a1, b1, ..., in pieces of Unit lanes, in each Group of lanes.
template <int Half, int Unit = 1, int Group = 0, class V>
SEGTOOL_INLINE V zip(V a, V b) {
  constexpr int n = kCount<V>, group = Group ? Group : n;
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b,
                                   (I / group * group + Half * group / 2 +
                                    I % group / Unit / 2 * Unit + I % Unit + I / Unit % 2 * n)...);
  }(std::make_integer_sequence<int, n>{});
}

// Blocks of 4x4 first, as shuffles that stay within 128 bits are the cheap ones.
SEGTOOL_INLINE void transpose(Floats (&rows)[kLanes]) {
  unroll<std::countr_zero(unsigned{kLanes})>([&](auto round) SEGTOOL_LAMBDA {
    Floats next[kLanes];
    unroll<kLanes / 2>([&](auto i) SEGTOOL_LAMBDA {
      if constexpr (round < 2) {
        constexpr int from = i / 2 * 4 + i % 2;
        next[2 * i] = zip<0, 1, 4>(rows[from], rows[from + 2]);
        next[2 * i + 1] = zip<1, 1, 4>(rows[from], rows[from + 2]);
      } else {
        constexpr int to = i / 4 * 8 + i % 4;
        next[to] = zip<0, 4>(rows[i], rows[i + kLanes / 2]);
        next[to + 4] = zip<1, 4>(rows[i], rows[i + kLanes / 2]);
      }
    });
    unroll<kLanes>([&](auto i) SEGTOOL_LAMBDA { rows[i] = next[i]; });
  });
}

// The sum of each vector's lanes.
SEGTOOL_INLINE Vec<float, 4> lane_sums(Floats a, Floats b, Floats c, Floats d) {
#if defined(__aarch64__)
  return vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d));
#endif
  const auto fold = [](Floats x, Floats y) { return zip<0, 1, 4>(x, y) + zip<1, 1, 4>(x, y); };
  const Floats all = fold(fold(a, c), fold(b, d));
  Vec<float, 4> sums = __builtin_shufflevector(all, all, 0, 1, 2, 3);
  unroll<kLanes / 4 - 1>([&](auto i) {
    constexpr int at = 4 * i + 4;
    sums += __builtin_shufflevector(all, all, at, at + 1, at + 2, at + 3);
  });
  return sums;
}

// four[code] for each lane's code.
SEGTOOL_INLINE Floats pick_of_four(const float* four, Ints codes) {
#if defined(__AVX512F__)
  const __m512 all = _mm512_maskz_broadcast_f32x4(-1, _mm_loadu_ps(four));
  return _mm512_maskz_permutevar_ps(-1, all, (__m512i)codes);
#elif defined(__AVX2__)
  return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128*)four), (__m256i)codes);
#elif defined(__aarch64__)
  const Ints bytes = codes * 0x04040404 + 0x03020100;
  return (Floats)vqtbl1q_u8(load<uint8x16_t>(four), (uint8x16_t)bytes);
#else
  return Floats{four[codes[0]], four[codes[1]], four[codes[2]], four[codes[3]]};
#endif
}

// The top bit of each lane, which a comparison sets where it is true.
SEGTOOL_INLINE unsigned true_lanes(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  const Ints bits = mask >> 31 & (1 << lane_numbers<Ints>());
#if defined(__aarch64__)
  return vaddvq_s32(bits);
#endif
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

template <class V>
SEGTOOL_INLINE unsigned equal_lanes(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>) return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
  else return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
#endif
  return true_lanes(a == b);
}

SEGTOOL_INLINE unsigned greater_lanes(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#endif
  return true_lanes(a > b);
}

SEGTOOL_INLINE bool any_nan(const Floats (&v)[4]) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(v[0], v[1], _CMP_UNORD_Q) |
         _mm512_cmp_ps_mask(v[2], v[3], _CMP_UNORD_Q);
#elif defined(__AVX2__)
  return true_lanes((Ints)_mm256_cmp_ps(v[0], v[1], _CMP_UNORD_Q) |
                    (Ints)_mm256_cmp_ps(v[2], v[3], _CMP_UNORD_Q));
#elif defined(__aarch64__)
  return __builtin_isnan(vmaxvq_f32(vmaxq_f32(vmaxq_f32(v[0], v[1]), vmaxq_f32(v[2], v[3]))));
#endif
  return true_lanes((v[0] != v[0]) | (v[1] != v[1]) | (v[2] != v[2]) | (v[3] != v[3]));
}

constexpr unsigned kAllLanes = (1u << kLanes) - 1;

// Appends the lanes of `tags` and `values` whose bit is set in `keep`, and returns how many.
// A whole vector is written, so both lists need that much room.
SEGTOOL_INLINE int compress(unsigned keep, Ints tags, Floats values, int32_t* tag_list,
                            float* value_list) {
#if defined(__AVX512F__)
  store(tag_list, _mm512_maskz_compress_epi32(keep, (__m512i)tags));
  store(value_list, _mm512_maskz_compress_ps(keep, values));
  return std::popcount(keep);
#elif defined(__AVX2__)
  static constexpr auto orders = [] {
    std::array<uint64_t, 256> table{};
    for (int mask = 0; mask < 256; ++mask)
      for (int lane = 7; lane >= 0; --lane)
        if (mask >> lane & 1) table[mask] = table[mask] << 8 | lane;
    return table;
  }();
  const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(orders[keep]));
  store(tag_list, _mm256_permutevar8x32_epi32((__m256i)tags, order));
  store(value_list, _mm256_permutevar8x32_ps(values, order));
  return std::popcount(keep);
#elif defined(__aarch64__)
  static constexpr auto orders = [] {
    std::array<std::array<uint32_t, 4>, 16> table{};
    for (int mask = 0; mask < 16; ++mask)
      for (int lane = 0, count = 0; lane < 4; ++lane)
        if (mask >> lane & 1) table[mask][count++] = lane * 0x04040404 + 0x03020100;
    return table;
  }();
  const auto order = load<uint8x16_t>(&orders[keep]);
  store(tag_list, vqtbl1q_u8((uint8x16_t)tags, order));
  store(value_list, vqtbl1q_u8((uint8x16_t)values, order));
  return std::popcount(keep);
#else
  int count = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    tag_list[count] = tags[lane];
    value_list[count] = values[lane];
    count += keep >> lane & 1;
  }
  return count;
#endif
}

}  // namespace segtool
