//===- Resize.cpp - Nearest and linear resampling -------------------------===//
//
//
// Each axis in turn is a lookup at positions that are known at compile time.
//
//
//===----------------------------------------------------------------------===//

#include "passes/Lower/Node.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

/// Where each result lies along an axis of the input, in elements.
static SmallVector<double> mapCoordinates(Node &node, int64_t from, int64_t to,
                                          double scale) {
  StringRef mode =
      node.opset < 11
          ? "asymmetric"
          : node.choice("coordinate_transformation_mode",
                        {"half_pixel", "half_pixel_symmetric",
                         "pytorch_half_pixel", "tf_half_pixel_for_nn",
                         "align_corners", "asymmetric"});
  auto size = static_cast<double>(from), count = static_cast<double>(to);
  double step = 1 / scale, first = (step - 1) / 2;
  if (mode == "half_pixel_symmetric")
    first += (size - count * step) / 2;
  if (mode == "tf_half_pixel_for_nn")
    first = step / 2;
  if (mode == "asymmetric" || mode == "align_corners" ||
      (mode == "pytorch_half_pixel" && to == 1))
    first = 0;
  if (mode == "align_corners")
    step = to == 1 ? 0 : (size - 1) / (count - 1);
  return llvm::map_to_vector(llvm::seq(to), [&](int64_t i) {
    // Rounding to float puts a tie that the division missed back on its half.
    return std::clamp<double>(
        static_cast<float>(first + static_cast<double>(i) * step), 0, size - 1);
  });
}

static Tensor resample(Node &node, Tensor x, int64_t axis, int64_t size,
                       double scale) {
  node.require(x.size() > 0 && size >= 1 && size <= Evaluator::maxElements,
               "cannot resize axis {0} of {1} to {2}", axis, describe(x), size);
  Shape shape(x.shape());
  shape[axis] = size;
  checkShape(shape);
  SmallVector<double> coordinates =
      mapCoordinates(node, x.dim(axis), size, scale);
  auto lookUp = [&](auto round) {
    Shape indices = llvm::map_to_vector<4>(coordinates, [&](double at) {
      return static_cast<int64_t>(round(at));
    });
    return gather(x, node.constant(indices), axis);
  };
  auto down = [](double at) { return std::floor(at); };
  auto up = [](double at) { return std::ceil(at); };

  if (node.choice("mode", {"nearest", "linear"}) == "linear") {
    node.require(
        isFloat(x),
        "interpolates values that are not floats, which is not supported");
    Shape column(x.rank() - axis, 1);
    column.front() = size;
    auto fractions = llvm::map_to_vector(coordinates, [&](double at) {
      return static_cast<float>(at - down(at));
    });
    Tensor weight = node.b.constant(
        DenseElementsAttr::get(x.type().clone(column), ArrayRef(fractions)));
    return lookUp(down) * (1 - weight) + lookUp(up) * weight;
  }
  StringRef rounding =
      node.opset < 11
          ? "floor"
          : node.choice("nearest_mode", {"round_prefer_floor",
                                         "round_prefer_ceil", "floor", "ceil"});
  return lookUp([&](double at) {
    return rounding == "floor"               ? down(at)
           : rounding == "ceil"              ? up(at)
           : rounding == "round_prefer_ceil" ? down(at + 0.5)
                                             : up(at - 0.5);
  });
}

static SmallVector<double> readScales(Node &node) {
  if (auto scales =
          dyn_cast_if_present<DenseF32ArrayAttr>(node.setting("scales")))
    return llvm::to_vector_of<double>(scales.asArrayRef());
  size_t input = node.opset < 11 ? 1 : 2;
  return node.has(input) ? node.knownNumbers(input) : SmallVector<double>();
}

static Tensor lowerResize(Node &node) {
  Tensor x = node.any(0);
  node.require(!node.flag("antialias"),
               "has 'antialias' set, which is not supported");
  node.choice("keep_aspect_ratio_policy", {"stretch"});
  Shape axes = node.resolveAxes(
      node.list("axes").value_or(llvm::to_vector<4>(llvm::seq(x.rank()))),
      x.rank());
  SmallVector<double> scales = readScales(node);
  Shape sizes = node.has(3) ? node.knownIntegers(3) : Shape();
  node.require((sizes.empty() ? scales.size() : sizes.size()) == axes.size(),
               "needs a scale or a size for each of {0} axes", axes.size());
  for (auto [i, axis] : llvm::enumerate(axes)) {
    auto from = static_cast<double>(x.dim(axis));
    double scale =
        sizes.empty() ? scales[i] : static_cast<double>(sizes[i]) / from;
    node.require(scale > 0 && scale <= Evaluator::maxElements,
                 "cannot scale axis {0} of {1} by {2}", axis, describe(x),
                 scale);
    if (scale != 1)
      x = resample(node, x, axis,
                   sizes.empty()
                       ? static_cast<int64_t>(static_cast<float>(from * scale))
                       : sizes[i],
                   scale);
  }
  return x;
}

void demi::lower::addResizeRules(Rules &rules) {
  rules["Resize"] = rules["Upsample"] = lowerResize;
}
