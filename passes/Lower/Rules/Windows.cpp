//===- Windows.cpp - Convolution and pooling ------------------------------===//

#include "passes/Lower/Node.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

/// Keeps the arithmetic on windows far from overflow.
static constexpr int64_t maxSetting = 1 << 20;

static Tensor toChannelsLast(Tensor x) { return moveAxis(x, 1, -1); }
static Tensor toChannelsFirst(Tensor x) { return moveAxis(x, -1, 1); }

static Shape readPerAxis(Node &node, StringRef name, size_t count,
                         int64_t least) {
  Shape values = node.list(name).value_or(Shape());
  if (values.empty())
    values.assign(count, least);
  node.require(values.size() == count && llvm::all_of(values,
                                                      [&](int64_t x) {
                                                        return x >= least &&
                                                               x <= maxSetting;
                                                      }),
               "needs {0} values from {1} to {2} as its '{3}', not {4}", count,
               least, maxSetting, name, formatShape(values));
  return values;
}

namespace {
/// How a kernel slides over the spatial axes.
struct Window {
  Window(Node &node, ArrayRef<int64_t> kernel)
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

  int64_t span(size_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }
  bool keepsSize() const { return autoPad.starts_with("SAME"); }

  void sharePadding(size_t axis, int64_t total) {
    int64_t half = llvm::divideFloorSigned(total, 2);
    before[axis] = autoPad == "SAME_UPPER" ? half : total - half;
    after[axis] = total - before[axis];
  }

  void resolveAutoPad(Tensor x) {
    for (size_t axis = 0; keepsSize() && axis < axes; ++axis) {
      int64_t size = x.dim(axis + 1),
              lastStart = (size - 1) / strides[axis] * strides[axis];
      sharePadding(axis, std::max<int64_t>(0, lastStart + span(axis) - size));
    }
  }

  /// The room that the window has to move in, along an axis of channels-last
  /// `x`.
  int64_t slack(Tensor x, size_t axis) const {
    return x.dim(axis + 1) + before[axis] + after[axis] - span(axis);
  }

