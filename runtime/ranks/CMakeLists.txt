find_package(Threads REQUIRED)

target_sources(DemiRuntime PRIVATE Agreement.cpp)

# Only the commands join ranks. The library is opened then, so only the header is needed here.
add_library(DemiRanks STATIC Launcher.cpp)
target_link_libraries(DemiRanks PUBLIC DemiFormat PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

function(demi_is_open_mpi result folder)
  file(STRINGS ${folder}/mpi.h version REGEX "^#define OMPI_MAJOR_VERSION [45]$")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(DEMI_MPIRUN mpirun HINTS ENV MPI_HOME PATH_SUFFIXES bin)
cmake_path(SET prefix NORMALIZE "${DEMI_MPIRUN}/../..")
find_path(DEMI_MPI_INCLUDE_DIR mpi.h VALIDATOR demi_is_open_mpi
  PATHS ${prefix} /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openmpi
  PATH_SUFFIXES include openmpi-${CMAKE_SYSTEM_PROCESSOR})

if(DEMI_MPI_INCLUDE_DIR)
  message(STATUS "MPI is on, with the headers in ${DEMI_MPI_INCLUDE_DIR}")
  target_sources(DemiRanks PRIVATE Mpi.cpp MpiJob.cpp RoundQueue.cpp Rounds.cpp Watch.cpp)
  target_include_directories(DemiRanks SYSTEM PRIVATE ${DEMI_MPI_INCLUDE_DIR})
else()
  message(STATUS "No mpi.h of Open MPI 4 or 5: this runtime will refuse to train on several ranks")
  target_sources(DemiRanks PRIVATE NoMpi.cpp)
endif()
