// Packed switches. A line is the pooled tensor's innermost dimension and starts on a byte. Switch i
// of a line takes 2 bits (from bit 2 * (i % 4) of byte i / 4), a byte or an int32.
// Kernels compare switches and never address by them, so a damaged one cannot reach other memory.
#pragma once

#include "simd.h"

namespace segtool {

constexpr int switch_bits(Index window) { return window <= 4 ? 2 : window <= 256 ? 8 : 32; }
constexpr Index line_bytes(Index length, int bits) { return (length * bits + 7) >> 3; }

// Matches no position of any window, shifted or not.
constexpr int kNoSwitch = INT32_MIN / 2;

// A vector's worth of 2-bit switches, or the `count` that are left, as one word.
template <int Lanes>
SEGTOOL_INLINE uint32_t load_switch_word(const uint8_t* p, Index count) {
  uint32_t word = 0;
  if (count >= Lanes) std::memcpy(&word, p, Lanes / 4);
  else
    for (Index i = 0; 4 * i < count; ++i) word |= uint32_t{p[i]} << 8 * i;
  return word;
}

// Writes them. Lanes beyond `count` must be zero.
template <int Lanes>
SEGTOOL_INLINE void store_switch_word(uint8_t* p, uint32_t word, Index count) {
  if (count >= Lanes) std::memcpy(p, &word, Lanes / 4);
  else
    for (Index i = 0; 4 * i < count; ++i) p[i] = word >> 8 * i;
}

// The word for a vector of 2x2 windows, from a bit per lane for the column and one for the row.
SEGTOOL_INLINE uint32_t switch_word(unsigned right, unsigned lower) {
#if defined(__AVX512F__)
  return _pdep_u32(right, 0x55555555) | _pdep_u32(lower, 0xaaaaaaaa);
#else
  static constexpr auto spread = [] {  // AMD's pdep was slow before AVX-512.
    std::array<uint16_t, 1 << kLanes> table{};
    for (unsigned bits = 1; bits < table.size(); ++bits)
      table[bits] = table[bits / 2] * 4 + bits % 2;
    return table;
  }();
  return spread[right] + 2 * spread[lower];
#endif
}

// Lanes [lo, hi) of the switches from `start` on; the others are kNoSwitch.
template <class Codes, bool Edge>
SEGTOOL_INLINE Codes load_switches(const uint8_t* line, int bits, Index start, Index lo, Index hi) {
  constexpr int n = kCount<Codes>;
  using Code = Element<Codes>;
  const Codes lane = lane_numbers<Codes>();
  lo = Edge ? std::clamp<Index>(lo, 0, n) : 0;
  hi = Edge ? std::clamp<Index>(hi, 0, n) : n;
  Codes codes{};
  if (bits == 8) {
    using Bytes = Vec<uint8_t, n>;
    codes = resize_lanes<Code>(load_part<Bytes>(line + start, lo, hi));
  } else if (bits == 32) {
    codes = resize_lanes<Code>(load_part<Vec<int32_t, n>>(line + 4 * start, lo, hi));
  } else if (n >= 4 && !Edge && start % 4 == 0) {
    codes = splat<Codes>(load_switch_word<n>(line + (start >> 2), n)) >> 2 * lane & 3;
  } else {
    const Index skipped = start & 3, end = (lo < hi) * ((skipped + hi + 3) >> 2);
    const auto bytes = load_part<Vec<uint8_t, 16>>(line + (start >> 2), (skipped + lo) >> 2, end);
    codes = splat<Codes>(uint32_t(((Vec<uint64_t, 2>)bytes)[0] >> 2 * skipped)) >> 2 * lane & 3;
  }
  if constexpr (!Edge) return codes;
  const Codes real = ((Code(lo - 1) - lane) & (lane - Code(hi))) >> (8 * sizeof(Code) - 1);
  return (codes & real) | (kNoSwitch & ~real);
}

// Writes the first `count` lanes. `start` is a multiple of the vector's length.
template <bool Edge, class Codes>
SEGTOOL_INLINE void store_switches(uint8_t* line, int bits, Index start, Codes codes, Index count) {
  constexpr int n = kCount<Codes>;
  count = Edge ? std::min<Index>(count, n) : n;
  if (bits == 8) return store_part(line + start, resize_lanes<uint8_t>(codes), count);
  if (bits == 32) return store_part(line + 4 * start, resize_lanes<int32_t>(codes), count);
  if constexpr (n < 4) {
    if (start % 4 == 0) line[start / 4] = 0;
    for (Index i = 0; i < count; ++i) line[start / 4] |= codes[i] << (start + i) % 4 * 2;
  } else {
    if constexpr (Edge) codes = lane_numbers<Codes>() < Element<Codes>(count) ? codes : 0;
    const auto bytes = resize_lanes<uint8_t>(codes);
    uint32_t word = 0;
#if defined(__AVX512F__)
    unroll<n / 8>([&](auto i) {
      word |= _pext_u64(((Vec<uint64_t, n / 8>)bytes)[int{i}], 0x0303030303030303) << 16 * i;
    });
#else
    // The product gathers four switches in its top byte. (AMD's pext was slow before AVX-512.)
    unroll<n / 4>(
        [&](auto i) { word |= ((Vec<uint32_t, n / 4>)bytes)[int{i}] * 0x01041040 >> 24 << 8 * i; });
#endif
    store_switch_word<n>(line + (start >> 2), word, count);
  }
}

}  // namespace segtool
