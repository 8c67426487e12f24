// Cuts each image of a batch into blocks. The last in a row or column is smaller.
#pragma once

#include "simd.h"

namespace segtool {

struct Tiles {
  struct Tile {
    Index n, y, x, rows, columns;
  };
  Index batch, height, width, rows, columns;

  Index count() const { return batch * ceil_div(height, rows) * ceil_div(width, columns); }
  // Halves their rows, down to `fewest_rows`, until there are `wanted` of them.
  void divide(Index wanted, Index fewest_rows) {
    while (count() < wanted && rows > fewest_rows) rows /= 2;
  }
  Tile operator[](Index i) const {
    const Index across = ceil_div(width, columns), down = ceil_div(height, rows);
    const Index y = i / across % down * rows, x = i % across * columns;
    return {i / across / down, y, x, std::min(rows, height - y), std::min(columns, width - x)};
  }
};
using Tile = Tiles::Tile;

}  // namespace segtool
