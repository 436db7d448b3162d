// Working memory for a kernel's threads.
#pragma once

#include <memory_resource>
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

// For vectors that one thread makes and drops within a call. Their memory is kept for the next
// call, which then allocates nothing.
inline std::pmr::memory_resource* recycled() {
#ifdef __SANITIZE_ADDRESS__
  return std::pmr::new_delete_resource();  // a pool would hide an overrun
#else
  thread_local std::pmr::unsynchronized_pool_resource pool(
      {.max_blocks_per_chunk = 4, .largest_required_pool_block = 1 << 22});
  return &pool;
#endif
}

}  // namespace uwk
