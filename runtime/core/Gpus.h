//===- Gpus.h - How ranks use their GPUs ------------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_GPUS_H
#define DEMI_RUNTIME_CORE_GPUS_H

namespace demi {

/// A machine's ranks take its GPUs in turn. A launcher may have shown each only
/// its own, which is then the first. With no GPU the result is 0, which fails
/// with the reason when it is opened.
int findGpuOfRank(int localRank);

/// Whether `DEMI_CUDA_NCCL` has one process send its collectives through NCCL,
/// which is all of that path that a single GPU can try.
bool isNcclForced();

} // namespace demi

#endif // DEMI_RUNTIME_CORE_GPUS_H
