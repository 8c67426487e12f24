// The step that all dense kernels repeat: a few values times a few vectors, added up in registers.
#pragma once

#include "simd.h"

namespace segtool {

// With two vectors for each of this many rows, the sums take three quarters of the registers.
constexpr int kProductRows = kRegisters * 3 / 8;

// acc[r] += a[r * RowStep] * b, for Rows rows.
template <int Rows, int RowStep, int Vectors>
SEGTOOL_INLINE void add_products(Floats (&acc)[Rows][Vectors], const float* a, const Floats* b) {
  Floats right[Vectors];
  unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA { right[v] = held(b[v]); });
  unroll<Rows>([&](auto r) SEGTOOL_LAMBDA {
    Floats value = splat<Floats>(a[r * RowStep]);
    if constexpr (Vectors > 1) value = held(value);
    unroll<Vectors>([&](auto v) SEGTOOL_LAMBDA { acc[r][v] += value * right[v]; });
  });
}

}  // namespace segtool
