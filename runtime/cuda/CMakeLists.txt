set(DEMI_CUDA AUTO CACHE STRING "Whether the runtime runs CUDA programs: AUTO, ON or OFF")
set_property(CACHE DEMI_CUDA PROPERTY STRINGS AUTO ON OFF)

# It needs no CUDA, so it is tested everywhere.
target_sources(DemiRuntime PRIVATE Dependencies.cpp)

if(NOT DEMI_CUDA)
  message(STATUS "CUDA is off, as DEMI_CUDA asks: this runtime will refuse CUDA programs")
  return()
endif()

# Only headers are needed: the driver and the libraries are loaded when a program is.
set(missing)
function(demi_find_cuda_header variable header)
  find_path(${variable} ${header}
    HINTS ${DEMI_CUDA_INCLUDE_DIR} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda ${CMAKE_PREFIX_PATH} ENV CONDA_PREFIX
    PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  if(NOT ${variable})
    set(missing ${missing} ${header} PARENT_SCOPE)
  endif()
endfunction()
demi_find_cuda_header(DEMI_CUDA_INCLUDE_DIR cuda.h)
demi_find_cuda_header(DEMI_CUDA_CRT_INCLUDE_DIR crt/host_defines.h)
demi_find_cuda_header(DEMI_CUBLAS_INCLUDE_DIR cublasLt.h)
demi_find_cuda_header(DEMI_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h)

set(problem)
if(missing)
  list(JOIN missing ", " missing)
  set(problem "these headers of the CUDA 13 toolkit were not found: ${missing}")
else()
  file(STRINGS ${DEMI_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
  if(NOT version)
    set(problem "${DEMI_CUDA_INCLUDE_DIR}/cuda.h is not that of CUDA 13")
  endif()
endif()
if(problem)
  if(NOT DEMI_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "DEMI_CUDA is on, but ${problem}. Set DEMI_CUDA_INCLUDE_DIR.")
  endif()
  message(STATUS "CUDA is off, so this runtime will refuse CUDA programs: ${problem}")
  return()
endif()
message(STATUS "CUDA is on, with the headers in ${DEMI_CUDA_INCLUDE_DIR}")

add_library(DemiCudaHeaders INTERFACE)
target_include_directories(DemiCudaHeaders SYSTEM INTERFACE
  ${DEMI_CUDA_INCLUDE_DIR}
  ${DEMI_CUDA_CRT_INCLUDE_DIR}
  ${DEMI_CUBLAS_INCLUDE_DIR}
  ${DEMI_NVTX_INCLUDE_DIR})

target_sources(DemiRuntime PRIVATE
  Arenas.cpp
  Blas.cpp
  Capture.cpp
  Collectives.cpp
  CudaBackend.cpp
  Device.cpp
  Driver.cpp
  KernelModule.cpp
  MatMul.cpp
  Movement.cpp
  Pipeline.cpp
  Replay.cpp
  SharedLibrary.cpp
  Tuner.cpp)
target_compile_definitions(DemiRuntime PRIVATE DEMI_HAS_CUDA_BACKEND)
target_link_libraries(DemiRuntime PRIVATE DemiCudaHeaders ${CMAKE_DL_LIBS})

demi_find_cuda_header(DEMI_NCCL_INCLUDE_DIR nccl.h)
if(DEMI_NCCL_INCLUDE_DIR)
  target_sources(DemiRuntime PRIVATE Nccl.cpp)
  find_package(Threads REQUIRED)
  target_link_libraries(DemiRuntime PRIVATE Threads::Threads)
  set_property(SOURCE Nccl.cpp TARGET_DIRECTORY DemiRuntime
    PROPERTY COMPILE_OPTIONS -isystem${DEMI_NCCL_INCLUDE_DIR})
  set_property(SOURCE Collectives.cpp TARGET_DIRECTORY DemiRuntime
    PROPERTY COMPILE_DEFINITIONS DEMI_HAS_NCCL)
else()
  message(STATUS "No nccl.h (DEMI_NCCL_INCLUDE_DIR): this runtime will refuse several GPUs")
endif()

# cuDNN's front end takes long to compile, and the sanitized tests do not reach it.
if(NOT DEMI_SANITIZE)
  add_subdirectory(dnn)
endif()
