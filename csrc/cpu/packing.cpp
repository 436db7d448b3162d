// Packing and unpacking, for spikes of any dtype, seen as unsigned integers of its width.
#include <bit>

#include "bits.h"
#include "cpu/kernel.h"
#include "cpu/simd.h"

namespace uwk::packing {

constexpr i64 kStretch = 256;  // positions whose words stay in cache while channels go by

// Calls body(t, image, first position, positions) in parallel over a [T, images, positions, C]
// grid.
template <typename Body>
void for_each_stretch(const i64* size, Body body) {
  const i64 per_image = ceil_div(size[2], kStretch);
  const i64 elements = std::max<i64>(std::min(size[2], kStretch) * size[3], 1);
  parallel_for(size[0] * size[1] * per_image, 32768 / elements, [&](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task) {
      const i64 plane = task / per_image, first = task % per_image * kStretch;
      body(plane / size[1], plane % size[1], first, std::min(kStretch, size[2] - first));
    }
  });
}

// Packs `count` adjacent channels.
template <typename Bits>
UWK_INLINE Word pack_word(const Bits* from, int count, Encoding<Bits> encoding, Bits& fault) {
  Word word = 0;
  for (int bit = 0; bit < count; ++bit) {
    word |= encoding.to_bit(from[bit]) << bit;
    fault |= encoding.fault(from[bit]);
  }
  return word;
}

// Float32 is what training packs, and compilers do not find the instruction that gathers bits.
UWK_INLINE Word pack_word(const Word* from, int count, Encoding<Word>, Word& fault) {
  Word word = 0;
  for (int bit = 0; bit < count; bit += kLanes) {
    const Vec values = load(reinterpret_cast<const float*>(from) + bit, count - bit);
    word |= bits_at_least(values, splat(1)) << bit;
    fault |= bits_at_least(Vec{}, values * (1 - values) == 0 ? splat(1) : Vec{});
  }
  return word;
}

// Returns whether every value was 0 or 1.
template <typename Bits>
bool pack(View<const Bits> spikes, bool channels_last, Bits one, Bits magnitude, View<Word> words) {
  const Encoding<Bits> encoding{one, magnitude};
  const i64 channels = spikes.size[3], count = words.size[3];
  std::atomic<bool> binary = true;
  for_each_stretch(spikes.size, [&](i64 t, i64 image, i64 first, i64 positions) {
    Word* out = words.at(t, image, first);
    Bits fault = 0;
    if (channels_last) {
      for (i64 p = 0; p < positions; ++p) {
        const Bits* from = spikes.at(t, image, first + p);
        for (i64 c = 0; c < channels; c += 32)
          *out++ = channels - c >= 32 ? pack_word(from + c, 32, encoding, fault)
                                      : pack_word(from + c, channels - c, encoding, fault);
      }
    } else {
      for (i64 index = 0; index < count; ++index) {
        Word column[kStretch] = {};
        for (i64 c = 32 * index; c < std::min(32 * index + 32, channels); ++c) {
          const Bits* from = spikes.at(t, image, first, c);
          for (i64 p = 0; p < positions; ++p) {
            column[p] |= encoding.to_bit(from[p]) << c % 32;
            fault |= encoding.fault(from[p]);
          }
        }
        for (i64 p = 0; p < positions; ++p) out[p * count + index] = column[p];
      }
    }
    if (fault) binary = false;
  });
  return binary;
}

template <typename Bits>
void unpack(View<Bits> spikes, bool channels_last, Bits one, View<const Word> words) {
  const Encoding<Bits> encoding{one, 0};
  const i64 channels = spikes.size[3], count = words.size[3];
  prefer_huge_pages(spikes);
  for_each_stretch(spikes.size, [&](i64 t, i64 image, i64 first, i64 positions) {
    const Word* from = words.at(t, image, first);
    if (channels_last) {
      for (i64 p = 0; p < positions; ++p) {
        Bits* out = spikes.at(t, image, first + p);
        for (i64 c = 0; c < channels; c += 32) {
          const Word word = *from++;
          const int bits = std::min<i64>(32, channels - c);
          for (int bit = 0; bit < bits; ++bit) out[c + bit] = encoding.from_bit(word, bit);
        }
      }
      return;
    }
    for (i64 index = 0; index < count; ++index) {
      Word column[kStretch];
      for (i64 p = 0; p < positions; ++p) column[p] = from[p * count + index];
      for (i64 c = 32 * index; c < std::min(32 * index + 32, channels); ++c) {
        Bits* out = spikes.at(t, image, first, c);
        for (i64 p = 0; p < positions; ++p) out[p] = encoding.from_bit(column[p], c % 32);
      }
    }
  });
}

// Python's call finds the overload whose width its tensor has.
template <typename... Bits>
void define(pybind11::module_& module) {
  const pybind11::call_guard<pybind11::gil_scoped_release> no_gil;
  (module.def("pack", &pack<Bits>, no_gil), ...);
  (module.def("unpack", &unpack<Bits>, no_gil), ...);
}
[[maybe_unused]] static const auto& entry =
    registry.emplace_back(define<Word, std::uint16_t, std::uint8_t, std::uint64_t>);

}  // namespace uwk::packing
