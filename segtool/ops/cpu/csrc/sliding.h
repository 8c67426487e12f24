// The walk over pooling windows that all four pooling ops share, in both layouts.
//
// "Big" is the unpooled tensor and "small" the pooled one. A Site is one vector of the small
// tensor: neighbouring columns when planar (NCHW), neighbouring channels otherwise. An op is a
// function of a Site. It is compiled once without bounds checks, for the interior, and once with,
// for the edge.
#pragma once

#include "dtypes.h"
#include "switches.h"
#include "threads.h"

namespace segtool {

// A square window with stride 2 that is known when compiling, so that its loops unroll.
template <int K, int Pad>
struct FixedWindow {
  static constexpr int fixed = K;
  static constexpr Index kh = K, kw = K, sh = 2, sw = 2, ph = Pad, pw = Pad;
};

struct AnyWindow {
  static constexpr int fixed = 0;
  Index kh, kw, sh, sw, ph, pw;
};

struct Span {
  Index begin, end;
};

// `Edge` turns on bounds checks across, and `RowEdge` up and down.
template <class T, class Window, bool Planar, bool Edge, bool RowEdge = Edge>
struct Site {
  using Stored = typename T::Stored;
  using Reals = typename T::Reals;
  using Codes = typename T::Codes;
  using Code = Element<Codes>;
  using Type = T;
  static constexpr bool edge = Edge;

  const Pooling& g;
  Window w;
  Index plane, y, x, c;

  Site moved(Index dy, Index dx) const { return {g, w, plane, y + dy, x + dx, c}; }
  bool overlapping() const { return w.kh > w.sh || w.kw > w.sw; }

  SEGTOOL_INLINE Reals read(Address small) const {
    read_ahead((const Stored*)small + offset() + 1024);
    return load_reals<T, Edge>((const Stored*)small + offset(), first_lane(), end_lane(), 0);
  }
  void write(Address small, Reals v) const {
    store_reals<T, Edge>((Stored*)small + offset(), v, end_lane());
  }
  SEGTOOL_INLINE Codes read_switches(Address switches) const {
    return load_switches<Codes, Edge>(line(switches), bits(), Planar ? x : c, first_lane(),
                                      end_lane());
  }
  void write_switches(Address switches, Codes codes) const {
    store_switches<Edge>(line(switches), bits(), Planar ? x : c, codes, end_lane());
  }

  // Per lane, how many of the window's columns lie left of column `limit` of the big tensor.
  Codes columns_before(Index limit) const {
    const Code room = std::clamp<Index>(limit - (x * w.sw - w.pw), -1, 1 << 30);
    const Codes left = room - (Planar ? lane_numbers<Codes>() * Code(w.sw) : Codes{});
    return lane_min(lane_max(left, Codes{}), splat<Codes>(w.kw));
  }
  Index rows_before(Index limit) const {
    if (!RowEdge) return limit > 0 ? w.kh : 0;
    return std::clamp<Index>(limit - (y * w.sh - w.ph), 0, w.kh);
  }

  // Calls f(values, position) over the window in row order. Padding is skipped or reads as `fill`.
  template <class F>
  SEGTOOL_INLINE void for_each_tap(Address big, Stored fill, F&& f) const {
    const Index top = y * w.sh - w.ph, left = x * w.sw - w.pw;
    const Index lead = Planar ? 8 * g.width : 2 * g.width * g.channels;
    repeat<Window::fixed>(w.kh, [&](auto ky) __attribute__((always_inline)) {
      if (RowEdge && (top + ky < 0 || top + ky >= g.height)) return;
      const Stored* row = (const Stored*)big + big_offset(top + ky, 0);
      repeat<Window::fixed>(w.kw, [&](auto kx) __attribute__((always_inline)) {
        const Index at = left + kx;
        if (Window::fixed && ky >= w.kh - 2 && kx < 2)
          read_ahead(row + lead + (Planar ? left + kx * T::lanes : at * g.channels));
        const Code position = ky * w.kw + kx;
        if constexpr (!Planar) {
          if (Edge && (at < 0 || at >= g.width)) return;
          f(load_reals<T, Edge>(row + at * g.channels, 0, g.channels - c, fill), position);
        } else if constexpr (Window::fixed) {
          constexpr int phase = kx > 0;  // Ends on the last column that is needed, never past it.
          const Index from = at - phase;
          f(load_alternate<T, Edge, phase>(row + from, -from, g.width - from, fill), position);
        } else if (w.sw == 1) {
          f(load_reals<T, Edge>(row + at, -at, g.width - at, fill), position);
        } else {
          auto raw = splat<typename T::Raw>(fill);
          for (Index i = 0, from = at; i < T::lanes; ++i, from += w.sw)
            if (!Edge || (from >= 0 && from < g.width)) raw[i] = row[from];
          f(T::widen(raw), position);
        }
      });
    });
  }

