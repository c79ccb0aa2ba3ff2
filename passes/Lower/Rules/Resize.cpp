//===- Resize.cpp - Resampling --------------------------------------------===//

#include "passes/Lower/Rules.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

// Keys' cubic kernel, at distances up to 1 and from 1 to 2.
template <typename Number>
static Number cubicNear(Number distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
}
template <typename Number>
static Number cubicFar(Number distance, double a) {
  return (((distance - 5) * distance + 8) * distance - 4) * a;
}

//===----------------------------------------------------------------------===//
// Resize: each axis in turn is a lookup at positions known at compile time
//===----------------------------------------------------------------------===//

namespace {
struct AxisResize {
  int64_t axis, from, to;
  double scale;
  /// The part of the input that a crop covers, as fractions of it.
  double start = 0, end = 1;
};
} // namespace

static StringRef readMode(Node &node) {
  return node.choice("mode", {"nearest", "linear", "cubic"});
}

static StringRef readTransformation(Node &node) {
  if (node.opset < 11)
    return "asymmetric";
  return node.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric",
                      "pytorch_half_pixel", "tf_half_pixel_for_nn",
                      "align_corners", "asymmetric", "tf_crop_and_resize"});
}

/// Where each result lies along an axis of the input, in elements.
static SmallVector<double> mapCoordinates(Node &node,
                                          const AxisResize &resize) {
  StringRef mode = readTransformation(node);
  auto size = static_cast<double>(resize.from),
       count = static_cast<double>(resize.to);
  double step = 1 / resize.scale, first = (step - 1) / 2;
  if (mode == "half_pixel_symmetric")
    first += (size - count * step) / 2;
  if (mode == "tf_half_pixel_for_nn")
    first = step / 2;
  if (mode == "asymmetric" || (mode == "pytorch_half_pixel" && count == 1))
    first = 0;
  if (mode == "align_corners" || mode == "tf_crop_and_resize") {
    // ONNX aligns the length that the scale gives, and PyTorch that length
    // rounded down. Its exporters set `nearest_mode` even where it has no use.
    double length = node.setting("nearest_mode") ? count : size * resize.scale;
    double covered = (resize.end - resize.start) * (size - 1);
    step = count == 1 ? 0 : covered / (length - 1);
    first = resize.start * (size - 1);
    if (count == 1 && mode == "tf_crop_and_resize")
      first += covered / 2;
  }
  return llvm::map_to_vector(llvm::seq(resize.to), [&](int64_t i) -> double {
    // Rounding to float puts a tie that the division missed back on its half.
    return static_cast<float>(first + static_cast<double>(i) * step);
  });
}

static int64_t clampInto(double position, int64_t size) {
  return static_cast<int64_t>(
      std::clamp(position, 0.0, static_cast<double>(size - 1)));
}

static Tensor pickNearest(Node &node, Tensor x, const AxisResize &resize,
                          ArrayRef<double> coordinates) {
  StringRef rounding = resize.scale < 1 ? "ceil" : "floor";
  if (node.opset >= 11)
    rounding =
        node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                     "floor", "ceil"});
  Shape indices = llvm::map_to_vector<4>(coordinates, [&](double at) {
    return clampInto(rounding == "floor"               ? std::floor(at)
                     : rounding == "ceil"              ? std::ceil(at)
                     : rounding == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                       : std::ceil(at - 0.5),
                     resize.from);
  });
  return gather(x, node.constant(indices), resize.axis);
}

