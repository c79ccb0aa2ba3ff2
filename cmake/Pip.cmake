# pip offers the compiler that built its Python, and knows nothing of the conda environment around
# it. That environment is the one that has MLIR, and only its own compiler suits its libraries.

find_program(DEMI_TABLEGEN mlir-tblgen)
if(NOT DEMI_TABLEGEN)
  message(FATAL_ERROR "Building demi needs the conda environment of environment.yml, and "
    "mlir-tblgen is not on the PATH. Activate that environment, or use `tools/dev run pip`. "
    "The wheel that `tools/dev package` writes needs neither.")
endif()
cmake_path(GET DEMI_TABLEGEN PARENT_PATH programs)
cmake_path(GET programs PARENT_PATH environment)

list(PREPEND CMAKE_PREFIX_PATH ${environment})
# nanobind is among the packages of the environment's own Python.
file(GLOB packages ${environment}/lib/python3.*/site-packages)
list(APPEND CMAKE_PREFIX_PATH ${packages})
set(CMAKE_C_COMPILER ${programs}/clang CACHE FILEPATH "The C compiler")
set(CMAKE_CXX_COMPILER ${programs}/clang++ CACHE FILEPATH "The C++ compiler")
set(CMAKE_LINKER_TYPE LLD CACHE STRING "The linker")
