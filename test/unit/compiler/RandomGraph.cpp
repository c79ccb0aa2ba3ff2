//===- RandomGraph.cpp - Seeded graphs whose results are exact ------------===//
//
// Ops are created without folding, so that the folds are under test too.
//
//===----------------------------------------------------------------------===//

#include "test/unit/compiler/Cases.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace demi::ir;

namespace demi::test {
namespace {

/// A tensor of whole numbers whose finite elements are within `bound`.
struct Node : Tensor {
  double bound = 0;

  bool isBool() const { return elementType().isInteger(1); }
  /// Up to here the type holds every whole number.
  double capacity() const { return isHalf(*this) ? 256 : 1 << 23; }
};

class Generator {
public:
  explicit Generator(Graph &graph)
      : g(graph), hasNonFinite(graph.drawInteger(0, 3) == 0) {}

  Tensors build(int steps);

private:
  static constexpr int64_t sizeLimit = 12'000;

  bool oneIn(int64_t n) { return g.drawInteger(1, n) == 1; }
  template <typename T>
  T oneOf(std::initializer_list<T> choices) {
    return choices.begin()[g.drawInteger(1, choices.size()) - 1];
  }
  int64_t anyAxis(Node x) { return g.drawInteger(0, x.rank() - 1); }
  Shape anyShape();
  Type anyType();

  template <typename Op, typename... Args>
  Node make(double bound, Args... args) {
    return {g.wrap(g.create<Op>(args...)), bound};
  }
  Node source(Index shape, Type type);
  Node partner(Index shape, Type type);
  Node partner(Node x) { return partner(x.shape(), x.elementType()); }
  Node clamped(Node x, double bound);
  Node limited(Node x, double bound) {
    return x.bound > bound ? clamped(x, std::floor(bound)) : x;
  }
  Node converted(Node x, Type type);
  Node numeric(Node x) { return x.isBool() ? converted(x, g.getF32Type()) : x; }

  // Each of these applies an op of one family to `x`.
  Node unary(Node x);
  Node binary(Node x);
  Node select(Node x);
  Node cast(Node x) { return converted(x, anyType()); }
  Node smooth(Node x);
  Node reshape(Node x);
  Node broadcast(Node x);
  Node transpose(Node x);
  Node slice(Node x);
  Node pad(Node x);
  Node concat(Node x);
  Node gather(Node x);
  Node reduce(Node x);
  Node center(Node x);
  Node matmul(Node x);
  Node store(Node x);

