// A plan's layers that multiply: those on small whole numbers, and those on an image.
#include "cpu/engine/checks.h"

namespace uwk::engine {

dense::Currents Plan::currents_for(const Memory& memory, i64 buffer, const Maps& like, i64 shortcut,
                                   const Held<const float>& scale, const Held<const float>& shift) {
  const Buffer& floats = memory.buffers[buffer];
  return {.out = floats.bytes ? memory.at<float>(buffer) : nullptr,
          .rounded = memory.at<std::uint8_t>(floats.rounded),
          .most = float(floats.most),
          .channels = like.channels,
          .step_pixels = like.pixels() / like.steps,
          .scale = scale,
          .shift = shift,
          .shortcut = memory.at<const float>(shortcut)};
}

i64 Plan::rounded_copy(const Maps::Piece& piece, i64 pixels) {
  if (!buffers_[piece.buffer].can_round) return -1;
  if (buffers_[piece.buffer].rounded < 0) {
    const i64 step = buffers_[piece.buffer].first_step;
    buffers_[piece.buffer].rounded = buffers_.size();
    buffers_[piece.buffer].most = piece.most;
    buffers_.push_back({pixels * 4 * ceil_div(piece.buffer_channels, 4), step, step});
  }
  return buffers_[piece.buffer].most == piece.most ? buffers_[piece.buffer].rounded : -1;
}

Plan::Bytes Plan::bytes_of(const Maps& levels) {
  const i64 pixels = levels.pixels();
  std::vector<i64> copies;
  for (const Maps::Piece& piece : levels.pieces) copies.push_back(rounded_copy(piece, pixels));
  const Maps::Piece only = levels.pieces[0];
  if (copies.size() == 1 && copies[0] >= 0 && only.first % 4 == 0)
    return {copies[0], only.first / 4, ceil_div(only.buffer_channels, 4)};

  const i64 words = ceil_div(levels.channels, 4);
  if (const auto known = gathered_bytes_.find(levels.pieces); known != gathered_bytes_.end())
    return {known->second, 0, words};
  for (std::size_t i = 0; i < copies.size(); ++i)
    keep_until_next_step({copies[i] >= 0 ? copies[i] : levels.pieces[i].buffer});
  Maps gathered = levels;
  gathered.channels = words;
  const i64 to = gathered_bytes_[levels.pieces] = allocate(gathered);
  steps_.push_back([=](const Memory& memory) {
    parallel_for(pixels, kGrain / words, [&](i64 begin, i64 end) {
      std::uint8_t* out = memory.at<std::uint8_t>(to);
      for (std::size_t i = 0; i < copies.size(); ++i) {
        const auto [buffer, all, first, channels, most] = levels.pieces[i];
        if (copies[i] >= 0)
          copy_bytes(memory.at<std::uint8_t>(copies[i]) + first, 4 * ceil_div(all, 4), channels,
                     begin, end, out, 4 * words);
        else
          round_to_bytes(memory.at<float>(buffer) + first, all, channels, most, begin, end, out,
                         4 * words);
        out += channels;
      }
    });
  });
  return {to, 0, words};
}

Maps Plan::multiply(const Layer& layer, const Maps& x, i64 most,
                    const std::optional<Maps>& shortcut) {
  expect(!x.is_packed && 0 < most && most <= kMostLevels, "floats, and numbers that fit in a byte");
  Maps currents = convolved(layer, x, x.steps);
  currents.is_packed = false;
  const conv::Geometry g = layer.weights->shape;
  expect(g.is_depthwise() ? dense::has_depthwise_kernel(g)
                          : g.groups == 1 && layer.weights->are_integers(),
         "a plain depthwise filter, or integer weights of one group");
  const Weights::Arranged* const weights = &layer.weights->for_levels();
  const Bytes from = g.is_depthwise() ? Bytes{whole(unrounded(x, most)), 0, x.channels}
                                      : bytes_of(rounded(x, most));
  const i64 added = shortcut_buffer(shortcut, currents);
  keep_until_next_step({from.buffer, added});
  const i64 to = allocate(currents);
  buffers_[to].can_round = true;
  steps_.push_back([=](const Memory& memory) {
    const Held rows(memory.at<const float>(from.buffer) + from.first_word,
                    {x.steps * x.images, x.height, x.width, from.pixel_words});
    const auto scale = layer.scale.repeated(x.steps), shift = layer.shift.repeated(x.steps);
    const dense::Currents out = currents_for(memory, to, currents, added, scale, shift);
    if (g.is_depthwise())
      dense::depthwise_conv(rows, weights->floats, g.pad_h, most, out);
    else
      dense::byte_conv(rows, weights->floats, weights->shape, most * weights->largest, out);
  });
  if (!layer.rule) return currents;
  return fire({nullptr, {}, {}, layer.rule, layer.thresholds}, currents, {}, x.steps);
}

// The image gets a border of zeros. Each row of a window is then one stretch of memory, which the
// kernel takes for one tap of many channels.
Maps Plan::multiply_image(const Layer& layer, const Maps& image, Shape strides) {
  Maps currents = convolved(layer, image, image.steps);
  const conv::Geometry g = layer.weights->shape;
  Maps padded = maps_of({image.steps, image.images, image.channels, image.height + 2 * g.pad_h,
                         image.width + 2 * g.pad_w},
                        false);
  const i64 from = image.pieces[0].buffer, bordered = allocate(padded);
  const i64 length = padded.width * image.channels, count = image.steps * image.images;
  steps_.push_back([=](const Memory& memory) {
    parallel_for(count * padded.height, kGrain / length, [&](i64 begin, i64 end) {
      for (i64 line = begin; line < end; ++line) {
        float* const row = memory.at<float>(bordered) + line * length;
        std::fill_n(row, length, 0.f);
        const i64 index = line / padded.height, y = line % padded.height - g.pad_h;
        if (y < 0 || y >= image.height) continue;
        const float* const pixels = memory.at<float>(from) + index / image.images * strides[0] +
                                    index % image.images * strides[1] + y * strides[3];
        float* const inside = row + g.pad_w * image.channels;
        if (strides[2] == 1 && strides[4] == image.channels)
          std::copy_n(pixels, image.width * image.channels, inside);
        else
          for (i64 c = 0; c < image.channels; ++c)
            for (i64 x = 0; x < image.width; ++x)
              inside[x * image.channels + c] = pixels[c * strides[2] + x * strides[4]];
      }
    });
  });

  const Weights::Arranged* const weights = &layer.weights->for_image();
  conv::Geometry by_rows = g;
  by_rows.in_channels *= g.kernel_w, by_rows.kernel_w = 1, by_rows.pad_h = by_rows.pad_w = 0;
  note_reads(padded);
  const i64 to = allocate(currents);
  buffers_[to].can_round = true;
  steps_.push_back([=](const Memory& memory) {
    const i64 size[] = {count, padded.height, padded.width - g.kernel_w + 1, by_rows.in_channels};
    const i64 stride[] = {padded.height * length, length, image.channels, 1};
    const auto scale = layer.scale.repeated(image.steps), shift = layer.shift.repeated(image.steps);
    dense::float_conv({memory.at<float>(bordered), size, stride, 4}, weights->floats,
                      std::bit_cast<conv::GeometryValues>(by_rows),
                      currents_for(memory, to, currents, -1, scale, shift));
  });
  return currents;
}

}  // namespace uwk::engine