/// The sums of `taps` weighted elements each, along `axis`.
static Tensor sumTaps(Node &node, Tensor x, int64_t axis, int64_t taps,
                      ArrayRef<int64_t> indices, ArrayRef<float> weights) {
  // A few taps fuse into their reader as terms. More make a reduction.
  constexpr int64_t maxTerms = 4;
  int64_t count = std::ssize(indices) / taps;
  Shape column(x.rank() - axis, 1);
  column.front() = count;
  if (taps > maxTerms) {
    column.insert(column.begin() + 1, taps);
    checkShape({x.size() / x.dim(axis), count, taps});
    Tensor values = gather(x, node.constant(indices, {count, taps}), axis);
    return removeAxis(
        sum(values * node.floatConstant(weights, column), axis + 1), axis + 1);
  }
  Tensor total;
  for (int64_t tap : llvm::seq(taps)) {
    auto take = [&](auto all) {
      return llvm::map_to_vector(
          llvm::seq(count), [&](int64_t i) { return all[i * taps + tap]; });
    };
    Tensor values = gather(x, node.constant(take(indices)), axis);
    Tensor term = values * node.floatConstant(take(weights), column);
    total = total ? total + term : term;
  }
  return total;
}

static Tensor interpolate(Node &node, Tensor x, const AxisResize &resize,
                          ArrayRef<double> coordinates) {
  node.require(
      isFloat(x),
      "interpolates values that are not floats, which is not supported");
  bool isCubic = readMode(node) == "cubic",
       excludesOutside = node.flag("exclude_outside");
  double a = node.real("cubic_coeff_a", -0.75);
  auto kernel = [&](double distance) {
    if (!isCubic)
      return std::max(0.0, 1 - distance);
    return distance <= 1  ? cubicNear(distance, a)
           : distance < 2 ? cubicFar(distance, a)
                          : 0;
  };
  // Antialiasing widens the kernel by as much as the axis shrinks.
  double zoom = node.flag("antialias") ? std::min(resize.scale, 1.0) : 1;
  auto reach = static_cast<int64_t>(std::ceil((isCubic ? 2 : 1) / zoom));
  node.require(reach <= 4 * Evaluator::maxElements / resize.to,
               "cannot shrink axis {0} of {1} with antialiasing", resize.axis,
               describe(x));

  Shape indices;
  SmallVector<float> weights;
  for (double at : coordinates) {
    double total = 0;
    for (int64_t tap : llvm::seq_inclusive(1 - reach, reach)) {
      double position = std::floor(at) + static_cast<double>(tap);
      bool isOutside =
          position < 0 || position >= static_cast<double>(resize.from);
      double weight = excludesOutside && isOutside
                          ? 0
                          : kernel(std::abs(position - at) * zoom);
      // With no weight, a neighbor's infinity must not become a NaN here.
      indices.push_back(clampInto(weight == 0 ? at : position, resize.from));
      weights.push_back(static_cast<float>(weight));
      total += weight;
    }
    for (float &weight : MutableArrayRef(weights).take_back(2 * reach))
      weight = total == 0 ? 0 : static_cast<float>(weight / total);
  }
  return sumTaps(node, x, resize.axis, 2 * reach, indices, weights);
}

static SmallVector<double> readScales(Node &node) {
  if (node.setting("scales"))
    return llvm::to_vector_of<double>(node.reals("scales"));
  size_t input = node.opset < 11 ? 1 : 2;
  return node.has(input) ? node.knownNumbers(input) : SmallVector<double>();
}

static SmallVector<AxisResize> planResize(Node &node, Tensor x) {
  Shape axes = node.resolveAxes(
      node.list("axes").value_or(llvm::to_vector<4>(llvm::seq(x.rank()))),
      x.rank());
  SmallVector<double> scales = readScales(node);
  Shape sizes = node.has(3) ? node.knownIntegers(3) : Shape();
  node.require(!axes.empty() && (sizes.empty() ? scales.size()
                                               : sizes.size()) == axes.size(),
               "needs a scale or a size for each of {0} axes", axes.size());
  StringRef aspect = node.choice("keep_aspect_ratio_policy",
                                 {"stretch", "not_larger", "not_smaller"});
  if (!sizes.empty()) {
    scales.clear();
    for (auto [axis, size] : llvm::zip(axes, sizes))
      scales.push_back(static_cast<double>(size) /
                       static_cast<double>(x.dim(axis)));
    if (aspect != "stretch")
      scales.assign(axes.size(), aspect == "not_larger"
                                     ? std::ranges::min(scales)
                                     : std::ranges::max(scales));
  }
  SmallVector<AxisResize> plan;
  for (auto [axis, scale] : llvm::zip(axes, scales)) {
    double length = static_cast<double>(x.dim(axis)) * scale;
    double size = sizes.empty() ? std::floor(static_cast<float>(length))
                                : std::round(length);
    node.require(scale == 1 || (size >= 1 && size <= Evaluator::maxElements),
                 "cannot scale axis {0} of {1} by {2}", axis, describe(x),
                 scale);
    plan.push_back({axis, x.dim(axis), static_cast<int64_t>(size), scale});
  }
  return plan;
}

