# Only the headers: the library is opened when a calibration needs it.
find_path(DEMI_ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)

demi_add_library(DemiCalibrate
  Batches.cpp
  Blame.cpp
  Calibrate.cpp
  Deviation.cpp
  ProbedModel.cpp
  Reading.cpp
  RunnableModel.cpp
  Search.cpp
  Session.cpp)
target_include_directories(DemiCalibrate SYSTEM PRIVATE ${DEMI_ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(DemiCalibrate PRIVATE
  DemiOnnx DemiPasses ONNX::onnx_proto protobuf::libprotobuf ${CMAKE_DL_LIBS})
set_source_files_properties(Reading.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)
