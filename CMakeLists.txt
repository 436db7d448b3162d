cmake_minimum_required(VERSION 3.24)
project(uwkernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# One module per instruction set: the linker can then never hand an old CPU a new instruction.
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
function(add_cpu_module isa)
  pybind11_add_module(_cpu_${isa} NO_EXTRAS ${cpu_sources})
  target_include_directories(_cpu_${isa} PRIVATE csrc)
  target_compile_definitions(_cpu_${isa} PRIVATE UWK_MODULE=_cpu_${isa})
  # Without contraction, a neuron rounds as PyTorch does. Kernels ask for fma() by name.
  target_compile_options(_cpu_${isa} PRIVATE -Wall -ffp-contract=off ${ARGN})
  install(TARGETS _cpu_${isa} DESTINATION uwkernels)
endfunction()

add_cpu_module(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  add_cpu_module(avx2 ${avx2_flags})
  add_cpu_module(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
