//===- Costs.h - Arithmetic, weighed against memory -------------*- C++ -*-===//

#ifndef DEMI_PASSES_RECOMPUTE_COSTS_H
#define DEMI_PASSES_RECOMPUTE_COSTS_H

#include "passes/Recompute/ForwardPass.h"

namespace demi {

/// Of a product or an attention, forward or backward.
double countMultiplications(mlir::Operation *product);

/// Costs are times, in units of what it takes to load or store a byte.
class Costs {
public:
  explicit Costs(bool gpu) : gpu(gpu) {}

  /// Of computing a kernel's recipe at so many positions.
  int64_t ofArithmetic(const Recipe &recipe, int64_t positions) const;
  /// Of following `recipe` in a launch of its own.
  int64_t ofLaunch(const Recipe &recipe) const;

private:
  bool gpu;
};

} // namespace demi

#endif // DEMI_PASSES_RECOMPUTE_COSTS_H
