//===- Grouping.h - Which roots share a kernel ------------------*- C++ -*-===//

#ifndef DEMI_PASSES_FUSION_GROUPING_H
#define DEMI_PASSES_FUSION_GROUPING_H

#include "passes/Fusion/Roots.h"

#include <optional>
#include <vector>

namespace demi {

/// The elements that a kernel visits.
struct Domain {
  int64_t elements = 0;
  /// The length of a row; 0 while no reduction has fixed it.
  int64_t columns = 0;
  bool reducesRows = false;
  /// The result type of its reductions down columns, if it has any.
  mlir::RankedTensorType partials = {};
  /// Whether it goes on to compute from these, an element for each of theirs.
  bool hasEpilogue = false;

  static Domain of(mlir::Value root);
  /// One that serves the roots of both, if there is one.
  static std::optional<Domain> join(Domain lhs, Domain rhs, bool gpu);
};

/// A library call, or else the roots of one kernel in the order of the program.
struct Launch {
  mlir::Operation *call = nullptr;
  llvm::SmallVector<mlir::Value> roots;
  Domain domain;
};

/// Merges neighbouring roots greedily, and returns the launches in an order
/// that is valid and close to the program's.
std::vector<Launch> groupIntoLaunches(mlir::func::FuncOp function,
                                      const Roots &roots, bool gpu);

} // namespace demi

#endif // DEMI_PASSES_FUSION_GROUPING_H
