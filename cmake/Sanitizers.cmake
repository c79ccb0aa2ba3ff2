# A build of the runtime, its tests and the fuzzers under AddressSanitizer and
# UndefinedBehaviorSanitizer. It needs Clang, and no LLVM libraries.

set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -gline-tables-only)
add_link_options(${sanitizers})
# These check views of memory that the sanitizers do not watch, such as a mapped file.
add_compile_definitions(_GLIBCXX_ASSERTIONS)

add_subdirectory(runtime)
foreach(target DemiData DemiFormat DemiTrain)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()

# The stand-ins for CUDA link LLVM, so they come from an ordinary build.
set(DEMI_STAND_IN_DIR "" CACHE PATH "The folder test/standin/lib of an ordinary build")
if(DEMI_STAND_IN_DIR AND TARGET DemiCudaHeaders)
  add_library(DemiStandIns STATIC test/standin/Setting.cpp)
  target_include_directories(DemiStandIns PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(DemiStandIns PUBLIC DemiCudaHeaders ${DEMI_STAND_IN_DIR}/libcuda.so)
  target_compile_definitions(DemiStandIns PUBLIC DEMI_STAND_IN_DIR="${DEMI_STAND_IN_DIR}")
endif()

add_subdirectory(test/unit)
add_subdirectory(test/fuzz)
