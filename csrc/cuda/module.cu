// The Python module that nvcc builds: it launches the kernels of kernels.cuh by name.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/kernels.cuh"

namespace uwk {

#define UWK_ENTRY(name) {#name, reinterpret_cast<const void*>(name)}
#define UWK_ENTRIES(bytes)                                                                      \
  UWK_ENTRY(pack_rows_##bytes), UWK_ENTRY(unpack_rows_##bytes), UWK_ENTRY(pack_planes_##bytes), \
      UWK_ENTRY(unpack_planes_##bytes), UWK_ENTRY(pack_any_##bytes), UWK_ENTRY(unpack_any_##bytes)

const std::unordered_map<std::string, const void*> kKernels = {
    UWK_ENTRIES(1), UWK_ENTRIES(2),       UWK_ENTRIES(4),
    UWK_ENTRIES(8), UWK_ENTRY(denoise_1), UWK_ENTRY(denoise_2)};

void launch(const std::string& name, std::array<unsigned, 3> grid, std::array<unsigned, 2> block,
            std::uintptr_t stream, std::vector<i64> arguments) {
  std::vector<void*> addresses;
  for (i64& argument : arguments) addresses.push_back(&argument);
  const cudaError_t status =
      cudaLaunchKernel(kKernels.at(name), dim3(grid[0], grid[1], grid[2]), dim3(block[0], block[1]),
                       addresses.data(), 0, reinterpret_cast<cudaStream_t>(stream));
  if (status != cudaSuccess)
    throw std::runtime_error("uwkernels: launching " + name + ": " + cudaGetErrorString(status));
}

}  // namespace uwk

PYBIND11_MODULE(_cuda, module) { module.def("launch", &uwk::launch); }
