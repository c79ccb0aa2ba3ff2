//===- Pools.cpp - Pooling ------------------------------------------------===//

#include "passes/Lower/Rules.h"
#include "passes/Lower/Rules/Indexing.h"
#include "passes/Lower/Rules/Window.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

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

/// For a channels-last `x`.
static Window readWindow(Node &node, Tensor x) {
  node.require(node.setting("kernel_shape") != nullptr,
               "lacks its attribute 'kernel_shape'");
  Window window(node, readPerAxis(node, "kernel_shape", x.rank() - 2, 1));
  window.resolveAutoPad(x);
  return window;
}

/// Checks an input, and makes it channels-last.
static Tensor toImages(Node &node, Tensor input) {
  node.require(input.rank() >= 3 && input.size() > 0,
               "cannot pool the shape {0}", describe(input));
  return toChannelsLast(node.toFloats(input));
}

/// The overhang of `ceil_mode` counts as padding.
static Tensor pool(Window window, Tensor x, ArrayRef<int64_t> overhang,
                   PoolKind kind) {
  TensorBuilder &b = x.builder();
  for (auto [after, more] : llvm::zip(window.after, overhang))
    after += more;
  RankedTensorType type = window.slideOver(x, x.dim(-1));
  requireNoEmptyWindow(window, x);
  Type choices = kind == PoolKind::Max ? type.clone(b.getI32Type()) : Type();
  auto op = b.create<PoolOp>(type, choices, kind, x.value(), window.kernel,
                             window.strides, window.dilations, window.before,
                             window.after);
  return toChannelsFirst(b.wrap(op.getResult()));
}

static Tensor lowerAveragePool(Node &node) {
  Tensor x = toImages(node, node.floats(0));
  Window window = readWindow(node, x);
  Shape overhang = getOverhang(node, window, x);
  if (!node.flag("count_include_pad"))
    return pool(window, x, overhang, PoolKind::Average);
  if (llvm::none_of(overhang, [](int64_t size) { return size > 0; }))
    return pool(window, x, overhang, PoolKind::AverageWithPadding);
  // The declared padding counts in the average, and the overhang does not.
  Shape starts(x.rank(), 0), padded(x.shape());
  for (size_t axis = 0; axis < window.axes; ++axis) {
    starts[axis + 1] = std::exchange(window.before[axis], 0);
    padded[axis + 1] += starts[axis + 1] + std::exchange(window.after[axis], 0);
  }
  checkShape(padded);
  return pool(window, pad(x, starts, Shape(x.rank(), 1), padded), overhang,
              PoolKind::Average);
}

static double readOrder(Node &node) {
  int64_t p = node.integer("p", 2);
  node.require(p >= 1, "needs a positive 'p', not {0}", p);
  return static_cast<double>(p);
}

static Tensor raiseMagnitude(Tensor x, double p) {
  return p == 2 ? x * x : pow(abs(x), p);
}

static Tensor lowerLpPool(Node &node) {
  Tensor x = toImages(node, node.floats(0));
  Window window = readWindow(node, x);
  double p = readOrder(node);
  Tensor means =
      pool(window, raiseMagnitude(x, p), getOverhang(node, window, x),
           PoolKind::AverageWithPadding);
  return normRoot(means * static_cast<double>(product(window.kernel)), p);
}

/// The position in flat, channels-first `x` of each window's first maximum.
static Tensor locateMaxima(const Window &window, Tensor x, Tensor maxima) {
  Node &node = window.node;
  Tensor values = x, positions = reshape(node.b.iota({x.size()}, 0), x.shape());
  Shape tapAxes;
  for (size_t i = 0; i < window.axes; ++i) {
    auto axis = static_cast<int64_t>(2 + 2 * i);
    Tensor taps = window.locateTaps(i, maxima.dim(2 + i));
    // A tap in the padding repeats one of its window that is not.
    Tensor isInside = (taps >= 0) & (taps < static_cast<double>(x.dim(2 + i)));
    taps = select(isInside, taps,
                  reduce(ReduceKind::Max, select(isInside, taps, 0), {1}));
    checkShape({values.size() / values.dim(axis), taps.size()});
    values = gather(values, taps, axis);
    positions = gather(positions, taps, axis);
    tapAxes.push_back(axis + 1);
  }
  Tensor candidates = select(isExtreme(ReduceKind::Max, values, tapAxes),
                             positions, static_cast<double>(x.size() - 1));
  Tensor first =
      reshape(reduce(ReduceKind::Min, candidates, tapAxes), maxima.shape());
  if (!node.flag("storage_order"))
    return first;
  Shape flip = llvm::to_vector<4>(llvm::seq(x.rank()));
  std::reverse(flip.begin() + 2, flip.end());
  Tensor byColumns = transpose(
      reshape(node.b.iota({x.size()}, 0), transpose(x, flip).shape()), flip);
  return gather(reshape(byColumns, x.size()), first, 0);
}

static Tensor lowerMaxPool(Node &node) {
  Tensor input = node.numbers(0), x = toImages(node, input);
  Window window = readWindow(node, x);
  Tensor maxima = pool(window, x, getOverhang(node, window, x), PoolKind::Max);
  if (node.wants(1))
    node.set(1, locateMaxima(window, input, maxima));
  return ir::cast(maxima, input.elementType());
}

static Tensor lowerMaxUnpool(Node &node) {
  Tensor x = node.data(0, 3);
  Window window = readWindow(node, toChannelsLast(x));
  Shape shape(x.shape());
  for (auto [axis, size] : llvm::enumerate(llvm::drop_begin(shape, 2)))
    size = (size - 1) * window.strides[axis] + window.span(axis) -
           window.before[axis] - window.after[axis];
  checkShape(shape);
  // ONNX's reference and its runtimes count the indices in different shapes.
  node.require(product(shape) > 0 &&
                   (!node.has(2) || node.knownIntegers(2) == shape),
               "supports only the output shape that its window gives, {0}",
               formatShape(shape));
  Tensor zeros = node.fill(0, product(shape), x.elementType());
  Tensor positions = resolveIndices(node, node.integers(1), zeros.size());
  return reshape(scatterRows(node, zeros, positions, x), shape);
}

/// Channels-last like every pooling, so that the transposes before it cancel.
static Tensor
poolGlobally(Node &node,
             function_ref<Tensor(Tensor, ArrayRef<int64_t>)> reduction) {
  Tensor x = toChannelsLast(node.data(0, 2));
  return toChannelsFirst(
      reduction(x, llvm::to_vector(llvm::seq<int64_t>(1, x.rank() - 1))));
}

void demi::lower::addPoolRules(Rules &rules) {
  StringRef limit =
      "One to three spatial axes, and no window wholly in the padding.";
  rules.add("AveragePool", 22, lowerAveragePool, limit);
  rules.add("LpPool", 22, lowerLpPool, limit);
  rules.add("MaxPool", 22, lowerMaxPool, limit);
  rules.add("MaxUnpool", 22, lowerMaxUnpool,
            "An `output_shape` is the one that the window gives.");
  rules.add("GlobalAveragePool", 22,
            [](Node &node) { return poolGlobally(node, mean); });
  rules.add("GlobalMaxPool", 22, [](Node &node) {
    return poolGlobally(node, [](Tensor x, ArrayRef<int64_t> axes) {
      return reduce(ReduceKind::Max, x, axes);
    });
  });
  rules.add("GlobalLpPool", 22, [](Node &node) {
    double p = readOrder(node);
    return poolGlobally(node, [&](Tensor x, ArrayRef<int64_t> axes) {
      return normRoot(sum(raiseMagnitude(x, p), axes), p);
    });
  });
}
