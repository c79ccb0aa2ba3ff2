add_subdirectory(onnx)
add_subdirectory(calibrate)
add_subdirectory(page)
add_subdirectory(training)

find_package(tomlplusplus 3 REQUIRED CONFIG)
demi_add_library(DemiCompiler
  Backend.cpp
  Compile.cpp
  Describe.cpp
  Diagnostics.cpp
  GraphSurvey.cpp
  LaunchOrigins.cpp
  Linker.cpp
  MachineCode.cpp
  MemoryLimit.cpp
  Optimize.cpp
  Policy.cpp
  PolicyFile.cpp
  Report.cpp
  StageDump.cpp
  Survey.cpp
  Target.cpp
  UnreadBytes.cpp)
target_link_libraries(DemiCompiler PUBLIC DemiDistribute DemiFormat DemiLibrary DemiPasses DemiRecompute DemiTables PRIVATE DemiCalibrate DemiOnnx DemiPage DemiTrainingGraphs tomlplusplus::tomlplusplus lldELF lldCommon)
set_source_files_properties(Backend.cpp PROPERTIES
  COMPILE_DEFINITIONS DEMI_VERSION="${PROJECT_VERSION}")
