// SSIM of each whole window of each channel, as in ops/reference/similarity.py.
#include "threads.h"

namespace segtool {

void similarity(Image x, const float* y, Index rows, Index columns, float level, float* out) {
  const Index channels = x.channels, length = x.width * channels, down = x.height - rows + 1;
  const Index kept = length - (columns - 1) * channels, pitch = length + 2 * kLanes;
  const float count = rows * columns, share = 1 / count,
              unbiased = count / std::max(count - 1, 1.f);
  const Scratch<float> room(4 * pitch, x.threads);
  split_among(x.threads, x.batch * down, [=, &room](int thread, Index begin, Index end) {
    float* lines = room.of(thread);
    std::fill_n(lines, 4 * pitch, 0.f);
    for (Index row = begin; row < end; ++row) {
      const Index first = (row / down * x.height + row % down) * length;
      for (Index i = 0; i < length; i += kLanes) {
        Floats sums[4] = {};
        for (Index r = 0, at = first + i; r < rows; ++r, at += length) {
          const Floats a = load_first(x.data + at, length - i), b = load_first(y + at, length - i);
          const Floats both = a + b - level, gap = a - b;
          sums[0] += both, sums[1] += gap, sums[2] += both * both, sums[3] += gap * gap;
        }
        unroll<4>([&](auto k) { store(lines + k * pitch + i, sums[k]); });
      }
      for (Index i = 0; i < kept; i += kLanes) {
        Floats means[4] = {};
        for (Index c = 0; c < columns; ++c)
          unroll<4>([&](auto k) { means[k] += load(lines + k * pitch + i + c * channels); });
        unroll<4>([&](auto k) { means[k] *= share; });
        const auto spread = [&](int k) {
          return lane_max(Floats{}, means[k + 2] - means[k] * means[k]) * unbiased;
        };
        const Floats bright = (means[0] + level) * (means[0] + level) + 2 * .01f * .01f,
                     gap = means[1] * means[1];
        const Floats varied = spread(0) + 2 * .03f * .03f;
        store_first(out + row * kept + i,
                    (bright - gap) / (bright + gap) * ((varied - spread(1)) / (varied + spread(1))),
                    kept - i);
      }
    }
  });
}

}  // namespace segtool
