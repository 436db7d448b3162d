// The engine's steps that only move, compare or add values. Maps are channels-last and dense.
#pragma once

#include <array>

#include "bits.h"
#include "cpu/core.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace uwk::engine {

constexpr i64 kGrain = 16384;  // elements that are worth a thread

// Channels from `first` on, of spikes that have so many words for each pixel.
struct Bits {
  const Word* words;
  i64 pixel_words, first, channels;
};

// Puts `from` at channel `at` of these pixels. Pieces must come in the order of their channels.
inline void copy_bits(const Bits from, i64 begin, i64 end, Word* out, i64 out_words, i64 at) {
  for (i64 done = 0, count; done < from.channels; done += count) {
    const int source = (from.first + done) % 32, target = (at + done) % 32;
    count = std::min<i64>(32 - std::max(source, target), from.channels - done);
    const Word* const words = from.words + (from.first + done) / 32;
    const Word mask = channel_mask(count, 0), kept = target ? ~0u : 0;
    Word* const to = out + (at + done) / 32;
    for (i64 p = begin; p < end; ++p)
      to[p * out_words] =
          (to[p * out_words] & kept) | (words[p * from.pixel_words] >> source & mask) << target;
  }
}

// These three move some channels of the pixels from `begin` to `end`. A pitch is the distance from
// one pixel to the next. Here, unless `most` is 0, values become round(clamp(x, 0, most)).
inline void copy_floats(const float* from, i64 pitch, i64 channels, float most, i64 begin, i64 end,
                        float* to, i64 to_pitch) {
  for (i64 p = begin; p < end; ++p)
    for (i64 c = 0; c < channels; c += kLanes) {
      const Vec x = load(from + p * pitch + c, channels - c);
      store(to + p * to_pitch + c, most ? round_half_to_even(clamp(x, 0, most)) : x, channels - c);
    }
}

inline void round_to_bytes(const float* from, i64 pitch, i64 channels, float most, i64 begin,
                           i64 end, std::uint8_t* to, i64 to_pitch) {
  for (i64 p = begin; p < end; ++p)
    for (i64 c = 0; c < channels; c += kLanes)
      store_as_bytes(to + p * to_pitch + c,
                     whole_numbers(load(from + p * pitch + c, channels - c), most), channels - c);
}

inline void copy_bytes(const std::uint8_t* from, i64 pitch, i64 channels, i64 begin, i64 end,
                       std::uint8_t* to, i64 to_pitch) {
  for (i64 p = begin; p < end; ++p) {
    i64 c = 0;
    for (; c + 16 <= channels; c += 16)
      std::memcpy(to + p * to_pitch + c, from + p * pitch + c, 16);
    if (c < channels) std::memcpy(to + p * to_pitch + c, from + p * pitch + c, channels - c);
  }
}

// Images of `height` rows, each of `width` pixels of `depth` elements.
struct Rows {
  i64 images, height, width, depth;

  // A task's line among images of `rows` rows. Tasks go row by row, as the layers' do, so that each
  // thread finds its values in its own cache.
  i64 line_of(i64 task, i64 rows) const { return task % images * rows + task / images; }
};

struct Window {
  i64 size, stride, padding;

  i64 outputs(i64 inputs) const { return (inputs + 2 * padding - size) / stride + 1; }
};

UWK_INLINE Word larger(Word a, Word b) { return a | b; }
UWK_INLINE float larger(float a, float b) { return a > b || a != a ? a : b; }

// The maximum of the entries that lie in window `index`, each `length` elements long.
template <typename T>
UWK_INLINE void pool_one(const T* from, i64 entries, i64 length, Window window, i64 index, T* to) {
  const i64 start = index * window.stride - window.padding, first = std::max<i64>(start, 0);
  std::copy_n(from + first * length, length, to);
  for (i64 entry = first + 1; entry < std::min(start + window.size, entries); ++entry)
    for (i64 i = 0; i < length; ++i) to[i] = larger(to[i], from[entry * length + i]);
}

