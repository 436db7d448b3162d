// The instruction sets that the kernels are compiled for.
#pragma once

#include <vector>

namespace uwk {

// Those that this CPU can run, slowest first. Must agree with the flags in CMakeLists.txt.
inline std::vector<const char*> supported_isas() {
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

}  // namespace uwk
