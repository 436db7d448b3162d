// A detector's threads, where there is no torch to lend its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace uwdetect {

class ThreadPool {
 public:
  using Task = void (*)(std::int64_t begin, std::int64_t end, void* context);

  // `threads` counts the caller's.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  int threads() const { return slots_.size() + 1; }

  // While it lives, `run` in this thread shares work with the pool.
  struct Use {
    explicit Use(ThreadPool& pool) { current_ = &pool; }
    ~Use() { current_ = nullptr; }
  };

  // Calls `task` on equal shares of the range, of at least `grain`. Returns 0 unless one threw.
  static std::int32_t run(std::int64_t begin, std::int64_t end, std::int64_t grain, Task task,
                          void* context);

 private:
  // The caller takes back a share that its worker has not begun, so a thread that is not running
  // holds nothing up.
  enum State { kIdle, kOffered, kTaken, kEnding };
  struct alignas(64) Slot {
    std::atomic<int> state = kIdle;
    std::int64_t begin, end;
  };

  void work(Slot& slot);
  void call(std::int64_t begin, std::int64_t end);
  void end_workers();

  static inline thread_local ThreadPool* current_ = nullptr;
  Task task_;
  void* context_;
  std::atomic<bool> has_failed_;
  std::vector<Slot> slots_;
  std::vector<std::thread> workers_;
};

}  // namespace uwdetect
