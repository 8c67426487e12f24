// What Python can call. The launchers there allocate every tensor, densely, and pass its address.
#pragma once

#include <array>
#include <cstdint>

namespace segtool {

using Index = int64_t;
using Address = uintptr_t;  // 0 stands for an optional tensor that is absent.

// A (planes, height, width, channels) tensor and its pooled twin. NCHW is planar, with one channel.
struct Pooling {
  Index threads, dtype, planar;
  Index planes, height, width, channels, out_height, out_width;
  Index kh, kw, sh, sw, ph, pw;
};

void max_pool(Pooling g, Address big, Address small, Address switches);
void scatter(Pooling g, Address small, Address switches, Address big, bool last_wins);
void gather(Pooling g, Address big, Address switches, Address small, bool last_wins);
void avg_pool(Pooling g, Address big, Address small, bool count_padding);
void avg_pool_backward(Pooling g, Address small, Address big, bool count_padding);
void upsample(Pooling g, Address small, Address big);
void upsample_backward(Pooling g, Address big, Address small);

}  // namespace segtool
