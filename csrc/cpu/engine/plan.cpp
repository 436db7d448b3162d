// A plan's buffers, and the steps that have no weights.
#include "cpu/engine/checks.h"
#include "cpu/scratch.h"

namespace uwk::engine {

i64 Plan::allocate(Maps& x) {
  const i64 step = steps_.size(), index = buffers_.size();
  buffers_.push_back({4 * x.pixels() * x.depth(), step, step});
  x.pieces = {{index, x.channels, 0, x.channels}};
  return index;
}

void Plan::note_reads(const Maps& x) {
  for (const Maps::Piece& piece : x.pieces) {
    i64& last = buffers_.at(piece.buffer).last_step;
    last = std::max<i64>(last, steps_.size());
  }
}

i64 Plan::whole(const Maps& x) {
  if (!x.is_one_buffer() && !gathered_.contains(x.pieces)) {
    Maps single = x;
    add_copy(x, gathered_[x.pieces] = allocate(single));
  }
  const i64 buffer = x.is_one_buffer() ? x.pieces[0].buffer : gathered_[x.pieces];
  // The caller may yet add a copy of another operand before its own step.
  buffers_[buffer].last_step = std::max<i64>(buffers_[buffer].last_step, steps_.size() + 1);
  return buffer;
}

Maps Plan::rounded(Maps x, i64 most) {
  for (Maps::Piece& piece : x.pieces) piece.most = piece.most ? std::min(piece.most, most) : most;
  return x;
}

Maps Plan::unrounded(Maps x, i64 most) {
  for (Maps::Piece& piece : x.pieces) piece.most = piece.most < most ? piece.most : 0;
  return x;
}

void Plan::keep_until_next_step(const std::vector<i64>& buffers) {
  for (const i64 buffer : buffers)
    if (buffer >= 0)
      buffers_[buffer].last_step = std::max<i64>(buffers_[buffer].last_step, steps_.size());
}

void Plan::add_copy(const Maps& x, i64 to) {
  note_reads(x);
  steps_.push_back([=](const Memory& memory) {
    const auto copy = [&](i64 begin, i64 end) {
      i64 at = 0;
      for (const auto& [buffer, all, first, channels, most] : x.pieces) {
        if (x.is_packed)
          copy_bits({memory.at<Word>(buffer), ceil_div(all, 32), first, channels}, begin, end,
                    memory.at<Word>(to), x.depth(), at);
        else
          copy_floats(memory.at<float>(buffer) + first, all, channels, most, begin, end,
                      memory.at<float>(to) + at, x.channels);
        at += channels;
      }
    };
    const i64 pixels = x.pixels() / x.steps;
    parallel_for(pixels, kGrain / (x.depth() * x.steps), [&](i64 begin, i64 end) {
      for (i64 t = 0; t < x.steps; ++t) copy(t * pixels + begin, t * pixels + end);
    });
  });
}

Maps Plan::input(Shape shape, bool is_packed) {
  Maps x = maps_of(shape, is_packed);
  const i64 buffer = allocate(x);
  buffers_[buffer].external = externals_++;
  return x;
}

void Plan::output(const Maps& x, bool channels_first) {
  expect(!(channels_first && x.is_packed), "packed spikes to have their channels last");
  const Maps::Piece only = x.pieces[0];
  if (x.is_one_buffer() && !channels_first && buffers_.at(only.buffer).external < 0) {
    buffers_[only.buffer].external = externals_++;
    return;
  }
  const i64 to = input(x.shape(), x.is_packed).pieces[0].buffer;
  if (!channels_first) return add_copy(x, to);
  Maps parts = x;
  for (Maps::Piece& piece : parts.pieces) {
    Maps part = x;
    part.channels = piece.channels, part.pieces = {piece};
    piece = {whole(part), piece.channels, 0, piece.channels};
  }
  note_reads(parts);
  steps_.push_back([=](const Memory& memory) {
    i64 at = 0;
    for (const Maps::Piece& piece : parts.pieces) {
      put_channels_first(memory.at<float>(piece.buffer), x.steps * x.images, x.height * x.width,
                         piece.channels, memory.at<float>(to), x.channels, at);
      at += piece.channels;
    }
  });
}

void Plan::run(const std::vector<std::uintptr_t>& externals) const {
  expect(i64(externals.size()) == externals_, "an address for each input and output");
  const Memory memory{buffers_, externals, arena(arena_bytes_)};
  thread_local Teamwork teamwork;
  struct Watch {
    Watch(Teamwork& teamwork) { Teamwork::watching = &teamwork; }
    ~Watch() { Teamwork::watching = nullptr; }
  } watch(teamwork);
  for (const auto& step : steps_) step(memory);
}

Maps Plan::regroup(const Maps& x, Shape shape) const {
  Maps result = maps_of(shape, x.is_packed);
  expect(result.channels == x.channels && result.pixels() == x.pixels(), "as many pixels");
  result.pieces = x.pieces;
  return result;
}

std::vector<Maps> Plan::split(const Maps& x, const std::vector<i64>& sizes) const {
  std::vector<Maps> parts;
  i64 start = 0;
  for (const i64 size : sizes) {
    expect(0 < size && size <= x.channels - start, "sizes that add up to the channels");
    Maps& part = parts.emplace_back(x);
    part.channels = size;
    part.pieces.clear();
    i64 at = 0;
    for (const auto& [buffer, all, first, channels, most] : x.pieces) {
      const i64 begin = std::max(start, at), end = std::min(start + size, at + channels);
      if (begin < end) part.pieces.push_back({buffer, all, first + begin - at, end - begin, most});
      at += channels;
    }
    start += size;
  }
  expect(start == x.channels, "sizes that add up to the channels");
  return parts;
}

Maps Plan::join(const std::vector<Maps>& parts) const {
  expect(!parts.empty(), "something to join");
  Maps result = parts[0];
  for (const Maps& part : std::vector(parts.begin() + 1, parts.end())) {
    const Shape wanted{result.steps, result.images, part.channels, result.height, result.width};
    expect(part.shape() == wanted && part.is_packed == result.is_packed, "parts that are alike");
    result.channels += part.channels;
    result.pieces.insert(result.pieces.end(), part.pieces.begin(), part.pieces.end());
  }
  return result;
}

Maps Plan::denoise(const Maps& spikes) {
  expect(spikes.is_packed, "packed spikes");
  Maps result = spikes;
  const i64 from = whole(spikes), to = allocate(result);
  steps_.push_back([=, x = spikes](const Memory& memory) {
    const auto sizes = {x.steps * x.images, x.height, x.width, x.depth()};
    denoiser::denoise(Held(memory.at<const Word>(from), sizes), x.channels,
                      Held(memory.at<Word>(to), sizes));
  });
  return result;
}

Maps Plan::max_pool(const Maps& x, i64 size, i64 stride, i64 padding) {
  expect(0 < size && size < 1 << 20 && 0 < stride && 0 <= padding && padding <= size / 2 &&
             size <= std::min(x.height, x.width) + 2 * padding,
         "a window that always holds a pixel");
  const Window window{size, stride, padding};
  const Rows rows{x.steps * x.images, x.height, x.width, x.depth()};
  Maps result = x;
  result.height = window.outputs(x.height), result.width = window.outputs(x.width);
  const i64 from = whole(x), to = allocate(result);
  steps_.push_back([=, is_packed = x.is_packed](const Memory& memory) {
    const auto pool = [&]<typename T>(T) {
      engine::max_pool(memory.at<T>(from), rows, window, memory.at<T>(to),
                       [&] { return reinterpret_cast<T*>(scratch(rows.width * rows.depth)); });
    };
    is_packed ? pool(Word()) : pool(float());
  });
  return result;
}

Maps Plan::upsample(const Maps& x, i64 factor) {
  expect(0 < factor && factor < 1 << 20, "a factor");
  const auto [steps, images, channels, height, width] = x.shape();
  Maps result = maps_of({steps, images, channels, height * factor, width * factor}, x.is_packed);
  const Rows rows{steps * images, height, width, x.depth()};
  const i64 from = whole(x), to = allocate(result);
  steps_.push_back([=](const Memory& memory) {
    engine::upsample(memory.at<Word>(from), rows, factor, memory.at<Word>(to));
  });
  return result;
}

std::vector<Maps> Plan::digits(const Maps& x, i64 most) {
  expect(!x.is_packed && 0 < most && most < 1 << kMostDigits, "floats, and up to three digits");
  std::vector<Maps> digits(std::bit_width(std::uint64_t(most)), maps_of(x.shape(), true));
  const i64 from = whole(unrounded(x, most));
  std::array<i64, kMostDigits> to{-1, -1, -1};
  for (std::size_t place = 0; place < digits.size(); ++place) to[place] = allocate(digits[place]);
  steps_.push_back([=, steps = x.steps, pixels = x.pixels() / x.steps,
                    channels = x.channels](const Memory& memory) {
    const Digits words{memory.at<Word>(to[0]), memory.at<Word>(to[1]), memory.at<Word>(to[2])};
    parallel_for(pixels, kGrain / (steps * channels), [&](i64 begin, i64 end) {
      for (i64 t = 0; t < steps; ++t)
        round_to_digits(memory.at<float>(from), t * pixels + begin, t * pixels + end, channels,
                        most, words);
    });
  });
  return digits;
}

Maps Plan::sum_steps(const Maps& currents) {
  expect(!currents.is_packed, "floats");
  if (currents.steps == 1) return currents;
  Maps result = currents;
  result.steps = 1;
  const i64 from = whole(currents), to = allocate(result);
  const i64 steps = currents.steps, length = result.pixels() * result.channels;
  steps_.push_back([=](const Memory& memory) {
    engine::sum_steps(memory.at<float>(from), steps, length, memory.at<float>(to));
  });
  return result;
}

}  // namespace uwk::engine
