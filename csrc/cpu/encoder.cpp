// A network's first layer: a dense convolution of few channels, whose currents fire at once.
// Pixels go across the lanes, so that few output channels cost nothing extra.
#include "cpu/axis.h"
#include "cpu/core.h"
#include "cpu/scratch.h"

namespace uwk::dense {
namespace {

// A tile of so many outputs and vectors of pixels fills the registers.
constexpr int kOutputs = kLanes == 16 ? 8 : 4, kColumns = 3, kTile = kOutputs * kColumns;

struct Encoder {
  In x, weights, scale, shift;
  Firing firing;
  View<Word> out;
  conv::Geometry shape;
  Axis down, across;
  i64 strip_rows;  // of the output, in one task
};

// One thread's work on strips of rows.
class Strips {
 public:
  explicit Strips(const Encoder& encoder)
      : e_(encoder),
        steps_(e_.out.size[0]),
        frames_(e_.x.size[0]),
        pitch_(e_.across.period),
        capacity_(ceil_div(e_.strip_rows * pitch_, kColumns * kLanes) * kColumns * kLanes),
        plane_(capacity_ + e_.down.reach * pitch_ + e_.across.reach),
        frame_(e_.shape.in_channels * e_.down.phases.size() * e_.across.phases.size() * plane_) {
    const i64 sums = frames_ * kTile * kLanes, bits = steps_ * capacity_;
    const i64 potentials = e_.firing.carried ? 32 * capacity_ : 0;
    sums_ = scratch(sums + bits + potentials + frames_ * frame_);
    bits_ = reinterpret_cast<IntVec*>(sums_ + sums);
    potentials_ = sums_ + sums + bits;
    planes_ = potentials_ + potentials;
    std::fill_n(potentials_, potentials + frames_ * frame_, 0.f);
    for (i64 ky = 0; ky < e_.shape.kernel_h; ++ky)
      for (i64 kx = 0; kx < e_.shape.kernel_w; ++kx)
        for (i64 c = 0; c < e_.shape.in_channels; ++c)
          taps_.push_back({plane_at(c, e_.down.phase_of(ky), e_.across.phase_of(kx)) +
                               e_.down.distance_of(ky) * pitch_ + e_.across.distance_of(kx),
                           e_.weights.at(ky, 0, kx * e_.shape.in_channels + c)});
  }

  void run(i64 image, i64 top) {
    const i64 rows = std::min(e_.strip_rows, e_.down.outputs - top), width = e_.across.outputs;
    const i64 first_pixel = (image * e_.down.outputs + top) * width;
    const View<float> carried = e_.firing.carried;
    copy_input(image, top, rows);
    for (i64 first = 0; first < e_.shape.out_channels; first += 32) {
      const i64 channels = std::min<i64>(32, e_.shape.out_channels - first);
      std::fill_n(bits_, steps_ * capacity_ / kLanes, IntVec{});
      for (i64 y = 0; carried && y < rows; ++y)
        scatter_columns(carried.at(first_pixel + y * width) + first, carried.stride[0], width,
                        channels, [&](i64 c) { return potentials_ + c * capacity_ + y * pitch_; });

      for (i64 position = 0; position < rows * pitch_; position += kColumns * kLanes)
        for (i64 channel = first; channel < first + channels; channel += kOutputs) {
          for (i64 frame = 0; frame < frames_; ++frame) multiply(frame, channel, position);
          if (e_.firing.cell.is_plain())  // apart, so that the usual case tests nothing
            fire(e_.firing.cell.as_plain(), channel, position);
          else
            fire(e_.firing.cell, channel, position);
        }

      for (i64 y = 0; y < rows; ++y) {
        for (i64 t = 0; t < steps_; ++t)
          write_words(t * capacity_ + y * pitch_, e_.out.at(t, image, top + y) + first / 32);
        if (carried)
          scatter_columns(potentials_ + y * pitch_, capacity_, channels, width,
                          [&](i64 x) { return carried.at(first_pixel + y * width + x) + first; });
      }
    }
  }

