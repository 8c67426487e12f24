// Sharing the tiles of a Winograd convolution among threads, in runs.
#pragma once

#include "products.h"
#include "winograd_terms.h"

namespace segtool {

// While the filter fits L2, short runs keep the terms in L1. Beyond that, long ones reuse it, and
// each term of the input serves several blocks of outputs while it is near. Where runs are too few,
// threads share one's outputs, and each transforms its inputs.
template <class T, int M = T::tile>
struct Runs {
  Runs(const Conv& c, Index tiles, Index blocks, bool fits_cache)
      : c(c),
        tiles(tiles),
        blocks(blocks),
        together(std::min<Index>(blocks, fits_cache ? 1 : 8)),
        length(round_up(ceil_div(tiles, round_up(ceil_div(tiles, fits_cache ? 12 : 48), c.threads)),
                        kProductRows)),
        count(ceil_div(tiles, length)),
        parts(std::min(blocks, ceil_div(c.threads, count))),
        threads(std::min(c.threads, count * parts)) {}

  // For each run, calls prepare(thread, first tile, tiles), which makes the input's terms and gives
  // room for the products. Then multiply(thread, tiles, block, term, next block, next term, out)
  // makes those. `x` is read ahead, and is at half size if it is `pooled`.
  SEGTOOL_INLINE void convolve(const float* x, bool pooled, const Finish& finish,
                               const auto& prepare, const auto& multiply) const {
    constexpr int terms = T::side * T::side;
    share_among(threads, count * parts, [&](int thread, Index task) {
      const Index first = task / parts * length, some = std::min(length, tiles - first);
      const Index part = task % parts;
      const Index begin = blocks * part / parts, end = blocks * (part + 1) / parts;
      const Terms products = prepare(thread, first, some);
      const Cursor<M> start(c, first), next(c, first + length);
      const Index steps = (end - begin) * terms;
      Lookahead reads = inputs_at(x, pooled, next, steps);
      Lookahead writes = outputs_at(finish, c, place(next), M, length * M, steps);
      Lookahead skips(finish.skip + place(start).corner * c.outputs, M, c.width * c.outputs,
                      finish.skip ? length * M * c.outputs : 0, terms);
      for (Index from = begin; from < end; from += together) {
        const Index stop = std::min(from + together, end);
        for (int t = 0; t < terms; ++t)
          for (Index b = from; b < stop; ++b) {
            reads.step(), writes.step(), skips.step();
            const bool last = b + 1 == stop;
            multiply(thread, some, b, t, last ? from : b + 1, t + last,
                     products.at(0, (b - from) * products.group) + t * products.term_step);
          }
        finish_tiles<T>(c, finish, products, start, some, from, stop);
      }
    });
  }

  const Conv c;
  const Index tiles, blocks, together, length, count, parts;
  const int threads;

 private:
  Place place(const Cursor<M>& at) const { return {c.height, c.width, at.n, at.y, at.x}; }

  // The rows that no earlier run has read.
  Lookahead inputs_at(const float* x, bool pooled, const Cursor<M>& at, Index steps) const {
    const Index by = pooled ? 2 : 1, pad = ceil_div(T::kernel / 2, by);
    const Index height = ceil_div(c.height, by), row = ceil_div(c.width, by) * c.inputs;
    return {x + (at.n * height + at.y / by + pad) * row + (at.x / by + pad) * c.inputs, M / by, row,
            length * M / by * c.inputs, steps};
  }
};

}  // namespace segtool
