# The programs that `tools/dev gpu-check` makes its bundle with.
add_executable(check-kernels CheckKernels.cpp)
target_link_libraries(check-kernels PRIVATE DemiData DemiRuntime)

add_executable(strip-weights StripWeights.cpp)
target_link_libraries(strip-weights PRIVATE DemiFormat)

add_executable(export-kernels ExportKernels.cpp KernelChecks.cpp)
target_link_libraries(export-kernels PRIVATE DemiData DemiTestGraphs)
# The precompiled header was made with a library's -fPIC, and not with -fPIE.
set_target_properties(export-kernels PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(export-kernels PRIVATE -fPIC)
target_precompile_headers(export-kernels REUSE_FROM DemiPrecompiled)
