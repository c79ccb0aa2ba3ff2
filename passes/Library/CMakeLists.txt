demi_add_library(DemiLibrary
  CancelTransposes.cpp
  FuseBiases.cpp
  LayOutConvolutions.cpp
  Masks.cpp
  MergeProjections.cpp
  PadProducts.cpp
  RecognizeAttention.cpp
  StridedView.cpp)
demi_tablegen(DemiLibrary Passes.td Passes.h.inc -gen-pass-decls -name Library)
target_link_libraries(DemiLibrary PUBLIC DemiPasses)
