demi_add_library(DemiDistribute
  BucketGradients.cpp
  Buckets.cpp
  PlaceCollectives.cpp
  ShardOptimizer.cpp)
demi_tablegen(DemiDistribute Passes.td Passes.h.inc -gen-pass-decls -name Distribute)
target_link_libraries(DemiDistribute PUBLIC DemiPasses)
