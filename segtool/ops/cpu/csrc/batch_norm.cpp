// The passes over memory around a convolution: BatchNorm, ReLU, pooling and their gradients.
#include "channel_sums.h"
#include "finish.h"
#include "pooled.h"

namespace segtool {
namespace {

// The pixels of a 2x2 window. One that hangs over the edge repeats its neighbour.
struct Window {
  Window(const Image& image, Index n, Index y, Index x) {
    const Index corner = (n * image.height + y) * image.width + x;
    const Index right = x + 1 < image.width, below = y + 1 < image.height ? image.width : 0;
    at[0] = corner, at[1] = corner + right, at[2] = corner + below, at[3] = corner + below + right;
    for (Index& pixel : at) pixel *= image.channels;
  }
  Index at[4];
};

// Calls f(n, y, x, window) for each 2x2 window.
template <class F>
void for_each_window(const Image image, const F& f) {
  const Index down = ceil_div(image.height, 2);
  split_among(image.threads, image.batch * down, [&](int, Index begin, Index end) {
    const F visit = f;
    for (Index row = begin; row < end; ++row) {
      const Index n = row / down, y = row % down * 2;
      for (Index x = 0; x < image.width; x += 2) visit(n, y, x, Window(image, n, y, x));
    }
  });
}

}  // namespace

void scale_and_finish(Image image, Finish finish) {
  const Index channels = image.channels, row = image.width * channels;
  if (!finish.switches) {
    const LineFinisher finisher(finish, channels);
    return split_among(image.threads, image.batch * image.height, [&](int, Index begin, Index end) {
      const float* x = image.data + begin * row;
      finisher.put(begin * image.width, (end - begin) * image.width,
                   [x](Index i, Index count) { return load_first(x + i, count); });
    });
  }
  const Index down = ceil_div(image.height, 2);
  split_among(image.threads, image.batch * down, [&](int, Index begin, Index end) {
    const Image in = image;
    for (Index i = begin; i < end; ++i)
      for (Index c = 0, n = i / down, y = i % down * 2; c < channels; c += kLanes) {
        const Finisher finisher(finish, channels, in.width, c);
        for (Index x = 0; x < in.width; x += 2) {
          const Window w(in, n, y, x);
          Floats v[4];
          unroll<4>([&](auto p) { v[p] = load_first(in.data + w.at[p] + c, channels - c); });
          finisher.put_window(Place(in.height, in.width, n, y, x), v);
        }
      }
  });
}

void channel_moments(Image image, float* mean, float* variance) {
  const float* x = image.data;
  // Measuring from a pixel in the middle keeps a large mean from cancelling the variance.
  const Index channels = image.channels, count = pixels(image);
  const float* origin = x + (image.height / 2 * image.width + image.width / 2) * channels;
  ChannelSums totals(image);
  totals.collect(count, [=](Index pixel, Index c, Floats& sum, Floats& squares) {
    const Floats d =
        read_on(x + pixel * channels + c, channels - c) - load_first(origin + c, channels - c);
    sum += d, squares += d * d;
  });
  for (Index c = 0; c < channels; ++c) {
    const double offset = totals.first(c) / count;
    mean[c] = origin[c] + offset;
    variance[c] = std::max(totals.second(c) / count - offset * offset, 0.);
  }
}

void batch_norm_backward(Image image, const float* stats, const float* grad,
                         const uint8_t* switches, bool relu, float* grad_x, float* sums) {
  const float* x = image.data;
  const Index channels = image.channels;
  const float *scale = stats, *shift = scale + channels, *mean = shift + channels;
  const float* inverse_deviation = mean + channels;
  const Pooled pooled(grad, switches, image.height, image.width, channels);
  const auto read = [=](const float* tensor, Index at, Index c) {
    return load_first(tensor + at + c, channels - c);
  };
  // ReLU's mask is worked out again from x, which is why its output need not be kept.
  const auto gate = [=](Floats g, Floats input, Index c) {
    return relu ? (input * read(scale, 0, c) + read(shift, 0, c) <= 0 ? 0 : g) : g;
  };

  ChannelSums totals(image);
  if (switches) {
    const uint32_t across = pooled.width, down = pooled.height;
    const Index windows = image.batch * pooled.height * pooled.width;
    totals.collect(windows, [=](Index i, Index c, Floats& sum, Floats& product) {
      const Index row = i / across;
      const Window w(image, row / down, row % down * 2, i % across * 2);
      const Ints codes = pooled.read_switches(i, c);
      Floats input{};
      unroll<4>([&](auto p) {
        input = codes == int{p} ? read_on(x + w.at[p] + c, channels - c) : input;
      });
      const Floats g = gate(pooled.read(i, c), input, c);
      sum += g, product += g * (input - read(mean, 0, c));
    });
  } else {
    totals.collect(pixels(image), [=](Index pixel, Index c, Floats& sum, Floats& product) {
      const Index at = pixel * channels + c;
      const Floats input = read_on(x + at, channels - c);
      const Floats g = gate(read_on(grad + at, channels - c), input, c);
      sum += g, product += g * (input - read(mean, 0, c));
    });
  }

  const Scratch<float> means(2 * channels);
  float *level = means.of(), *slope = level + channels;
  for (Index c = 0; c < channels; ++c) {
    const double weight_grad = totals.second(c) * inverse_deviation[c];
    sums[c] = totals.first(c), sums[channels + c] = weight_grad;
    level[c] = totals.first(c) / pixels(image);
    slope[c] = weight_grad * inverse_deviation[c] / pixels(image);
  }
  for_each_window(image, [=](Index n, Index y, Index column, const Window& w) {
    const Index window = pooled.window(n, y >> 1, column >> 1);
    for (Index c = 0; c < channels; c += kLanes) {
      const Ints codes = switches ? pooled.read_switches(window, c) : Ints{};
      const Floats shared = switches ? pooled.read(window, c) : Floats{};
      const Floats factor = read(scale, 0, c), centre = read(mean, 0, c);
      const Floats base = read(level, 0, c), rate = read(slope, 0, c);
      unroll<4>([&](auto i) {
        constexpr int p = 3 - i;  // Last to first, so that a real pixel overwrites its repeats.
        const Floats input = read(x, w.at[p], c);
        const Floats g = switches ? (codes == p ? shared : 0) : read(grad, w.at[p], c);
        store_first(grad_x + w.at[p] + c,
                    factor * (gate(g, input, c) - base - (input - centre) * rate), channels - c);
      });
    }
  });
}

}  // namespace segtool
