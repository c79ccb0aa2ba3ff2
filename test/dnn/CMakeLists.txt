find_package(Catch2 3 REQUIRED CONFIG)

add_library(DemiDnnCases STATIC Cases.cpp Planner.cpp)
target_link_libraries(DemiDnnCases PUBLIC DemiRuntime DemiCudnnHeaders)
target_compile_options(DemiDnnCases PUBLIC -O0)

add_executable(demi-plan-cudnn PlanCudnn.cpp)
add_executable(demi-check-cudnn CheckCudnn.cpp Definitions.cpp)
demi_add_unit_test(dnn-operator-test OperatorTest.cpp)
foreach(target demi-plan-cudnn demi-check-cudnn dnn-operator-test)
  target_link_libraries(${target} PRIVATE DemiDnnCases)
endforeach()

target_link_libraries(dnn-operator-test PRIVATE DemiStandIns)
add_dependencies(demi-check-cudnn stand-ins)
add_test(NAME dnn-numbers COMMAND demi-check-cudnn)
set_tests_properties(dnn-numbers dnn-operator-test PROPERTIES
  ENVIRONMENT DEMI_CUDA_LIBRARY_PATH=${DEMI_STAND_IN_DIR})

add_test(NAME dnn-too-old COMMAND demi-check-cudnn)
set_tests_properties(dnn-too-old PROPERTIES
  ENVIRONMENT "DEMI_CUDA_LIBRARY_PATH=${DEMI_STAND_IN_DIR};DEMI_STAND_IN_CUDNN=91400"
  PASS_REGULAR_EXPRESSION "is cuDNN 9.14, which is too old\nnote: install cuDNN 9.16")

# Real cuDNN compiles attention only where there is a real driver library, device or not.
find_library(DEMI_CUDNN_LIBRARY libcudnn.so.9 HINTS ${DEMI_CUDNN_INCLUDE_DIR}/../lib)
find_library(DEMI_CUDA_DRIVER libcuda.so.1
  HINTS ${DEMI_CUDA_DRIVER_DIR} ${PROJECT_SOURCE_DIR}/.env/cuda-driver/cuda-compat)
if(NOT DEMI_CUDNN_LIBRARY OR NOT DEMI_CUDA_DRIVER)
  set(needs "Planning with real cuDNN needs libcudnn.so.9, and libcuda.so.1 in DEMI_CUDA_DRIVER_DIR")
  if(NOT DEMI_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${needs}")
  endif()
  message(STATUS "${needs}: that test is off")
  return()
endif()
cmake_path(GET DEMI_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
cmake_path(GET DEMI_CUDA_DRIVER PARENT_PATH driver_folder)

demi_add_unit_test(dnn-plans-test PlansTest.cpp)
target_link_libraries(dnn-plans-test PRIVATE DemiDnnCases)
target_compile_definitions(dnn-plans-test PRIVATE DEMI_DEVICES="${CMAKE_CURRENT_SOURCE_DIR}/devices")
set_tests_properties(dnn-plans-test PROPERTIES
  ENVIRONMENT DEMI_CUDA_LIBRARY_PATH=${driver_folder}:${cudnn_folder})
