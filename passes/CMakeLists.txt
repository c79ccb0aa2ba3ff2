add_subdirectory(Convert)
add_subdirectory(Distribute)
add_subdirectory(Library)
add_subdirectory(Lower)
add_subdirectory(Recompute)
add_subdirectory(Tables)

# Lowering needs these too, for the nodes that ask for a gradient.
demi_add_library(DemiGradients Autodiff/Rules.cpp)
target_link_libraries(DemiGradients PUBLIC DemiDialect)

demi_add_library(DemiPasses
  Autodiff/Autodiff.cpp
  Autodiff/GivenBackward.cpp
  Codegen/Arithmetic.cpp
  Codegen/BodyEmitter.cpp
  Codegen/CPUKernel.cpp
  Codegen/CPUMath.cpp
  Codegen/CPUTiling.cpp
  Codegen/EmitKernels.cpp
  Codegen/GPUKernel.cpp
  Codegen/GPUMath.cpp
  Codegen/GPUPool.cpp
  Codegen/GPUScatter.cpp
  Codegen/GPUTables.cpp
  Codegen/GPUTiling.cpp
  Codegen/IndexMap.cpp
  Codegen/LaneBuilder.cpp
  Codegen/Stages.cpp
  Codegen/ThreadBuilder.cpp
  Entry.cpp
  Fusion/BlockReductions.cpp
  Fusion/Decompose.cpp
  Fusion/Fuse.cpp
  Fusion/Grouping.cpp
  Fusion/Rewrites.cpp
  Fusion/Roots.cpp
  Fusion/SharedStatistics.cpp
  Memory/ArenaAllocator.cpp
  Memory/LaunchOrder.cpp
  Memory/Packing.cpp
  Memory/PlanMemory.cpp
  Memory/ScratchPlan.cpp
  Passes.cpp
  Precision/DemiKinds.cpp
  Precision/EliminateCasts.cpp
  Precision/FuseCasts.cpp
  Precision/Magnitudes.cpp
  Precision/MinimumCut.cpp
  Precision/OnnxKinds.cpp
  Precision/Placement.cpp
  Precision/PlanOnnxPrecision.cpp
  Precision/PlanPrecision.cpp
  Precision/Safety.cpp
  Simplify/Simplify.cpp
  Simplify/SinkTransposes.cpp
  Step/Accumulation.cpp
  Step/AttachLoss.cpp
  Step/AttachOptimizer.cpp
  Step/CheckIndices.cpp
  Step/LossScaler.cpp
  Step/Losses.cpp
  Step/MaskInputs.cpp
  Step/Optimizers.cpp
  Step/SplitEntries.cpp
  Step/Update.cpp
  Step/UpdateRule.cpp)
demi_tablegen(DemiPasses Passes.td Passes.h.inc -gen-pass-decls -name Demi)
target_link_libraries(DemiPasses PUBLIC DemiConvert DemiDialect DemiGradients DemiLower)