  Graph &g;
  bool hasNonFinite;
  std::vector<Node> pool;
};

} // namespace

Shape Generator::anyShape() {
  Shape shape;
  int64_t size = 1;
  for (int64_t rank = g.drawInteger(1, 4); rank > 0; --rank) {
    int64_t next = oneOf({1, 2, 3, 4, 7, 8, 16, 17, 33, 48, 130, 1000});
    shape.push_back(size * next > sizeLimit / 3 ? 1 : next);
    size *= shape.back();
  }
  return shape;
}

Type Generator::anyType() {
  Type f32 = g.getF32Type();
  return oneOf<Type>({f32, f32, f32, g.getF16Type(), g.getBF16Type(),
                      g.getI64Type(), g.getI1Type()});
}

Node Generator::source(Index shape, Type type) {
  if (type.isInteger(1))
    return {g.argument(g.drawIntegers(shape, 0, 1), type), 1};
  auto tensorType = RankedTensorType::get(shape, type);
  if (oneIn(8))
    return {g.splat(g.drawInteger(-1, 2), tensorType), 2};
  if (oneIn(8) && !shape.empty()) {
    int64_t axis = g.drawInteger(1, shape.size()) - 1;
    return converted({g.iota(shape, axis), 1.0 * shape[axis]}, type);
  }
  if (oneIn(8)) {
    Tensor uniform = g.make<RandomOp>(tensorType.clone(g.getF32Type()),
                                      g.randomCounter(), g.drawInteger(0, 3));
    return converted({ir::unary(UnaryKind::Floor, uniform * 8), 8}, type);
  }
  Array data = g.drawIntegers(shape, -8, 8);
  if (hasNonFinite && isa<FloatType>(type))
    for (Number special : {INFINITY, -INFINITY, NAN})
      if (data.size() > 8 && oneIn(2))
        data[g.drawInteger(0, data.size() - 1)] = special;
  if (oneIn(8))
    return {g.constant(DenseElementsAttr::getFromRawBuffer(
                tensorType, reference::encode(type, data))),
            8};
  return {g.argument(data, type), 8};
}

/// Prefers an earlier value, which makes diamonds and values with many readers.
Node Generator::partner(Index shape, Type type) {
  auto tensorType = RankedTensorType::get(shape, type);
  for (Node x : llvm::reverse(pool)) {
    if (x.size() == tensorType.getNumElements() && oneIn(3))
      return converted(make<ReshapeOp>(x.bound, x.type().clone(shape), x),
                       type);
  }
  Shape small(shape);
  for (int64_t &size : small)
    size = oneIn(3) ? 1 : size;
  Node x = source(small, type);
  return make<BroadcastOp>(x.bound, tensorType, x);
}

Node Generator::clamped(Node x, double bound) {
  return {minimum(maximum(x, -bound), bound), bound};
}

Node Generator::converted(Node x, Type type) {
  if (x.elementType() == type)
    return x;
  // An infinity would become an integer too large to sum exactly as a float.
  if (type.isInteger(64) && isFloat(x))
    x = clamped(x, 100);
  // Rounding may raise a value.
  double bound = x.bound > 256 ? std::ceil(x.bound * 1.01) : x.bound;
  return make<CastOp>(type.isInteger(1) ? 1 : bound, x.type().clone(type), x);
}

//===----------------------------------------------------------------------===//
// Pointwise ops
//===----------------------------------------------------------------------===//

Node Generator::unary(Node x) {
  using enum UnaryKind;
  return make<UnaryOp>(x.bound, x.isBool() ? Not : oneOf({Neg, Abs, Relu}), x);
}

Node Generator::binary(Node x) {
  using enum BinaryKind;
  Node y = partner(x);
  if (oneIn(2))
    std::swap(x, y);
  if (x.isBool())
    return make<BinaryOp>(1, oneOf({And, Or, Xor}), x, y);
  BinaryKind kind = oneOf({Add, Sub, Mul, Max, Min, isFloat(x) ? Mul : Div});
  double limit = kind == Mul ? std::sqrt(x.capacity()) : x.capacity() / 2;
  x = limited(x, limit);
  y = limited(y, limit);
  return make<BinaryOp>(kind == Mul ? x.bound * y.bound : x.bound + y.bound,
                        kind, x, y);
}

Node Generator::select(Node x) {
  using enum Predicate;
  Node key = numeric(x), threshold = partner(key);
  Node picks =
      make<CompareOp>(1, oneOf({Eq, Ne, Lt, Le, Gt, Ge}), key, threshold);
  if (oneIn(4))
    return picks;
  Node y = partner(x);
  return make<SelectOp>(std::max(x.bound, y.bound), picks, x, y);
}

/// A function with inexact values, which are then cut to whole numbers. The
/// offset keeps simple fractions away from the cuts.
Node Generator::smooth(Node x) {
  using enum UnaryKind;
  x = clamped(converted(x, g.getF32Type()), 2);
  Tensor y;
  switch (g.drawInteger(0, 4)) {
  case 0:
    y = g.make<SoftmaxOp>(x.type(), x, oneIn(2));
    break;
  case 1:
    y = g.make<LogSoftmaxOp>(x.type(), x);
    break;
  case 2:
    y = g.make<NormalizeOp>(x.type(), x, APFloat(0.5f));
    break;
  case 3:
    y = g.make<GeluOp>(x.type(), x, oneIn(2));
    break;
  default:
    y = ir::unary(oneOf({Exp, Tanh, Sigmoid, Erf, Sin, Cos}), x);
  }
  return {ir::unary(Floor, y * 4 + 0.3719), 64};
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

Node Generator::reshape(Node x) {
  Shape shape(g.drawInteger(1, 4), 1);
  for (int64_t rest = x.size(), factor = 2; rest > 1; ++factor)
    for (; rest % factor == 0; rest /= factor)
      shape[g.drawInteger(1, shape.size()) - 1] *= factor;
  return make<ReshapeOp>(x.bound, x.type().clone(shape), x);
}

Node Generator::broadcast(Node x) {
  Shape shape(x.shape());
  if (x.rank() < 4) {
    shape.insert(shape.begin() + g.drawInteger(0, x.rank()), 1);
    x = make<ReshapeOp>(x.bound, x.type().clone(shape), x);
  }
  for (int64_t &size : shape)
    size = size == 1 ? oneOf({1, 2, 5, 16, 19}) : size;
  return make<BroadcastOp>(x.bound, x.type().clone(shape), x);
}

Node Generator::transpose(Node x) {
  Shape order(x.rank()), shape;
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < x.rank(); ++i)
    std::swap(order[i], order[g.drawInteger(0, i)]);
  for (int64_t axis : order)
    shape.push_back(x.dim(axis));
  return make<TransposeOp>(x.bound, x.type().clone(shape), x, order);
}

Node Generator::slice(Node x) {
  Shape starts, steps, shape;
  for (int64_t size : x.shape()) {
    int64_t step = oneOf({1, 1, 1, -1, 2, -3});
    int64_t skipped = oneIn(2) ? 0 : g.drawInteger(0, size / 3);
    int64_t count = (size - skipped - 1) / std::abs(step) + 1;
    starts.push_back(step > 0 ? skipped : size - 1 - skipped);
    steps.push_back(step);
    shape.push_back(oneIn(4) ? g.drawInteger(1, count) : count);
  }
  return make<SliceOp>(x.bound, x.type().clone(shape), x, starts, steps);
}

Node Generator::pad(Node x) {
  Shape starts(x.rank(), 0), steps(x.rank(), 1), shape(x.shape());
  for (int64_t axis : {anyAxis(x), anyAxis(x)}) {
    steps[axis] = oneOf({1, 1, -1, 2, -2});
    int64_t span = (x.dim(axis) - 1) * std::abs(steps[axis]);
    int64_t before = g.drawInteger(0, 3);
    starts[axis] = before + (steps[axis] < 0 ? span : 0);
    shape[axis] = before + span + g.drawInteger(1, 3);
  }
  return make<PadOp>(x.bound, x.type().clone(shape), x, starts, steps);
}

Node Generator::concat(Node x) {
  int64_t axis = anyAxis(x), total = x.dim(axis);
  SmallVector<Value> parts = {x};
  Shape shape(x.shape());
  double bound = x.bound;
  for (int64_t count = g.drawInteger(1, 3); count > 0; --count) {
    total += shape[axis] = oneOf<int64_t>({x.dim(axis), x.dim(axis), 1, 5});
    Node part = partner(shape, x.elementType());
    bound = std::max(bound, part.bound);
    parts.insert(oneIn(2) ? parts.begin() : parts.end(), part);
  }
  shape[axis] = total;
  return make<ConcatOp>(bound, x.type().clone(shape), ValueRange(parts), axis);
}

Node Generator::gather(Node x) {
  int64_t axis = anyAxis(x), extent = x.dim(axis);
  Shape lookups = oneOf<Shape>(
      {{1}, {5}, {18}, {extent}, x.rank() < 4 ? Shape{2, 3} : Shape{}});
  Tensor indices = oneIn(3) ? partner(lookups, g.getI64Type())
                            : g.indices(lookups, -extent - 1, extent);
  Shape shape(x.shape());
  shape.insert(shape.erase(shape.begin() + axis), lookups.begin(),
               lookups.end());
  return make<GatherOp>(x.bound, x.type().clone(shape), x, indices, axis);
}

//===----------------------------------------------------------------------===//
// Reductions, products and state
//===----------------------------------------------------------------------===//

Node Generator::reduce(Node x) {
  using enum ReduceKind;
  x = numeric(x);
  Shape shape(x.shape());
  shape[oneIn(2) ? x.rank() - 1 : anyAxis(x)] = 1;
  for (int64_t &size : shape)
    size = oneIn(4) ? 1 : size;
  RankedTensorType type = x.type().clone(shape);
  int64_t terms = x.size() / type.getNumElements();
  if (terms > x.capacity() || oneIn(3))
    return make<ReduceOp>(x.bound, type, oneOf({Max, Min}), x);
  x = limited(x, x.capacity() / terms);
  return make<ReduceOp>(x.bound * terms, type, Sum, x);
}

/// Broadcasts a reduction back over its input, as softmax and the norms do.
Node Generator::center(Node x) {
  x = converted(x, g.getF32Type());
  Node total = limited(reduce(x), x.capacity() / 2);
  x = limited(x, x.capacity() / 2);
  return {x - total, x.bound + total.bound};
}

Node Generator::matmul(Node x) {
  if (x.rank() < 2)
    return reshape(x);
  x = limited(isFloat(x) ? x : converted(x, g.getF32Type()), 16);
  bool swapsLhs = oneIn(2), swapsRhs = oneIn(2);
  int64_t depth = x.dim(swapsLhs ? -2 : -1), columns = oneOf({1, 6, 17});
  auto matrices = [&](int64_t rows, int64_t columns) {
    Shape shape(x.shape().drop_back(2));
    shape.append({rows, columns});
    return shape;
  };
  Node y = limited(
      partner(swapsRhs ? matrices(columns, depth) : matrices(depth, columns),
              x.elementType()),
      16);
  auto type = RankedTensorType::get(
      matrices(x.dim(swapsLhs ? -1 : -2), columns), g.getF32Type());
  return make<MatMulOp>(x.bound * y.bound * depth, type, x, y, swapsLhs,
                        swapsRhs);
}

/// Puts a variable's old value among the partners, and writes a new one.
Node Generator::store(Node x) {
  x = numeric(x);
  VariableOp variable =
      g.variable(Role::Moment, "state " + std::to_string(pool.size()),
                 g.drawIntegers(x.shape(), -8, 8), x.elementType());
  Node old = pool.emplace_back(Node{g.read(variable), 8});
  Node shuffled = transpose(old);
  pool.push_back(shuffled);
  Node next = binary(oneIn(2) ? old : x);
  g.write(variable, next);
  return next;
}

Tensors Generator::build(int steps) {
  using G = Generator;
  Shape first = anyShape();
  pool.push_back(source(first, anyType()));
  for (int step = 0; step < steps; ++step) {
    // Favouring recent values makes long chains.
    int64_t age = oneIn(4) ? g.drawInteger(1, pool.size()) : 1;
    auto family =
        oneOf({&G::unary, &G::binary, &G::binary, &G::binary, &G::select,
               &G::cast, &G::smooth, &G::reshape, &G::broadcast, &G::transpose,
               &G::transpose, &G::slice, &G::pad, &G::concat, &G::gather,
               &G::reduce, &G::center, &G::matmul, &G::store});
    Node y = (this->*family)(pool[pool.size() - age]);
    // What does not fit stays behind as dead code.
    if (y.size() <= sizeLimit && y.rank() > 0)
      pool.push_back(y);
  }

  Tensors results = {pool.back()};
  for (Node x : ArrayRef(pool).drop_back())
    if (x.value().use_empty() || oneIn(6))
      results.push_back(x);
  return results;
}

Tensors buildRandomGraph(Graph &graph, int steps) {
  return Generator(graph).build(steps);
}

} // namespace demi::test
