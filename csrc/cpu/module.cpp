// The Python module of one instruction set. Kernel files add themselves with UWK_KERNEL.
#include "cpu/isas.h"
#include "cpu/kernel.h"

namespace uwk {

UWK_KERNEL(supported_isas);

void set_thread_pool(std::uintptr_t address) {
  thread_pool = reinterpret_cast<decltype(thread_pool)>(address);
}
UWK_KERNEL(set_thread_pool);

}  // namespace uwk

PYBIND11_MODULE(UWK_MODULE, module) {
  uwk::find_dlpack_exporter();
  for (const auto& define : uwk::registry) define(module);
}
