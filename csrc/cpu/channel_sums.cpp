// The sum of each channel at each step, which is the gradient of a bias.
#include "cpu/kernel.h"
#include "cpu/scratch.h"

namespace uwk::conv {

// `x` is contiguous, of shape [T, ..., C], and `out` is [T, C].
void channel_sums(View<const float> x, View<float> out) {
  // A line is several pixels, so that few channels still fill the vectors. A part is few enough
  // lines for float32 to sum well, and does not depend on the number of threads.
  constexpr i64 kPartLines = 128;
  const i64 steps = out.size[0], channels = out.size[1], length = x.numel() / steps;
  const i64 line = channels * ceil_div(16 * kLanes, channels), part = kPartLines * line;
  const i64 parts = ceil_div(length, part);
  std::vector<float> partial(steps * parts * channels);
  parallel_for(steps * parts, 65536 / part, [&](i64 begin, i64 end) {
    float* const sums = scratch(line + kLanes);
    for (i64 task = begin; task < end; ++task) {
      const float* const values = x.data + task / parts * length;
      const i64 first = task % parts * part, last = std::min(first + part, length);
      std::fill_n(sums, line + kLanes, 0.f);
      for (i64 start = first; start < last; start += line)
        for (i64 i = 0, count = std::min(line, last - start); i < count; i += kLanes)
          store(sums + i, load(sums + i) + load(values + start + i, count - i));
      for (i64 pixel = 0; pixel < line; pixel += channels)
        for (i64 c = 0; c < channels; ++c) partial[task * channels + c] += sums[pixel + c];
    }
  });
  std::vector<double> totals(steps * channels);
  for (i64 task = 0; task < steps * parts; ++task) {
    double* const total = &totals[task / parts * channels];
    for (i64 c = 0; c < channels; ++c) total[c] += partial[task * channels + c];
  }
  std::copy(totals.begin(), totals.end(), out.data);
}
UWK_KERNEL(channel_sums);

}  // namespace uwk::conv
