demi_add_library(DemiLower
  Arithmetic.cpp
  BindShapes.cpp
  Evaluator.cpp
  FoldConstants.cpp
  Literal.cpp
  LowerOnnx.cpp
  Node.cpp
  Passes.cpp
  RecognizeComposites.cpp
  Roles.cpp
  Rules/Activations.cpp
  Rules/Attention.cpp
  Rules/Elementwise.cpp
  Rules/Indexing.cpp
  Rules/Losses.cpp
  Rules/Norms.cpp
  Rules/Products.cpp
  Rules/Reductions.cpp
  Rules/Resize.cpp
  Rules/Sequences.cpp
  Rules/Shapes.cpp
  Rules/Sources.cpp
  Rules/Windows.cpp)
demi_tablegen(DemiLower Passes.td Passes.h.inc -gen-pass-decls -name Lowering)
target_link_libraries(DemiLower PUBLIC DemiDialect DemiFormat DemiOnnxDialect)
