//===- Convolutions.cpp - Convolutions and their transposes ---------------===//

#include "passes/Lower/Rules.h"
#include "passes/Lower/Rules/Window.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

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

/// A depthwise convolution over a sequence and what came before it.
static Tensor lowerCausalConv(Node &node) {
  Tensor x = node.data(0, 3), weight = node.data(1, 3);
  int64_t channels = x.dim(1), memory = weight.dim(2) - 1;
  node.requireShape(x, x.shape().take_front(3), "an input");
  node.requireShape(weight, {channels, 1, memory + 1}, "a weight");
  Shape state = withSize(x.shape(), 2, memory);
  Tensor past =
      node.has(3) ? node.floats(3) : node.fill(0, state, x.elementType());
  node.requireShape(past, state, "a state");
  Tensor whole = memory > 0 ? concat({past, x}, 2) : x;
  node.set(1, slice(whole, 2, x.dim(2), memory));

  Window window(node, memory + 1);
  whole = toChannelsLast(whole);
  Tensor y =
      addBias(node, window.convolve<ConvOp>(window.slideOver(whole, channels),
                                            whole, weight, channels));
  if (node.choice("activation", {"none", "silu", "swish"}) != "none")
    y = y * sigmoid(y);
  return toChannelsFirst(y);
}

/// Adds each column of blocks back into the image that it was cut from.
static Tensor lowerCol2Im(Node &node) {
  Tensor x = node.data(0, 3);
  Shape image = node.knownIntegers(1), block = node.knownIntegers(2);
  checkShape(image);
  checkShape(block);
  node.require(x.rank() == 3 && !image.empty() && product(image) > 0 &&
                   block.size() == image.size() && product(block) > 0 &&
                   x.dim(1) % product(block) == 0,
               "cannot fold {0} into images of {1} with blocks of {2}",
               describe(x), formatShape(image), formatShape(block));
  Window window(node, block);
  int64_t channels = x.dim(1) / product(block), planes = x.dim(0) * channels;
  Shape shape = {x.dim(0), channels};
  llvm::append_range(shape, image);
  Tensor canvas = toChannelsLast(node.fill(0, shape, x.elementType()));
  Shape counts(window.slideOver(canvas, 1).getShape().drop_front().drop_back());
  node.require(product(counts) == x.dim(2), "needs {0} columns, not {1}",
               product(counts), x.dim(2));

  // The place of each tap of each block, or one past the image for padding.
  Tensor places = node.constant(0, {1, 1}),
         isInside = node.fill(1, {1, 1}, node.b.getI1Type());
  for (auto [axis, count] : llvm::enumerate(counts)) {
    auto size = static_cast<double>(image[axis]);
    Tensor taps = reshape(transpose(window.locateTaps(axis, count), {1, 0}),
                          {block[axis], 1, count});
    Shape apart = {places.dim(0), 1, places.dim(1), 1},
          joined = {places.dim(0) * block[axis], places.dim(1) * count};
    places = reshape(reshape(places, apart) * size + taps, joined);
    isInside =
        reshape(reshape(isInside, apart) & (taps >= 0) & (taps < size), joined);
  }
  int64_t pixels = product(image);
  places = select(isInside, places, static_cast<double>(pixels));
  Tensor sums =
      node.b.make<ScatterAddOp>(x.type().clone({planes, pixels + 1}),
                                reshape(x, {planes, places.size()}).value(),
                                reshape(places, places.size()).value(), 1);
  return reshape(slice(sums, 1, 0, pixels), shape);
}

void demi::lower::addConvolutionRules(Rules &rules) {
  StringRef limit = "One to three spatial axes.";
  rules.add("Conv", 22, lowerConv, limit);
  rules.add("ConvTranspose", 22, lowerConvTranspose, limit);
  rules.add("CausalConvWithState", 27, lowerCausalConv);
  rules.add("Col2Im", 18, lowerCol2Im, limit);
}
