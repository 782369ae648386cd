#include "machine.h"

#include <atomic>
#include <cstring>

#if defined(__linux__)
#include <sys/mman.h>
#endif
#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace sparsejit {
namespace {

constexpr int64_t kBytesWorthThreads = 1 << 20;
constexpr int64_t kBytesPerTask = 1 << 17;
constexpr int64_t kTasksPerThread = 16;

#if defined(__x86_64__)
// Only whole, aligned vectors can bypass the cache.
void stream(const std::byte* in, int64_t bytes, std::byte* out) {
  constexpr int64_t kVector = sizeof(__m128i);
  int64_t at = std::min<int64_t>(bytes, -reinterpret_cast<std::uintptr_t>(out) % kVector);
  if (at > 0) std::memcpy(out, in, at);
  for (; at + kVector <= bytes; at += kVector) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(out + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + at)));
  }
  if (at < bytes) std::memcpy(out + at, in + at, bytes - at);
}
void finish_streaming() { _mm_sfence(); }
#else
void stream(const std::byte* in, int64_t bytes, std::byte* out) { std::memcpy(out, in, bytes); }
void finish_streaming() {}
#endif

// Threads claim tasks one by one. The caller claims them too and waits only for those already
// begun, so a busy pool, or a caller that is itself on the pool, cannot stall the job.
struct Job {
  void (*run)(const void*, int64_t);
  const void* context;
  int tasks;
  std::atomic<int> claimed = 0, finished = 0;

  void work() {
    for (int task; (task = claimed++) < tasks;) {
      run(context, task);
      finish_streaming();
      if (++finished == tasks) finished.notify_one();
    }
  }
};

}  // namespace

int64_t count_tasks(const Call& call, int64_t bytes) {
  if (bytes < kBytesWorthThreads) return 1;
  return std::clamp<int64_t>(call.threads() * kTasksPerThread, 1, bytes / kBytesPerTask);
}

void run_tasks(const Call& call, int64_t tasks, void (*run)(const void*, int64_t),
               const void* context) {
  if (tasks == 1) {
    run(context, 0);
    return finish_streaming();
  }
  // Shared, since a helper may start after the job is over.
  const std::shared_ptr<Job> job(new Job{run, context, static_cast<int>(tasks)});
  const auto help = [](void* argument) {
    const std::unique_ptr<std::shared_ptr<Job>> held(static_cast<std::shared_ptr<Job>*>(argument));
    (*held)->work();
  };
  try {
    for (int64_t helpers = std::min(call.threads(), tasks) - 1; helpers > 0; --helpers) {
      call.schedule(help, new std::shared_ptr<Job>(job));
    }
  } catch (const std::bad_alloc&) {
    // Helpers already started use the caller's memory, so carry on with those.
  }
  job->work();
  for (int finished; (finished = job->finished) < tasks;) job->finished.wait(finished);
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (bytes < int64_t{2 * kHugePage}) return;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = (address + kHugePage - 1) & -kHugePage;
  const std::uintptr_t end = (address + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void copy_bytes(const void* in, int64_t bytes, void* out, Store store) {
  if (bytes == 0) return;
  if (store == Store::kCached) return void(std::memcpy(out, in, bytes));
  stream(static_cast<const std::byte*>(in), bytes, static_cast<std::byte*>(out));
}

void take_rows(const std::byte* rows, int64_t row_bytes, const int64_t* sources, int64_t count,
               std::byte* out, Store store) {
  if (row_bytes == 0) return;
  // A cache line that is part streamed and part stored is far slower than either.
  const bool streams = store == Store::kStreamed && row_bytes % kCacheLine == 0;
  const int64_t fetched_bytes = std::min(row_bytes, 8 * kCacheLine);
  const int64_t ahead = std::clamp<int64_t>(64 * kCacheLine / fetched_bytes, 8, 32);
  with_constant<1, 2, 4, 8, 16, 32>(row_bytes, [=](auto bytes) {
    for (int64_t i = 0; i < count; ++i) {
      if (bytes > 8 && i + ahead < count && sources[i + ahead] >= 0) {
        const std::byte* next = rows + sources[i + ahead] * bytes;
        for (int64_t at = 0; at < fetched_bytes; at += kCacheLine) __builtin_prefetch(next + at);
      }
      if (sources[i] < 0) [[unlikely]] {
        std::memset(out + i * bytes, 0, bytes);
      } else if (bytes >= kCacheLine && streams) {
        stream(rows + sources[i] * bytes, bytes, out + i * bytes);
      } else {
        std::memcpy(out + i * bytes, rows + sources[i] * bytes, bytes);
      }
    }
  });
}

void put_rows(const std::byte* rows, int64_t row_bytes, int64_t row_step, const int64_t* targets,
              int64_t count, std::byte* out) {
  if (row_bytes == 0) return;
  with_constant<1, 2, 4, 8, 16>(row_bytes, [=](auto bytes) {
    for (int64_t i = 0; i < count; ++i) {
      if (targets[i] >= 0) std::memmove(out + targets[i] * bytes, rows + i * row_step, bytes);
    }
  });
}

void fill_rows(const std::byte* __restrict row, int64_t row_bytes, int64_t count,
               std::byte* __restrict out) {
  with_constant<1, 2, 4, 8>(row_bytes, [=](auto bytes) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * bytes, row, bytes);
  });
}

}  // namespace sparsejit
