# The C library, libuwdetect. Python's package holds it too.

# The system's headers come first. Failing those, pip has put them among the build's requirements.
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include
          NO_CMAKE_PATH CMAKE_FIND_ROOT_PATH_BOTH)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include
          CMAKE_FIND_ROOT_PATH_BOTH)
if(NOT JSON_INCLUDE_DIR)
  message(FATAL_ERROR "uwdetect needs the headers of nlohmann/json: install nlohmann-json3-dev, "
                      "or name their folder in JSON_INCLUDE_DIR")
endif()
# Through a link of its own, since a cross compiler must not see the rest of /usr/include.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/json)
file(CREATE_LINK ${JSON_INCLUDE_DIR}/nlohmann ${PROJECT_BINARY_DIR}/json/nlohmann SYMBOLIC)

file(GLOB detect_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/detect/*.cpp)
list(FILTER detect_sources EXCLUDE REGEX "network.cpp$")
add_library(detect OBJECT ${detect_sources})
target_include_directories(detect PRIVATE csrc csrc/detect/include)
target_include_directories(detect SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/json)

# Where several objects hold one of the standard library's templates, the linker keeps the first.
# So they go from the oldest instruction set to the newest.
set(library_objects $<TARGET_OBJECTS:detect>)
foreach(isa IN LISTS isas)
  add_library(network_${isa} OBJECT csrc/detect/network.cpp)
  target_link_libraries(network_${isa} PRIVATE core_${isa})
  list(APPEND library_objects $<TARGET_OBJECTS:core_${isa}> $<TARGET_OBJECTS:network_${isa}>)
endforeach()

find_package(Threads REQUIRED)
add_library(uwdetect SHARED)
set_target_properties(uwdetect PROPERTIES LINKER_LANGUAGE CXX)
target_sources(uwdetect PRIVATE ${library_objects})
target_link_libraries(uwdetect PRIVATE Threads::Threads)
target_link_options(uwdetect PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)

if(SKBUILD OR UWK_PYTHON)
  install(TARGETS uwdetect DESTINATION uwdetect/native)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/uwdetect)
set_target_properties(uwdetect PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
install(TARGETS uwdetect EXPORT uwdetect INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES csrc/detect/include/uwdetect.h TYPE INCLUDE)
install(EXPORT uwdetect NAMESPACE uwdetect:: FILE uwdetectConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(uwdetectConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/uwdetectConfigVersion.cmake DESTINATION ${package_folder})
