cmake_minimum_required(VERSION 3.24)
project(detect LANGUAGES C)

find_package(uwdetect REQUIRED)
add_executable(detect detect.c)
target_link_libraries(detect PRIVATE uwdetect::uwdetect)
