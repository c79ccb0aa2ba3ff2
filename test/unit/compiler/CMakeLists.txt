demi_add_library(DemiTestGraphs Cases.cpp Graph.cpp Outcome.cpp RandomGraph.cpp)
target_link_libraries(DemiTestGraphs PUBLIC
  DemiCompiler DemiPasses DemiReference DemiRuntime)
if(TARGET DemiStandIns)
  target_link_libraries(DemiTestGraphs PUBLIC DemiStandIns)
endif()

demi_add_unit_test(compiler-tests
  ElementTest.cpp GradientTest.cpp KernelTest.cpp LibraryTest.cpp PolicyTest.cpp
  RoundingTest.cpp SupportTest.cpp TablesTest.cpp)
target_link_libraries(compiler-tests PRIVATE DemiTestGraphs DemiTestPrograms)
if(TARGET DemiStandIns)
  target_sources(compiler-tests PRIVATE GPUTilingTest.cpp PlantedFaultTest.cpp)
endif()
# The precompiled header was made with a library's -fPIC, and not with -fPIE.
set_target_properties(compiler-tests PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(compiler-tests PRIVATE -fPIC)
target_precompile_headers(compiler-tests REUSE_FROM DemiPrecompiled)
