cmake_minimum_required(VERSION 3.24)
project(uwdetect_tests LANGUAGES C CXX)

find_package(uwdetect REQUIRED)
add_subdirectory(../../examples/c example)
add_executable(api api.cpp)
target_compile_features(api PRIVATE cxx_std_17)
target_link_libraries(api PRIVATE uwdetect::uwdetect)
