//===- Mpi.h - Open MPI, opened on demand -----------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_RANKS_MPI_H
#define DEMI_RUNTIME_RANKS_MPI_H

#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <string>

#define DEMI_MPI_FUNCTIONS(X)                                                  \
  X(abort, MPI_Abort)                                                          \
  X(commRank, MPI_Comm_rank)                                                   \
  X(commSetErrhandler, MPI_Comm_set_errhandler)                                \
  X(commSize, MPI_Comm_size)                                                   \
  X(errorString, MPI_Error_string)                                             \
  X(finalize, MPI_Finalize)                                                    \
  X(iallgather, MPI_Iallgather)                                                \
  X(ialltoallv, MPI_Ialltoallv)                                                \
  X(ibarrier, MPI_Ibarrier)                                                    \
  X(ibcast, MPI_Ibcast)                                                        \
  X(initThread, MPI_Init_thread)                                               \
  X(iprobe, MPI_Iprobe)                                                        \
  X(irecv, MPI_Irecv)                                                          \
  X(isend, MPI_Isend)                                                          \
  X(test, MPI_Test)                                                            \
  X(typeCommit, MPI_Type_commit)                                               \
  X(typeContiguous, MPI_Type_contiguous)                                       \
  X(typeCreateResized, MPI_Type_create_resized)                                \
  X(typeFree, MPI_Type_free)

namespace demi::ranks {

/// Open MPI 4 and 5 have one ABI, in which a predefined handle is the address
/// of one of the library's objects. The library is never closed.
struct Mpi {
  /// Throws `demi::Error`.
  Mpi();

#define DEMI_DECLARE(member, function) decltype(&function) member;
  DEMI_MPI_FUNCTIONS(DEMI_DECLARE)
#undef DEMI_DECLARE

  MPI_Comm world;
  MPI_Datatype byte;
  MPI_Errhandler errorsReturn;
  /// Escaped for messages.
  std::string path;
};

} // namespace demi::ranks

#endif // DEMI_RUNTIME_RANKS_MPI_H