static void readCrop(Node &node, MutableArrayRef<AxisResize> plan) {
  SmallVector<double> bounds = node.knownNumbers(1);
  auto isFinite = [](double bound) { return std::isfinite(bound); };
  node.require(bounds.size() == 2 * plan.size() &&
                   llvm::all_of(bounds, isFinite),
               "needs a start and an end for each of {0} axes", plan.size());
  for (auto [i, resize] : llvm::enumerate(plan)) {
    resize.start = bounds[i];
    resize.end = bounds[plan.size() + i];
  }
}

static Tensor lowerResize(Node &node) {
  Tensor x = node.any(0), isInside = node.fill(1, {}, node.b.getI1Type());
  node.require(x.size() > 0, "cannot resize the shape {0}", describe(x));
  SmallVector<AxisResize> plan = planResize(node, x);
  bool crops = readTransformation(node) == "tf_crop_and_resize";
  if (crops)
    readCrop(node, plan);
  for (const AxisResize &resize : plan) {
    if (resize.scale == 1 && resize.start == 0 && resize.end == 1)
      continue;
    checkShape(withSize(x.shape(), resize.axis, resize.to));
    SmallVector<double> coordinates = mapCoordinates(node, resize);
    x = readMode(node) == "nearest" ? pickNearest(node, x, resize, coordinates)
                                    : interpolate(node, x, resize, coordinates);
    if (!crops)
      continue;
    Tensor at = node.floatConstant(
        llvm::to_vector_of<float>(coordinates),
        withSize(Shape(x.rank(), 1), resize.axis, resize.to));
    isInside =
        isInside & (at >= 0) & (at <= static_cast<double>(resize.from - 1));
  }
  if (!crops)
    return x;
  Tensor outside = node.b.scalar(node.real("extrapolation_value", 0));
  return select(isInside, x, ir::cast(outside, x.elementType()));
}

//===----------------------------------------------------------------------===//
// Grids: the positions are data, from -1 to 1 and with the last axis first
//===----------------------------------------------------------------------===//

namespace {
/// The elements that each sample reads, along a last axis, and their weights.
struct Taps {
  Tensor positions, weights;
};
} // namespace

