// Sharing work among threads, and asking for large pages.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "cpu/teamwork.h"
#include "view.h"

namespace uwk {

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// Calls a function on shares of a range. Under torch it is torch's own, since a second pool would
// fight that for the cores. It returns 0, unless a share failed.
inline std::int32_t (*thread_pool)(i64, i64, i64, void (*)(i64, i64, void*), void*);

template <typename Body>
void share_out(i64 count, i64 grain, Body body) {
  auto call = [](i64 begin, i64 end, void* context) { (*static_cast<Body*>(context))(begin, end); };
  if (thread_pool(0, count, grain, call, &body) != 0)
    throw std::runtime_error("a uwkernels CPU kernel failed; it may be out of memory");
}

// Calls body(begin, end) once per thread, on equal shares of [0, count) of at least `grain`.
template <typename Body>
void parallel_for(i64 count, i64 grain, Body body) {
  grain = std::max<i64>(grain, 1);
  Teamwork* const teamwork = Teamwork::watching;
  if (!teamwork) return share_out(count, grain, body);
  if (count <= grain || teamwork->is_suspended()) return count > 0 ? body(0, count) : void();
  Teamwork::Job job;
  share_out(count, grain, [&](i64 begin, i64 end) {
    const double start = Teamwork::now();
    body(begin, end);
    job.note_share(Teamwork::now() - start, double(end - begin) / count);
  });
  teamwork->note(job);
}

// For tasks of uneven cost. Each thread calls make_worker() once, so that a worker can own
// scratch memory, and then worker(task) for as many tasks as it gets to.
template <typename MakeWorker>
void parallel_tasks(i64 count, MakeWorker make_worker) {
  std::atomic<i64> next = 0;
  parallel_for(count, 1, [&](i64, i64) {
    auto worker = make_worker();
    for (i64 task; (task = next.fetch_add(1, std::memory_order_relaxed)) < count;) worker(task);
  });
}

// Call on a fresh, dense output. Faulting it in 4 KB at a time costs more than most kernels.
template <typename T>
void prefer_huge_pages([[maybe_unused]] View<T> out) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = 2 << 20;
  if (!out) return;
  const auto begin = (reinterpret_cast<std::uintptr_t>(out.data) + kPage - 1) / kPage * kPage;
  const auto end = reinterpret_cast<std::uintptr_t>(out.data + out.numel()) / kPage * kPage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace uwk
