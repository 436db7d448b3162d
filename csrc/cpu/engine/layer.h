// A fused layer's constants, which all the plans of a model share.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "cpu/core.h"
#include "cpu/lookup/convolution.h"

namespace uwk::engine {

// A view that holds its own sizes and strides. Its data stays its owner's.
template <typename T>
class Held {
 public:
  Held() = default;
  Held(View<T> view) : data_(view.data), ndim_(view.ndim) {
    if (ndim_ > kMostDimensions) throw std::invalid_argument("engine: too many dimensions");
    std::copy_n(view.size, ndim_, size_);
    std::copy_n(view.stride, ndim_, stride_);
  }
  // A dense one.
  Held(T* data, std::initializer_list<i64> sizes) : data_(data), ndim_(sizes.size()) {
    std::copy(sizes.begin(), sizes.end(), size_);
    for (i64 dim = ndim_ - 1, stride = 1; dim >= 0; stride *= size_[dim--]) stride_[dim] = stride;
  }

  // With its first dimension, if that has one entry, repeated so many times.
  Held repeated(i64 count) const {
    Held longer = *this;
    if (ndim_ && size_[0] == 1) longer.size_[0] = count, longer.stride_[0] = 0;
    return longer;
  }

  operator View<T>() const { return {data_, size_, stride_, ndim_}; }
  explicit operator bool() const { return data_ != nullptr; }
  T* data() const { return data_; }
  i64 size(int dim) const { return dim < ndim_ ? size_[dim] : 0; }

 private:
  static constexpr int kMostDimensions = 5;
  T* data_ = nullptr;
  int ndim_ = 0;
  i64 size_[kMostDimensions] = {}, stride_[kMostDimensions] = {};
};

// A convolution's weights, in the order of each kernel that can add them.
class Weights {
 public:
  // One of `floats` and `integers` is given, as the layer's kernel reads them.
  // `plain` is the integers in PyTorch's order, with `plain_shape`, or absent for no lookups.
  Weights(conv::GeometryValues shape, In floats, View<const std::int8_t> integers,
          conv::GeometryValues plain_shape, View<const std::int8_t> plain)
      : shape(shape),
        floats(floats),
        integers(integers),
        plain_shape_(conv::Geometry::from(plain_shape)),
        plain_(plain.data) {}

  const conv::GeometryValues shape;
  const Held<const float> floats;
  const Held<const std::int8_t> integers;

  // The lookup convolution for such an input, if it would be faster than adding rows.
  std::optional<lookup::Convolution> plan_lookups(i64 steps, i64 images, i64 height, i64 width,
                                                  i64 digits, i64 threads, bool always) {
    if (!plain_) return {};
    const conv::Geometry& g = plain_shape_;
    const lookup::Layout layout(g, images, height, width);
    const double cycles = lookup::Convolution::cycles({plain_, g, 0}, g, layout, steps);
    const double sums = double(steps) * images * g.out_h(height) * g.out_w(width) * g.out_channels;
    // Rows pass through memory once more for each digit.
    const double by_rows = sums * cycles_by_rows() * (digits > 1 ? 1.5 : 1);
    if (cycles > (always ? 1e29 : by_rows)) return {};
    std::call_once(has_tiles_, [&] { tiles_ = lookup::make_tiles(plain_, g); });
    return lookup::Convolution(tiles_, g, layout, steps, digits, threads);
  }

 private:
  // For one sum, as measured on Zen 5 at 20% firing. Narrow rows are slow.
  double cycles_by_rows() const {
    const auto g = conv::Geometry::from(shape);
    if (g.is_depthwise()) return (g.taps() + 8.) / kLanes;
    return g.patch_bits() * (1 + 40. / g.group_out()) / (64 + 8 * kLanes) + 2. / kLanes;
  }

  conv::Geometry plain_shape_;
  const std::int8_t* plain_;
  std::once_flag has_tiles_;
  std::vector<lookup::Tile> tiles_;
};

// `convolve(x) * scale + shift + shortcut`, and then perhaps a neuron.
struct Layer {
  std::shared_ptr<Weights> weights;  // null for a neuron on its own
  Held<const float> scale, shift;    // [1 or T, C]
  std::optional<RuleValues> rule;
  Held<const float> thresholds;  // [C]
};

}  // namespace uwk::engine