/// For coordinates with a last axis of 1, along an axis of `size`.
static Taps findTaps(Node &node, Tensor coordinates, int64_t size) {
  bool aligns = node.flag("align_corners");
  auto last = static_cast<double>(size - 1);
  Tensor at = aligns ? (coordinates + 1) * (last / 2)
                     : ((coordinates + 1) * (last + 1) - 1) * 0.5;
  StringRef mode = node.choice(
      "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  Tensor first =
      unary(mode == "nearest" ? UnaryKind::Round : UnaryKind::Floor, at);
  Tensor t = at - first, weights = node.fill(1, at.shape(), at.elementType());
  if (mode.ends_with("linear"))
    weights = concat({1 - t, t}, -1);
  if (mode.ends_with("cubic")) {
    constexpr double a = -0.75;
    weights = concat({cubicFar(t + 1, a), cubicNear(t, a), cubicNear(1 - t, a),
                      cubicFar(2 - t, a)},
                     -1);
    first = first - 1;
  }
  Tensor positions = node.toIntegers(first) + node.b.iota(weights.dim(-1), 0);

  StringRef padding =
      node.choice("padding_mode", {"zeros", "border", "reflection"});
  if (padding == "zeros")
    weights = select((positions >= 0) & (positions <= last), weights, 0);
  if (padding == "reflection" && size > 1) {
    int64_t period = 2 * (aligns ? size - 1 : size);
    positions = wrapInto(positions, period);
    positions =
        minimum(positions,
                static_cast<double>(aligns ? period : period - 1) - positions);
  }
  return {minimum(maximum(positions, 0), last), weights};
}

static Tensor lowerGridSample(Node &node) {
  Tensor x = node.data(0, 3), grid = node.data(1, 3);
  int64_t axes = x.rank() - 2, batch = x.dim(0), channels = x.dim(1);
  node.require(
      grid.rank() == x.rank() && grid.dim(0) == batch && grid.dim(-1) == axes,
      "has a grid of shape {0} for the shape {1}", describe(grid), describe(x));
  int64_t samples = grid.size() / axes;
  Tensor points = reshape(grid, {samples, 1, axes});
  // Each axis multiplies the taps, as the digits of a flat position.
  Taps all = {reshape(node.b.iota({batch, samples / batch}, 0), {samples, 1}),
              node.fill(1, {samples, 1}, x.elementType())};
  for (int64_t axis : llvm::seq(axes)) {
    int64_t size = x.dim(2 + axis);
    Taps more = findTaps(node, slice(points, 2, axes - 1 - axis, 1), size);
    Shape joined = {samples, all.weights.dim(1) * more.weights.dim(2)};
    checkShape({joined[0], joined[1], channels});
    Tensor rows = insertAxis(all.positions, 2) * static_cast<double>(size);
    all = {reshape(rows + more.positions, joined),
           reshape(insertAxis(all.weights, 2) * more.weights, joined)};
  }
  Tensor table = reshape(moveAxis(x, 1, -1), {x.size() / channels, channels});
  Tensor values = gather(table, all.positions, 0);
  Tensor y = sum(values * insertAxis(all.weights, 2), {1});
  return moveAxis(reshape(y, withSize(grid.shape(), axes + 1, channels)), -1,
                  1);
}

static Tensor lowerAffineGrid(Node &node) {
  Shape image = node.knownIntegers(1);
  checkShape(image);
  node.require(image.size() >= 3 && product(image) > 0,
               "cannot make a grid for the shape {0}", formatShape(image));
  int64_t axes = std::ssize(image) - 2;
  Tensor theta = node.floats(0);
  node.requireShape(theta, {image[0], axes, axes + 1}, "matrices");
  auto column = [&](int64_t index) {
    Shape shape(axes + 2, 1);
    shape.front() = image[0];
    shape.back() = axes;
    return reshape(slice(theta, 2, index, 1), shape);
  };
  Tensor grid = column(axes);
  for (int64_t axis : llvm::seq(axes)) {
    Shape line = withSize(Shape(axes + 2, 1), axis + 1, image[axis + 2]);
    auto size = static_cast<double>(image[axis + 2]);
    double length = node.flag("align_corners") && size > 1 ? size - 1 : size;
    Tensor at =
        (node.toFloats(node.b.iota(line, axis + 1)) * 2 + (1 - size)) / length;
    grid = grid + at * column(axes - 1 - axis);
  }
  return grid;
}

void demi::lower::addResizeRules(Rules &rules) {
  StringRef limit = "Only floats are interpolated.";
  rules.add("Resize", 19, lowerResize, limit);
  rules.add("Upsample", 10, lowerResize, limit);
  rules.add("GridSample", 22, lowerGridSample, "Of floats.");
  rules.add("AffineGrid", 20, lowerAffineGrid);
}
