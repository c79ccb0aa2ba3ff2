//===- Passes.td - The passes over the demi dialect --------*- tablegen -*-===//

#ifndef DEMI_PASSES
#define DEMI_PASSES

include "mlir/Pass/PassBase.td"

class Demi_ModulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::demi::ir::DemiDialect",
                           "::mlir::func::FuncDialect"];
}
class Demi_FunctionPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::demi::ir::DemiDialect"];
}

//===----------------------------------------------------------------------===//
// From a forward function to a loss
//===----------------------------------------------------------------------===//

def SplitEntries : Demi_ModulePass<"demi-split-entries"> {
  let summary = "Copy each forward function for the entries that it lists";
  let description = [{
    `evaluate` and `predict` lose their dropout and use running statistics. Only
    `train` keeps its writes.

    Where a training graph marks its loss, `train` and `evaluate` return that
    alone, and the others go without it. The writes of its optimizer move to a
    function of their own, which `demi-attach-optimizer` builds in again.
  }];
}

def AttachLoss : Demi_ModulePass<"demi-attach-loss"> {
  let summary = "Make `train` and `evaluate` entries return a loss";
  let description = [{
    Adds the argument `labels` where the loss needs it. The results become
    `loss`, the `count` of terms in that mean and, when evaluating a classifier,
    how many are `correct`. The first such entry decides what `auto` means.
  }];
  let options = [
    Option<"loss", "loss", "std::string", "\"auto\"",
           "auto, cross-entropy, mse, bce or output:NAME">,
    ListOption<"classAxis", "class-axis", "int64_t",
               "The axis of the classes, if it is not to be inferred">,
    Option<"labelType", "label-type", "std::string", "",
           "'float' or 'integer', where the labels are at hand">,
    ListOption<"labelShape", "label-shape", "int64_t",
               "The shape of the first entry's labels, with label-type">,
    Option<"shiftLabels", "shift-labels", "bool", "false",
           "Whether each position predicts the next one's label">,
    Option<"labelSmoothing", "label-smoothing", "float", "0",
           "The share of a label's weight that all classes get">];
}

def Simplify : Demi_FunctionPass<"demi-simplify"> {
  let summary = "Cancel transposes, and recognise spelled-out composites";
  let description = [{
    Transposes sink toward the results until they meet their inverse or fold
    into a product, so a convolutional net stays channels-last throughout. A
    dropout that a transpose passes draws another, equally likely mask.
  }];
}

def CheckIndices : Demi_FunctionPass<"demi-check-indices"> {
  let summary = "Make an index outside its table an error";
  let description = [{
    An input that is looked up as it is gets a range, which the runtime checks
    before the first step. Computed indices get a result that reports them.
  }];
}

//===----------------------------------------------------------------------===//
// The training step
//===----------------------------------------------------------------------===//

def Autodiff : Demi_ModulePass<"demi-autodiff"> {
  let summary = "Append the scaled gradients of the loss to `train` entries";
  let description = [{
    The loss is the first result, and the seed is the control `loss_scale`. Each
    backward op names its forward op, for the planning of precision. Softmax,
    norm statistics and dropout masks are computed again and not stored, so no
    common subexpression may be eliminated after this pass.

    An entry that brings its backward pass keeps it, and only gets the marks.
  }];
}

def AttachOptimizer : Demi_ModulePass<"demi-attach-optimizer"> {
  let summary = "Unscale and check the gradients, update, and steer the scale";
  let description = [{
    Each write of a weight, moment or statistic selects the old value when the
    loss or a gradient is not finite, when no label counted, or while the
    control `halted` is set. A parameter that got no gradient becomes frozen.

    Gradients are clipped after unscaling, and the rate follows its schedule by
    the count of updates. An `accumulate` entry ends where the gradients do, and
    the one `update` entry does the rest.
  }];
  let options = [
    Option<"optimizer", "optimizer", "std::string", "\"adamw\"",
           "sgd, adam, adamw, adagrad or graph">,
    Option<"dynamicScale", "dynamic-scale", "bool", "false",
           "Whether the loss scale is steered by default">,
    Option<"decayBiasesAndNorms", "decay-biases-and-norms", "bool", "true",
           "Whether weights of rank 0 and 1 decay">,
    Option<"wholeSteps", "whole-steps", "bool", "true",
           "Whether to keep the `train` entries">,
    Option<"accumulate", "accumulate", "bool", "false",
           "Whether to make an `accumulate` entry of each">];
}

