// Offering a kernel to Python. The files that core.h declares do without this.
#pragma once

#include <functional>
#include <vector>

#include "binding.h"
#include "cpu/core.h"

// Digits come as one tensor of words. If that has six dimensions, the first is the digits'.
template <>
struct pybind11::detail::type_caster<uwk::conv::Digits> {
  PYBIND11_TYPE_CASTER(uwk::conv::Digits, const_name("torch.Tensor"));

  bool load(handle source, bool convert) {
    if (!words.load(source, convert)) return false;
    const auto all = cast_op<uwk::View<const uwk::Word>>(words);
    const auto digit = [&](int place) {
      return place < all.size[0] ? decltype(all){all.at(place), all.size + 1, all.stride + 1, 5}
                                 : decltype(all){};
    };
    value =
        all.ndim == 6 ? uwk::conv::Digits{digit(0), digit(1), digit(2)} : uwk::conv::Digits{all};
    return true;
  }

  make_caster<uwk::View<const uwk::Word>> words;
};

namespace uwk {

inline std::vector<std::function<void(pybind11::module_&)>> registry;

// Offers a function to Python, as one of those called `name`. It runs without the GIL.
#define UWK_KERNEL_AS(name, which, function)                                               \
  [[maybe_unused]] static const auto& name##_##which =                                     \
      ::uwk::registry.emplace_back([](pybind11::module_& module) {                         \
        module.def(#name, function, pybind11::call_guard<pybind11::gil_scoped_release>()); \
      })
#define UWK_KERNEL(name) UWK_KERNEL_AS(name, entry, &name)

}  // namespace uwk
