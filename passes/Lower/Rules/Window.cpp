//===- Window.cpp - How a kernel slides over spatial axes -----------------===//

#include "passes/Lower/Rules/Window.h"

using namespace mlir;

namespace demi::lower {

/// Keeps the arithmetic on windows far from overflow.
static constexpr int64_t maxSetting = 1 << 20;

Shape readPerAxis(Node &node, StringRef name, size_t count, int64_t least) {
  Shape values = node.list(name).value_or(Shape());
  if (values.empty())
    values.assign(count, least);
  auto fits = [&](int64_t x) { return x >= least && x <= maxSetting; };
  node.require(values.size() == count && llvm::all_of(values, fits),
               "needs {0} values from {1} to {2} as its '{3}', not {4}", count,
               least, maxSetting, name, formatShape(values));
  return values;
}

Window::Window(Node &node, ArrayRef<int64_t> kernel)
    : node(node), axes(kernel.size()), kernel(kernel),
      strides(readPerAxis(node, "strides", axes, 1)),
      dilations(readPerAxis(node, "dilations", axes, 1)),
      autoPad(node.choice("auto_pad",
                          {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
  node.require(axes <= 3, "has {0} spatial axes, and at most 3 are supported",
               axes);
  Shape pads = autoPad == "NOTSET" ? readPerAxis(node, "pads", 2 * axes, 0)
                                   : Shape(2 * axes, 0);
  before.assign(pads.begin(), pads.begin() + axes);
  after.assign(pads.begin() + axes, pads.end());
}

void Window::sharePadding(size_t axis, int64_t total) {
  int64_t half = llvm::divideFloorSigned(total, 2);
  before[axis] = autoPad == "SAME_UPPER" ? half : total - half;
  after[axis] = total - before[axis];
}

void Window::resolveAutoPad(Tensor x) {
  for (size_t axis = 0; keepsSize() && axis < axes; ++axis) {
    int64_t size = x.dim(axis + 1),
            lastStart = (size - 1) / strides[axis] * strides[axis];
    sharePadding(axis, std::max<int64_t>(0, lastStart + span(axis) - size));
  }
}

RankedTensorType Window::slideOver(Tensor x, int64_t channels) const {
  Shape shape = {x.dim(0)};
  for (size_t axis = 0; axis < axes; ++axis) {
    node.require(slack(x, axis) >= 0,
                 "has a kernel {0} that is larger than its padded input {1}",
                 formatShape(kernel), describe(node.any(0)));
    shape.push_back(slack(x, axis) / strides[axis] + 1);
  }
  shape.push_back(channels);
  checkShape(shape);
  return x.type().clone(shape);
}

Tensor Window::locateTaps(size_t axis, int64_t count) const {
  checkShape({count, kernel[axis]});
  Tensor starts =
      node.b.iota({count, 1}, 0) * static_cast<double>(strides[axis]) -
      static_cast<double>(before[axis]);
  return starts +
         node.b.iota({kernel[axis]}, 0) * static_cast<double>(dilations[axis]);
}

} // namespace demi::lower
