// The Python module. It is built once per instruction set, under the name SEGTOOL_MODULE.
#include <nanobind/nanobind.h>

#include <tuple>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "threads.h"

namespace nb = nanobind;
using namespace segtool;

// A string that Python has interned, so that an attribute is found without hashing its name.
#define SEGTOOL_NAME(name)                                    \
  nb::handle([] {                                             \
    static PyObject* key = PyUnicode_InternFromString(#name); \
    return key;                                               \
  }())
#define SEGTOOL_FIELD(name) read(given.attr(SEGTOOL_NAME(name)), into.name)

namespace {

void read(nb::handle given, bool& into) { into = bool(nb::bool_(given)); }
void read(nb::handle given, Index& into) { into = nb::cast<Index>(given); }
void read(nb::handle given, float& into) { into = nb::cast<float>(given); }

// Not nb::ndarray: its DLPack exchange takes 3 us for each tensor, and this 0.1.
template <class E>
void read(nb::handle given, E*& into) {
  into = given.is_none() ? nullptr : (E*)nb::cast<uintptr_t>(given.attr(SEGTOOL_NAME(data_ptr))());
}

template <class E>
void read(nb::handle given, std::vector<E>& into);

void read(nb::handle given, Pooling& into) {
  SEGTOOL_FIELD(dtype), SEGTOOL_FIELD(planar), SEGTOOL_FIELD(streams), SEGTOOL_FIELD(planes);
  SEGTOOL_FIELD(height), SEGTOOL_FIELD(width), SEGTOOL_FIELD(channels);
  SEGTOOL_FIELD(out_height), SEGTOOL_FIELD(out_width), SEGTOOL_FIELD(kh), SEGTOOL_FIELD(kw);
  SEGTOOL_FIELD(sh), SEGTOOL_FIELD(sw), SEGTOOL_FIELD(ph), SEGTOOL_FIELD(pw);
}

void read(nb::handle given, Conv& into) {
  SEGTOOL_FIELD(batch), SEGTOOL_FIELD(height), SEGTOOL_FIELD(width), SEGTOOL_FIELD(inputs);
  SEGTOOL_FIELD(outputs), SEGTOOL_FIELD(kernel), SEGTOOL_FIELD(transposed);
  into.threads = threads_for(into);
}

void read(nb::handle given, Finish& into) {
  SEGTOOL_FIELD(out), SEGTOOL_FIELD(skip), SEGTOOL_FIELD(scale), SEGTOOL_FIELD(shift);
  SEGTOOL_FIELD(relu), SEGTOOL_FIELD(switches), SEGTOOL_FIELD(gate);
}

void read(nb::handle given, Image& into) {
  const nb::object shape = given.attr(SEGTOOL_NAME(shape));
  read(given, into.data);
  read(shape[0], into.batch), read(shape[1], into.channels);
  read(shape[2], into.height), read(shape[3], into.width);
  into.threads = threads_for(into.batch * into.channels * into.height * into.width);
}

void read(nb::handle given, Sites& into) {
  SEGTOOL_FIELD(sheet), SEGTOOL_FIELD(offsets), SEGTOOL_FIELD(tops), SEGTOOL_FIELD(start);
  SEGTOOL_FIELD(images), SEGTOOL_FIELD(rows), SEGTOOL_FIELD(columns), SEGTOOL_FIELD(image_pitch);
  SEGTOOL_FIELD(row_pitch), SEGTOOL_FIELD(to_misses), SEGTOOL_FIELD(to_base);
  SEGTOOL_FIELD(floor), SEGTOOL_FIELD(depth);
}

void read(nb::handle given, Layers& into) {
  SEGTOOL_FIELD(first), SEGTOOL_FIELD(second), SEGTOOL_FIELD(last);
  SEGTOOL_FIELD(width), SEGTOOL_FIELD(second_width);
}

void read(nb::handle given, Array& into) {
  read(given, into.data);
  read(given.attr(SEGTOOL_NAME(numel))(), into.count);
}

void read(nb::handle given, Moments& into) {
  SEGTOOL_FIELD(mean), SEGTOOL_FIELD(square), SEGTOOL_FIELD(bases), SEGTOOL_FIELD(covariances);
}

void read(nb::handle given, Rates& into) {
  SEGTOOL_FIELD(step), SEGTOOL_FIELD(momentum), SEGTOOL_FIELD(variance);
  SEGTOOL_FIELD(covariance), SEGTOOL_FIELD(epsilon);
}

template <class E>
void read(nb::handle given, std::vector<E>& into) {
  for (nb::handle item : given) read(item, into.emplace_back());
}

template <class>
using Given = nb::handle;

template <class Result, class... Args>
void bind(nb::module_& m, const char* name, Result (*kernel)(Args...)) {
  const nb::handle count_threads =
      nb::object(nb::module_::import_("torch").attr("get_num_threads")).release();
  m.def(
      name,
      [=](Given<Args>... given) {
        team = nb::cast<int>(count_threads());
        std::tuple<Args...> arguments;
        std::apply([&](Args&... into) { (read(given, into), ...); }, arguments);
        const nb::gil_scoped_release released;
        return std::apply(kernel, std::move(arguments));
      },
      ((void)sizeof(Args), nb::arg().none())...);
}

nb::list instruction_sets() {
  nb::list names;
#if defined(__x86_64__)
  // Not __builtin_cpu_supports, which needs compiler-rt on Windows.
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;  // The last: registers that the system keeps.
  __get_cpuid(1, &a, &b, &c, &d);
  const bool avx = has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C);
  if (avx) asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  const bool avx2 = has(saved, 0x06) && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
                    has(b, bit_AVX2 | bit_BMI | bit_BMI2);
  if (avx2 && has(saved, 0xe0) && has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    names.append("avx512");
  if (avx2) names.append("avx2");
#endif
  names.append("baseline");
  return names;
}

bool has_vnni() {
#if defined(__AVX2__)
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid_count(7, kLanes == 8, &a, &b, &c, &d);
  return kLanes == 8 ? a >> 4 & 1 : c >> 11 & 1;
#endif
  return false;
}

nb::dict take_census() {
  const Census taken = std::exchange(census, {});
  nb::dict counts;
  counts["shared_seconds"] = taken.shared_seconds, counts["threads"] = taken.threads;
  counts["tasks"] = taken.tasks, counts["scratch_bytes"] = taken.scratch_bytes;
  return counts;
}

}  // namespace

#define SEGTOOL_NAMED_MODULE(name) NB_MODULE(name, m)
#define SEGTOOL_BIND(kernel) bind(m, #kernel, kernel)

SEGTOOL_NAMED_MODULE(SEGTOOL_MODULE) {
  borrow_threads(nb::str(nb::module_::import_("torch._C").attr("__file__")).c_str());
  m.def("instruction_sets", instruction_sets, "What this processor can run, fastest first.");
  m.def("has_vnni", has_vnni, "Whether it can multiply and add pairs of integers in one step.");
  m.def("take_census", take_census, "`Census` in threads.h, since this was last called.");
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
  SEGTOOL_BIND(few_inputs_conv);
  SEGTOOL_BIND(few_outputs_conv);
  SEGTOOL_BIND(integer_filter_bytes);
  SEGTOOL_BIND(pack_integer_filter);
  SEGTOOL_BIND(integer_conv);
  SEGTOOL_BIND(few_outputs_integer);
  SEGTOOL_BIND(mark_gates);
  SEGTOOL_BIND(gate_and_sum);
  SEGTOOL_BIND(bilinear);
  SEGTOOL_BIND(bilinear_backward);
  SEGTOOL_BIND(scale_and_finish);
  SEGTOOL_BIND(channel_moments);
  SEGTOOL_BIND(batch_norm_backward);
  SEGTOOL_BIND(similarity);
  SEGTOOL_BIND(odds);
  SEGTOOL_BIND(odds_backward);
  SEGTOOL_BIND(write_runs);
  SEGTOOL_BIND(read_runs);
  SEGTOOL_BIND(write_evenly);
  SEGTOOL_BIND(read_evenly);
  SEGTOOL_BIND(seal);
  SEGTOOL_BIND(soap_step);
}
