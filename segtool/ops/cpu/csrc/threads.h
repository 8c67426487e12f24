// Sharing work among OpenMP threads, and scratch memory for each.
#pragma once

#include <omp.h>

#include <memory>
#include <new>
#include <numeric>

#include "simd.h"

namespace segtool {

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

// A zeroed accumulator per thread, added up in thread order.
template <class E>
class PartialSums : public Scratch<E> {
 public:
  PartialSums(Index count, int threads)
      : Scratch<E>(count, threads), count_(count), threads_(threads) {
    for (int thread = 0; thread < threads; ++thread) std::fill_n(this->of(thread), count, E{});
  }
  const E* total() const {
    E* sum = this->of(0);
    for (int thread = 1; thread < threads_; ++thread) {
      const E* part = this->of(thread);
      for (Index i = 0; i < count_; ++i) sum[i] += part[i];
    }
    return sum;
  }

 private:
  Index count_;
  int threads_;
};

}  // namespace segtool
