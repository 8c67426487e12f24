// Both gradients of sparse_conv. Each value touches one patch of the output's gradient: its own
// gradient is that patch times the filter, and the filter's is the value times that patch. So for a
// small tile, each channel gets a list of values and patch offsets, and the tile stays in L1.
#include "filter.h"
#include "pooled.h"
#include "threads.h"
#include "tiles.h"

namespace segtool {
namespace {

// `Block` output channels are handled at a time.
template <int K, int Block>
class SparseBackward {
  static constexpr int pad = K / 2, side = 8, windows = side * side, reach = 2 * side + 2 * pad;
  static constexpr int pitch = reach * Block;
  static constexpr int row_vectors = K * Block / kLanes, patch = K * row_vectors;
  static constexpr int together = 8;  // Dot products in flight, to cover the latency of FMA.
  static constexpr int room = windows + 16;

  struct List {
    int32_t tags[room];  // The patch's offset in the tile, and above bit 16 the window's number.
    float values[room], grads[room];
  };

 public:
  SparseBackward(const Conv& c, const Pooled& in, const float* grad, float* grad_values,
                 bool rectified)
      : c_(c),
        in_(in),
        grad_(grad),
        grad_values_(grad_values),
        skip_zeros_(rectified || !grad_values),
        blocks_(ceil_div(c.outputs, Block)),
        size_(blocks_ * c.inputs * patch),
        weights_(grad_values ? size_ : 0),
        tile_(reach * pitch, c.threads),
        lists_(round_up(c.inputs, kLanes), c.threads),
        counts_(round_up(c.inputs, kLanes), c.threads) {}

  void run(const float* filter, float* grad_filter) {
    if (grad_values_) pack(Filter<K>(c_, filter, true));
    // Each team has sums of its own. Where tiles are too few to repay those, a team's threads share
    // the input channels.
    const Tiles tiles{c_.batch, in_.height, in_.width, side, side};
    const Index vectors = ceil_div(c_.inputs, kLanes);
    const Index parts = std::min({vectors, c_.threads, ceil_div(2 * c_.threads, tiles.count())});
    const Index teams = std::min(c_.threads / parts, tiles.count());
    const PartialSums<Floats> sums(grad_filter ? size_ : 0, teams);
    share_among(c_.threads, teams * parts, [&](int thread, Index task) {
      const Index team = task / parts, part = task % parts, begin = vectors * part / parts * kLanes;
      const Index end = std::min(vectors * (part + 1) / parts * kLanes, c_.inputs);
      List* lists = lists_.of(thread);
      int* counts = counts_.of(thread);
      float* tile = tile_.of(thread);
      std::fill_n(tile, reach * pitch, 0.f);
      for (Index i = tiles.count() * team / teams; i < tiles.count() * (team + 1) / teams; ++i) {
        const Tile t = tiles[i];
        fill_lists(t, begin, end, lists, counts);
        for (Index b = 0; b < blocks_; ++b) {
          fill_tile(t, b * Block, tile);
          for (Index c = begin; c < end; ++c) {
            const Index at = (b * c_.inputs + c) * patch;
            if (grad_values_) dot_patches(lists[c], counts[c], tile, weights_.of() + at, b == 0);
            if (grad_filter) add_patches(lists[c], counts[c], tile, sums.of(team) + at);
          }
        }
        if (grad_values_) write_grads(t, begin, end, lists, counts);
      }
    });
    if (grad_filter) unpack(sums.total(), Filter<K>(c_, grad_filter, true));
  }

 private:
  static constexpr int offset(int i) { return i / row_vectors * pitch + i % row_vectors * kLanes; }

  // Calls f(output, input, place) for each vector of outputs; `place(tap)` counts floats.
  template <class F>
  void for_each_weight(const F& f) const {
    split_among(threads_for(size_ * kLanes), blocks_ * c_.inputs, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        for (int lane = 0; lane < Block; lane += kLanes)
          f(i / c_.inputs * Block + lane, i % c_.inputs, [&](int tap) {
            return (i * patch + tap / K * row_vectors) * kLanes + tap % K * Block + lane;
          });
    });
  }

  void pack(const Filter<K>& filter) {
    for_each_weight([&](Index output, Index input, auto place) {
      Floats taps[K * K];
      filter.read(output, input, taps);
      for (int tap = 0; tap < K * K; ++tap) store((float*)weights_.of() + place(tap), taps[tap]);
    });
  }

  void unpack(const Floats* sums, const Filter<K>& filter) const {
    for_each_weight([&](Index output, Index input, auto place) {
      Floats taps[K * K];
      for (int tap = 0; tap < K * K; ++tap) taps[tap] = load((const float*)sums + place(tap));
      filter.write(output, input, taps);
    });
  }

