// Finding out whether floats are small multiples of one unit, as sums of spikes and the levels of
// integer neurons are, and packing the binary digits of those multiples.
#include "bits.h"
#include "cpu/core.h"
#include "cpu/kernel.h"

namespace uwk::packing {

constexpr float kLargestMultiple = (1 << conv::kMostDigits) - 1;
constexpr float kRounding = 0x1p-22f;  // how far a multiple may be off, as a share of it

// From a sample of a grid: 1 for whole numbers, else the least positive value; 0 if neither fits.
float guess_unit(In x) {
  constexpr i64 kSamples = 1024;
  const i64 count = x.numel(), skip = count / kSamples | 1;
  std::vector<float> positive;
  for (i64 i = 0; i < count; i += skip) {
    const i64 pixel = i / x.size[3], plane = pixel / x.size[2];
    const float value =
        *x.at(plane / x.size[1], plane % x.size[1], pixel % x.size[2], i % x.size[3]);
    if (!(value >= 0)) return 0;
    if (value > 0) positive.push_back(value);
  }
  if (positive.empty()) return 1;
  for (const float unit : {1.f, *std::min_element(positive.begin(), positive.end())}) {
    const auto is_multiple = [=](float value) {
      const float multiple = std::min(std::nearbyint(value / unit), kLargestMultiple);
      return std::abs(multiple * unit - value) <= kRounding * value;
    };
    if (std::isnormal(unit) && std::all_of(positive.begin(), positive.end(), is_multiple))
      return unit;
  }
  return 0;
}
UWK_KERNEL(guess_unit);

// `x` is a grid, and `digits` is [3, T, images, positions, words]. Returns how many digits the
// multiples have, or 0 if any value is no such multiple.
int pack_multiples(In x, bool channels_last, float unit, View<Word> digits) {
  constexpr i64 kPositions = 64;
  const i64 channels = x.size[3], words = digits.size[4],
            stretches = ceil_div(x.size[2], kPositions);
  std::atomic<int> all_seen = 0;  // the multiples' bits, or -1 after any other value
  parallel_for(x.size[0] * x.size[1] * stretches, 512 / channels, [&](i64 begin, i64 end) {
    IntVec seen{};
    const auto multiples = [&, inverse = 1 / unit](Vec values) UWK_INLINE_LAMBDA {
      const IntVec numbers = whole_numbers(values * inverse, kLargestMultiple);
      const Vec error = absolute(__builtin_convertvector(numbers, Vec) * unit - values);
      // As a difference, so that infinity fails too.
      seen |= error - kRounding * values <= 0 ? numbers : IntVec{} - 1;
      return numbers;
    };
    for (i64 task = begin; task < end && all_seen >= 0; ++task) {
      const i64 t = task / stretches / x.size[1], image = task / stretches % x.size[1];
      const i64 first = task % stretches * kPositions,
                last = std::min(first + kPositions, x.size[2]);
      for (i64 p = first; p < last; p += channels_last ? 1 : kLanes) {
        const float* const from = x.at(t, image, p);
        Word* const to = digits.at(0, t, image, p);
        for (i64 word = 0; word < words; ++word) {
          const i64 count = std::min<i64>(32, channels - 32 * word);
          if (channels_last) {
            Word bits[conv::kMostDigits] = {};
            for (i64 c = 0; c < count; c += kLanes)
              add_digits(multiples(load(from + 32 * word + c, count - c)), c, bits);
            for (int place = 0; place < conv::kMostDigits; ++place)
              to[place * digits.stride[0] + word] = bits[place];
            continue;
          }
          IntVec bits[conv::kMostDigits] = {};
          for (i64 c = 0; c < count; ++c) {
            const IntVec numbers = multiples(load(from + (32 * word + c) * x.stride[3], last - p));
            for (int place = 0; place < conv::kMostDigits; ++place)
              bits[place] |= -(numbers >> place & 1) & int(1u << c);
          }
          for (int place = 0; place < conv::kMostDigits; ++place)
            for (i64 lane = 0; lane < std::min<i64>(kLanes, last - p); ++lane)
              to[place * digits.stride[0] + lane * words + word] = bits[place][lane];
        }
      }
      int bits = 0;
      for (int lane = 0; lane < kLanes; ++lane) bits |= seen[lane];
      if (bits & ~all_seen) all_seen |= bits;
    }
  });
  return all_seen < 0 ? 0 : std::max<int>(std::bit_width(unsigned(all_seen)), 1);
}
UWK_KERNEL(pack_multiples);

}  // namespace uwk::packing
