# Finds MLIR, and defines how the libraries that use it are built.

find_package(LLVM 21.1 REQUIRED CONFIG)
find_package(MLIR REQUIRED CONFIG)
find_package(LLD REQUIRED CONFIG)

# A program with the property DEMI_STATIC_LLVM brings archives in place of the shared libraries.
set(is_shared $<NOT:$<BOOL:$<TARGET_PROPERTY:DEMI_STATIC_LLVM>>>)
foreach(library lldCommon lldELF)
  get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM links REPLACE ^LLVM$ $<${is_shared}:LLVM>)
  set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
endforeach()

# What every target that includes MLIR shares. The precompiled header cuts the
# time of a small pass by a factor of five or more.
add_library(DemiMLIR INTERFACE)
target_include_directories(DemiMLIR INTERFACE ${PROJECT_SOURCE_DIR})
# Generated code is not ours to warn about.
target_include_directories(DemiMLIR SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR} ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(DemiMLIR INTERFACE $<${is_shared}:MLIR> $<${is_shared}:LLVM>)
# The compiler's own code is glue between MLIR and LLVM, where its time goes:
# more optimization would only lengthen the build.
target_compile_options(DemiMLIR INTERFACE $<$<CONFIG:Release>:-O1>)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(DemiPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(DemiPrecompiled PRIVATE DemiMLIR)
target_precompile_headers(DemiPrecompiled PRIVATE
  <llvm/ADT/MapVector.h>
  <llvm/ADT/SetVector.h>
  <llvm/ADT/StringSwitch.h>
  <llvm/ADT/TypeSwitch.h>
  <llvm/Support/FormatVariadic.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/IRMapping.h>
  <mlir/IR/Matchers.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>
  <mlir/Transforms/GreedyPatternRewriteDriver.h>)

# demi_add_library(<name> <source>...): a static library that includes MLIR.
function(demi_add_library name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC DemiMLIR)
  target_precompile_headers(${name} REUSE_FROM DemiPrecompiled)
  # Sources wait for the generated headers, and not for other libraries.
  set_target_properties(${name} PROPERTIES OPTIMIZE_DEPENDENCIES ON)
endfunction()

# demi_tablegen(<target> <input.td> <output> <flag>...): one generated file.
function(demi_tablegen target input output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} -o ${path} -d ${path}.d
            --write-if-changed
    DEPENDS ${input}
    DEPFILE ${path}.d)
  target_sources(${target} PRIVATE ${path})
endfunction()
