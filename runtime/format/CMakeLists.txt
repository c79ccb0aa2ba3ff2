find_path(DEMI_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(DEMI_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(DEMI_GENERATED_INCLUDE_DIR "" CACHE PATH
  "A folder with runtime/format/Program_generated.h, for machines without flatc")
if(DEMI_GENERATED_INCLUDE_DIR)
  set(generated ${DEMI_GENERATED_INCLUDE_DIR})
else()
  find_program(DEMI_FLATC flatc REQUIRED)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/include)
  add_custom_command(OUTPUT ${generated}/runtime/format/Program_generated.h
    COMMAND ${DEMI_FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
            -o ${generated}/runtime/format ${CMAKE_CURRENT_SOURCE_DIR}/Program.fbs
    DEPENDS Program.fbs)
endif()

# What the compiler and the runtime share.
add_library(DemiFormat STATIC
  CheckpointFile.cpp
  CpuFeatures.cpp
  OutputFile.cpp
  ProgramFile.cpp
  RankValidation.cpp
  Ranks.cpp
  Text.cpp
  Validation.cpp
  ${generated}/runtime/format/Program_generated.h)
target_link_libraries(DemiFormat PRIVATE nlohmann_json::nlohmann_json)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_include_directories(DemiFormat PUBLIC ${root})
target_include_directories(DemiFormat SYSTEM
  PUBLIC ${generated} ${DEMI_FLATBUFFERS_INCLUDE_DIR}
  PRIVATE ${DEMI_XXHASH_INCLUDE_DIR})
