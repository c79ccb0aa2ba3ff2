add_subdirectory(demi)
add_subdirectory(onnx)
