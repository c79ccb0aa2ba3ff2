//===- MatMul.cpp - Matrix products ---------------------------------------===//

#include "runtime/cpu/Product.h"
#include "runtime/cpu/Sequence.h"
#include "runtime/format/Buffer.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

using namespace demi::format;
using dnnl::memory;

namespace demi::cpu {
namespace {

/// A size, or a position, among the results of a batch of products.
struct Extents {
  int64_t batch, rows, columns;

  auto operator<=>(const Extents &) const = default;
};

/// Computes a product in blocks of its result. They depend on the shapes
/// alone, and never cut a sum.
class MatMulBuilder {
public:
  MatMulBuilder(const MatMulT &op, const LaunchT &launch,
                PackedWeights *packed);
  std::unique_ptr<Operator> build() const;

private:
  Extents chooseBlock() const;
  std::unique_ptr<Operator> createBlock(Extents size) const;
  std::vector<Sequence::Place> locateBlock(Extents start) const;

  PackedWeights *packed;
  /// The left, the right, maybe a bias, and the result.
  std::vector<Operand> operands;
  Extents whole;
  int64_t depth;
  /// Unless a block's width is a large power of two, oneDNN reads an FP32
  /// right operand in place. Where its rows are far apart they then evict each
  /// other, which can halve the speed.
  bool hasDistantRows;
};

} // namespace

constexpr int64_t leastDistantColumns = 512;

/// The buffer as `[batch, rows, columns]`.
static Operand matrices(int argument, const BufferT &buffer,
                        bool isTransposed = false) {
  std::span<const int64_t> shape = buffer.shape;
  memory::dims dims = {1, 1, shape.back()};
  if (shape.size() > 1) {
    dims[0] = elementCount(shape.first(shape.size() - 2));
    dims[1] = shape.end()[-2];
  }
  Operand operand = {{buffer.type, dims, denseStrides(dims)}, argument};
  if (isTransposed) {
    std::swap(operand.dims[1], operand.dims[2]);
    std::swap(operand.strides[1], operand.strides[2]);
  }
  return operand;
}

/// Which parts of `extents` apply to the axes of an operand. The others get
/// `depth`, which a product sums over, or `repeated`.
static memory::dims project(const Operand &operand, Extents extents,
                            int64_t depth, int64_t repeated) {
  switch (operand.argument) {
  case DNNL_ARG_SRC:
    return {extents.batch, extents.rows, depth};
  case DNNL_ARG_WEIGHTS:
    return {extents.batch, depth, extents.columns};
  case DNNL_ARG_BIAS:
    return {repeated, repeated, extents.columns};
  default:
    return {extents.batch, extents.rows, extents.columns};
  }
}

static dnnl::primitive_desc findMatMul(const dnnl::engine &engine,
                                       const std::vector<memory::desc> &layouts,
                                       const dnnl::primitive_attr &attributes) {
  memory::desc bias = layouts.size() > 3 ? layouts[2] : memory::desc();
  return dnnl::matmul::primitive_desc(engine, layouts[0], layouts[1], bias,
                                      layouts.back(), attributes,
                                      /*allow_empty=*/true);
}

MatMulBuilder::MatMulBuilder(const MatMulT &op, const LaunchT &launch,
                             PackedWeights *packed)
    : packed(packed),
      operands{matrices(DNNL_ARG_SRC, *launch.inputs[0], op.transpose_lhs),
               matrices(DNNL_ARG_WEIGHTS, *launch.inputs[1], op.transpose_rhs)},
      depth(operands[0].dims[2]) {
  if (launch.inputs.size() > 2)
    operands.push_back(matrices(DNNL_ARG_BIAS, *launch.inputs[2]));
  operands.push_back(matrices(DNNL_ARG_DST, *launch.outputs[0]));
  const memory::dims &dims = operands.back().dims;
  whole = {dims[0], dims[1], dims[2]};

  // With fewer rows or less depth, a copy does not repay itself.
  constexpr int64_t leastRows = 64, leastDepth = 128;
  hasDistantRows = operands[1].type == ElementType::F32 && !op.transpose_rhs &&
                   whole.batch == 1 && whole.rows >= leastRows &&
                   depth >= leastDepth && whole.columns >= leastDistantColumns;
}

Extents MatMulBuilder::chooseBlock() const {
  // oneDNN's own blocks are this tall and, together, at most this wide.
  constexpr int64_t rowUnit = 256, maxColumns = 1024;
  // What is widened, and what waits to be rounded, stays in the caches.
  constexpr int64_t maxElements = 1 << 19;
  Extents block = whole;
  uint64_t columns = whole.columns;
  if (hasDistantRows && !std::has_single_bit(columns))
    block.columns = std::min<int64_t>(std::bit_floor(columns), maxColumns);
  if (!isEmulated(operands[0].type))
    return block;

  int64_t rowElements = depth;
  if (operands.back().type != ElementType::F32) {
    block.columns = std::min(whole.columns, maxColumns);
    rowElements = std::max(depth, block.columns);
  }
  int64_t rows = std::max(maxElements / rowElements, rowUnit);
  block.rows = std::min(whole.rows, rows / rowUnit * rowUnit);
  block.batch = 1;
  if (block.rows == whole.rows && block.columns == whole.columns)
    block.batch = std::max<int64_t>(
        maxElements / std::max(whole.rows * rowElements, depth * whole.columns),
        1);
  return block;
}

std::unique_ptr<Operator> MatMulBuilder::createBlock(Extents size) const {
  std::vector<Operand> parts = operands;
  for (Operand &part : parts) {
    part.dims = project(part, size, depth, 1);
    // oneDNN recognises a layout by all its strides.
    if (size.batch == 1)
      part.strides[0] = std::max(part.dims[1] * part.strides[1],
                                 part.dims[2] * part.strides[2]);
  }
  bool isCopied = size.columns >= leastDistantColumns &&
                  std::has_single_bit<uint64_t>(size.columns);
  if (packed || (hasDistantRows && !isCopied))
    parts[1].layout = memory::format_tag::any;
  return createProduct(parts, findMatMul, packed);
}

std::vector<Sequence::Place> MatMulBuilder::locateBlock(Extents start) const {
  std::vector<Sequence::Place> places;
  for (const Operand &operand : operands) {
    memory::dims position = project(operand, start, 0, 0);
    size_t offset = std::inner_product(position.begin(), position.end(),
                                       operand.strides.begin(), int64_t{0});
    places.push_back({places.size(), offset * elementBytes(operand.type)});
  }
  return places;
}

/// The start and the length of each piece of an axis. A remainder shorter than
/// `least` joins the piece before it.
static std::vector<std::pair<int64_t, int64_t>>
cut(int64_t extent, int64_t length, int64_t least) {
  std::vector<std::pair<int64_t, int64_t>> pieces;
  int64_t start = 0;
  for (; extent - start >= length + least; start += length)
    pieces.emplace_back(start, length);
  pieces.emplace_back(start, extent - start);
  return pieces;
}

std::unique_ptr<Operator> MatMulBuilder::build() const {
  constexpr int64_t leastSide = 64;
  Extents block = chooseBlock();
  auto sequence = std::make_unique<Sequence>();
  std::map<Extents, std::shared_ptr<Operator>> operators;
  for (auto [matrix, batch] : cut(whole.batch, block.batch, 1)) {
    for (auto [row, rows] : cut(whole.rows, block.rows, leastSide)) {
      for (auto [column, columns] :
           cut(whole.columns, block.columns, leastSide)) {
        std::shared_ptr<Operator> &op = operators[{batch, rows, columns}];
        if (!op)
          op = createBlock({batch, rows, columns});
        sequence->append(op, locateBlock({matrix, row, column}));
      }
    }
  }
  return sequence;
}

std::unique_ptr<Operator> createMatMul(const MatMulT &op, const LaunchT &launch,
                                       PackedWeights *packed) {
  return MatMulBuilder(op, launch, packed).build();
}

} // namespace demi::cpu
