#include "detect/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace uwdetect {

ThreadPool::ThreadPool(int threads) : slots_(threads - 1) {
  try {
    for (Slot& slot : slots_) workers_.emplace_back([this, &slot] { work(slot); });
  } catch (...) {
    end_workers();
    throw;
  }
}

ThreadPool::~ThreadPool() { end_workers(); }

void ThreadPool::end_workers() {
  for (Slot& slot : slots_) slot.state = kEnding, slot.state.notify_one();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::call(std::int64_t begin, std::int64_t end) {
  try {
    task_(begin, end, context_);
  } catch (...) {
    has_failed_ = true;
  }
}

void ThreadPool::work(Slot& slot) {
  // A frame's jobs follow each other too closely to sleep between them.
  constexpr std::chrono::microseconds kAwake(300);
  while (true) {
    const auto bedtime = std::chrono::steady_clock::now() + kAwake;
    while (slot.state == kIdle && std::chrono::steady_clock::now() < bedtime) {
    }
    slot.state.wait(kIdle);
    int state = kOffered;
    if (slot.state.compare_exchange_strong(state, kTaken)) {
      call(slot.begin, slot.end);
      slot.state = kIdle;
    } else if (state == kEnding) {
      return;
    }
  }
}

std::int32_t ThreadPool::run(std::int64_t begin, std::int64_t end, std::int64_t grain, Task task,
                             void* context) {
  const std::int64_t count = end - begin;
  if (count <= 0) return 0;
  if (!current_ || count <= grain) return task(begin, end, context), 0;
  ThreadPool& pool = *std::exchange(current_, nullptr);  // so that a share runs its own jobs alone
  const std::int64_t shares = std::min<std::int64_t>(pool.threads(), (count + grain - 1) / grain);
  const auto start_of = [&](std::int64_t share) { return begin + count * share / shares; };
  pool.task_ = task, pool.context_ = context, pool.has_failed_ = false;
  for (std::int64_t share = 1; share < shares; ++share) {
    Slot& slot = pool.slots_[share - 1];
    slot.begin = start_of(share), slot.end = start_of(share + 1);
    slot.state = kOffered, slot.state.notify_one();
  }
  pool.call(begin, start_of(1));
  for (Slot& slot : pool.slots_)
    if (int state = kOffered; slot.state.compare_exchange_strong(state, kIdle))
      pool.call(slot.begin, slot.end);
  for (const Slot& slot : pool.slots_)
    for (int turns = 0; slot.state == kTaken; ++turns)
      if (turns > 20000) std::this_thread::yield();
  current_ = &pool;
  return pool.has_failed_;
}

}  // namespace uwdetect
