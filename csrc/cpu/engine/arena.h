// The memory of one run. Buffers whose lives do not overlap share their place.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"

namespace uwk::engine {

struct Buffer {
  i64 bytes;
  i64 first_step, last_step;
  i64 external = -1;  // its index among the caller's inputs and outputs, or else
  i64 offset = 0;     // its place in the arena
  // Some steps can write their floats as bytes too, rounded to at most `most`, into the buffer
  // `rounded`. If only those are read, the floats are not written.
  bool can_round = false;
  i64 rounded = -1, most = 0;
};

// Gives each buffer the lowest offset that is free, the largest first. Returns the arena's size.
inline i64 lay_out(std::vector<Buffer>& buffers) {
  std::vector<Buffer*> waiting, placed;
  for (Buffer& buffer : buffers) {
    if (buffer.external >= 0) continue;
    if (buffer.can_round && buffer.last_step == buffer.first_step) buffer.bytes = 0;
    waiting.push_back(&buffer);
  }
  std::stable_sort(waiting.begin(), waiting.end(),
                   [](const Buffer* a, const Buffer* b) { return a->bytes > b->bytes; });
  const auto end_of = [](const Buffer* buffer) {
    return buffer->offset + ceil_div(buffer->bytes, 64) * 64;
  };
  i64 size = 0;
  for (Buffer* buffer : waiting) {
    buffer->offset = 0;
    for (const Buffer* other : placed) {  // which are in the order of their offsets
      if (other->last_step < buffer->first_step || buffer->last_step < other->first_step) continue;
      if (end_of(buffer) <= other->offset) break;
      buffer->offset = std::max(buffer->offset, end_of(other));
    }
    const auto is_lower = [](const Buffer* a, const Buffer* b) { return a->offset < b->offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), buffer, is_lower), buffer);
    size = std::max(size, end_of(buffer));
  }
  return size;
}

// This thread's arena. It is kept from run to run, and all plans share it.
inline char* arena(i64 bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  const std::size_t needed = ceil_div(bytes, sizeof(Line));
#ifdef __SANITIZE_ADDRESS__
  lines = std::vector<Line>(needed);  // spare room would hide an overrun
#endif
  if (lines.size() < needed) lines = std::vector<Line>(needed);
  return reinterpret_cast<char*>(lines.data());
}

}  // namespace uwk::engine
