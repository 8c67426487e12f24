// The Python module. It is built once per instruction set, under the name SEGTOOL_MODULE.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>

#include <bit>

#include "kernels.h"

namespace nb = nanobind;
using namespace segtool;

namespace {

// A struct of integers arrives as a tuple, in the order of its fields.
template <class T>
using Passed = std::conditional_t<std::is_class_v<T>, std::array<Index, sizeof(T) / 8>, T>;

template <class... Args>
void bind(nb::module_& m, const char* name, void (*kernel)(Args...)) {
  m.def(
      name, [kernel](Passed<Args>... args) { kernel(std::bit_cast<Args>(args)...); },
      nb::call_guard<nb::gil_scoped_release>());
}

nb::list instruction_sets() {
  nb::list names;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  if (avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    names.append("avx512");
  if (avx2) names.append("avx2");
#endif
  names.append("baseline");
  return names;
}

}  // namespace

#define SEGTOOL_NAMED_MODULE(name) NB_MODULE(name, m)
#define SEGTOOL_BIND(kernel) bind(m, #kernel, kernel)

SEGTOOL_NAMED_MODULE(SEGTOOL_MODULE) {
  m.def("instruction_sets", instruction_sets, "What this processor can run, fastest first.");
  SEGTOOL_BIND(max_pool);
  SEGTOOL_BIND(scatter);
  SEGTOOL_BIND(gather);
  SEGTOOL_BIND(avg_pool);
  SEGTOOL_BIND(avg_pool_backward);
  SEGTOOL_BIND(upsample);
  SEGTOOL_BIND(upsample_backward);
  SEGTOOL_BIND(sparse_conv);
  SEGTOOL_BIND(sparse_conv_backward);
  SEGTOOL_BIND(winograd_conv);
  SEGTOOL_BIND(winograd_filter_grad);
  SEGTOOL_BIND(winograd4_conv);
  SEGTOOL_BIND(winograd4_filter_grad);
  SEGTOOL_BIND(direct_conv);
  SEGTOOL_BIND(direct_filter_grad);
  SEGTOOL_BIND(few_outputs_conv);
  SEGTOOL_BIND(mark_gates);
  SEGTOOL_BIND(gate_and_sum);
  SEGTOOL_BIND(scale_and_finish);
  SEGTOOL_BIND(channel_moments);
  SEGTOOL_BIND(batch_norm_backward);
  SEGTOOL_BIND(soap_step);
}
