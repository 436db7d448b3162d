// Working memory for a kernel's threads.
#pragma once

#include <vector>

#include "cpu/simd.h"

namespace uwk {

// This thread's scratch floats, aligned, and holding whatever the last kernel left. They outlive
// the call, because fresh pages would cost as much as a small layer does.
inline float* scratch(std::int64_t count) {
  thread_local std::vector<Vec> vectors;
  const std::size_t needed = (count + kLanes - 1) / kLanes;
#ifdef __SANITIZE_ADDRESS__
  vectors = std::vector<Vec>(needed);  // spare room would hide an overrun
#endif
  if (vectors.size() < needed) vectors.resize(needed);
  return reinterpret_cast<float*>(vectors.data());
}

}  // namespace uwk
