// Nearest upsampling: its blocks are pooling windows whose stride equals their size.
#include "sliding.h"

namespace segtool {

void upsample(Pooling g, Address small, Address big) {
  for_each_site<Windows::apart>(g, Walk::cells, [=](const auto& site) {
    site.template fill_cell<false>(
        big, [&](const auto& block) { return block.read(small); },
        [](auto, auto value, auto) { return value; });
  });
}

void upsample_backward(Pooling g, Address big, Address small) {
  for_each_site<Windows::apart>(g, Walk::windows, [=]<class S>(const S& site) {
    typename S::Reals sum{};
    site.for_each_tap(big, 0, [&](auto value, auto) { sum += value; });
    site.write(small, S::Type::round(sum));
  });
}

}  // namespace segtool
