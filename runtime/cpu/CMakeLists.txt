find_package(dnnl 3 CONFIG QUIET GLOBAL)
# oneDNN's threads are libgomp's, whichever compiler builds the runtime.
find_library(DEMI_GOMP NAMES gomp libgomp.so.1 HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})

if(NOT dnnl_FOUND OR NOT DNNL_CPU_THREADING_RUNTIME STREQUAL "OMP" OR NOT DEMI_GOMP)
  set(needs "The CPU back end needs libgomp and an OpenMP build of oneDNN 3")
  if(NOT PROJECT_NAME STREQUAL "demi-runtime")
    message(FATAL_ERROR "${needs}")
  endif()
  message(STATUS "${needs}: this runtime will refuse CPU programs")
  return()
endif()

target_sources(DemiRuntime PRIVATE
  BatchLastConvolution.cpp
  Convolution.cpp
  CpuBackend.cpp
  Exchanges.cpp
  KernelLibrary.cpp
  KernelRun.cpp
  MatMul.cpp
  Movement.cpp
  PackedWeights.cpp
  PaddedConvolution.cpp
  Pages.cpp
  PatchConvolution.cpp
  Pool.cpp
  Product.cpp
  Relayout.cpp
  Sequence.cpp
  Tables.cpp
  Threads.cpp
  WeightBlocking.cpp)
target_compile_definitions(DemiRuntime PRIVATE DEMI_HAS_CPU_BACKEND)
target_link_libraries(DemiRuntime PRIVATE DNNL::dnnl ${DEMI_GOMP} ${CMAKE_DL_LIBS})

add_subdirectory(attention)
