//===- Passes.td - The passes for embedding tables ---------*- tablegen -*-===//

#ifndef DEMI_PASSES_TABLES_PASSES_TD
#define DEMI_PASSES_TABLES_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar Tables_GPU = Option<"gpu", "gpu", "bool", "false",
    "Launches cost more, and take fewer tables">;

def GroupLookups : Pass<"demi-group-lookups", "::mlir::func::FuncOp"> {
  let summary = "Look rows up in many tables at once";
  let description = [{
    Where a `concat` joins parts that are computed alike from tables of one
    width, the parts become one computation with a leading axis, and their
    gathers one `lookup`. Neighbouring index checks become one in the same way.
    Any other gather stays, to be fused with its reader.
  }];
  let options = [Tables_GPU];
}

def CompactGradients : Pass<"demi-compact-gradients", "::mlir::func::FuncOp"> {
  let summary = "Store only the rows of a table's gradient that a batch touches";
  let description = [{
    The rows in use are numbered, and the updates are added up under those
    numbers. The gradient is then a `gather` of the sums, with a row of zeros
    for all that were not touched. It has the same values, and is a view, which
    fuses into the optimizer's kernel. This is done where it moves fewer bytes.

    Tables of one width share one `scatter_add`, whether or not they are larger
    than a batch. So do the lookups of one table.
  }];
  let options = [Tables_GPU,
    Option<"apart", "apart", "bool", "false",
           "Whether each table keeps a scatter of its own">];
}

#endif // DEMI_PASSES_TABLES_PASSES_TD
