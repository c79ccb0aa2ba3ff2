demi_add_library(DemiRecompute
  Checkpoints.cpp
  Costs.cpp
  ForwardPass.cpp
  Kernels.cpp
  LimitScratch.cpp
  Recompute.cpp)
demi_tablegen(DemiRecompute Passes.td Passes.h.inc -gen-pass-decls -name Recomputation)
target_link_libraries(DemiRecompute PUBLIC DemiPasses)
