// A convolution's windows as strings of bits. With them it is a product of bits and floats,
// whatever its kernel size, stride, padding, dilation and groups.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "bits.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/simd.h"

namespace uwk::conv {

using u64 = std::uint64_t;
using GeometryValues = std::array<i64, 11>;  // as in uwkernels/ops/geometry.py

struct Geometry {
  i64 in_channels, out_channels, kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h,
      dilation_w, groups;

  static Geometry from(const GeometryValues& values) { return std::bit_cast<Geometry>(values); }

  i64 taps() const { return kernel_h * kernel_w; }
  i64 group_in() const { return in_channels / groups; }
  i64 group_out() const { return out_channels / groups; }
  bool is_depthwise() const { return in_channels == groups && out_channels == groups; }
  i64 patch_bits() const { return taps() * group_in(); }
  i64 patch_words() const { return ceil_div(patch_bits(), 64); }
  i64 patch_halves() const { return ceil_div(patch_bits(), 32); }
  i64 out_h(i64 h) const {
    return (h + 2 * pad_h - dilation_h * (kernel_h - 1) - 1) / stride_h + 1;
  }
  i64 out_w(i64 w) const {
    return (w + 2 * pad_w - dilation_w * (kernel_w - 1) - 1) / stride_w + 1;
  }
};

// The patches of up to `capacity` entries: an entry is an output pixel at a step. A patch is the
// group's channels at each tap in turn. Word w of entry e is at(w)[e]. Several groups must
// each have whole bytes.
class Patches {
 public:
  // `words` is contiguous, of shape [T, N, H, W, words].
  Patches(View<const Word> words, const Geometry& shape, i64 capacity)
      : words_(words),
        shape_(shape),
        capacity_(capacity),
        bits_(shape.patch_words() * capacity, recycled()) {}

  u64* at(i64 word) { return &bits_[word * capacity_]; }
  i64 capacity() const { return capacity_; }

  // Entry t * spacing + p becomes pixel first + p at step t. Pixels count on through the images,
  // and on into the next steps.
  void gather(i64 group, i64 first, i64 pixels, i64 steps, i64 spacing) {
    const i64 out_h = shape_.out_h(words_.size[2]), out_w = shape_.out_w(words_.size[3]);
    const i64 bytes = shape_.group_in() / 8;
    const bool tight = shape_.groups == 1 && shape_.in_channels % 32;
    if (tight) std::fill(bits_.begin(), bits_.end(), 0);
    for (i64 p = 0; p < pixels;) {
      const i64 line = (first + p) / out_w, x = (first + p) % out_w;
      const Segment segment{group, line / out_h, line % out_h, x, std::min(out_w - x, pixels - p),
                            p,     steps,        spacing};
      if (tight)
        shift_in(segment);
      else if (bytes % 8 == 0)
        copy<u64>(segment);
      else if (bytes % 4 == 0)
        copy<std::uint32_t>(segment);
      else if (bytes % 2 == 0)
        copy<std::uint16_t>(segment);
      else
        copy<std::uint8_t>(segment);
      p += segment.length;
    }
  }

 private:
  // Output pixels in one row.
  struct Segment {
    i64 group, image, y, x, length, entry, steps, spacing;
  };

  // Calls body(tap, begin, end, the index in `words_` of pixel 0's input). At that tap, only the
  // pixels from `begin` to `end` lie inside the image.
  template <typename Body>
  UWK_INLINE void for_each_tap(const Segment s, Body body) const {
    const Geometry g = shape_;
    const i64 height = words_.size[2], width = words_.size[3];
    for (i64 kx = 0; kx < g.kernel_w; ++kx) {
      const i64 x = s.x * g.stride_w - g.pad_w + kx * g.dilation_w;
      const i64 begin = std::clamp<i64>(ceil_div(-x, g.stride_w), 0, s.length);
      const i64 inside = std::clamp<i64>(ceil_div(width - x, g.stride_w), begin, s.length);
      for (i64 ky = 0; ky < g.kernel_h; ++ky) {
        const i64 y = s.y * g.stride_h - g.pad_h + ky * g.dilation_h;
        body(ky * g.kernel_w + kx, begin, 0 <= y && y < height ? inside : begin,
             ((s.image * height + y) * width + x) * words_.size[4]);
      }
    }
  }

  i64 step_words() const { return words_.numel() / words_.size[0]; }

  template <typename Unit>
  void copy(const Segment s) {
    const i64 hop = 4 * shape_.stride_w * words_.size[4], tap_bytes = shape_.group_in() / 8;
    const i64 step_bytes = 4 * step_words();
    const auto* source = reinterpret_cast<const char*>(words_.data) + s.group * tap_bytes;
    for_each_tap(s, [&](i64 tap, i64 begin, i64 end, i64 corner) {
      for (i64 byte = 0; byte < tap_bytes; byte += sizeof(Unit)) {
        const i64 place = tap * tap_bytes + byte;
        char* to = reinterpret_cast<char*>(at(place / 8) + s.entry) + place % 8;
        for (i64 t = 0; t < s.steps; ++t, to += 8 * s.spacing) {
          const i64 from = 4 * corner + t * step_bytes + byte;
          for (i64 p = 0; p < begin; ++p) std::memset(to + 8 * p, 0, sizeof(Unit));
          for (i64 p = begin; p < end; ++p)
            std::memcpy(to + 8 * p, source + (from + p * hop), sizeof(Unit));
          for (i64 p = end; p < s.length; ++p) std::memset(to + 8 * p, 0, sizeof(Unit));
        }
      }
    });
  }

  // to[p] |= from[p * hop], moved left by `by` bits, or right if that is negative.
  template <typename Hop>
  UWK_INLINE static void merge(const Word* from, Hop hop, Word mask, int by, i64 count, u64* to) {
    const int left = std::max(by, 0), right = std::max(-by, 0);
    for (i64 p = 0; p < count; ++p) to[p] |= u64{from[p * hop] & mask} << left >> right;
  }

  // For channels that do not fill their words: the taps follow each other with no gap.
  void shift_in(const Segment s) {
    const i64 channels = shape_.in_channels, hop = shape_.stride_w * words_.size[4];
    const i64 step = step_words();
    for_each_tap(s, [&](i64 tap, i64 begin, i64 end, i64 corner) {
      for (i64 c = 0; c < channels && begin < end; c += 32) {
        const i64 place = tap * channels + c, last = place + std::min<i64>(32, channels - c) - 1;
        const Word mask = channel_mask(channels, c / 32);
        for (i64 word = place / 64; word <= last / 64; ++word)
          for (i64 t = 0; t < s.steps; ++t) {
            const Word* const from = words_.data + (corner + t * step + c / 32 + begin * hop);
            u64* const to = at(word) + s.entry + t * s.spacing + begin;
            const int by = place - 64 * word;
            if (hop == 1)  // which the compiler can then vectorise
              merge(from, std::integral_constant<i64, 1>{}, mask, by, end - begin, to);
            else if (hop == 2)
              merge(from, std::integral_constant<i64, 2>{}, mask, by, end - begin, to);
            else
              merge(from, hop, mask, by, end - begin, to);
          }
      }
    });
  }

  View<const Word> words_;
  Geometry shape_;
  i64 capacity_;
  std::pmr::vector<u64> bits_;
};

}  // namespace uwk::conv
