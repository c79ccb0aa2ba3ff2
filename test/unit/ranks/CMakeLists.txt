if(NOT DEMI_MPI_INCLUDE_DIR OR NOT DEMI_MPIRUN)
  return()
endif()

add_executable(ranks-test CommunicatorTest.cpp)
target_link_libraries(ranks-test PRIVATE Catch2::Catch2 DemiRanks)
target_compile_options(ranks-test PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(ranks-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/unit)
# All ranks must take the cases in one order.
add_test(NAME ranks-test COMMAND ${DEMI_MPIRUN} --allow-run-as-root --oversubscribe --bind-to none
  --mca pml ob1 --mca btl self,sm -n 3 $<TARGET_FILE:ranks-test> --order decl)
