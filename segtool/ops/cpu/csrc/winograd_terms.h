// Where the terms of a Winograd convolution lie, and the making of those of an image.
#pragma once

#include "finish.h"
#include "winograd_tiles.h"

namespace segtool {

constexpr Index kCachedBytes = 600 * 1024;  // A filter up to this size stays in L2.

// The corner of a tile. Tiles are numbered through the whole batch.
template <int M>
struct Cursor {
  Cursor(const Conv& c, Index tile) : height(c.height), width(c.width) {
    const Index across = ceil_div(width, M), down = ceil_div(height, M);
    n = tile / across / down, y = tile / across % down * M, x = tile % across * M;
  }
  void advance() {
    if ((x += M) < width) return;
    x = 0;
    if ((y += M) >= height) y = 0, ++n;
  }
  Index height, width, n, y, x;
};

// Where term t of tile w and channel vector v lies. Vectors go in groups that share a product.
struct Terms {
  Floats* data;
  Index term_step, run, group;
  Floats* at(Index w, Index v) const {
    const Index lane = v & (group - 1);
    return data + (v - lane) * run + w * group + lane;
  }
};

// Transforms the patches of `count` tiles: each tile itself, or with `Pad` pixels all round.
template <class T, int Pad, int M = T::tile>
[[gnu::noinline]] void transform_patches(const float* image, Index channels, Index real_channels,
                                         Index vectors, Cursor<M> at, Index count,
                                         const Terms terms) {
  constexpr int side = M + 2 * Pad, out = T::side;
  const Index row = at.width * channels;
  for (Index w = 0; w < count; ++w, at.advance()) {
    const Index top = at.y - Pad, left = at.x - Pad;
    const float* corner = image + (at.n * at.height + top) * row + left * channels;
    const bool inside = top >= 0 && left >= 0 && top + side <= at.height && left + side <= at.width;
    Floats padded[side][side];
    if (!inside)
      unroll<side * side>([&](auto i)
                              SEGTOOL_LAMBDA { padded[i / side][i % side] = held(Floats{}); });
    for (Index v = 0; v < vectors; ++v) {
      const float* from = corner + v * kLanes;
      Index down = row, across = channels;
      if (const Index rest = real_channels - v * kLanes; !inside || rest < kLanes) {
        const Index bottom = std::min<Index>(side, at.height - top);
        const auto copy = [&](Index count) SEGTOOL_LAMBDA {
          unroll<side>([&](auto x) SEGTOOL_LAMBDA {
            if (size_t(left + x) >= size_t(at.width)) return;
            for (Index y = std::max<Index>(-top, 0); y < bottom; ++y)
              padded[y][x] = load_first(from + y * row + x * channels, count);
          });
        };
        rest < kLanes ? copy(rest) : copy(kLanes);
        from = (const float*)padded, down = side * kLanes, across = kLanes;
      }
      Floats* to = terms.at(w, v);
      const auto get = [&](auto y, auto x) SEGTOOL_LAMBDA {
        if (x > 0 && y == 0) from = opaque(from + across);
        return load(from + y * down);
      };
      const auto put = [&](auto, const Line<out>& line) SEGTOOL_LAMBDA {
        unroll<out>([&](auto x)
                        SEGTOOL_LAMBDA { *to = line.at[x], to = opaque(to + terms.term_step); });
      };
      if constexpr (Pad > 0) transform<side, out>(get, SEGTOOL_ALONG(of_input), put);
      else transform<side, out>(get, SEGTOOL_ALONG(of_grad), put);
    }
  }
}

// Turns one vector of a tile's products into pixels. If it is `Whole`, none hangs over the edge.
template <class T, bool Whole, int M = T::tile>
SEGTOOL_INLINE void finish_tile(const Finisher& finisher, const Floats* column, Index term_step,
                                const Cursor<M>& at) {
  Place row(at.height, at.width, at.n, at.y, at.x);
  Line<M> above;
  const auto get = [&](auto y, auto x) SEGTOOL_LAMBDA {
    if (x > 0 && y == 0) column = opaque(column + term_step);
    return column[y * T::side * term_step];
  };
  transform<T::side, M>(get, SEGTOOL_ALONG(to_output), [&](auto y, Line<M> line) SEGTOOL_LAMBDA {
    if (y % 2 == 0) return void(above = line);
    unroll<M / 2>([&](auto i) SEGTOOL_LAMBDA {
      const Index top = at.y + y - 1, left = at.x + 2 * i;
      if (!Whole && (top >= at.height || left >= at.width)) return;
      Place place = row;
      place.corner += 2 * i, place.pooled += i;
      place.right = Whole || left + 1 < at.width, place.below = Whole || top + 1 < at.height;
      finisher.put_window(
          place, {above.at[2 * i], above.at[2 * i + 1], line.at[2 * i], line.at[2 * i + 1]});
    });
    row.corner += 2 * at.width, row.pooled += (at.width + 1) >> 1;
  });
}

template <class T>
[[gnu::noinline]] void finish_any_tile(const Finisher finisher, const Floats* column,
                                       Index term_step, const Cursor<T::tile> at) {
  finish_tile<T, false>(finisher, column, term_step, at);
}

// The same for `count` tiles, and some blocks of outputs.
template <class T, int M = T::tile>
[[gnu::noinline]] void finish_tiles(const Conv& c, const Finish& finish, const Terms products,
                                    const Cursor<M> start, Index count, Index first_block,
                                    Index end_block) {
  const Index first = first_block * products.group * kLanes;
  const Index end = std::min(end_block * products.group * kLanes, c.outputs);
  for (Index v = 0; first + v * kLanes < end; ++v) {
    const Finisher finisher(finish, c, first + v * kLanes);
    finisher.specialise([&](auto usual) SEGTOOL_LAMBDA {
      Cursor<M> at = start;
      const Floats* column = products.at(0, v);
      for (Index w = 0; w < count; ++w, at.advance(), column += products.group)
        if (usual && at.y + M <= at.height && at.x + M <= at.width)
          finish_tile<T, true>(finisher, column, products.term_step, at);
        else finish_any_tile<T>(finisher, column, products.term_step, at);
    });
  }
}

// Outputs go in blocks, of one vector or two, that share a product.
struct Sizes {
  Sizes(const Conv& c, int tile)
      : c_(c),
        terms_((tile + c.kernel - 1) * (tile + c.kernel - 1)),
        group_(c.outputs > kLanes ? 2 : 1),
        vectors_(ceil_div(c.inputs, kLanes)),
        depth_(vectors_ * kLanes),
        blocks_(ceil_div(c.outputs, group_ * kLanes)),
        size_(weight(blocks_, 0, 0)),
        tiles_(c.batch * ceil_div(c.height, tile) * ceil_div(c.width, tile)) {}

 protected:
  bool fits_cache() const { return size_ * kVectorBytes <= kCachedBytes; }

  // The transformed filter is [block of outputs][term][input][vector]. Each term has room for one
  // input more, so that they do not share a cache set.
  Index weight(Index block, int term, Index input) const {
    return ((block * terms_ + term) * (depth_ + 1) + input) * group_;
  }

  // From term to term, for `run` tiles. One vector more, for the same reason.
  Index input_step(Index run) const { return vectors_ * run + 1; }
  Index output_step(Index run, Index blocks) const { return blocks * group_ * run + 1; }

  // Calls f(output, input, place) for each vector of outputs.
  void for_each_weight(const auto& f) const {
    split_among(threads_for(size_ * kLanes), blocks_ * depth_, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        for (int v = 0; v < group_; ++v)
          f((i / depth_ * group_ + v) * kLanes, i % depth_, weight(i / depth_, 0, i % depth_) + v);
    });
  }

  const Conv c_;
  const Index terms_, group_, vectors_, depth_, blocks_, size_, tiles_;
};

}  // namespace segtool
