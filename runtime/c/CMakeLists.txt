add_library(DemiC SHARED Boundary.cpp Options.cpp Sessions.cpp)
target_include_directories(DemiC PUBLIC include)
target_link_libraries(DemiC PRIVATE DemiSession DemiCommands)
set_source_files_properties(Boundary.cpp PROPERTIES
  COMPILE_DEFINITIONS DEMI_VERSION="${PROJECT_VERSION}")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(DemiC PRIVATE LINKER:--version-script=${exports})
# The number after ".so" changes only if a release breaks the promises of demi.h.
set_target_properties(DemiC PROPERTIES OUTPUT_NAME demi SOVERSION 0 LINK_DEPENDS ${exports})
