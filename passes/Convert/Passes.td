//===- Passes.td - The passes that convert an ONNX graph ---*- tablegen -*-===//

#ifndef DEMI_PASSES_CONVERT_PASSES_TD
#define DEMI_PASSES_CONVERT_PASSES_TD

include "mlir/Pass/PassBase.td"

def RaiseOpset : Pass<"onnx-raise-opset", "::mlir::ModuleOp"> {
  let summary = "Spell each node as a later opset does";
  let description = [{
    Attributes become inputs, changed defaults are written out, and deprecated
    ops take their successors' names. Every node keeps its meaning. Where one
    cannot, the pass fails and changes nothing.
  }];
  let options = [Option<"opset", "opset", "int64_t", "13", "The new opset">];
}

def PlaceCasts : Pass<"onnx-place-casts", "::mlir::ModuleOp"> {
  let summary = "Give the planned nodes their half form, and add the casts";
  let description = [{
    A value is cast at most once, right after it is made, and only if a reader
    needs the other type. A constant is not cast, but stored in the types that
    its readers need. `Cast`, `CastLike`, `Shape` and `Size` read either type.

    The model's own casts are retargeted, and removed only where that leaves
    them with nothing to do. No added cast undoes one of them.
  }];
  let options = [
    Option<"precision", "precision", "std::string", "\"fp16\"", "fp16 or bf16">];
}

#endif // DEMI_PASSES_CONVERT_PASSES_TD
