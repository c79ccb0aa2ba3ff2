find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)

demi_add_library(DemiLower
  Arithmetic.cpp
  BindShapes.cpp
  Evaluator.cpp
  FoldConstants.cpp
  Function.cpp
  GraphQueries.cpp
  Literal.cpp
  LowerOnnx.cpp
  Node.cpp
  Passes.cpp
  RecognizeComposites.cpp
  Roles.cpp
  Rules.cpp
  Rules/Activations.cpp
  Rules/Attention.cpp
  Rules/ControlFlow.cpp
  Rules/Convolutions.cpp
  Rules/Derivatives.cpp
  Rules/Elementwise.cpp
  Rules/Indexing.cpp
  Rules/Losses.cpp
  Rules/Norms.cpp
  Rules/OnnxRuntime.cpp
  Rules/Optimizers.cpp
  Rules/Pools.cpp
  Rules/Products.cpp
  Rules/Random.cpp
  Rules/Recurrent.cpp
  Rules/Reductions.cpp
  Rules/Resize.cpp
  Rules/Scatters.cpp
  Rules/Sequences.cpp
  Rules/Shapes.cpp
  Rules/Sources.cpp
  Rules/Step.cpp
  Rules/Trigonometry.cpp
  Rules/Window.cpp
  SelectWeights.cpp
  StepRoles.cpp
  Support.cpp
  TrainingMode.cpp
  WarnOfTraps.cpp)
demi_tablegen(DemiLower Passes.td Passes.h.inc -gen-pass-decls -name Lowering)
target_link_libraries(DemiLower PUBLIC DemiDialect DemiFormat DemiOnnxDialect PRIVATE DemiGradients ONNX::onnx)
