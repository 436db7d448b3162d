// How kernels receive tensors: as DLPack views, so that nothing here links libtorch.
// Python has already checked every argument and allocated every output.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <type_traits>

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

// The layout of DLPack's DLTensor.
struct DLTensor {
  void* data;
  std::int32_t device_type, device_id, ndim;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  i64 *shape, *strides;
  std::uint64_t byte_offset;
};

inline pybind11::handle to_dlpack;  // torch's exporter

inline void find_dlpack_exporter() {
  to_dlpack =
      pybind11::object(pybind11::module_::import("torch.utils.dlpack").attr("to_dlpack")).release();
}

}  // namespace uwk

template <typename T>
struct pybind11::detail::type_caster<uwk::View<T>> {
  PYBIND11_TYPE_CASTER(uwk::View<T>, const_name("torch.Tensor | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    owner = uwk::to_dlpack(source);
    auto* tensor = static_cast<uwk::DLTensor*>(PyCapsule_GetPointer(owner.ptr(), "dltensor"));
    if (!tensor) throw error_already_set();
    if (tensor->bits != 8 * sizeof(T)) return false;
    const auto address = reinterpret_cast<std::uintptr_t>(tensor->data) + tensor->byte_offset;
    if (address % sizeof(T))
      throw value_error("uwkernels: expected a tensor whose elements are aligned; clone it first");
    value = {reinterpret_cast<T*>(address), tensor->shape, tensor->strides, tensor->ndim};
    return true;
  }

  object owner;
};
