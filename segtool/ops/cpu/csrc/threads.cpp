// The kernels run on torch's own OpenMP threads, as a second pool would spin against them. Linking
// to a runtime would give that second pool wherever the compiler's is not torch's.
#include "threads.h"

#include <dlfcn.h>

#include <chrono>
#include <stdexcept>

namespace segtool {
namespace {

// GCC's, LLVM's and Intel's runtimes all have these.
void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
int (*thread_number)();
int (*thread_count)();

struct Job {
  int threads;
  void (*run)(const void*, int);
  const void* context;
};

void take_part(void* given) {
  const Job& job = *(const Job*)given;
  for (int thread = thread_number(); thread < job.threads; thread += thread_count())
    job.run(job.context, thread);
  finish_streaming();
}

}  // namespace

void borrow_threads(const char* library) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [=]<class F>(F*& function, const char* name) {
    function = loaded ? (F*)dlsym(loaded, name) : nullptr;
    if (!function) throw std::runtime_error("this build of torch has no OpenMP");
  };
  find(parallel, "GOMP_parallel");
  find(thread_number, "omp_get_thread_num");
  find(thread_count, "omp_get_num_threads");
}

void run_on_threads(int threads, Index tasks, void (*run)(const void*, int), const void* context) {
  if (threads <= 1) return run(context, 0), finish_streaming();
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  Job job{threads, run, context};
  // The whole team is woken even for fewer, as libgomp ends the threads that a region leaves out,
  // and has to start them again for the next.
  parallel(take_part, &job, team, 0);
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  census.shared_seconds += seconds;
  if (seconds > census.longest_seconds)
    census.longest_seconds = seconds, census.threads = threads, census.tasks = tasks;
}

}  // namespace segtool
