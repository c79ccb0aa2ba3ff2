add_custom_target(fuzzers)

add_library(DemiFuzzHarness OBJECT Arrays.cpp Harness.cpp HeapFile.cpp)
target_link_libraries(DemiFuzzHarness PUBLIC DemiData DemiTestPrograms)
target_compile_options(DemiFuzzHarness PUBLIC -O0)

# demi_add_fuzzer(<name> <source> [<library>...]): the program fuzz-<name>. Other builds than the
# sanitized one only compile the source, for the linter.
function(demi_add_fuzzer name source)
  set(target fuzz-${name})
  if(DEMI_SANITIZE)
    add_executable(${target} ${source})
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
    add_test(NAME ${target} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:${target}>)
  else()
    add_library(${target} OBJECT ${source})
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${DEMI_XXHASH_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE DemiFuzzHarness ${ARGN})
  add_dependencies(fuzzers ${target})
endfunction()

find_package(libzip 1.10 REQUIRED CONFIG)

demi_add_fuzzer(checkpoint CheckpointFuzzer.cpp)
demi_add_fuzzer(npy NpyFuzzer.cpp)
demi_add_fuzzer(npz NpzFuzzer.cpp libzip::zip)
demi_add_fuzzer(program ProgramFuzzer.cpp DemiCommands)
demi_add_fuzzer(safetensors SafetensorsFuzzer.cpp)
