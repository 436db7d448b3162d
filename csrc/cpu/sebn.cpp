// SeBN's sums, and the scale and shift that serve both its passes.
#include <cmath>
#include <numeric>

#include "cpu/grid.h"
#include "cpu/kernel.h"
#include "cpu/scratch.h"

namespace uwk::sebn {

using In = View<const float>;

void moments(In x, bool channels_last, View<float> mean, View<float> var) {
  const i64 steps = x.size[0], channels = x.size[3];
  // Sums are taken about each channel's first value, so that a large mean does not drown the rest.
  for (i64 t = 0; t < steps; ++t)
    for (i64 c = 0; c < channels; ++c) *mean.at(t, c) = *x.at(t, 0, 0, c);
  const In pivots{mean.data, mean.size, mean.stride, mean.ndim};
  const auto totals = sum_runs(x.size, steps, channels_last, [&] {
    return [&](const Run run, Sums& sums) {
      for (i64 t = 0; t < steps; ++t) {
        const float *values = run.in(x, t), *pivot = run.row(pivots, t);
        for (int i = 0; i < run.vectors(); ++i) {
          const Vec offset = run.stream(values, i) - run.entries(pivot, i);
          const Vec real = lane_index() < int(run.lanes(i)) ? offset : Vec{};
          sums.add(run, t, i, real, real * real);
        }
      }
    };
  });
  const double count = x.size[1] * x.size[2];
  for (i64 i = 0; i < steps * channels; ++i) {
    const double offset = totals[i] / count;
    mean.data[i] += offset;
    var.data[i] = std::max(totals[steps * channels + i] / count - offset * offset, 0.0);
  }
}
UWK_KERNEL(moments);

// Fills `out`, [4, T, C], as `tables` in uwkernels/ops/sebn/reference.py does. The others are [T,
// C].
void norm_tables(In mean, In var, In weight, In bias, float n, float eps, View<float> out) {
  for (i64 t = 0; t < out.size[1]; ++t)
    for (i64 c = 0; c < out.size[2]; ++c) {
      const float centre = *mean.at(t, c), spread = *var.at(t, c);
      const float scale = *weight.at(t, c) * (1 / std::sqrt(n * (spread + eps)));
      *out.at(0, t, c) = centre, *out.at(1, t, c) = spread;
      *out.at(2, t, c) = scale, *out.at(3, t, c) = *bias.at(t, c) - centre * scale;
    }
}
UWK_KERNEL(norm_tables);

// The gradients of the weight and bias, and the slope and offset in x of that of x. `sums` is
// [2, T, parts, C], and `share` is each element's weight in the mean and variance.
void gradient_tables(In sums, In tables, float n, float eps, float share, View<float> out) {
  for (i64 t = 0; t < out.size[1]; ++t)
    for (i64 c = 0; c < out.size[2]; ++c) {
      double total = 0, weighted = 0;
      for (i64 part = 0; part < sums.size[2]; ++part)
        total += *sums.at(0, t, part, c), weighted += *sums.at(1, t, part, c);
      const double mean = *tables.at(0, t, c), spread = *tables.at(1, t, c) + eps,
                   scale = *tables.at(2, t, c);
      const double centred = weighted - mean * total, slope = -share * scale * centred / spread;
      *out.at(0, t, c) = centred / std::sqrt(n * spread), *out.at(1, t, c) = total;
      *out.at(2, t, c) = slope, *out.at(3, t, c) = -share * scale * total - slope * mean;
    }
}
UWK_KERNEL(gradient_tables);

void gradient_sums(In x, In grad, bool channels_last, View<float> out) {
  const auto totals = sum_runs(x.size, x.size[0], channels_last, [&] {
    return [&](const Run run, Sums& sums) {
      for (i64 t = 0; t < x.size[0]; ++t) {
        const float *values = run.in(x, t), *grads = run.in(grad, t);
        for (int i = 0; i < run.vectors(); ++i)
          sums.add(run, t, i, run.stream(grads, i), run.read(grads, i) * run.stream(values, i));
      }
    };
  });
  std::copy(totals.begin(), totals.end(), out.data);
}
UWK_KERNEL(gradient_sums);

// Dense channels-last rows as one line, along which the tables repeat: narrow rows waste no lanes.
void affine_on_line(In x, In scale, In shift, In other, In other_scale, View<float> out) {
  const i64 channels = x.size[3],
            period = std::lcm<i64>(channels, channels > 64 ? kLanes : 4 * kLanes);
  const i64 length = x.size[2] * channels, periods = ceil_div(length, period);
  parallel_for(x.size[0] * periods, 32768 / period, [&](i64 begin, i64 end) {
    float* const tables = scratch(3 * period);
    for (i64 t = begin / periods; t * periods < end; ++t) {
      for (i64 i = 0; i < period; i += channels) {
        std::copy_n(scale.at(t), channels, tables + i);
        std::copy_n(shift.at(t), channels, tables + period + i);
        if (other) std::copy_n(other_scale.at(t), channels, tables + 2 * period + i);
      }
      const float *const values = x.at(t), *const others = other ? other.at(t) : nullptr;
      float* const to = out.at(t);
      const i64 last = std::min((end - t * periods) * period, length);
      for (i64 i = std::max<i64>(begin - t * periods, 0) * period, c = 0; i < last; i += kLanes) {
        Vec y = load(values + i, last - i) * load(tables + c) + load(tables + period + c);
        if (others) y = fma(load(others + i, last - i), load(tables + 2 * period + c), y);
        store(to + i, y, last - i);
        c = c + kLanes < period ? c + kLanes : 0;
      }
    }
  });
}

void affine(In x, In scale, In shift, In other, In other_scale, bool channels_last,
            View<float> out) {
  prefer_huge_pages(out);
  const i64 channels = x.size[3];
  if (channels_last && 0 < channels && std::lcm<i64>(channels, kLanes) <= 2048 &&
      x.stride[2] == channels && (!other || other.stride[2] == channels))
    return affine_on_line(x, scale, shift, other, other_scale, out);
  Tiles(x.size, channels_last).for_each_run([&](const Run run) {
    for (i64 t = 0; t < x.size[0]; ++t) {
      const float *values = run.in(x, t), *scales = run.row(scale, t), *shifts = run.row(shift, t);
      const float *others = run.in(other, t), *other_scales = run.row(other_scale, t);
      float* to = run.in(out, t);
      for (int i = 0; i < run.vectors(); ++i) {
        Vec y = run.stream(values, i) * run.entries(scales, i) + run.entries(shifts, i);
        if (others) y = fma(run.stream(others, i), run.entries(other_scales, i), y);
        run.write(to, i, y);
      }
    }
  });
}
UWK_KERNEL(affine);

// The whole norm in evaluation, in one call.
void evaluate(In x, In mean, In var, In weight, In bias, float n, float eps, bool channels_last,
              View<float> out) {
  const i64 steps = x.size[0], channels = x.size[3];
  std::vector<float> tables(4 * steps * channels);
  const i64 size[] = {4, steps, channels}, stride[] = {steps * channels, channels, 1};
  norm_tables(mean, var, weight, bias, n, eps, {tables.data(), size, stride, 3});
  const auto row = [&](int index) {
    return In{tables.data() + index * stride[0], size + 1, stride + 1, 2};
  };
  affine(x, row(2), row(3), {}, {}, channels_last, out);
}
UWK_KERNEL(evaluate);

}  // namespace uwk::sebn
