//===- Passes.td - The passes that serve GPU libraries -----*- tablegen -*-===//

#ifndef DEMI_PASSES_LIBRARY_PASSES_TD
#define DEMI_PASSES_LIBRARY_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar Library_Precision =
    Option<"precision", "precision", "std::string", "\"fp16\"", "fp16 or bf16">;
defvar Library_CPU = Option<"cpu", "cpu", "bool", "false",
    "For demi's own CPU operator, which also takes a precision of fp32">;

def CancelTransposes : Pass<"demi-cancel-transposes", "::mlir::func::FuncOp"> {
  let summary = "Drop two transposes that undo each other across a reshape";
  let description = [{
    A vision transformer turns patches into tokens so. `demi-simplify` would
    carry the second transpose through all its layers, whose rows a GPU could
    then not read in order.
  }];
}

def RecognizeAttention : Pass<"demi-recognize-attention", "::mlir::ModuleOp"> {
  let summary = "Make one op of each attention that the target can run";
  let description = [{
    The pattern is a product, scales, masks, a softmax, a dropout and a product,
    where nothing else reads the scores or the probabilities. The model's own
    transposes and repeats of heads cancel. A causal mask becomes a flag, and
    any other a bias, as small as its broadcasts allow.

    The op is pinned to half precision, so the pass leaves alone what a hazard
    or a pin keeps in FP32. It assumes that -10000 hides a key.

    For a CPU, heads may have any width, and masks keep their exact meaning: the
    bias stays FP32, and holds the causal mask too if a row could tell the two
    apart.
  }];
  let options = [Library_Precision, Library_CPU];
}

def MergeProjections : Pass<"demi-merge-projections", "::mlir::ModuleOp"> {
  let summary = "Compute q, k and v of an attention in one product";
  let description = [{
    It applies where all three are products of one input in the given precision,
    and nothing else reads them. The weights stay apart, and each step joins
    them. On a CPU that pays only in training, with more rows than features.
  }];
  let options = [Library_Precision, Library_CPU];
}

def PadProducts : Pass<"demi-pad-products", "::mlir::ModuleOp"> {
  let summary = "Pad large half-precision products to aligned rows";
  let description = [{
    Zeros bring the inner dimension and the columns to a multiple of 8, or of 64
    where they are long. A cross-entropy reads the padded result, with the new
    columns at -inf, so that neither the logits nor their gradient is copied.
  }];
  let options = [
    Library_Precision,
    Option<"leastWork", "least-work", "int64_t", "int64_t(1) << 27",
           "The multiplications from which padding pays for its kernels">];
}

def FuseBiases : Pass<"demi-fuse-biases", "::mlir::func::FuncOp"> {
  let summary = "Let a product add its bias, where that saves a kernel";
  let description = [{
    That is where a library call reads the sum. A kernel that follows the
    product anyway adds the bias at no cost, and before rounding.
  }];
}

def LayOutConvolutions
    : Pass<"demi-lay-out-convolutions", "::mlir::func::FuncOp"> {
  let summary = "Give convolutions the layout and the types that cuDNN wants";
  let description = [{
    Weights become channels-last, once for forward and backward, and results
    take the operands' type. In half precision and with one group, zeros bring
    the channels to a multiple of 8, or those of an image to 4.
  }];
}

#endif // DEMI_PASSES_LIBRARY_PASSES_TD
