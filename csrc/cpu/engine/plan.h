// A run of spiking steps, planned once for a size and then run in one call.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "cpu/engine/arena.h"
#include "cpu/engine/layer.h"
#include "cpu/engine/moving.h"

namespace uwk::engine {

using Shape = std::array<i64, 5>;  // [T, N, C, H, W]

constexpr i64 kMostLevels = 127;  // so that two products with int8 weights fit in 16 bits

// A value of the plan: channels-last floats or packed spikes. Its channels may lie in several
// buffers, or in part of one, so that splits and joins move nothing.
struct Maps {
  struct Piece {
    i64 buffer, buffer_channels, first, channels;
    i64 most = 0;  // if not 0, it stands for round(clamp(its floats, 0, most)), which is put off

    auto operator<=>(const Piece&) const = default;
  };

  i64 steps, images, channels, height, width;
  bool is_packed;
  std::vector<Piece> pieces = {};

  Shape shape() const { return {steps, images, channels, height, width}; }
  bool is_one_buffer() const {
    return pieces.size() == 1 && pieces[0].buffer_channels == channels && !pieces[0].most;
  }
  i64 pixels() const { return steps * images * height * width; }
  i64 depth() const { return is_packed ? ceil_div(channels, 32) : channels; }  // words or floats
};

// Add the inputs, the steps and the outputs; call `finish`; then `run` in any number of threads.
// Whatever does not fit together is an `invalid_argument`.
class Plan {
 public:
  // With `always_look_up`, integer layers use lookups even where rows would be faster.
  Plan(i64 threads, bool always_look_up) : threads_(threads), always_look_up_(always_look_up) {}

  Maps input(Shape shape, bool is_packed);
  // A layer on the next input, an image with any strides. With a neuron, one step may drive
  // `steps`.
  Maps encode(const Layer& layer, Shape shape, Shape strides, i64 steps);

  // Of spikes, or of the binary digits of small whole numbers.
  Maps convolve(const Layer& layer, const std::vector<Maps>& digits,
                const std::optional<Maps>& shortcut);
  // Of round(clamp(x, 0, most)), densely: in bytes, or depthwise.
  Maps multiply(const Layer& layer, const Maps& x, i64 most, const std::optional<Maps>& shortcut);
  Maps fire(const Layer& layer, const Maps& x, const std::optional<Maps>& shortcut, i64 steps);
  // The same as floats, for any neuron.
  Maps fire_floats(const RuleValues& rule, const Maps& x);
  // A function of `x` and `other`, or else of `x` and the number. Spikes can only be multiplied.
  Maps pointwise(const std::string& name, const Maps& x, const std::optional<Maps>& other,
                 float number);
  Maps unpack(const Maps& spikes);
  Maps select_step(const Maps& x, i64 step);
  Maps stack_steps(const std::vector<Maps>& parts);
  Maps denoise(const Maps& spikes);
  Maps max_pool(const Maps& x, i64 size, i64 stride, i64 padding);
  Maps upsample(const Maps& x, i64 factor);
  // The binary digits of round(clamp(x, 0, most)), the lowest first.
  std::vector<Maps> digits(const Maps& x, i64 most);
  Maps sum_steps(const Maps& currents);
  Maps regroup(const Maps& x, Shape shape) const;
  std::vector<Maps> split(const Maps& x, const std::vector<i64>& sizes) const;
  Maps join(const std::vector<Maps>& parts) const;

  // Makes `x` the next output. Only floats can have their channels first.
  void output(const Maps& x, bool channels_first);
  // Returns the bytes that a run works in.
  i64 finish() { return arena_bytes_ = lay_out(buffers_); }

  // The addresses of the inputs and outputs, in the order in which they were added.
  void run(const std::vector<std::uintptr_t>& externals) const;

 private:
  // Where the buffers are, in one run.
  struct Memory {
    const std::vector<Buffer>& buffers;
    const std::vector<std::uintptr_t>& externals;
    char* arena;

    template <typename T>
    T* at(i64 index) const {
      if (index < 0) return nullptr;
      const Buffer& buffer = buffers[index];
      return buffer.external < 0 ? reinterpret_cast<T*>(arena + buffer.offset)
                                 : reinterpret_cast<T*>(externals[buffer.external]);
    }
  };

  // Gives `x` a buffer of its own, which the next step writes.
  i64 allocate(Maps& x);
  // The one buffer that holds all of `x` and nothing else, for the next step to read.
  i64 whole(const Maps& x);
  i64 shortcut_buffer(const std::optional<Maps>& shortcut, const Maps& like);
  // For a step with several operands, of which `whole` may have copied any. -1 stands for none.
  void keep_until_next_step(const std::vector<i64>& buffers);
  void note_reads(const Maps& x);
  void add_copy(const Maps& x, i64 to);
  Maps convolve_digit_by_digit(const Layer& layer, const std::vector<Maps>& digits,
                               const std::optional<Maps>& shortcut);
  void add_lookups(const Layer& layer, lookup::Convolution lookups, std::vector<Maps> digits,
                   i64 shortcut, Maps& result);

  // Whole numbers, of which each word of a buffer holds four channels.
  struct Bytes {
    i64 buffer, first_word, pixel_words;
  };
  static Maps rounded(Maps x, i64 most);
  static Maps unrounded(Maps x, i64 most);  // for a reader that rounds up to `most` itself
  Bytes bytes_of(const Maps& levels);
  // The buffer in which the step that makes a piece can leave its levels; or -1.
  i64 rounded_copy(const Maps::Piece& piece, i64 pixels);
  Maps multiply_image(const Layer& layer, const Maps& image, Shape strides);
  static dense::Currents currents_for(const Memory& memory, i64 buffer, const Maps& like,
                                      i64 shortcut, const Held<const float>& scale,
                                      const Held<const float>& shift);

  i64 threads_;
  bool always_look_up_;
  i64 externals_ = 0, arena_bytes_ = 0;
  std::vector<Buffer> buffers_;
  std::map<std::vector<Maps::Piece>, i64> gathered_, gathered_bytes_;  // so that each is made once
  std::vector<std::function<void(const Memory&)>> steps_;
};

}  // namespace uwk::engine
