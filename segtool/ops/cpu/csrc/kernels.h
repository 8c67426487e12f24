// What Python can call. The launchers there allocate every tensor, densely, and a tensor arrives as
// a pointer, or as null for None. A struct arrives as a named tuple with the same fields.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace segtool {

using Index = int64_t;
using Address = void*;  // Of values whose type is known only at run time.

// A (planes, height, width, channels) tensor and its pooled twin. NCHW is planar, with one channel.
struct Pooling {
  Index dtype, planar;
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
  Index batch, height, width, inputs, outputs, kernel;
  bool transposed;
  Index threads;  // As many as its work repays. Python does not give this one.
};

// A result becomes (result + skip) * scale + shift. ReLU follows, and then pooling if there is room
// for `switches`. Where `gate` is zero, so is the result. What is pooled takes no skip and no gate.
struct Finish {
  float* out;
  const float *skip, *scale, *shift;
  bool relu;
  uint8_t* switches;
  const float* gate;
};

// Arrives as the tensor itself.
struct Image {
  const float* data;
  Index batch, channels, height, width;
  Index threads;
};

// The input of these is the unpooling of `values`. If `rectified`, zero values get a zero gradient.
void sparse_conv(Conv c, const float* values, const uint8_t* switches, const float* filter,
                 Finish finish);
void sparse_conv_backward(Conv c, const float* values, const uint8_t* switches, const float* filter,
                          const float* grad, float* grad_values, float* grad_filter,
                          bool rectified);
void few_outputs_sparse(Conv c, const float* values, const uint8_t* switches, const float* filter,
                        Finish finish);
void few_outputs_backward(Conv c, const float* values, const uint8_t* switches, const float* filter,
                          const float* grad, float* grad_values, float* grad_filter,
                          bool rectified);

void winograd_conv(Conv c, const float* x, const float* filter, Finish finish);
void winograd_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter);
void winograd4_conv(Conv c, const float* x, const float* filter, Finish finish);
void winograd4_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter);
void direct_conv(Conv c, const float* x, const float* filter, Finish finish);
void direct_filter_grad(Conv c, const float* x, const float* grad, float* grad_filter);
void few_inputs_conv(Conv c, const float* x, const float* filter, Finish finish);
void few_outputs_conv(Conv c, const float* x, const float* filter, Finish finish);

// The same, with the products in 16-bit integers, for a 3x3 or 7x7 filter that has been packed into
// `integer_filter_bytes`. With `switches`, the input is unpooled. `vnni` changes only the speed.
Index integer_filter_bytes(Conv c);
void pack_integer_filter(Conv c, const float* filter, Address packed);
void integer_conv(Conv c, const float* x, const uint8_t* switches, Address packed, Finish finish,
                  bool vnni);
// For 32 inputs, a 3x3 filter and few outputs.
void few_outputs_integer(Conv c, const float* values, const uint8_t* switches, const float* filter,
                         Finish finish, bool vnni);

// `gates` has a bit for each value that is not zero. A pixel takes a whole number of 16-bit words.
void mark_gates(Image out, uint16_t* gates);
void gate_and_sum(Image grad, const uint16_t* gates, float* gated, float* sums);

// The big image is `by` times the small one, cut to its own height and width.
void bilinear(Image small, Index by, Index height, Index width, Finish finish);
void bilinear_backward(Image big, Index by, Index height, Index width, float* small);

void similarity(Image x, const float* y, Index rows, Index columns, float level, float* out);

void scale_and_finish(Image x, Finish finish);
void channel_moments(Image x, float* mean, float* variance);
// `stats` is (4, channels): scale, shift, mean and inverse deviation. `sums` is (2, channels) and
// receives the gradients of the bias and the weight.
void batch_norm_backward(Image x, const float* stats, const float* grad, const uint8_t* switches,
                         bool relu, float* grad_x, float* sums);

// The codec's odds: see ops/arguments.py. A sheet has a vector's room after its last site.
struct Sites {
  const int32_t *sheet, *offsets, *tops;
  Index start, images, rows, columns, image_pitch, row_pitch, to_misses, to_base, floor, depth;
};

struct Layers {
  const int32_t *first, *second, *last;  // Pairs of 16-bit weights.
  Index width, second_width;
};

void odds(std::vector<Sites> groups, Layers layers, int32_t* out, bool vnni);
void odds_backward(std::vector<Sites> groups, Layers layers, const float* grad, float* first_grad,
                   float* second_grad, float* last_grad);

// The range coder: see ops/reference/range_coder.py. Its state arrives as a tensor of three
// numbers.
struct Coder {
  uint64_t low, range, place;
};

void write_runs(Coder* state, uint32_t* words, const int32_t* symbols,
                std::vector<const int32_t*> tables, const Index* starts);
bool read_runs(Coder* state, const uint32_t* words, Index word_count, int32_t* symbols,
               std::vector<const int32_t*> tables, const Index* starts);
void write_evenly(Coder* state, uint32_t* words, const int32_t* symbols, const int32_t* sizes,
                  Index count);
bool read_evenly(Coder* state, const uint32_t* words, Index word_count, int32_t* symbols,
                 const int32_t* sizes, Index count);
void seal(Coder* state, uint32_t* words);

// Arrives as the tensor itself.
struct Array {
  float* data;
  Index count;
};

// Of one parameter's gradients, in its three square bases, or in none.
struct Moments {
  Array mean, square;
  std::vector<Array> bases, covariances;
};

struct Rates {
  float step, momentum, variance, covariance, epsilon;
};

void soap_step(std::vector<float*> parameters, std::vector<const float*> grads,
               std::vector<Moments> moments, Rates rates);

}  // namespace segtool
