# Strict stand-ins for NVIDIA's libraries, under those libraries' names.
set(DEMI_STAND_IN_DIR ${CMAKE_CURRENT_BINARY_DIR}/lib CACHE INTERNAL "")
add_custom_target(stand-ins)

# demi_add_stand_in(<name> <version> <source>...): lib<name>.so.<version>.
function(demi_add_stand_in name version)
  set(target stand-in-${name})
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${DEMI_STAND_IN_DIR})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  # Queued work holds a library's code, so none may be unloaded.
  target_link_options(${target} PRIVATE LINKER:--no-undefined,-z,nodelete)
  target_link_libraries(${target} PUBLIC DemiCudaHeaders)
  if(NOT name STREQUAL "cuda")
    target_link_libraries(${target} PUBLIC stand-in-cuda)
  endif()
  add_dependencies(stand-ins ${target})
endfunction()

demi_add_stand_in(cuda 1
  StandIn.cpp
  driver/Context.cpp
  driver/Graph.cpp
  driver/Memory.cpp
  driver/Modules.cpp
  driver/Streams.cpp
  simulator/Grid.cpp
  simulator/Instrument.cpp
  simulator/KernelModule.cpp)
target_include_directories(stand-in-cuda SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(stand-in-cuda PRIVATE LLVM)
target_compile_options(stand-in-cuda PRIVATE -mf16c -fno-semantic-interposition)

demi_add_stand_in(cublasLt 13 blas/CublasLt.cpp blas/Product.cpp)

if(DEMI_NCCL_INCLUDE_DIR)
  demi_add_stand_in(nccl 2 nccl/Mailbox.cpp nccl/Nccl.cpp)
  target_include_directories(stand-in-nccl SYSTEM PUBLIC ${DEMI_NCCL_INCLUDE_DIR})
endif()

# The inner loops.
set_source_files_properties(blas/Product.cpp simulator/Grid.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-mavx2")

# What a test links to run programs on the stand-ins.
add_library(DemiStandIns STATIC Setting.cpp)
target_link_libraries(DemiStandIns PUBLIC stand-in-cuda)
target_compile_definitions(DemiStandIns
  PUBLIC DEMI_STAND_IN_DIR="${DEMI_STAND_IN_DIR}")
add_dependencies(DemiStandIns stand-ins)

if(TARGET DemiCudnnHeaders)
  add_subdirectory(dnn)
endif()