 private:
  struct Tap {
    i64 offset;  // within a frame's planes
    const float* weights;
  };

  i64 plane_at(i64 channel, i64 phase_y, i64 phase_x) const {
    const i64 phase = phase_y * e_.across.phases.size() + phase_x;
    return (phase * e_.shape.in_channels + channel) * plane_;
  }

  // The columns of padding are never written, and so stay 0.
  void copy_input(i64 image, i64 top, i64 rows) const {
    const Axis &down = e_.down, &across = e_.across;
    const i64 hop = across.stride * e_.x.stride[3];
    for (i64 frame = 0; frame < frames_; ++frame)
      for (i64 phase_y = 0; phase_y < i64(down.phases.size()); ++phase_y)
        for (i64 row = 0; row < rows + down.reach; ++row)
          for (i64 phase_x = 0; phase_x < i64(across.phases.size()); ++phase_x) {
            const i64 y = down.input_at(top + row, phase_y), begin = across.position_of(0, phase_x);
            const i64 count = across.position_of(across.size, phase_x) - begin;
            for (i64 c = 0; c < e_.shape.in_channels && count > 0; ++c) {
              float* const to =
                  planes_ + frame * frame_ + plane_at(c, phase_y, phase_x) + row * pitch_ + begin;
              if (y < 0 || y >= down.size) {
                std::fill_n(to, count, 0.f);
                continue;
              }
              const float* const from =
                  e_.x.at(frame, image, y, across.input_at(begin, phase_x), c);
              if (hop == 1)
                std::copy_n(from, count, to);
              else
                for (i64 i = 0; i < count; ++i) to[i] = from[i * hop];
            }
          }
  }

  __attribute__((noinline)) void multiply(i64 frame, i64 channel, i64 position) const {
    const float* const pixels = planes_ + frame * frame_ + position;
    const i64 column = channel / 16 * e_.weights.stride[1] + channel % 16;
    Vec sums[kTile];
    UWK_UNROLL
    for (int i = 0; i < kTile; ++i) sums[i] = Vec{};
    for (const auto [offset, weights] : taps_) {
      UWK_UNROLL
      for (int i = 0; i < kTile; ++i)
        sums[i] = fma(load(pixels + offset + i % kColumns * kLanes),
                      splat(weights[column + i / kColumns]), sums[i]);
    }
    float* const to = sums_ + frame * kTile * kLanes;
    UWK_UNROLL
    for (int i = 0; i < kTile; ++i) store(to + i * kLanes, sums[i]);
  }

