// The Python module of one instruction set. Kernel files add themselves with UWK_KERNEL.
#include "cpu/kernel.h"

namespace uwk {

// Slowest first. Must agree with the flags in CMakeLists.txt.
std::vector<const char*> supported_isas() {
  std::vector<const char*> isas = {"baseline"};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return isas;
  isas.push_back("avx2");
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl"))
    return isas;
  isas.push_back("avx512");
  if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vnni"))
    isas.push_back("avx512vbmi");
#endif
  return isas;
}
UWK_KERNEL(supported_isas);

void set_thread_pool(std::uintptr_t address) {
  torch_parallel_for = reinterpret_cast<decltype(torch_parallel_for)>(address);
}
UWK_KERNEL(set_thread_pool);

}  // namespace uwk

PYBIND11_MODULE(UWK_MODULE, module) {
  uwk::find_dlpack_exporter();
  for (const auto& define : uwk::registry) define(module);
}
