find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)

demi_add_library(DemiOnnx
  Draft.cpp
  Export.cpp
  Fingerprint.cpp
  HalfForms.cpp
  Import.cpp
  Inference.cpp
  Messages.cpp
  Model.cpp
  Outline.cpp
  Save.cpp
  StochasticDepth.cpp
  StripTraining.cpp
  Structure.cpp
  TensorStore.cpp)
target_link_libraries(DemiOnnx PUBLIC DemiFormat DemiOnnxDialect PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
