// Sharing work among OpenMP threads, and scratch memory for each.
#pragma once

#include <omp.h>

#include <memory>
#include <new>
#include <numeric>

#include "simd.h"

namespace segtool {

// No more threads than a light pass over that many floats repays the waking of.
inline int threads_for(int threads, Index floats) {
  return std::clamp<Index>(floats / 4096, 1, threads);
}

// Calls f(thread, begin, end) once per thread, on equal runs of [0, count).
template <class F>
void split_among(int threads, Index count, const F& f) {
  if (threads <= 1 || count <= 1) return f(0, 0, count);
#pragma omp parallel num_threads(threads)
  {
    const Index thread = omp_get_thread_num(), team = omp_get_num_threads();
    f(thread, count * thread / team, count * (thread + 1) / team);
  }
}

// Calls f(thread, task) for each task, on whichever thread is free. Not for sums across tasks,
// whose order would vary.
template <class F>
void share_among(int threads, Index tasks, const F& f) {
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (tasks > 1)
  for (Index task = 0; task < tasks; ++task) f(omp_get_thread_num(), task);
}

// Uninitialised, cache-line aligned arrays, one per thread. Made before the threads start, so that
// running out of memory is an exception and not an abort.
template <class E>
class Scratch {
 public:
  explicit Scratch(Index count, int threads = 1)
      : stride_(round_up(count, 64 / std::gcd(64, sizeof(E)))),
        data_((E*)::operator new(stride_ * threads * sizeof(E), std::align_val_t{64})) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(data_, std::align_val_t{64}); }
  E* of(int thread = 0) const { return data_ + thread * stride_; }

 private:
  Index stride_;
  E* data_;
};

// Zeroed accumulators, one for each of `parts` of the work, that are added up in order.
template <class E>
class PartialSums : public Scratch<E> {
 public:
  PartialSums(Index count, int parts, int threads)
      : Scratch<E>(count, parts),
        count_(count),
        parts_(parts),
        threads_(threads_for(threads, count * parts * sizeof(E) / sizeof(float))) {
    split_among(threads_, count * parts, [&](int, Index begin, Index end) {
      for (Index stop; begin < end; begin = stop) {
        stop = std::min(end, round_up(begin + 1, count));
        std::fill_n(this->of(begin / count) + begin % count, stop - begin, E{});
      }
    });
  }
  const E* total() const {
    E* sum = this->of(0);
    split_among(parts_ > 1 ? threads_ : 1, count_, [&](int, Index begin, Index end) {
      for (int part = 1; part < parts_; ++part) {
        const E* more = this->of(part);
        for (Index i = begin; i < end; ++i) sum[i] += more[i];
      }
    });
    return sum;
  }

 private:
  Index count_;
  int parts_, threads_;
};

}  // namespace segtool
