add_library(DemiTestKernels MODULE Kernels.cpp)

add_library(DemiTestPrograms STATIC Programs.cpp ShardedProgram.cpp)
target_link_libraries(DemiTestPrograms PUBLIC DemiRuntime Catch2::Catch2)
target_compile_definitions(DemiTestPrograms PRIVATE
  DEMI_TEST_KERNELS="$<TARGET_FILE:DemiTestKernels>")
target_compile_options(DemiTestPrograms PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(DemiTestPrograms DemiTestKernels)

demi_add_unit_test(runtime-test
  CudaFormatTest.cpp DependenciesTest.cpp FormatTest.cpp KernelRunTest.cpp LoadingTest.cpp
  ProfilerTest.cpp OperatorTest.cpp PackingTest.cpp RankFormatTest.cpp RuntimeTest.cpp)
target_include_directories(runtime-test SYSTEM PRIVATE ${DEMI_XXHASH_INCLUDE_DIR})
target_link_libraries(runtime-test PRIVATE DemiTestPrograms DNNL::dnnl)
demi_precompile_format(runtime-test <catch2/catch_test_macros.hpp>)

demi_add_unit_test(attention-test AttentionTest.cpp)
target_link_libraries(attention-test PRIVATE DemiTestPrograms)
# It passes vectors of 16 lanes under AVX2, within its one file.
target_compile_options(attention-test PRIVATE -Wno-psabi)

# Again as older processors, which take other paths.
foreach(isa AVX2 AVX512_CORE)
  add_test(NAME runtime-test-${isa} COMMAND runtime-test)
  set_tests_properties(runtime-test-${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()

# It replaces malloc, as AddressSanitizer does.
if(NOT DEMI_SANITIZE)
  demi_add_unit_test(allocation-test AllocationTest.cpp)
  target_link_libraries(allocation-test PRIVATE DemiTestPrograms)
endif()

if(TARGET DemiStandIns)
  demi_add_unit_test(cuda-test CudaTest.cpp)
  target_link_libraries(cuda-test PRIVATE DemiStandIns DemiTestPrograms DemiTrain)
endif()
