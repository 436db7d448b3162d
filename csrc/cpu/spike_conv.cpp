// The spike convolution's forward pass, with its scale, shift, shortcut, firing and packing.
#include "cpu/core.h"
#include "cpu/neuron.h"
#include "cpu/spike_sums.h"

namespace uwk::conv {

// What turns sums into currents.
struct Epilogue {
  // Pixels that are taken at a time: few, so that memory is still crossed in order.
  static constexpr i64 kTogether = 32;

  In scale, shift, shortcut;

  // Calls take(pixel, channel, lanes, current) for a block's vectors at step t.
  template <typename Take>
  UWK_INLINE void currents(const Block block, i64 t, Take take) const {
    const i64 stride = shortcut ? shortcut.size[4] : 0;
    const float* added = shortcut ? shortcut.at(t) + block.first_pixel * stride : nullptr;
    for (i64 first = 0; first < block.pixels; first += kTogether)
      for (i64 c = 0; c < block.channels; c += kLanes) {
        const i64 channel = block.first_channel + c,
                  end = std::min(first + kTogether, block.pixels);
        const auto each = [&](i64 lanes) __attribute__((always_inline)) {
          const Vec factor = scale ? load(scale.at(t) + channel, lanes) : splat(1);
          const Vec offset = shift ? load(shift.at(t) + channel, lanes) : Vec{};
          for (i64 p = first; p < end; ++p) {
            Vec current = load(block.at(t, p) + c) * factor + offset;
            if (added) current += load(added + p * stride + channel, lanes);
            take(p, c, lanes, current);
          }
        };
        block.channels - c >= kLanes ? each(kLanes) : each(block.channels - c);
      }
  }
};

// `out` is a grid: [T, images, positions, C].
void convolve(Digits x, In floats, View<const std::int8_t> integers, GeometryValues geometry,
              i64 threads, In scale, In shift, In shortcut, bool channels_last, View<float> out) {
  const SpikeSums conv{x, floats, integers, Geometry::from(geometry), threads};
  const Epilogue epilogue{scale, shift, shortcut};
  prefer_huge_pages(out);
  const auto finish = [&](const Block block) {
    for (i64 t = 0; t < conv.steps(); ++t) {
      if (channels_last) {
        float* to = out.at(t, 0, block.first_pixel, block.first_channel);
        const i64 stride = out.size[3];
        epilogue.currents(block, t, [=](i64 p, i64 c, i64 lanes, Vec current) {
          // These stores go down columns, which the CPU does not fetch ahead of by itself.
          __builtin_prefetch(to + (p + 2 * Epilogue::kTogether) * stride + c, 1, 2);
          store(to + p * stride + c, current, lanes);
        });
        continue;
      }
      epilogue.currents(
          block, t, [&](i64 p, i64 c, i64, Vec current) { store(block.at(t, p) + c, current); });
      const i64 area = out.size[2];
      for (i64 p = 0, count; p < block.pixels; p += count) {
        const i64 pixel = block.first_pixel + p;
        count = std::min(block.pixels - p, area - pixel % area);
        float* to = out.at(t, pixel / area, pixel % area, block.first_channel);
        scatter_columns(block.at(t, p), block.width, count, block.channels,
                        [&](i64 c) { return to + c * area; });
      }
    }
  };
  conv.run(std::cref(finish));
}

// `out` is contiguous, of shape [T, N, H, W, words].
void convolve_and_fire(Digits x, In floats, View<const std::int8_t> integers,
                       GeometryValues geometry, i64 threads, In scale, In shift, In shortcut,
                       RuleValues rule, In thresholds, View<float> carried, View<Word> out) {
  const SpikeSums conv{x, floats, integers, Geometry::from(geometry), threads};
  const Epilogue epilogue{scale, shift, shortcut};
  const i64 pixel_bytes = 4 * out.size[4];
  std::fill_n(out.data, out.numel(), 0);
  const auto finish = [&](const Block block) {
    const Firing firing{Neuron(rule), thresholds, carried};
    // Compiled for each case, so that the usual ones test less for each vector.
    const auto steps = [&](const Neuron cell, auto is_plain) __attribute__((always_inline)) {
      for (i64 t = 0; t < conv.steps(); ++t) {
        auto* to = reinterpret_cast<std::uint8_t*>(out.at(t)) + block.first_pixel * pixel_bytes +
                   block.first_channel / 8;
        const bool is_kept = !is_plain && carried && t == conv.steps() - 1;
        // The first step's sums are done with by then, so their place keeps the potentials.
        epilogue.currents(block, t, [=](i64 p, i64 c, i64 lanes, Vec current) UWK_INLINE_LAMBDA {
          const i64 pixel = block.first_pixel + p, channel = block.first_channel + c;
          const Vec level = is_plain ? splat(cell.threshold) : firing.level(channel, lanes);
          float* place = block.at(0, p) + c;
          Vec v = t          ? load(place)
                  : is_plain ? splat(cell.rest)
                             : firing.start(pixel, channel, lanes);
          const Word bits = bits_at_least(cell.fire(v, current, level), level);
          store(place, v);
          if (is_kept) firing.keep(pixel, channel, lanes, v);
          put_spikes(to + p * pixel_bytes, c, bits & channel_mask(lanes, 0));
        });
      }
    };
    if (thresholds || carried)
      steps(firing.cell, std::false_type());
    else if (firing.cell.is_common_leaky())
      steps(firing.cell.as_common_leaky(), std::true_type());
    else
      steps(firing.cell, std::true_type());
  };
  conv.run(std::cref(finish));
}

}  // namespace uwk::conv
