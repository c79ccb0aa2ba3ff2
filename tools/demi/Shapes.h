//===- Shapes.h - A model's input shapes, from flags or data ----*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_SHAPES_H
#define DEMI_TOOLS_DEMI_SHAPES_H

#include "compiler/Compiler.h"
#include "runtime/cli/CommandLine.h"

namespace demi {

/// In the order of `Model::inputs`.
using InputShapes = std::vector<std::vector<int64_t>>;

std::vector<std::string> inputNames(const Model &model);

/// A model's dynamic axes, and the `--dim` flags that bind them.
///
/// An axis answers to its name and to `INPUT:AXIS`. Where no axis is called
/// `batch`, so does each dynamic first axis.
class Dimensions {
public:
  /// Refuses a binding that no axis answers to.
  Dimensions(const Model &model, const std::vector<DimensionBinding> &bindings);

  /// Every combination of the bound sizes; the first has each list's first.
  /// Refuses an axis that is not bound.
  std::vector<InputShapes> combinations() const;

  /// The shapes of arrays that are fed whole. Refuses one that does not fit.
  InputShapes shapesOf(const std::vector<const Array *> &arrays) const;
  /// As above, for batches of that many rows.
  InputShapes batchShapesOf(const std::vector<const Array *> &arrays,
                            int64_t size) const;

  /// The size that the model gives its inputs' first axis, if any.
  std::optional<int64_t> fixedBatchSize() const;
  /// `requested`, if the model and the flags allow it, or else their choice.
  /// The model and `--dim` speak of one rank's share of it.
  int64_t chooseBatchSize(std::optional<int64_t> requested,
                          int ranks = 1) const;

private:
  struct Axis {
    std::optional<int64_t> fixed;
    /// Equal for axes that must have one size.
    std::string name;
  };
  struct Input {
    const Signature *signature;
    /// If the model leaves the rank open, the axes that flags speak of.
    std::vector<Axis> axes;
  };

  bool bind(const DimensionBinding &binding);
  std::string describe(const Input &input) const;
  std::string describeInputs() const;
  InputShapes fit(const std::vector<const Array *> &arrays,
                  std::optional<int64_t> batchSize) const;
  [[noreturn]] void refuse(const std::string &complaint) const;

  const Model &model;
  const std::vector<DimensionBinding> &bindings;
  std::vector<Input> inputs;
  /// By `Axis::name`.
  std::map<std::string, const DimensionBinding *> bound;
};

} // namespace demi

#endif // DEMI_TOOLS_DEMI_SHAPES_H
