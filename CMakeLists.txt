cmake_minimum_required(VERSION 3.24)
project(uwkernels LANGUAGES CXX)

if(MSVC OR WIN32)
  message(FATAL_ERROR "uwkernels needs GCC or Clang on a POSIX system; on Windows, use WSL")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "uwkernels needs GCC 11 or later, found ${CMAKE_CXX_COMPILER_VERSION}; "
                      "name another compiler in CXX")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# One module per instruction set: the linker can then never hand an old CPU a new instruction.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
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
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_cpu_module(avx512 ${avx512_flags})
  add_cpu_module(avx512vbmi ${avx512_flags} -mavx512vbmi -mavx512vnni)
endif()

# Without nvcc, CuPy compiles the installed sources on first use.
install(FILES csrc/bits.h DESTINATION uwkernels/csrc)
install(FILES csrc/cuda/kernels.cuh DESTINATION uwkernels/csrc/cuda)
option(UWK_NVCC "Build the CUDA kernels if nvcc is found" ON)
if(UWK_NVCC)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(UWK_NVCC AND CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE nvcc_targets)
endif()
if(nvcc_targets MATCHES compute_90)  # an nvcc before 11.8 would fail the whole installation
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 87-real 90)  # newer GPUs compile the PTX of 90
  endif()
  enable_language(CUDA)
  pybind11_add_module(_cuda NO_EXTRAS csrc/cuda/module.cu)
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 UNITY_BUILD OFF)
  target_include_directories(_cuda PRIVATE csrc)
  install(TARGETS _cuda DESTINATION uwkernels)
endif()