//===----------------------------------------------------------------------===//
// Precision
//===----------------------------------------------------------------------===//

def PlanPrecision : Demi_ModulePass<"demi-plan-precision"> {
  let summary = "Choose the half-precision ops, and cast at all their borders";
  let description = [{
    Classes and hazards pin some ops, and a minimum cut decides the others, over
    forward and backward together. It assumes that activations fit the half
    type unless a constant, a weight or a pattern says otherwise, and that loss
    scaling keeps gradients in range.
  }];
  let options = [
    Option<"precision", "precision", "std::string", "\"fp16\"",
           "fp16 or bf16">];
}

def PlanOnnxPrecision : Pass<"onnx-plan-precision", "::mlir::ModuleOp"> {
  let summary = "Mark the nodes of an ONNX graph that are to be half";
  let description = [{
    The analysis and the cut are those of `demi-plan-precision`. The borders of
    graphs and subgraphs stay in FP32. The pass changes only annotations, so it
    can run again after calibration has added ranges or pins.
  }];
  let options = [
    Option<"precision", "precision", "std::string", "\"fp16\"",
           "fp16 or bf16">];
}

def EliminateCasts : Demi_FunctionPass<"demi-eliminate-casts"> {
  let summary = "Drop planned casts that undo or repeat another";
  let description = [{
    A cast of a splat that the half type holds exactly folds too. The model's
    own casts round on purpose, and stay.
  }];
}

def FuseCasts : Demi_ModulePass<"demi-fuse-casts"> {
  let summary = "Fuse casts into products and into the optimizer";
  let description = [{
    A product gives FP32 itself where a kernel would otherwise only widen its
    result. A weight that a library call reads in half gets a half copy, which
    the `prepare` entry fills and each write of the weight refreshes.
    `demi-fuse` takes in the casts that remain.
  }];
}

//===----------------------------------------------------------------------===//
// Kernels and memory
//===----------------------------------------------------------------------===//

def Decompose : Demi_ModulePass<"demi-decompose"> {
  let summary = "Spell out composites, and cut reductions into blocks";
  let description = [{
    A function that draws random numbers also advances `random_counter`.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false",
           "Cut reductions finely enough to fill a GPU">,
    Option<"separateCasts", "separate-casts", "bool", "false",
           "Mark the plan's casts, so that each becomes a kernel of its own">];
}

def Fuse : Demi_FunctionPass<"demi-fuse"> {
  let summary = "Group all ops but library calls into kernels";
  let description = [{
    A kernel computes in FP32. It rounds only what it stores, and where the
    model itself casts. A shared value is stored unless it is cheaper to compute
    again.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false",
           "Weigh arithmetic against memory traffic as on a GPU">,
    Option<"isolate", "isolate", "bool", "false",
           "Give each op that computes floats a kernel of its own">,
    Option<"separateNodes", "separate-nodes", "bool", "false",
           "Let no two nodes of the model share a kernel">];
}

def PlanMemory : Demi_ModulePass<"demi-plan-memory"> {
  let summary = "Give every tensor a fixed place";
  let description = [{
    Variables and constants lie in the state arena. Temporaries share the
    scratch arena where their lives do not overlap. A launch writes straight
    into a variable once nothing needs the old value.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false",
           "Align to 256 bytes, and keep launches that could overlap apart">];
}

def EmitCPUKernels : Demi_ModulePass<"demi-emit-cpu-kernels"> {
  let summary = "Write each distinct kernel as loops over vectors";
  let description = [{
    The functions go into a nested module, `@kernels`. Each `fusion` is told the
    name of its function, and its number of tasks.
  }];
  let options = [
    Option<"lanes", "lanes", "int64_t", "16", "The FP32 lanes of a vector">];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
      "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
      "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def EmitGPUKernels : Demi_ModulePass<"demi-emit-gpu-kernels"> {
  let summary = "Write each distinct kernel as the work of one GPU thread";
  let description = [{
    The functions go into a nested `gpu.module`, `@kernels`. Each `fusion`,
    pooling and scatter is told the name of its function, its number of blocks
    and their threads.
  }];
  let options = [
    Option<"architecture", "sm", "int64_t", "80",
           "The compute capability, as in sm_80">,
    Option<"deterministic", "deterministic", "bool", "false",
           "Scatter in the order of the indices, with no atomics">];
}

#endif // DEMI_PASSES