  // Fills this site's cell, the stride-sized block of the big tensor at (y * sh, x * sw). Each
  // pixel starts at zero and becomes f(pixel, fetch(window), position) for every window over it, in
  // row order.
  template <bool Round, class Fetch, class F>
  SEGTOOL_INLINE void fill_cell(Address big, Fetch&& fetch, F&& f) const {
    const Index top = y * w.sh, left = x * w.sw;
    Stored* corner = (Stored*)big + big_offset(top, left);
    const Index step = Planar ? 1 : g.channels;
    if constexpr (Window::fixed) {
      constexpr int k = Window::fixed, pad = Window::ph, before = (k - 1 - pad) / 2;
      constexpr int across = before + 1 + (pad + 1) / 2;
      // Streaming pays only where each cache line is finished before the next is begun.
      const bool streams = g.streams && (Planar || sizeof(typename T::Raw) == 64);
      Reals cell[2][2] = {};
      unroll<across * across>([&](auto i) {
        constexpr int dy = i / across - before, dx = i % across - before;
        const auto fetched = fetch(moved(dy, dx));
        unroll<4>([&](auto p) {
          constexpr int ky = p / 2 + pad - 2 * dy, kx = p % 2 + pad - 2 * dx;
          if constexpr (ky >= 0 && ky < k && kx >= 0 && kx < k)
            cell[p / 2][p % 2] = f(cell[p / 2][p % 2], fetched, Code(ky * k + kx));
        });
      });
      if constexpr (Round)
        unroll<4>([&](auto p) { cell[p / 2][p % 2] = T::round(cell[p / 2][p % 2]); });
      unroll<2>([&](auto py) {
        if (RowEdge && top + py >= g.height) return;
        Stored* p = corner + py * g.width * step;
        if constexpr (Planar) {
          store_interleaved<T, Edge>(p, cell[py][0], cell[py][1], g.width - left, streams);
        } else {
          store_reals<T, Edge>(p, cell[py][0], g.channels - c, streams);
          if (!Edge || left + 1 < g.width)
            store_reals<T, Edge>(p + step, cell[py][1], g.channels - c, streams);
        }
      });
    } else {
      const auto pixel = [&](Index py, Index px) {
        Reals sum{};
        for (Index dy = (py + w.ph) / w.sh - (w.kh - 1) / w.sh; dy * w.sh <= py + w.ph; ++dy)
          for (Index dx = (px + w.pw) / w.sw - (w.kw - 1) / w.sw; dx * w.sw <= px + w.pw; ++dx) {
            const Index ky = py + w.ph - dy * w.sh, kx = px + w.pw - dx * w.sw;
            if (ky < w.kh && kx < w.kw) sum = f(sum, fetch(moved(dy, dx)), Code(ky * w.kw + kx));
          }
        return Round ? T::round(sum) : sum;
      };
      for (Index py = 0; py < std::min(w.sh, g.height - top); ++py)
        for (Index px = 0; px < std::min(w.sw, g.width - left); ++px) {
          Stored* p = corner + (py * g.width + px) * step;
          const auto raw = T::narrow(pixel(py, px));
          if (!Planar || w.sw == 1) store_part(p, raw, Planar ? g.width - left : g.channels - c);
          else
            for (Index i = 0; i < T::lanes && left + px + i * w.sw < g.width; ++i)
              p[i * w.sw] = raw[i];
        }
    }
  }

