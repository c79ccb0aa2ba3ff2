find_package(nlohmann_json 3 REQUIRED CONFIG)

add_executable(demi
  Cache.cpp
  CacheEntry.cpp
  Compile.cpp
  CompileCommand.cpp
  Job.cpp
  ModelRecompiler.cpp
  Optimize.cpp
  ProgramData.cpp
  Run.cpp
  Shapes.cpp
  Source.cpp
  Train.cpp
  TrainingPlan.cpp
  demi.cpp)
target_link_libraries(demi PRIVATE DemiCommands DemiCompiler nlohmann_json::nlohmann_json)
target_include_directories(demi SYSTEM PRIVATE ${DEMI_XXHASH_INCLUDE_DIR})
demi_precompile_format(demi)
# It only hands work to the compiler and the runtime.
target_compile_options(demi PRIVATE $<$<CONFIG:Release>:-O0>)
