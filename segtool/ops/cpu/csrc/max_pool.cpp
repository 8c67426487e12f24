#include "sliding.h"

namespace segtool {

void max_pool(Pooling g, Address big, Address small, Address switches) {
  for_each_site(g, Walk::windows, [=]<class S>(const S& site) {
    using Codes = typename S::Codes;
    auto best = splat<typename S::Reals>(Float32::minus_infinity);
    // A window of -inf never updates, so start at its first real element.
    Codes chosen{};
    if constexpr (S::edge)
      chosen = site.columns_before(0) + typename S::Code(site.rows_before(0) * site.w.kw);
    site.for_each_tap(big, S::Type::minus_infinity, [&](auto value, auto position) {
      if (!S::edge && position == 0) return void(best = value);
      const auto wins = (value > best) | (value != value);
      best = wins ? value : best;
      chosen = wins ? splat<Codes>(position) : chosen;
    });
    site.write(small, best);
    site.write_switches(switches, chosen);
  });
}

}  // namespace segtool
