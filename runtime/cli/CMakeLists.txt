demi_require_headers(CLI11::CLI11 CLI/CLI.hpp CLI11 2.6)
demi_require_headers(indicators::indicators indicators/progress_bar.hpp indicators 2)

# All of the `demi` command that needs no compiler.
add_library(DemiCommands STATIC
  CommandLine.cpp
  Commentary.cpp
  Flags.cpp
  Inspect.cpp
  LabelShift.cpp
  Outputs.cpp
  Process.cpp
  ProfileSummary.cpp
  Profiling.cpp
  ProgramCommands.cpp
  ProgressBar.cpp
  Quantities.cpp
  Ranks.cpp
  RunCommand.cpp
  Settings.cpp
  StopSignals.cpp
  Subcommand.cpp
  TraceFile.cpp
  TrainCommand.cpp)
target_link_libraries(DemiCommands PUBLIC DemiTrain
  PRIVATE DemiRanks CLI11::CLI11 indicators::indicators nlohmann_json::nlohmann_json)
# No time is spent here, and optimizing CLI11 would triple the time to compile it.
target_compile_options(DemiCommands PRIVATE $<$<CONFIG:Release>:-O0>)
set_source_files_properties(CommandLine.cpp PROPERTIES
  COMPILE_DEFINITIONS DEMI_VERSION="${PROJECT_VERSION}")

add_executable(demi-run demi-run.cpp)
target_link_libraries(demi-run PRIVATE DemiCommands)
# A packaged oneDNN may need a newer libstdc++ than the host's compiler links with. It brings its
# own, which the loader finds beside it.
target_link_options(demi-run PRIVATE LINKER:--allow-shlib-undefined)
