demi_add_unit_test(c-api-test CApiTest.cpp Linear.cpp)
target_link_libraries(c-api-test PRIVATE DemiC)
target_compile_definitions(c-api-test PRIVATE
  DEMI_RELEASED="${PROJECT_SOURCE_DIR}/test/e2e/released")
if(DEMI_SANITIZE)
  return()
endif()

find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)
demi_add_unit_test(session-test
  ExtensionTest.cpp Linear.cpp Models.cpp RecoveryTest.cpp SessionTest.cpp)
target_link_libraries(session-test PRIVATE
  DemiCompiler DemiSession DemiTestPrograms ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
if(TARGET DemiStandIns)
  target_link_libraries(session-test PRIVATE DemiStandIns)
  target_compile_definitions(session-test PRIVATE DEMI_TESTS_CUDA)
endif()
