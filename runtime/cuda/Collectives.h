//===- Collectives.h - A program's exchanges among GPUs ---------*- C++ -*-===//
//
// To NCCL a capture is itself collective: all ranks must make it together, and
// later launch what came of it together. But ranks with different numbers of
// rows run different entries, each recorded when it is first used. So every
// collective is captured alone as the program is loaded, and is then a child of
// the graph of each entry that has it.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CUDA_COLLECTIVES_H
#define DEMI_RUNTIME_CUDA_COLLECTIVES_H

#include "runtime/cuda/Nccl.h"
#include "runtime/cuda/Operator.h"
#include "runtime/cuda/Pipeline.h"

namespace demi::cuda {

class Collectives {
public:
  /// `ranks` is null for one process, whose collectives are copies unless
  /// `DEMI_CUDA_NCCL` is set. `stream` is the arenas'.
  Collectives(const format::DescriptionT &description, const Device &device,
              const std::shared_ptr<Communicator> &ranks, Arenas &arenas,
              CUstream stream);

  /// Unlike other operators, it is for this launch's addresses only.
  Operator &operatorFor(const format::LaunchT &launch);

  // The driver would wait forever for a collective that another rank never
  // joins. These come first, so that it has nothing left to wait for.

  /// For a call that goes round the pipeline.
  static constexpr int directSlot = Pipeline::depth;
  /// After a slot's call has been queued.
  void mark(int slot);
  void await(int slot);
  void awaitAll();
  /// Before the stream is destroyed. If an exception is the cause, what is
  /// under way is given up.
  void windDown() noexcept;

private:
  /// Null if there is no need of it.
  std::shared_ptr<Nccl> nccl;
  Arenas &arenas;
  CUstream stream;
  std::vector<std::pair<CollectiveCall, std::unique_ptr<Operator>>> operators;

  struct Mark {
    Event event;
    bool isPending = false;
  };
  std::array<Mark, directSlot + 1> marks;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_COLLECTIVES_H