  RankedTensorType slideOver(Tensor x, int64_t channels) const {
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

  template <typename Op>
  Tensor convolve(RankedTensorType type, Tensor x, Tensor weight,
                  int64_t groups) const {
    return node.b.make<Op>(type, x.value(), weight.value(), strides, dilations,
                           before, after, groups);
  }

  Node &node;
  size_t axes;
  Shape kernel, strides, dilations, before, after;
  StringRef autoPad;
};
} // namespace

static Window readConvWindow(Node &node, Tensor x, Tensor weight,
                             bool channelsFit) {
  node.require(
      channelsFit && x.rank() == weight.rank(),
      "has a weight {0} that does not fit its input {1} in {2} group(s)",
      describe(weight), describe(node.any(0)), node.integer("group", 1));
  Shape kernel(weight.shape().drop_front(2));
  node.require(node.list("kernel_shape").value_or(kernel) == kernel,
               "has a 'kernel_shape' that is not its weight's, {0}",
               formatShape(kernel));
  return {node, kernel};
}

static Tensor addBias(Node &node, Tensor y) {
  if (!node.has(2))
    return y;
  node.requireShape(node.floats(2), y.dim(-1), "a bias");
  return y + node.floats(2);
}

static Tensor lowerConv(Node &node) {
  Tensor x = toChannelsLast(node.data(0, 3)), weight = node.data(1, 3);
  int64_t groups = node.integer("group", 1);
  Window window = readConvWindow(node, x, weight,
                                 groups >= 1 && weight.dim(0) % groups == 0 &&
                                     weight.dim(1) * groups == x.dim(-1));
  window.resolveAutoPad(x);
  return toChannelsFirst(
      addBias(node, window.convolve<ConvOp>(window.slideOver(x, weight.dim(0)),
                                            x, weight, groups)));
}

/// A transposed convolution is the input gradient of a plain one.
static Tensor lowerConvTranspose(Node &node) {
  Tensor x = toChannelsLast(node.data(0, 3)), weight = node.data(1, 3);
  int64_t groups = node.integer("group", 1);
  Window window = readConvWindow(node, x, weight,
                                 groups >= 1 && weight.dim(0) % groups == 0 &&
                                     weight.dim(0) == x.dim(-1));
  Shape extra = readPerAxis(node, "output_padding", window.axes, 0);
  Shape wanted = node.setting("output_shape")
                     ? readPerAxis(node, "output_shape", window.axes, 1)
                     : Shape();

  // What the convolution cannot produce is a border of zeros.
  Shape shape = {x.dim(0)}, computed = shape, starts(x.rank(), 0);
  for (size_t axis = 0; axis < window.axes; ++axis) {
    int64_t stride = window.strides[axis], &before = window.before[axis],
            &after = window.after[axis];
    int64_t reach = (x.dim(axis + 1) - 1) * stride + window.span(axis);
    if (!wanted.empty() || window.keepsSize()) {
      int64_t total =
          reach + extra[axis] -
          (wanted.empty() ? x.dim(axis + 1) * stride : wanted[axis]);
      window.sharePadding(axis, std::max<int64_t>(total, 0));
      after += std::min<int64_t>(total, 0);
    }
    after -= extra[axis];
    shape.push_back(reach - before - after);
    computed.push_back(reach - before - std::max(after, 1 - stride));
    after = std::max<int64_t>(after, 0);
    node.require(computed.back() >= 1, "has pads that leave no output");
  }
  for (Shape *sizes : {&shape, &computed})
    sizes->push_back(weight.dim(1) * groups);
  checkShape(shape);
  Tensor y = window.convolve<ConvInputGradOp>(x.type().clone(computed), x,
                                              weight, groups);
  return toChannelsFirst(
      addBias(node, pad(y, starts, Shape(x.rank(), 1), shape)));
}

/// The padding that `ceil_mode` adds for a last, partial window. That window
/// must start before the input ends.
static Shape getOverhang(Node &node, const Window &window, Tensor x) {
  Shape overhang(window.axes, 0);
  if (!node.flag("ceil_mode") || window.autoPad != "NOTSET")
    return overhang;
  for (size_t axis = 0; axis < window.axes; ++axis) {
    int64_t slack = window.slack(x, axis), stride = window.strides[axis];
    int64_t lastStart = llvm::divideCeilSigned(slack, stride) * stride;
    if (lastStart < window.before[axis] + x.dim(axis + 1))
      overhang[axis] = lastStart - slack;
  }
  return overhang;
}

static void requireNoEmptyWindow(const Window &window, Tensor x) {
  for (size_t axis = 0; axis < window.axes; ++axis) {
    int64_t size = x.dim(axis + 1), stride = window.strides[axis];
    int64_t last =
        window.slack(x, axis) / stride * stride - window.before[axis];
    bool touches = last < size;
    for (int64_t start = -window.before[axis];
         touches && start < 0 && start <= last; start += stride) {
      int64_t firstInside = llvm::mod(start, window.dilations[axis]);
      touches = firstInside < std::min(size, start + window.span(axis));
    }
    window.node.require(
        touches,
        "has a window that lies wholly in the padding, which is not supported");
  }
}

static Tensor pool(Node &node, Tensor input, PoolKind kind) {
  node.require(input.rank() >= 3 && input.size() > 0,
               "cannot pool the shape {0}", describe(input));
  node.require(node.setting("kernel_shape") != nullptr,
               "lacks its attribute 'kernel_shape'");
  Tensor x = toChannelsLast(input);
  Window window(node, readPerAxis(node, "kernel_shape", x.rank() - 2, 1));
  window.resolveAutoPad(x);
  Shape overhang = getOverhang(node, window, x);
  // The declared padding counts in the average, and the overhang does not.
  if (kind == PoolKind::AverageWithPadding &&
      llvm::any_of(overhang, [](int64_t size) { return size > 0; })) {
    Shape starts(x.rank(), 0), padded(x.shape());
    for (size_t axis = 0; axis < window.axes; ++axis) {
      starts[axis + 1] = std::exchange(window.before[axis], 0);
      padded[axis + 1] +=
          starts[axis + 1] + std::exchange(window.after[axis], 0);
    }
    checkShape(padded);
    x = pad(x, starts, Shape(x.rank(), 1), padded);
    kind = PoolKind::Average;
  }
  for (auto [after, more] : llvm::zip(window.after, overhang))
    after += more;

  RankedTensorType type = window.slideOver(x, x.dim(-1));
  requireNoEmptyWindow(window, x);
  Type choices =
      kind == PoolKind::Max ? type.clone(node.b.getI32Type()) : Type();
  auto op = node.b.create<PoolOp>(type, choices, kind, x.value(), window.kernel,
                                  window.strides, window.dilations,
                                  window.before, window.after);
  return toChannelsFirst(node.b.wrap(op.getResult()));
}

void demi::lower::addWindowRules(Rules &rules) {
  rules["Conv"] = lowerConv;
  rules["ConvTranspose"] = lowerConvTranspose;
  rules["MaxPool"] = [](Node &node) {
    Tensor x = node.numbers(0);
    return ir::cast(pool(node, node.toFloats(x), PoolKind::Max),
                    x.elementType());
  };
  rules["AveragePool"] = [](Node &node) {
    return pool(node, node.floats(0),
                node.flag("count_include_pad") ? PoolKind::AverageWithPadding
                                               : PoolKind::Average);
  };
}
