// Moving values along switches. Max pool's gradient is the same movement, except that overlapping
// windows add up where unpooling lets the last one win.
#include "sliding.h"

namespace segtool {
namespace {

template <bool LastWins>
void scatter_as(Pooling g, Address small, Address switches, Address big) {
  for_each_site<LastWins ? Windows::any : Windows::overlapping>(
      g, Walk::cells, [=](const auto& site) {
        site.template fill_cell<!LastWins>(
            big,
            [&](const auto& window) {
              return std::pair{window.read(small), window.read_switches(switches)};
            },
            [](auto pixel, const auto& window, auto position) {
              const auto& [value, codes] = window;
              if constexpr (LastWins) return codes == position ? value : pixel;
              else return pixel + (codes == position ? value : 0);
            });
      });
}

// Zeroes the lanes whose position a later window names too.
template <class S>
auto drop_overwritten(const S& site, Address switches, typename S::Codes own, typename S::Reals v) {
  using Code = typename S::Code;
  const auto w = site.w;
  const Index down = (w.kh - 1) / w.sh, across = (w.kw - 1) / w.sw;
  // For the tuned 3x3, a table in a constant is far cheaper than a division.
  const auto column = w.fixed == 3 ? 0x24924 >> 2 * (own & 15) & 3 : own % Code(w.kw);
#pragma GCC unroll 2
  for (Index dy = 0; dy <= down; ++dy)
#pragma GCC unroll 3
    for (Index dx = -across; dx <= across; ++dx) {
      if (dy == 0 && dx <= 0) continue;
      const Code shift = dx * w.sw;
      const auto same = site.moved(dy, dx).read_switches(switches) + Code(dy * w.sh * w.kw + shift);
      const auto shared = dx > 0 ? column >= shift : column < Code(w.kw + shift);
      v = (same == own) & shared ? 0 : v;
    }
  return v;
}

}  // namespace

void scatter(Pooling g, Address small, Address switches, Address big, bool last_wins) {
  if (last_wins || (g.kh <= g.sh && g.kw <= g.sw)) scatter_as<true>(g, small, switches, big);
  else scatter_as<false>(g, small, switches, big);
}

void gather(Pooling g, Address big, Address switches, Address small, bool last_wins) {
  for_each_site(g, last_wins ? Walk::neighbours : Walk::windows, [=]<class S>(const S& site) {
    const auto own = site.read_switches(switches);
    typename S::Reals found{};
    site.for_each_tap(big, 0,
                      [&](auto value, auto position) { found = own == position ? value : found; });
    if (site.overlapping() && last_wins) found = drop_overwritten(site, switches, own, found);
    site.write(small, found);
  });
}

}  // namespace segtool
