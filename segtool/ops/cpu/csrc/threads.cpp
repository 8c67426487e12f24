// The kernels run on torch's own OpenMP threads, as a second pool would spin against them. Linking
// to a runtime would give that second pool wherever the compiler's is not torch's.
#include "threads.h"

#include <chrono>
#include <stdexcept>

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace segtool {
namespace {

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

#if defined(_WIN32)
// Intel's runtime has none of GCC's entry points there. This is its `ident_t`.
struct Caller {
  int32_t unused[4] = {0, 2, 0, 0};
  const char* source = ";segtool;segtool;0;0;;";
} caller;
int32_t (*own_number)(Caller*);
void (*ask_for)(Caller*, int32_t own_number, int32_t threads);
void (*fork_call)(Caller*, int32_t arguments, void (*)(int32_t*, int32_t*, void*), ...);

void parallel(void (*)(void*), void* job, int threads, unsigned) {
  ask_for(&caller, own_number(&caller), threads);
  fork_call(&caller, 1, [](int32_t*, int32_t*, void* job) { take_part(job); }, job);
}

void* symbol(const char*, const char* name) {
  const HMODULE loaded = GetModuleHandleA("libiomp5md.dll");
  return loaded ? (void*)GetProcAddress(loaded, name) : nullptr;
}
#else
void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);

void* symbol(const char* library, const char* name) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return loaded ? dlsym(loaded, name) : nullptr;
}
#endif

}  // namespace

void borrow_threads(const char* library) {
  const auto find = [=]<class F>(F*& function, const char* name) {
    function = (F*)symbol(library, name);
    if (!function) throw std::runtime_error("this build of torch has no OpenMP");
  };
#if defined(_WIN32)
  find(own_number, "__kmpc_global_thread_num");
  find(ask_for, "__kmpc_push_num_threads");
  find(fork_call, "__kmpc_fork_call");
#else
  find(parallel, "GOMP_parallel");
#endif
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
