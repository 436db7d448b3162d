#include "cpu/engine/weights.h"

namespace uwk::engine {
namespace {

conv::GeometryValues values_of(const conv::Geometry& shape) {
  return std::bit_cast<conv::GeometryValues>(shape);
}

}  // namespace

// Calls visit(output, input within its group, tap, weight).
template <typename Visit>
void Weights::for_each(Visit visit) const {
  const i64 inputs = shape.group_in(), taps = shape.taps();
  for (i64 output = 0, index = 0; output < shape.out_channels; ++output)
    for (i64 input = 0; input < inputs; ++input)
      for (i64 tap = 0; tap < taps; ++tap, ++index)
        visit(output, input, tap, floats_ ? floats_[index] : float(integers_[index]));
}

const Weights::Arranged& Weights::for_spikes() {
  std::call_once(spikes_.is_made, [&] {
    const conv::Geometry g = conv::rows_geometry(shape);
    // Where groups were joined, the weights between them are 0.
    std::vector<float> joined(g.out_channels * g.patch_bits());
    for_each([&](i64 output, i64 input, i64 tap, float weight) {
      const i64 first_input = output % g.group_out() / shape.group_out() * shape.group_in();
      joined[(output * g.group_in() + first_input + input) * g.taps() + tap] = weight;
    });
    const std::vector<i64> sizes = conv::arranged_shape(1, values_of(g), integers_);
    const i64 count = View<float>{nullptr, sizes.data(), nullptr, int(sizes.size())}.numel();
    float* const rows = spikes_.allocate<float>(count);
    conv::arrange_weights(
        Held<const float>(joined.data(), {1, g.out_channels, g.group_in(), g.kernel_h, g.kernel_w}),
        values_of(g), Held(rows, sizes));
    if (floats_ || g.is_depthwise()) {
      spikes_.arranged = {values_of(g), {rows, sizes}, {}};
      return;
    }
    const std::vector<Vec> wide = std::move(spikes_.memory);
    std::int8_t* const narrow = spikes_.allocate<std::int8_t>(count);
    std::copy_n(rows, count, narrow);
    spikes_.arranged = {values_of(g), {}, {narrow, sizes}};
  });
  return spikes_.arranged;
}

const Weights::Arranged& Weights::for_image() {
  std::call_once(image_.is_made, [&] {
    const i64 bands = ceil_div(shape.out_channels, 16), row = shape.kernel_w * shape.in_channels;
    float* const to = image_.allocate<float>(shape.kernel_h * bands * row * 16);
    const Held<const float> arranged(to, {shape.kernel_h, bands, row, 16});
    for_each([&](i64 output, i64 input, i64 tap, float weight) {
      const i64 place = tap % shape.kernel_w * shape.in_channels + input;
      to[((tap / shape.kernel_w * bands + output / 16) * row + place) * 16 + output % 16] = weight;
    });
    image_.arranged = {values_of(shape), arranged, {}};
  });
  return image_.arranged;
}

const Weights::Arranged& Weights::for_levels() {
  std::call_once(levels_.is_made, [&] {
    if (shape.is_depthwise()) {
      float* const to = levels_.allocate<float>(shape.taps() * shape.groups);
      for_each([&](i64 channel, i64, i64 tap, float weight) {
        to[tap * shape.groups + channel] = weight;
      });
      levels_.arranged = {
          values_of(shape), {to, {shape.kernel_h, shape.kernel_w, shape.groups}}, {}};
      return;
    }
    const i64 bands = ceil_div(shape.out_channels, 16), fours = ceil_div(shape.in_channels, 4);
    auto* const to = levels_.allocate<std::int8_t>(shape.taps() * bands * fours * 64);
    float largest = 0;
    for_each([&](i64 output, i64 input, i64 tap, float weight) {
      const i64 row = (tap * bands + output / 16) * fours + input / 4;
      to[row * 64 + output % 16 * 4 + input % 4] = std::int8_t(weight);
      largest = std::max(largest, std::abs(weight));
    });
    const Held words(reinterpret_cast<const float*>(to), {shape.taps(), bands, fours, 16});
    levels_.arranged = {values_of(shape), words, {}, i64(largest)};
  });
  return levels_.arranged;
}

std::optional<lookup::Convolution> Weights::plan_lookups(i64 steps, i64 images, i64 height,
                                                         i64 width, i64 digits, i64 threads,
                                                         bool always) {
  if (!integers_ || shape.is_depthwise()) return {};
  const conv::Geometry& g = shape;
  const lookup::Layout layout(g, images, height, width);
  const double cycles = lookup::Convolution::cycles({integers_, g, 0}, g, layout, steps);
  const double sums = double(steps) * images * g.out_h(height) * g.out_w(width) * g.out_channels;
  // Rows pass through memory once more for each digit.
  const double by_rows = sums * cycles_by_rows() * (digits > 1 ? 1.5 : 1);
  if (cycles > (always ? 1e29 : by_rows)) return {};
  std::call_once(has_tiles_, [&] { tiles_ = lookup::make_tiles(integers_, g); });
  return lookup::Convolution(tiles_, g, layout, steps, digits, threads);
}

// For one sum, as measured on Zen 5 at 20% firing. Narrow rows are slow.
double Weights::cycles_by_rows() const {
  const conv::Geometry g = conv::rows_geometry(shape);
  return g.patch_bits() * (1 + 40. / g.group_out()) / (64 + 8 * kLanes) + 2. / kLanes;
}

}  // namespace uwk::engine
