// Sharing work among threads, and scratch memory for each.
#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "simd.h"

namespace segtool {

// How many threads torch gives the thread that called the kernel.
inline thread_local int team = 1;

// How the kernels that this thread called shared their work: benchmarks/scaling.py reads it.
struct Census {
  double shared_seconds;  // Spent on more than one thread.
  Index threads, tasks;   // Of the longest such stretch.
  Index scratch_bytes;
  double longest_seconds;
};
inline thread_local Census census{};

// No more threads than a light pass over that many floats repays the waking of.
inline int threads_for(Index floats) { return std::clamp<Index>(floats / 8192, 1, team); }

inline int threads_for(const Conv& c) {
  const Index pixel = round_up(c.inputs, 4) * round_up(c.outputs, 8) * c.kernel * c.kernel;
  return threads_for(c.batch * c.height * c.width * pixel / 64);
}

// Finds the OpenMP runtime that `library`, which is torch's, has loaded.
void borrow_threads(const char* library);

void run_on_threads(int threads, Index tasks, void (*run)(const void*, int), const void* context);

// Calls f(0) ... f(threads - 1) at once.
template <class F>
void on_threads(int threads, Index tasks, const F& f) {
  run_on_threads(threads, tasks, [](const void* f, int thread) { (*(const F*)f)(thread); }, &f);
}

// Calls f(thread, begin, end) on equal runs of [0, count).
template <class F>
void split_among(Index threads, Index count, const F& f) {
  threads = std::clamp<Index>(count, 1, threads);
  on_threads(threads, count, [&](int thread) {
    f(thread, count * thread / threads, count * (thread + 1) / threads);
  });
}

// Calls f(thread, task) for each task. A thread starts on its own run of them, whose data it is
// likely to hold from the last layer, and then helps the others. Not for sums across tasks, whose
// order would vary.
template <class F>
void share_among(Index threads, Index tasks, const F& f) {
  struct alignas(64) Run {
    std::atomic<Index> taken{0};
  };
  threads = std::clamp<Index>(tasks, 1, threads);
  std::vector<Run> runs(threads);
  on_threads(threads, tasks, [&](int thread) {
    for (Index i = 0; i < threads; ++i) {
      const Index owner = (thread + i) % threads;
      const Index begin = tasks * owner / threads, end = tasks * (owner + 1) / threads;
      std::atomic<Index>& taken = runs[owner].taken;
      for (Index task; begin + taken < end && (task = begin + taken++) < end;) f(thread, task);
    }
  });
}

// Uninitialised, cache-line aligned arrays, one per thread. Made before the threads start, so that
// running out of memory is an exception and not an abort.
template <class E>
class Scratch {
 public:
  explicit Scratch(Index count, int threads = 1)
      : stride_(round_up(count * sizeof(E), 64) + kGap),
        data_((char*)::operator new(kGap + stride_ * threads, std::align_val_t{64})) {
    census.scratch_bytes += (stride_ - kGap) * threads;
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(data_, std::align_val_t{64}); }
  E* of(int thread = 0) const { return (E*)(data_ + kGap + thread * stride_); }

 private:
  // A core's prefetcher runs several strides past the end of an array, and would take lines from
  // the core that writes the next. Between chiplets, that costs a kernel up to 40%. Gaps are never
  // touched, and would hide an overrun from the sanitizer.
#if defined(__SANITIZE_ADDRESS__)
  static constexpr Index kGap = 0;
#else
  static constexpr Index kGap = 32768;
#endif
  Index stride_;
  char* data_;
};

// Zeroed accumulators, one for each of `parts` of the work, that are added up in order.
template <class E>
class PartialSums : public Scratch<E> {
 public:
  PartialSums(Index count, int parts)
      : Scratch<E>(count, parts),
        count_(count),
        parts_(parts),
        threads_(threads_for(count * parts * sizeof(E) / sizeof(float))) {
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
