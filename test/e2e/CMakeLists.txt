set(DEMI_REFERENCE_PYTHON python3 CACHE STRING
  "A Python that has the packages of test/environment.yml")

# One process for each core runs them all, because importing PyTorch takes seconds. Each takes a
# stretch of neighbours, which share fixtures, and so all must list the tests in one order.
add_test(NAME e2e COMMAND ${DEMI_REFERENCE_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}
  --numprocesses=logical --maxprocesses=8 --dist=worksteal --durations=10)
# PyTorch gets one thread. demi keeps its own, which sleep while they wait.
set(environment DEMI_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} PYTHONHASHSEED=0
  MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive)
# The cost starts it first.
set_tests_properties(e2e PROPERTIES TIMEOUT 3000 COST 1000 ENVIRONMENT "${environment}")

# The CUDA tests skip what this build has no means for, unless DEMI_CUDA is ON.
if(TARGET DemiCudaHeaders)
  find_program(DEMI_PTXAS ptxas
    HINTS ${DEMI_CUDA_INCLUDE_DIR}/../bin ${DEMI_CUDA_INCLUDE_DIR}/../../../bin)
  set(stand_ins ${DEMI_STAND_IN_DIR})
endif()
file(CONFIGURE OUTPUT cuda.json CONTENT [[
{
  "wish": "${DEMI_CUDA}",
  "stand-ins": "${stand_ins}",
  "ptxas": "${DEMI_PTXAS}",
  "cudnn": "${DEMI_CUDNN_LIBRARY}",
  "driver": "${DEMI_CUDA_DRIVER}"
}
]])
