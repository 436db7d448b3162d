// How kernels see tensors. Their caller has checked every argument and allocated every output.
#pragma once

#include <cstdint>

namespace uwk {

using i64 = std::int64_t;

// A borrowed tensor. Strides count elements. Python's None arrives as a view that is false.
template <typename T>
struct View {
  T* data = nullptr;
  const i64* size = nullptr;
  const i64* stride = nullptr;
  int ndim = 0;

  explicit operator bool() const { return data != nullptr; }

  // The address of the element at these leading indices.
  template <typename... Index>
  T* at(Index... index) const {
    i64 offset = 0;
    int dim = 0;
    ((offset += i64(index) * stride[dim++]), ...);
    return data + offset;
  }

  i64 numel() const {
    i64 count = 1;
    for (int dim = 0; dim < ndim; ++dim) count *= size[dim];
    return count;
  }
};

}  // namespace uwk
