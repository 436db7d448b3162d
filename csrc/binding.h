// From Python's tensors to views: through DLPack, so that nothing here links libtorch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <type_traits>

#include "view.h"

namespace uwk {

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
