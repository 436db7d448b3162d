// A plan's steps for neurons that are written as arithmetic, and for their loops over steps.
#include "cpu/engine/checks.h"

namespace uwk::engine {
namespace {

// Calls body(begin, end) on shares of each step's elements. Each thread gets the same pixels at
// every step, as in the layers, and so finds them in its own cache.
template <typename Body>
void for_each_share(i64 steps, i64 length, Body body) {
  parallel_for(ceil_div(length, kLanes), kGrain / kLanes / steps, [&](i64 begin, i64 end) {
    for (i64 t = 0; t < steps; ++t)
      body(t * length + begin * kLanes, t * length + std::min(end * kLanes, length));
  });
}

// Calls use(the function of two vectors that has this name). Each rounds as PyTorch's does.
template <typename Use>
void with_function(const std::string& name, Use use) {
  if (name == "add") return use([](Vec a, Vec b) { return a + b; });
  if (name == "sub") return use([](Vec a, Vec b) { return a - b; });
  if (name == "rsub") return use([](Vec a, Vec b) { return b - a; });
  if (name == "mul") return use([](Vec a, Vec b) { return a * b; });
  if (name == "div") return use([](Vec a, Vec b) { return a / b; });
  if (name == "gt") return use([](Vec a, Vec b) { return a > b ? splat(1) : Vec{}; });
  expect(name == "ge", "a known function");
  use([](Vec a, Vec b) { return a >= b ? splat(1) : Vec{}; });
}

}  // namespace

Maps Plan::pointwise(const std::string& name, const Maps& x, const std::optional<Maps>& other,
                     float number) {
  expect(!other || (other->shape() == x.shape() && other->is_packed == x.is_packed),
         "maps that are alike");
  expect(!x.is_packed || (other && name == "mul"), "floats, or a product of spikes");
  if (name == "levels") {
    expect(!other && 0 < number && number < 1e6 && number == i64(number), "a number of levels");
    return rounded(x, number);
  }
  Maps result = x;
  const i64 second = other ? whole(*other) : -1, first = whole(x), to = allocate(result);
  const i64 steps = x.steps, length = x.pixels() / steps * x.depth();
  const auto add_step = [&](auto function) {
    steps_.push_back([=](const Memory& memory) {
      const float *const a = memory.at<float>(first), *const b = memory.at<float>(second);
      float* const out = memory.at<float>(to);
      for_each_share(steps, length, [=](i64 begin, i64 end) {
        for (i64 i = begin; i < end; i += kLanes)
          store(out + i, function(load(a + i, end - i), b ? load(b + i, end - i) : splat(number)),
                end - i);
      });
    });
  };
  if (x.is_packed)
    add_step([](Vec a, Vec b) { return Vec(IntVec(a) & IntVec(b)); });
  else
    with_function(name, add_step);
  return result;
}

Maps Plan::unpack(const Maps& spikes) {
  expect(spikes.is_packed, "packed spikes");
  Maps result = maps_of(spikes.shape(), false);
  const i64 from = whole(spikes), to = allocate(result);
  const i64 steps = spikes.steps, pixels = spikes.pixels() / steps;
  steps_.push_back([=, channels = spikes.channels, words = spikes.depth()](const Memory& memory) {
    const Word* const bits = memory.at<Word>(from);
    float* const out = memory.at<float>(to);
    parallel_for(pixels, kGrain / (steps * channels), [=](i64 begin, i64 end) {
      for (i64 t = 0; t < steps; ++t)
        for (i64 pixel = t * pixels + begin; pixel < t * pixels + end; ++pixel)
          for (i64 c = 0; c < channels; c += kLanes)
            store(out + pixel * channels + c,
                  add_where(bits[pixel * words + c / 32] >> c % 32, Vec{}, splat(1)), channels - c);
    });
  });
  return result;
}

Maps Plan::select_step(const Maps& x, i64 step) {
  expect(0 <= step && step < x.steps, "a step that the maps have");
  Maps result = x;
  result.steps = 1;
  const i64 from = whole(x), to = allocate(result), length = result.pixels() * result.depth();
  steps_.push_back([=](const Memory& memory) {
    for_each_share(1, length, [&](i64 begin, i64 end) {
      std::memcpy(memory.at<Word>(to) + begin, memory.at<Word>(from) + step * length + begin,
                  4 * (end - begin));
    });
  });
  return result;
}

Maps Plan::stack_steps(const std::vector<Maps>& parts) {
  expect(!parts.empty(), "something to stack");
  std::vector<i64> from;
  for (const Maps& part : parts) {
    expect(
        part.steps == 1 && part.shape() == parts[0].shape() && part.is_packed == parts[0].is_packed,
        "single steps that are alike");
    from.push_back(whole(part));
  }
  keep_until_next_step(from);
  Maps result = parts[0];
  result.steps = parts.size();
  const i64 to = allocate(result), length = parts[0].pixels() * result.depth();
  steps_.push_back([=](const Memory& memory) {
    for_each_share(1, length, [&](i64 begin, i64 end) {
      for (std::size_t t = 0; t < from.size(); ++t)
        std::memcpy(memory.at<Word>(to) + t * length + begin, memory.at<Word>(from[t]) + begin,
                    4 * (end - begin));
    });
  });
  return result;
}

}  // namespace uwk::engine