  // Two outputs at a time, so that enough potentials are in flight.
  UWK_INLINE void fire(const Neuron cell, i64 first, i64 position) const {
    constexpr int kPair = 2 * kColumns;
    const In thresholds = e_.firing.thresholds, scale = e_.scale, shift = e_.shift;
    const i64 last = e_.shape.out_channels - 1, steps = steps_, capacity = capacity_;
    const i64 frame_stride = frames_ > 1 ? kTile * kLanes : 0;
    const bool is_carried = bool(e_.firing.carried);
    for (i64 channel = first; channel < first + kOutputs && channel <= last; channel += 2) {
      const i64 other = channel < last;  // else the second of the pair is left unused
      const int bit[2] = {int(1u << channel % 32), int(unsigned(other) << (channel + 1) % 32)};
      const Vec level[2] = {splat(thresholds ? thresholds.data[channel] : cell.threshold),
                            splat(thresholds ? thresholds.data[channel + other] : cell.threshold)};
      const auto kept = [&](int i) {
        return potentials_ + (channel % 32 + i / kColumns) * capacity + position +
               i % kColumns * kLanes;
      };
      Vec v[kPair], currents[kPair] = {};
      UWK_UNROLL
      for (int i = 0; i < kPair; ++i) v[i] = is_carried ? load(kept(i)) : splat(cell.rest);
      const float* sums = sums_ + (channel - first) * kColumns * kLanes;
      const float *scales = scale.data + channel, *shifts = shift.data + channel;
      const i64 scale_stride = scale.stride[0], shift_stride = shift.stride[0];
      const bool is_steady = !frame_stride && !scale_stride && !shift_stride;
      IntVec* to = bits_ + position / kLanes;
      for (i64 t = 0; t < steps; ++t) {
        IntVec bits[kColumns];
        UWK_UNROLL
        for (int i = 0; i < kColumns; ++i) bits[i] = to[i];
        if (t == 0 || !is_steady) {
          UWK_UNROLL
          for (int i = 0; i < kPair; ++i) {
            const i64 o = i / kColumns * other;
            currents[i] = load(sums + i * kLanes) * scales[o] + shifts[o];
          }
        }
        UWK_UNROLL
        for (int i = 0; i < kPair; ++i) {
          const int o = i / kColumns, c = i % kColumns;
          bits[c] = cell.fire(v[i], currents[i], level[o]) >= level[o] ? bits[c] | bit[o] : bits[c];
        }
        UWK_UNROLL
        for (int i = 0; i < kColumns; ++i) to[i] = bits[i];
        sums += frame_stride, scales += scale_stride, shifts += shift_stride;
        to += capacity / kLanes;
      }
      if (is_carried) {
        UWK_UNROLL
        for (int i = 0; i < kPair; ++i) store(kept(i), v[i]);
      }
    }
  }

  void write_words(i64 start, Word* to) const {
    const Word* const from = reinterpret_cast<const Word*>(bits_) + start;
    const i64 words = e_.out.size[4], width = e_.across.outputs;
    if (words == 1)
      std::copy_n(from, width, to);
    else
      for (i64 x = 0; x < width; ++x) to[x * words] = from[x];
  }

  const Encoder& e_;
  const i64 steps_, frames_, pitch_;
  const i64 capacity_, plane_, frame_;  // positions in a strip; floats in a plane, and in a frame
  float* sums_;                         // [frames, a tile's vectors]
  IntVec* bits_;                        // [T, positions]
  float* potentials_;                   // [32 channels, positions], if they are carried
  float* planes_;                       // [frames, phases, C, positions]
  std::pmr::vector<Tap> taps_{recycled()};
};

}  // namespace

// `x` is [1 or T, N, H, W, C], with any strides. `out` is contiguous: [T, N, H, W, words].
// `weights` is [kh, out / 16, kw * C, 16]. `scale` and `shift` are [T, outputs].
void encode(In x, In weights, conv::GeometryValues geometry, In scale, In shift, RuleValues rule,
            In thresholds, View<float> carried, View<Word> out) {
  constexpr i64 kStripPixels = 1280;
  const auto g = conv::Geometry::from(geometry);
  const i64 height = out.size[2], width = out.size[3];
  const i64 rows = ceil_div(height, 2 * ceil_div(height * width, 2 * kStripPixels));
  const Encoder encoder{.x = x,
                        .weights = weights,
                        .scale = scale,
                        .shift = shift,
                        .firing = {Neuron(rule), thresholds, carried},
                        .out = out,
                        .shape = g,
                        .down = Axis(x.size[2], height, g.kernel_h, g.stride_h, g.pad_h, 1),
                        .across = Axis(x.size[3], width, g.kernel_w, g.stride_w, g.pad_w, 1),
                        .strip_rows = rows};
  const i64 strips = ceil_div(height, rows);
  parallel_for(out.size[1] * strips, 1, [&](i64 begin, i64 end) {
    Strips worker(encoder);
    for (i64 task = begin; task < end; ++task) worker.run(task / strips, task % strips * rows);
  });
}

}  // namespace uwk::dense
