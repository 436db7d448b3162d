// Views that the engine can keep.
#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>

#include "view.h"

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
  Held(T* data, std::initializer_list<i64> sizes) : Held(data, std::span(sizes)) {}
  Held(T* data, std::span<const i64> sizes) : data_(data), ndim_(sizes.size()) {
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

}  // namespace uwk::engine
