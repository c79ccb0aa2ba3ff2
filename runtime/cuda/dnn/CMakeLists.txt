demi_find_cuda_header(DEMI_CUDNN_INCLUDE_DIR cudnn_graph.h)
find_path(DEMI_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS ${PROJECT_SOURCE_DIR}/.env/cudnn-frontend/include ${DEMI_CUDNN_INCLUDE_DIR})

if(NOT DEMI_CUDNN_INCLUDE_DIR OR NOT DEMI_CUDNN_FRONTEND_INCLUDE_DIR)
  string(CONCAT needs
    "Convolutions and fused attention on CUDA need the headers of cuDNN 9 and cudnn-frontend "
    "(DEMI_CUDNN_INCLUDE_DIR and DEMI_CUDNN_FRONTEND_INCLUDE_DIR)")
  if(NOT DEMI_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${needs}")
  endif()
  message(STATUS "${needs}: this runtime will refuse programs that have them")
  return()
endif()

add_library(DemiCudnnHeaders INTERFACE)
target_include_directories(DemiCudnnHeaders SYSTEM INTERFACE ${DEMI_CUDNN_INCLUDE_DIR})
target_link_libraries(DemiCudnnHeaders INTERFACE DemiCudaHeaders)

# A target of its own, which waits for no other and shares no flags, so it is seldom rebuilt.
# It runs only while graphs are made, and optimising it would only slow the build.
add_library(DemiCudnnGraph STATIC Graph.cpp)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
target_include_directories(DemiCudnnGraph PRIVATE ${root})
target_include_directories(DemiCudnnGraph SYSTEM PRIVATE ${DEMI_CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_options(DemiCudnnGraph PRIVATE -O0)
target_link_libraries(DemiCudnnGraph PUBLIC DemiCudnnHeaders PRIVATE ${CMAKE_DL_LIBS})

target_sources(DemiRuntime PRIVATE Dnn.cpp Plans.cpp Problems.cpp)
target_compile_definitions(DemiRuntime PRIVATE DEMI_HAS_CUDNN)
target_link_libraries(DemiRuntime PRIVATE DemiCudnnGraph)
