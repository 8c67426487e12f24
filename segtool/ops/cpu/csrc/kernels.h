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
  Index streams;  // The big tensor's rows start on cache lines, and writes may bypass the cache.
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

// Everything below is float32 and channels_last, and pools 2x2 windows with stride 2, rounding up.

// A convolution with stride 1 that keeps the size. Its filter is (outputs, inputs, kernel, kernel);
// if `transposed`, it is (inputs, outputs, kernel, kernel) and flipped, as an input gradient needs.
struct Conv {
  Index threads, batch, height, width, inputs, outputs, kernel, transposed;
};

// What becomes of a result: `bias` and `skip` are added, then ReLU, then pooling if there is room
// for `switches`.
struct Finish {
  Address bias, skip;
  Index relu;
  Address out, switches;
};

struct Image {
  Index threads, batch, height, width, channels;
};

// The input of these two is the unpooling of `values`. If `rectified`, zero values get no gradient.
void sparse_conv(Conv c, Address values, Address switches, Address filter, Finish finish);
void sparse_conv_backward(Conv c, Address values, Address switches, Address filter, Address grad,
                          Address grad_values, Address grad_filter, bool rectified);
void few_outputs_sparse(Conv c, Address values, Address switches, Address filter, Finish finish);
void few_outputs_backward(Conv c, Address values, Address switches, Address filter, Address grad,
                          Address grad_values, Address grad_filter);

void winograd_conv(Conv c, Address x, Address filter, Finish finish);
void winograd_filter_grad(Conv c, Address x, Address grad, Address grad_filter);
void winograd4_conv(Conv c, Address x, Address filter, Finish finish);
void winograd4_filter_grad(Conv c, Address x, Address grad, Address grad_filter);
void direct_conv(Conv c, Address x, Address filter, Finish finish);
void direct_filter_grad(Conv c, Address x, Address grad, Address grad_filter);
void few_outputs_conv(Conv c, Address x, Address filter, Finish finish);

// `gates` has a bit for each value that is not zero. A pixel takes a whole number of 16-bit words.
void mark_gates(Image image, Address out, Address gates);
void gate_and_sum(Image image, Address grad, Address gates, Address gated, Address sums);

void scale_and_finish(Image image, Address x, Address scale, Finish finish);
void channel_moments(Image image, Address x, Address mean, Address variance);
// `stats` is (4, channels): scale, shift, mean and inverse deviation. `sums` is (2, channels) and
// receives the gradients of the bias and the weight.
void batch_norm_backward(Image image, Address x, Address stats, Address grad, Address switches,
                         bool relu, Address grad_x, Address sums);

// A parameter, or a piece of one that has no bases. Its moments are in those bases.
struct Parameter {
  Index count;
  Address value, grad, mean, square;
  Index sizes[3];
  Address bases[3], covariances[3];
};

// `table` holds `count` of them, the largest first. The rates are those of ops/soap.py.
void soap_step(int threads, Address table, Index count, float step_size, float momentum,
               float variance, float covariance, float epsilon);

}  // namespace segtool
