# Plain CMake builds the C library alone. pip turns UWK_PYTHON on, for Python's modules.
cmake_minimum_required(VERSION 3.24)
file(STRINGS uwkernels/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+[.][0-9]+[.][0-9]+" version "${version_line}")
project(uwkernels VERSION ${version} LANGUAGES CXX)

if(MSVC OR WIN32)
  message(FATAL_ERROR "uwkernels needs GCC or Clang on a POSIX system; on Windows, use WSL")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "uwkernels needs GCC 11 or later, found ${CMAKE_CXX_COMPILER_VERSION}; "
                      "name another compiler in CXX")
endif()

option(UWK_PYTHON "Build Python's modules of kernels too" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# One translation unit for each target, so that large headers are compiled once.
option(CMAKE_UNITY_BUILD "Compile each target's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Without contraction, a neuron rounds as PyTorch does. Kernels ask for fma() by name.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-ffp-contract=off>")

set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512 avx512vbmi)
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512vbmi_flags ${avx512_flags} -mavx512vbmi -mavx512vnni)
endif()

# The engine and the kernels that csrc/cpu/core.h declares, which need nothing of Python's.
file(GLOB core_sources CONFIGURE_DEPENDS csrc/cpu/engine/*.cpp csrc/cpu/lookup/*.cpp)
foreach(name denoise depthwise_conv direct_conv encoder neuron spike_conv spike_plan spike_weights)
  list(APPEND core_sources ${PROJECT_SOURCE_DIR}/csrc/cpu/${name}.cpp)
endforeach()
foreach(isa IN LISTS isas)
  add_library(core_${isa} OBJECT ${core_sources})
  target_include_directories(core_${isa} PUBLIC csrc)
  target_compile_options(core_${isa} PUBLIC ${${isa}_flags})
  # Each copy gets a namespace of its own, so that one library can hold them all.
  target_compile_definitions(core_${isa} PUBLIC uwk=uwk_${isa})
endforeach()

include(cmake/library.cmake)
if(UWK_PYTHON)
  include(cmake/python.cmake)
endif()
