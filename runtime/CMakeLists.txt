# The runtime is part of demi, and also a project of its own for machines that only run programs.
# It requires nothing but headers, and FlatBuffers' schema compiler or that compiler's output.
cmake_minimum_required(VERSION 3.25)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  file(STRINGS Version.txt version)
  project(demi-runtime VERSION ${version} LANGUAGES C CXX)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_STANDARD_REQUIRED ON)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  add_compile_options(-Wall -Wextra -Wno-unused-parameter)
  # GCC 12 sees overlapping and huge copies in every `"text" + string` (its bug 105329).
  add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-stringop-overflow>")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Version.txt)

# demi_require_headers(<target> <header> <find_package arguments>...): a header-only library, from
# its CMake package or else from a plain folder of headers.
function(demi_require_headers target header package)
  if(NOT TARGET ${target})
    find_package(${package} ${ARGN} QUIET CONFIG)
  endif()
  if(NOT TARGET ${target})
    string(TOUPPER DEMI_${package}_INCLUDE_DIR folder)
    find_path(${folder} ${header} REQUIRED)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${${folder}})
  endif()
endfunction()

# demi_precompile_format(<target> [<header>...]): most of a source's time goes on the format's
# generated header and the standard library.
function(demi_precompile_format target)
  target_precompile_headers(${target} PRIVATE <runtime/format/Program_generated.h>
    <algorithm> <chrono> <filesystem> <functional> <map> <span> <sstream> ${ARGN})
endfunction()

demi_require_headers(nlohmann_json::nlohmann_json nlohmann/json.hpp nlohmann_json 3)

add_subdirectory(format)
add_subdirectory(core)
add_subdirectory(ranks)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(data)
add_subdirectory(train)
add_subdirectory(cli)
add_subdirectory(session)
add_subdirectory(c)

foreach(target DemiCommands DemiData DemiRuntime DemiSession DemiTrain)
  demi_precompile_format(${target})
endforeach()