  void fill_lists(const Tile& t, Index begin, Index end, List* lists, int* counts) const {
    const Pooled in = in_;
    for (Index c = begin; c < end; c += kLanes) {
      std::fill_n(counts + c, kLanes, 0);
      for (int first = 0; first < t.rows * side; first += kLanes) {
        Floats values[kLanes], tags[kLanes];
        unsigned real = 0;
        for (int j = 0; j < kLanes; ++j) {
          const int number = first + j, y = number / side, x = number % side;
          values[j] = tags[j] = Floats{};
          if (y >= t.rows || x >= t.columns) continue;
          const Index window = in.window(t.n, t.y + y, t.x + x);
          const Ints codes = in.read_switches(window, c);
          const Ints shift = (codes > 1 ? pitch : Ints{}) + (codes & 1) * Block;
          values[j] = in.read(window, c);
          tags[j] = (Floats)(shift + (number << 16 | 2 * (y * pitch + x * Block)));
          real |= 1u << j;
        }
        transpose(values);
        transpose(tags);
        for (int j = 0; j < kLanes; ++j) {
          const unsigned keep = skip_zeros_ ? equal_lanes(values[j], Floats{}) ^ kAllLanes : real;
          List& list = lists[c + j];
          int& count = counts[c + j];
          count += compress(keep, (Ints)tags[j], values[j], list.tags + count, list.values + count);
        }
      }
      for (int j = 0; j < kLanes; ++j) std::fill_n(lists[c + j].tags + counts[c + j], together, 0);
    }
  }

  void fill_tile(const Tile& t, Index first, float* tile) const {
    const Index height = c_.height, width = c_.width, outputs = c_.outputs;
    const Index rows = 2 * t.rows + 2 * pad, columns = 2 * t.columns + 2 * pad;
    for (Index row = 0, y = 2 * t.y - pad; row < rows; ++row, ++y)
      for (Index column = 0, x = 2 * t.x - pad; column < columns; ++column, ++x) {
        const bool real = y >= 0 && y < height && x >= 0 && x < width;
        const float* from = grad_ + ((t.n * height + y) * width + x) * outputs + first;
        float* to = tile + row * pitch + column * Block;
        for (int lane = 0; lane < Block; lane += kLanes)
          store(to + lane, real ? load_first(from + lane, outputs - first - lane) : Floats{});
      }
  }

  [[gnu::flatten]] static void dot_patches(List& list, int count, const float* tile,
                                           const Floats* weights, bool first) {
    for (int e = 0; e < count; e += together) {
      const float* corner[together];
      Floats acc[together] = {};
      unroll<together>([&](auto j) { corner[j] = tile + uint16_t(list.tags[e + j]); });
#pragma GCC unroll 1
      for (int row = 0; row < K; ++row) {
        unroll<together>([&](auto j) { corner[j] = opaque(corner[j]); });
        unroll<row_vectors>([&](auto i) {
          const Floats w = held(weights[row * row_vectors + i]);
          unroll<together>([&](auto j) { acc[j] += w * load(corner[j] + i * kLanes); });
        });
        unroll<together>([&](auto j) { corner[j] += pitch; });
      }
      unroll<together / 4>([&](auto half) {
        constexpr int j = 4 * half;
        auto sums = lane_sums(acc[j], acc[j + 1], acc[j + 2], acc[j + 3]);
        if (!first) sums += load<Vec<float, 4>>(list.grads + e + j);
        store(list.grads + e + j, sums);
      });
    }
  }

  [[gnu::flatten]] static void add_patches(const List& list, int count, const float* tile,
                                           Floats* sums) {
    constexpr int passes = ceil_div(patch, kRegisters - 3), share = ceil_div(patch, passes);
    unroll<passes>([&](auto pass) {
      constexpr int begin = pass * share, n = std::min(share, patch - begin);
      Floats acc[n] = {};
      for (int e = 0; e < count; ++e) {
        const float* corner = opaque(tile + uint16_t(list.tags[e]));
        const Floats value = splat<Floats>(list.values[e]);
        unroll<n>([&](auto i) { acc[i] += value * load(corner + offset(begin + i)); });
      }
      unroll<n>([&](auto i) { sums[begin + i] += acc[i]; });
    });
  }

  void write_grads(const Tile& t, Index begin, Index end, const List* lists,
                   const int* counts) const {
    float* pixels[windows];
    for (Index y = 0; y < t.rows; ++y) {
      float* row = grad_values_ + in_.window(t.n, t.y + y, t.x) * in_.channels;
      for (Index x = 0; x < t.columns; ++x, row += in_.channels) {
        for (Index c = begin; c < end; c += kLanes) store_first(row + c, Floats{}, end - c);
        pixels[y * side + x] = row;
      }
    }
    for (Index c = begin; c < end; ++c)
      for (int e = 0; e < counts[c]; ++e) pixels[lists[c].tags[e] >> 16][c] = lists[c].grads[e];
  }

  const Conv c_;
  const Pooled in_;
  const float* grad_;
  float* grad_values_;
  const bool skip_zeros_;
  const Index blocks_, size_;
  Scratch<Floats> weights_;
  Scratch<float> tile_;
  Scratch<List> lists_;
  Scratch<int> counts_;
};

}  // namespace

void sparse_conv_backward(Conv c, const float* values, const uint8_t* switches, const float* filter,
                          const float* grad, float* grad_values, float* grad_filter,
                          bool rectified) {
  if (c.kernel == 3 && c.outputs <= kFew)
    return few_outputs_backward(c, values, switches, filter, grad, grad_values, grad_filter,
                                rectified);
  const Pooled in(values, switches, c.height, c.width, c.inputs);
  const auto run = [&]<int K, int Block>() {
    SparseBackward<K, Block>(c, in, grad, grad_values, rectified).run(filter, grad_filter);
  };
  if (c.kernel == 3 && c.outputs > kLanes) return run.operator()<3, 2 * kLanes>();
  with_size<3, 5, 7>(c.kernel, [&](auto k) { run.operator()<k, kLanes>(); });
}

}  // namespace segtool