 private:
  template <int N, class F>
  SEGTOOL_INLINE static void repeat(Index count, F&& f) {
    if constexpr (N) unroll<N>(f);
    else
      for (Index i = 0; i < count; ++i) f(i);
  }
  int bits() const { return switch_bits(w.kh * w.kw); }
  Index row() const { return plane * g.out_height + y; }
  Index offset() const { return (row() * g.out_width + x) * (Planar ? 1 : g.channels) + c; }
  Index big_offset(Index big_y, Index big_x) const {
    return ((plane * g.height + big_y) * g.width + big_x) * (Planar ? 1 : g.channels) + c;
  }
  uint8_t* line(Address switches) const {
    return (uint8_t*)switches + (Planar
                                     ? row() * line_bytes(g.out_width, bits())
                                     : (row() * g.out_width + x) * line_bytes(g.channels, bits()));
  }
  Index first_lane() const { return Planar ? -x : 0; }
  Index end_lane() const {
    if (RowEdge && (y < 0 || y >= g.out_height)) return 0;
    if (Planar) return g.out_width - x;
    return x < 0 || x >= g.out_width ? 0 : g.channels - c;
  }
};

enum class Walk {
  windows,     // Each site reads its own window.
  neighbours,  // It also reads the windows that overlap its own.
  cells,       // It writes its cell, from the windows over that.
};

// The sites along one axis that need no bounds checks.
inline Span interior(Walk walk, Index size, Index out, Index kernel, Index stride, Index pad) {
  Span span{ceil_div(pad, stride), size + pad < kernel ? 0 : (size + pad - kernel) / stride + 1};
  span.end = std::min(span.end, out);
  if (walk == Walk::neighbours)
    return {span.begin + (kernel - 1) / stride, span.end - (kernel - 1) / stride};
  if (walk == Walk::cells)
    return {span.begin + (kernel - 1 - pad) / stride,
            std::min(span.end - ceil_div(pad, stride), size / stride)};
  return span;
}

// Arguments come by value so that the compiler knows that no store can change them.
template <class T, bool Planar, class Window, class Op>
[[gnu::flatten, gnu::noinline]] void walk_rows(const Pooling g, const Window w, Walk walk,
                                               Index rows, Index columns, Span run, const Op op) {
  constexpr int n = T::lanes;
  using Inside = Site<T, Window, Planar, false>;
  using Beside = Site<T, Window, Planar, true, Window::fixed != 3>;
  using Outside = Site<T, Window, Planar, true>;
  const Span ys = interior(walk, g.height, g.out_height, w.kh, w.sh, w.ph);
  const Span xs = interior(walk, g.width, g.out_width, w.kw, w.sw, w.pw);
  constexpr bool has_interior = kTuned || std::is_same_v<T, Float32>;
  Index plane = run.begin / rows, y = run.begin % rows;
  for (Index row = run.begin; row < run.end; ++row) {
    const bool inside = y >= ys.begin && y < ys.end;
    const Index end = inside ? xs.end : 0;
    for (Index x = 0; x < columns;) {
      if constexpr (Planar) {
        // With padding, a row starts with an edge whose lane masks can be constants.
        if (Window::fixed == 3 && x == 0 && xs.begin > 0 && end >= 2 * n) {
          if (g.out_width < 2 * n || g.width < 4 * n) __builtin_unreachable();
          op(Beside{g, w, plane, y, 0, 0});
          x = n;
        }
        if constexpr (has_interior)
          if (x >= xs.begin)
            for (; x + n <= end; x += n) op(Inside{g, w, plane, y, x, 0});
        if (x >= columns) break;
        if (Window::fixed == 3 && inside) op(Beside{g, w, plane, y, x, 0});
        else op(Outside{g, w, plane, y, x, 0});
        x += n;
      } else {
        Index c = 0;
        if constexpr (has_interior)
          if (x >= xs.begin && x < end)
            for (; c + n <= g.channels; c += n) op(Inside{g, w, plane, y, x, c});
        for (; c < g.channels; c += n) op(Outside{g, w, plane, y, x, c});
        ++x;
      }
    }
    if (++y == rows) y = 0, ++plane;
  }
}

enum class Windows { any, apart, overlapping };

// Each window that is compiled for costs seconds, so only the usual cases get one.
template <Windows Kind = Windows::any, class Op>
void for_each_site(const Pooling& g, Walk walk, const Op& op) {
  const Index rows = walk == Walk::cells ? ceil_div(g.height, g.sh) : g.out_height;
  const Index columns = walk == Walk::cells ? ceil_div(g.width, g.sw) : g.out_width;
  const int threads = threads_for(g.planes * g.height * g.width * g.channels / 2);
  with_dtype(g.dtype, [&]<class T>(T) {
    const auto run = [&](auto w) {
      split_among(threads, g.planes * rows, [&](int, Index begin, Index end) {
        if (g.planar) walk_rows<T, true>(g, w, walk, rows, columns, {begin, end}, op);
        else walk_rows<T, false>(g, w, walk, rows, columns, {begin, end}, op);
        finish_streaming();
      });
    };
    const Index side = g.sh == 2 && g.sw == 2 && g.kh == g.kw && g.ph == g.pw ? g.kh : 0;
    constexpr bool usual = std::is_same_v<T, Float32> || (kTuned && std::is_same_v<T, BFloat16>);
    if constexpr (Kind != Windows::overlapping && (usual || (kTuned && std::is_same_v<T, Float16>)))
      if (side == 2 && g.ph == 0) return run(FixedWindow<2, 0>{});
    if constexpr (Kind != Windows::apart && usual && kTuned)
      if (side == 3) return g.ph ? run(FixedWindow<3, 1>{}) : run(FixedWindow<3, 0>{});
    run(AnyWindow{g.kh, g.kw, g.sh, g.sw, g.ph, g.pw});
  });
}

}  // namespace segtool
