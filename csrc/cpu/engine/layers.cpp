// A plan's fused layers.
#include "cpu/engine/checks.h"

namespace uwk::engine {
namespace {

template <typename T>
Held<T> rows_of(T* data, const Maps& x, i64 depth) {
  return {data, {x.steps, x.images, x.height, x.width, depth}};
}

// As cpu/grid.h has it.
template <typename T>
Held<T> grid_of(T* data, const Maps& x, i64 depth) {
  return {data, {x.steps, 1, x.images * x.height * x.width, depth}};
}

// Whether every 16 channels are half of a word.
bool lies_in_halves(const Maps& spikes) {
  return std::all_of(spikes.pieces.begin(), spikes.pieces.end(), [&](const Maps::Piece& piece) {
    return piece.first % 16 == 0 && (piece.channels % 16 == 0 || &piece == &spikes.pieces.back());
  });
}

}  // namespace

i64 Plan::shortcut_buffer(const std::optional<Maps>& shortcut, const Maps& like) {
  if (!shortcut) return -1;
  expect(!shortcut->is_packed && shortcut->shape() == like.shape(), "a shortcut of its shape");
  return whole(*shortcut);
}

Maps Plan::encode(const Layer& layer, Shape shape, Shape strides, i64 steps) {
  expect(layer.weights && !layer.weights->are_integers(), "float weights for an image");
  const conv::Geometry g = layer.weights->shape;
  expect(g.groups * g.dilation_h * g.dilation_w == 1, "a plain convolution of an image");
  expect(shape[0] == steps || (layer.rule && shape[0] == 1), "an image for each step, or one");
  const Maps x = input(shape, false);
  if (!layer.rule) return multiply_image(layer, x, strides);
  expect(bool(layer.scale), "an encoder with a scale");
  const Weights::Arranged* const weights = &layer.weights->for_image();
  Maps result = convolved(layer, x, steps);
  const i64 from = x.pieces[0].buffer, to = allocate(result);
  const Shape size{shape[0], shape[1], shape[3], shape[4], shape[2]};
  const Shape stride{strides[0], strides[1], strides[3], strides[4], strides[2]};
  steps_.push_back([=](const Memory& memory) {
    const In frames{memory.at<float>(from), size.data(), stride.data(), 5};
    dense::encode(frames, weights->floats, weights->shape, layer.scale.repeated(steps),
                  layer.shift.repeated(steps), *layer.rule, layer.thresholds, {},
                  rows_of(memory.at<Word>(to), result, result.depth()));
  });
  return result;
}

Maps Plan::fire(const Layer& layer, const Maps& x, const std::optional<Maps>& shortcut, i64 steps) {
  expect(layer.rule && !x.is_packed && (x.steps == 1 || x.steps == steps), "currents to fire");
  check_epilogue(layer, steps, x.channels);
  Maps result = maps_of({steps, x.images, x.channels, x.height, x.width}, true);
  const i64 added = shortcut_buffer(shortcut, x), from = whole(x), to = allocate(result);
  steps_.push_back([=](const Memory& memory) {
    const auto currents = [&](i64 buffer) {
      return grid_of(memory.at<const float>(buffer), x, x.channels).repeated(steps);
    };
    neuron::fire(currents(from), {}, layer.scale.repeated(steps), layer.shift.repeated(steps),
                 currents(added), *layer.rule, layer.thresholds, {}, true, {},
                 grid_of(memory.at<Word>(to), result, result.depth()), {});
  });
  return result;
}

Maps Plan::fire_floats(const RuleValues& rule, const Maps& x) {
  expect(!x.is_packed, "currents to fire");
  const Neuron cell(rule);
  if (x.steps == 1 && cell.is_common_integer() && cell.rest == 0 && !cell.normalize)
    return rounded(x, cell.levels);  // which whoever reads it can do on the way
  Maps result = x;
  const i64 from = whole(x), to = allocate(result), length = x.pixels() / x.steps * x.channels;
  steps_.push_back([=, steps = x.steps](const Memory& memory) {
    neuron::fire(Held(memory.at<const float>(from), {steps, 1, length, 1}), {}, {}, {}, {}, rule,
                 {}, {}, false, Held(memory.at<float>(to), {steps, 1, length, 1}), {}, {});
  });
  return result;
}

Maps Plan::convolve(const Layer& layer, const std::vector<Maps>& digits,
                    const std::optional<Maps>& shortcut) {
  expect(!digits.empty() && digits.size() <= kMostDigits, "up to three digits");
  const Maps& x = digits[0];
  for (const Maps& digit : digits)
    expect(digit.is_packed && digit.shape() == x.shape(), "packed spikes of one shape");
  Maps result = convolved(layer, x, x.steps);
  const i64 added = shortcut_buffer(shortcut, result);
  auto lookups = layer.weights->plan_lookups(x.steps, x.images, x.height, x.width, digits.size(),
                                             threads_, always_look_up_);
  if (lookups && layer.scale) {
    add_lookups(layer, std::move(*lookups), digits, added, result);
    return result;
  }
  const bool can_count = !layer.weights->are_integers() && !layer.weights->shape.is_depthwise();
  if (digits.size() > 1 && !can_count) return convolve_digit_by_digit(layer, digits, shortcut);
  const Weights::Arranged* const arranged = &layer.weights->for_spikes();
  std::array<i64, kMostDigits> from{-1, -1, -1};
  for (std::size_t place = 0; place < digits.size(); ++place) from[place] = whole(digits[place]);
  keep_until_next_step({added, from[0], from[1], from[2]});
  const i64 to = allocate(result);
  steps_.push_back([=, threads = threads_](const Memory& memory) {
    const Weights::Arranged& weights = *arranged;
    const auto digit = [&](int place) {
      return rows_of(memory.at<const Word>(from[place]), x, x.depth());
    };
    const auto ones = digit(0), twos = digit(1), fours = digit(2);
    const conv::Digits words{ones, twos, fours};
    const auto scale = layer.scale.repeated(x.steps), shift = layer.shift.repeated(x.steps);
    const auto shortcut = rows_of(memory.at<const float>(added), result, result.channels);
    if (layer.rule)
      conv::convolve_and_fire(words, weights.floats, weights.integers, weights.shape, threads,
                              scale, shift, shortcut, *layer.rule, layer.thresholds, {},
                              rows_of(memory.at<Word>(to), result, result.depth()));
    else
      conv::convolve(words, weights.floats, weights.integers, weights.shape, threads, scale, shift,
                     shortcut, true, grid_of(memory.at<float>(to), result, result.channels));
  });
  return result;
}

// A multiple of an int8 weight need not be one, so each digit has sums of its own, which are exact.
Maps Plan::convolve_digit_by_digit(const Layer& layer, const std::vector<Maps>& digits,
                                   const std::optional<Maps>& shortcut) {
  const Layer sums{layer.weights};
  Maps total = convolve(sums, {digits.back()}, {});
  for (i64 place = digits.size() - 2; place >= 0; --place)
    total = convolve(sums, {digits[place]}, pointwise("mul", total, {}, 2));
  if (layer.rule) return fire(layer, total, shortcut, total.steps);
  const i64 added = shortcut_buffer(shortcut, total), from = whole(total);
  const i64 to = allocate(total);
  steps_.push_back([=](const Memory& memory) {
    const auto scale = layer.scale.repeated(total.steps), shift = layer.shift.repeated(total.steps);
    const dense::Currents out = currents_for(memory, to, total, added, scale, shift);
    const float* const values = memory.at<float>(from);
    parallel_for(total.pixels(), kGrain / out.channels, [&](i64 begin, i64 end) {
      for (i64 p = begin; p < end; ++p)
        for (i64 c = 0; c < out.channels; c += kLanes)
          out.put(p, 1, c,
                  [=](i64) { return load(values + p * out.channels + c, out.channels - c); });
    });
  });
  return total;
}

void Plan::add_lookups(const Layer& layer, lookup::Convolution lookups, std::vector<Maps> digits,
                       i64 shortcut, Maps& result) {
  for (Maps& x : digits)
    if (!lies_in_halves(x)) x.pieces = {{whole(x), x.channels, 0, x.channels}};
  for (const Maps& x : digits) note_reads(x);
  keep_until_next_step({shortcut});
  const i64 to = allocate(result);
  steps_.push_back([=, lookups = std::move(lookups)](const Memory& memory) {
    thread_local std::vector<lookup::Source> sources;
    sources.clear();
    for (const Maps& x : digits)
      for (const auto& [buffer, all, first, channels, most] : x.pieces)
        for (i64 c = first; c < first + channels; c += 16)
          sources.push_back({memory.at<Word>(buffer) + c / 32, ceil_div(all, 32), c % 32 != 0});
    const i64 steps = digits[0].steps;
    const auto scale = layer.scale.repeated(steps), shift = layer.shift.repeated(steps);
    std::optional<Firing> firing;
    if (layer.rule) firing.emplace(Firing{Neuron(*layer.rule), layer.thresholds, {}});
    lookups.run({.sources = sources.data(),
                 .scale = scale,
                 .shift = shift,
                 .shortcut = memory.at<float>(shortcut),
                 .firing = firing,
                 .spikes = memory.at<Word>(to),
                 .currents = memory.at<float>(to)});
  });
}

}  // namespace uwk::engine
