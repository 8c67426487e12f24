#include "sliding.h"

namespace segtool {
namespace {

template <class S>
typename S::Reals divisor(const S& site, bool count_padding) {
  using Reals = typename S::Reals;
  if constexpr (!S::edge) return splat<Reals>(site.w.kh * site.w.kw);
  const Index ph = count_padding ? site.w.ph : 0, pw = count_padding ? site.w.pw : 0;
  const auto columns = site.columns_before(site.g.width + pw) - site.columns_before(-pw);
  const Index rows = site.rows_before(site.g.height + ph) - site.rows_before(-ph);
  const Reals count = __builtin_convertvector(columns, Reals) * Element<Reals>(rows);
  return lane_max(count, splat<Reals>(1));  // Lanes beyond the last window hold 0, not 0 / 0.
}

}  // namespace

void avg_pool(Pooling g, Address big, Address small, bool count_padding) {
  for_each_site(g, Walk::windows, [=]<class S>(const S& site) {
    typename S::Reals sum{};
    site.for_each_tap(big, 0, [&](auto value, auto) { sum += value; });
    site.write(small, S::Type::round(sum / divisor(site, count_padding)));
  });
}

void avg_pool_backward(Pooling g, Address small, Address big, bool count_padding) {
  for_each_site(g, Walk::cells, [=](const auto& site) {
    site.template fill_cell<true>(
        big,
        [&](const auto& window) { return window.read(small) / divisor(window, count_padding); },
        [](auto pixel, auto share, auto) { return pixel + share; });
  });
}

}  // namespace segtool
