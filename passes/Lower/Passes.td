//===- Passes.td - The passes that lower ONNX --------------*- tablegen -*-===//

#ifndef DEMI_PASSES_LOWER_PASSES_TD
#define DEMI_PASSES_LOWER_PASSES_TD

include "mlir/Pass/PassBase.td"

def SelectWeights : Pass<"onnx-select-weights", "::mlir::ModuleOp"> {
  let summary = "Mark the weights that the user freezes, or wants trained";
  let description = [{
    The expressions are searched for in the names of float initializers, and
    each must match one. `trainable` overrides the guess that a scalar is a
    constant. It overrides the other guesses, such as that a tensor is a mask,
    only by an expression that matches no ordinary weight.
  }];
  let options = [
    ListOption<"freeze", "freeze", "std::string", "Weights not to train">,
    ListOption<"trainable", "trainable", "std::string",
               "If given, the only weights to train">];
}

def SwitchToTraining : Pass<"onnx-switch-to-training", "::mlir::ModuleOp"> {
  let summary = "Put inference-mode dropout and batch norm in training mode";
  let description = [{
    A dropout whose mode is an input of the graph stays as it is.
  }];
  let options = [
    Option<"dropout", "dropout", "bool", "false", "Switch `Dropout` nodes">,
    Option<"batchNorm", "batch-norm", "bool", "false",
           "Switch `BatchNormalization` nodes">];
}

def RestoreInference : Pass<"demi-restore-inference", "::mlir::func::FuncOp"> {
  let summary = "Undo `onnx-switch-to-training` in a `run` entry";
}

def WarnOfTraps : Pass<"onnx-warn-of-traps", "::mlir::ModuleOp"> {
  let summary = "Warn where a file would train another model than PyTorch's";
  let description = [{
    Each kind of trap gets one warning, with its cure. Weights that are not
    trained are no concern.
  }];
}

def BindShapes : Pass<"onnx-bind-shapes", "::mlir::ModuleOp"> {
  let summary = "Give the inputs of a graph their shapes, once for each variant";
  let description = [{
    Each variant gets a copy of the graph whose inputs are static. Its shapes
    must agree with the declared ranks and fixed sizes. With no variant, the
    declarations themselves must be static.
  }];
  let options = [
    ListOption<"shapes", "shapes", "std::string",
               "For each variant, its inputs' shapes, as in '8x128;8;scalar'">];
}

def LowerOnnx : Pass<"onnx-lower", "::mlir::ModuleOp"> {
  let summary = "Turn each static graph into a function of demi ops";
  let description = [{
    Float initializers become variables that all the functions share, with a
    role that says whether they are trained. Integers become `i64` and floats
    `f32`. Convolution, pooling and batch norm stand between transposes to
    channels-last and back.

    Nodes are lowered in order, so each knows its inputs' shapes. An input that
    decides a shape, an axis or a branch is evaluated on the spot, and must
    follow from constants and shapes alone. Nodes that no output needs are left
    out, supported or not.
  }];
  let dependentDialects = ["::demi::ir::DemiDialect",
                           "::mlir::func::FuncDialect"];
}

def FoldConstants : Pass<"demi-fold-constants", "::mlir::ModuleOp"> {
  let summary = "Compute what follows from constants, shapes and frozen weights";
  let description = [{
    This removes shape arithmetic and most mask building. A result is stored
    once along each axis where it repeats, and broadcast from there. One that
    would still hold more than 2^20 elements is left to run time.
  }];
  let dependentDialects = ["::demi::ir::DemiDialect"];
}

def RecognizeComposites
    : Pass<"demi-recognize-composites", "::mlir::func::FuncOp"> {
  let summary = "Find spelled-out GELU, layer norm and stochastic depth";
  let description = [{
    ONNX has had `Gelu` since opset 20 and `LayerNormalization` since 17. The
    composite has a shorter gradient, and a range that the planner knows.
    Stochastic depth becomes a dropout, which evaluation turns off.
  }];
  let dependentDialects = ["::demi::ir::DemiDialect"];
}

#endif // DEMI_PASSES_LOWER_PASSES_TD
