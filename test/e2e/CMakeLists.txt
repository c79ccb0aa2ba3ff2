set(DEMI_REFERENCE_PYTHON python3 CACHE STRING
  "A Python that has the packages of test/environment.yml")

# One process runs them all, because importing PyTorch takes seconds.
add_test(NAME e2e COMMAND ${DEMI_REFERENCE_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(e2e PROPERTIES TIMEOUT 3000
  ENVIRONMENT "DEMI_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
