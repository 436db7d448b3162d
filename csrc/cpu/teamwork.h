// Whether sharing work among threads pays at present. On a busy machine it does not: each job waits
// for a thread that is not running, and one thread alone is then the faster.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace uwk {

class Teamwork {
 public:
  // That of the engine's run in this thread, if there is one.
  static inline thread_local Teamwork* watching = nullptr;

  static double now() {
    const auto since = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(since).count();
  }

  // One parallel_for. Its least disturbed share tells how long one thread would have taken.
  struct Job {
    double start = now();
    std::atomic<double> alone = 1e9;

    void note_share(double seconds, double part) {
      double known = alone;
      while (seconds / part < known && !alone.compare_exchange_weak(known, seconds / part)) {
      }
    }
  };

  bool is_suspended() const { return now() < suspended_until_; }

  void note(const Job& job) {
    const double end = now();
    saved_ = std::min(saved_ + job.alone - (end - job.start), kMostCredit);
    if (saved_ == kMostCredit) pause_ = 0;
    if (saved_ > -kTolerance) return;
    // Pauses are long beside the loss, so that trying again costs only a few percent.
    pause_ =
        std::clamp(2 * pause_, std::min(-kPausePerLoss * saved_, kLongestPause), kLongestPause);
    suspended_until_ = end + pause_;
    saved_ = 0;
  }

 private:
  static constexpr double kMostCredit = 0.02, kTolerance = 0.002;  // all times are in seconds
  static constexpr double kPausePerLoss = 20, kLongestPause = 2;

  double saved_ = 0, pause_ = 0, suspended_until_ = 0;
};

}  // namespace uwk
