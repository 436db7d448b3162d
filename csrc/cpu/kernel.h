// Offering a kernel to Python. The files that core.h declares do without this.
#pragma once

#include <functional>
#include <vector>

#include "binding.h"
#include "cpu/parallel.h"

namespace uwk {

inline std::vector<std::function<void(pybind11::module_&)>> registry;

// Offers a function to Python under its own name. It runs without the GIL.
#define UWK_KERNEL(name)                                                                \
  [[maybe_unused]] static const auto& name##_entry =                                    \
      ::uwk::registry.emplace_back([](pybind11::module_& module) {                      \
        module.def(#name, &name, pybind11::call_guard<pybind11::gil_scoped_release>()); \
      })

}  // namespace uwk
