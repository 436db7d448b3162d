# Python's modules of kernels.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# One module for each instruction set, which adds the bindings and the other kernels to its core.
file(GLOB_RECURSE module_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/cpu/*.cpp)
list(REMOVE_ITEM module_sources ${core_sources})
foreach(isa IN LISTS isas)
  pybind11_add_module(_cpu_${isa} NO_EXTRAS ${module_sources})
  target_link_libraries(_cpu_${isa} PRIVATE core_${isa})
  target_compile_definitions(_cpu_${isa} PRIVATE UWK_MODULE=_cpu_${isa})
  install(TARGETS _cpu_${isa} DESTINATION uwkernels)
endforeach()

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
