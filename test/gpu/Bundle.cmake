# The checkers, for a machine with a GPU. check.py has the runtime's own project include this file,
# which happens before that project has set anything.
set(tests ${CMAKE_CURRENT_LIST_DIR}/..)

add_executable(check-kernels ${tests}/gpu/CheckKernels.cpp)
target_link_libraries(check-kernels PRIVATE DemiData DemiRuntime)

add_executable(demi-check-cudnn
  ${tests}/dnn/Cases.cpp ${tests}/dnn/CheckCudnn.cpp ${tests}/dnn/Definitions.cpp)
target_link_libraries(demi-check-cudnn PRIVATE DemiRuntime DemiCudnnHeaders)

set_target_properties(check-kernels demi-check-cudnn PROPERTIES
  CXX_STANDARD 20
  CXX_SCAN_FOR_MODULES OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