// `row_memory()` gives each thread room for one row of the input.
template <typename T, typename RowMemory>
void max_pool(const T* from, Rows in, Window window, T* to, RowMemory row_memory) {
  const i64 height = window.outputs(in.height), width = window.outputs(in.width);
  const i64 length = in.width * in.depth;
  parallel_for(in.images * height, kGrain / (length * window.size), [&](i64 begin, i64 end) {
    T* const row = row_memory();
    for (i64 task = begin; task < end; ++task) {
      const i64 line = in.line_of(task, height);
      pool_one(from + line / height * in.height * length, in.height, length, window, line % height,
               row);
      for (i64 x = 0; x < width; ++x)
        pool_one(row, in.width, in.depth, window, x, to + (line * width + x) * in.depth);
    }
  });
}

inline void upsample(const Word* from, Rows in, i64 factor, Word* to) {
  const i64 length = in.width * factor * in.depth;
  parallel_for(in.images * in.height, kGrain / (length * factor), [&](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task) {
      const i64 line = in.line_of(task, in.height);
      Word* const row = to + line * factor * length;
      const Word* const source = from + line * in.width * in.depth;
      for (i64 copy = 0; copy < factor; ++copy)
        if (in.depth >= 16)
          for (i64 x = 0; x < in.width; ++x)
            std::copy_n(source + x * in.depth, in.depth, row + (x * factor + copy) * in.depth);
        else
          for (i64 i = 0; i < in.depth; ++i)
            for (i64 x = 0; x < in.width; ++x)
              row[(x * factor + copy) * in.depth + i] = source[x * in.depth + i];
      for (i64 copy = 1; copy < factor; ++copy) std::copy_n(row, length, row + copy * length);
    }
  });
}

using conv::kMostDigits;
using Digits = std::array<Word*, kMostDigits>;  // null for those that are not needed

// Packs the binary digits of round(clamp(x, 0, most)) for these pixels.
inline void round_to_digits(const float* x, i64 begin, i64 end, i64 channels, float most,
                            const Digits to) {
  const i64 words = ceil_div(channels, 32);
  for (i64 pixel = begin; pixel < end; ++pixel)
    for (i64 word = 0; word < words; ++word) {
      Word bits[kMostDigits] = {};
      for (i64 c = 32 * word; c < std::min(32 * word + 32, channels); c += kLanes)
        add_digits(whole_numbers(load(x + pixel * channels + c, channels - c), most), c % 32, bits);
      UWK_UNROLL
      for (int place = 0; place < kMostDigits; ++place) {
        if (to[place]) to[place][pixel * words + word] = bits[place];
      }
    }
}

inline void sum_steps(const float* from, i64 steps, i64 length, float* to) {
  parallel_for(ceil_div(length, kLanes), kGrain / kLanes / steps, [&](i64 begin, i64 end) {
    for (i64 i = begin * kLanes; i < end * kLanes; i += kLanes) {
      Vec sum = load(from + i, length - i);
      for (i64 t = 1; t < steps; ++t) sum += load(from + t * length + i, length - i);
      store(to + i, sum, length - i);
    }
  });
}

// Puts [images, pixels, channels] at channel `at` of [images, all, pixels].
inline void put_channels_first(const float* from, i64 images, i64 pixels, i64 channels, float* to,
                               i64 all, i64 at) {
  // In blocks, so that there are tasks for all threads whichever side is long.
  constexpr i64 kPixels = 128, kChannels = 512;
  const i64 down = ceil_div(pixels, kPixels), across = ceil_div(channels, kChannels);
  const i64 block = std::min(pixels, kPixels) * std::min(channels, kChannels);
  parallel_for(images * down * across, kGrain / block, [&](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task) {
      const i64 image = task / across / down, pixel = task / across % down * kPixels;
      const i64 channel = task % across * kChannels;
      scatter_columns(
          from + (image * pixels + pixel) * channels + channel, channels,
          std::min(kPixels, pixels - pixel), std::min(kChannels, channels - channel),
          [&](i64 c) { return to + (image * all + at + channel + c) * pixels + pixel; });
    }
  });
}

}  // namespace uwk::engine
