//===- Passes.td - The passes that trade work for memory ---*- tablegen -*-===//

#ifndef DEMI_PASSES_RECOMPUTE_PASSES_TD
#define DEMI_PASSES_RECOMPUTE_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar Recompute_GPU = Option<"gpu", "gpu", "bool", "false",
    "Weigh arithmetic against memory traffic as on a GPU">;

def Recompute : Pass<"demi-recompute", "::mlir::ModuleOp"> {
  let summary = "Let backward kernels compute what forward would store for them";
  let description = [{
    Each kernel of the backward pass takes in pointwise ops of forward kernels,
    by a minimum cut, if the step then moves fewer bytes and keeps no more.
    Arithmetic counts as bytes moved. No launch is added, and no reduction is
    repeated: a row kernel stores its statistics instead.

    It runs after `demi-fuse`, where each rounding is an op, so the copies give
    the same bits.
  }];
  let options = [Recompute_GPU];
}

def LimitScratch : Pass<"demi-limit-scratch", "::mlir::ModuleOp"> {
  let summary = "Repeat launches of the forward pass until an entry fits";
  let description = [{
    The forward pass is divided into segments, whose borders are kept. A minimum
    cut chooses what else to keep, given a price for memory. Of the plans for
    all prices and numbers of segments, an entry gets the cheapest with which
    `demi-plan-memory` needs at most `bytes` of scratch, or else the smallest.

    Pointwise ops, products, attention and pooling can be repeated, each once.
    Like `demi-recompute`, it runs after `demi-fuse`, and copies are exact.
  }];
  let options = [Recompute_GPU,
    Option<"bytes", "bytes", "int64_t", "0", "The most scratch for an entry">];
}

#endif // DEMI_PASSES_RECOMPUTE_PASSES_TD
