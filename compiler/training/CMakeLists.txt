find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)

find_program(DEMI_FLATC flatc REQUIRED)
add_custom_command(OUTPUT OrtCheckpoint_generated.h
  COMMAND ${DEMI_FLATC} --cpp --cpp-std c++17 ${CMAKE_CURRENT_SOURCE_DIR}/OrtCheckpoint.fbs
  DEPENDS OrtCheckpoint.fbs)

demi_add_library(DemiTrainingGraphs
  Initialization.cpp
  OrtArtifacts.cpp
  OrtBackward.cpp
  OrtCheckpoint.cpp
  OrtOptimizer.cpp
  Readers.cpp
  TrainingInfo.cpp
  Wiring.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/OrtCheckpoint_generated.h)
target_link_libraries(DemiTrainingGraphs PRIVATE
  DemiCompiler DemiOnnx DemiPasses ONNX::onnx_proto protobuf::libprotobuf)
