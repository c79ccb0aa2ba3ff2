//===- Products.cpp - Matrix products -------------------------------------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

static Shape concatenate(ArrayRef<int64_t> front, ArrayRef<int64_t> back) {
  Shape shape(front);
  llvm::append_range(shape, back);
  return shape;
}

/// NumPy's product of two stacks of matrices.
static Tensor multiply(Node &node, Tensor lhs, Tensor rhs) {
  Shape batch =
      node.commonShape(lhs.shape().drop_back(2), rhs.shape().drop_back(2));
  int64_t depth = lhs.dim(-1), columns = rhs.dim(-1);
  Shape shape = concatenate(batch, {lhs.dim(-2), columns});
  checkShape(shape);
  if (lhs.size() == 0 || rhs.size() == 0)
    return node.fill(0, shape, lhs.elementType());
  if (!isFloat(lhs)) {
    lhs = insertAxis(lhs, lhs.rank());
    rhs = insertAxis(rhs, rhs.rank() - 2);
    node.commonShape(lhs.shape(), rhs.shape());
    return reshape(sum(lhs * rhs, {-2}), shape);
  }
  // One matrix on the right makes one large product, and so does its gradient.
  if (rhs.size() == depth * columns)
    return reshape(matmul(reshape(lhs, {lhs.size() / depth, depth}),
                          reshape(rhs, {depth, columns})),
                   shape);
  auto stack = [&](Tensor x) {
    Shape stacked = concatenate(batch, x.shape().take_back(2));
    checkShape(stacked);
    return broadcast(x, stacked);
  };
  return matmul(stack(lhs), stack(rhs));
}

static Tensor lowerMatMul(Node &node) {
  Tensor lhs = node.numbers(0), rhs = node.like(1, lhs);
  bool isRow = lhs.rank() == 1, isColumn = rhs.rank() == 1;
  node.require(lhs.rank() > 0 && rhs.rank() > 0 &&
                   lhs.dim(-1) == rhs.dim(isColumn ? -1 : -2),
               "cannot multiply the shapes {0} and {1}", describe(lhs),
               describe(rhs));
  Tensor result = multiply(node, isRow ? insertAxis(lhs, 0) : lhs,
                           isColumn ? insertAxis(rhs, 1) : rhs);
  if (isRow)
    result = removeAxis(result, result.rank() - 2);
  return isColumn ? removeAxis(result, result.rank() - 1) : result;
}

static Tensor lowerGemm(Node &node) {
  Tensor lhs = node.floats(0), rhs = node.floats(1);
  bool flipLhs = node.flag("transA"), flipRhs = node.flag("transB");
  node.require(lhs.rank() == 2 && rhs.rank() == 2 &&
                   lhs.dim(flipLhs ? 0 : 1) == rhs.dim(flipRhs ? 1 : 0),
               "cannot multiply the shapes {0}{1} and {2}{3}", describe(lhs),
               flipLhs ? " (transposed)" : "", describe(rhs),
               flipRhs ? " (transposed)" : "");
  checkShape({lhs.dim(flipLhs ? 1 : 0), rhs.dim(flipRhs ? 0 : 1)});
  Tensor result = matmul(lhs, rhs, flipLhs, flipRhs) * node.real("alpha", 1);
  float beta = node.real("beta", 1);
  if (!node.has(2) || beta == 0)
    return result;
  return result + node.stretch(node.floats(2) * beta, result.shape(), "a bias");
}

namespace {
/// An operand of Einsum, with a letter for each axis. The axes of an ellipsis
/// get the characters 1, 2... from its end.
struct Labelled {
  Tensor x;
  std::string letters;

  bool has(char letter) const {
    return letters.find(letter) != std::string::npos;
  }
  int64_t axisOf(char letter) const {
    return static_cast<int64_t>(letters.find(letter));
  }

  std::string lettersWhere(function_ref<bool(char)> keep) const {
    std::string kept;
    llvm::copy_if(letters, std::back_inserter(kept), keep);
    return kept;
  }
  Shape sizesOf(StringRef some) const {
    return llvm::map_to_vector<4>(
        some, [&](char letter) { return x.dim(axisOf(letter)); });
  }
  Tensor arrange(StringRef order) const {
    return transpose(x, llvm::map_to_vector(order, [&](char letter) {
                       return axisOf(letter);
                     }));
  }
  /// Sums over the axes that are not `needed`.
  Labelled keepOnly(StringRef needed) const {
    std::string kept =
        lettersWhere([&](char letter) { return needed.contains(letter); });
    Shape summed;
    for (char letter : letters)
      if (!needed.contains(letter))
        summed.push_back(axisOf(letter));
    return {reshape(sum(x, summed), sizesOf(kept)), kept};
  }
};
} // namespace

static std::string spellOut(Node &node, StringRef term, int64_t ellipsisAxes) {
  auto [front, back] = term.split("...");
  std::string letters = front.str();
  for (int64_t i = term.contains("...") ? ellipsisAxes : 0; i > 0; --i)
    letters += static_cast<char>(i);
  letters += back;
  node.require(
      llvm::all_of(front, llvm::isAlpha) && llvm::all_of(back, llvm::isAlpha),
      "has the term {0}, which is not letters and an ellipsis", quoted(term));
  return letters;
}

/// Keeps the diagonal of each two axes that have one letter.
static Labelled takeDiagonals(Node &node, Labelled operand) {
  auto &[x, letters] = operand;
  for (int64_t second = x.rank() - 1; second > 0; --second) {
    int64_t first = operand.axisOf(letters[second]), size = x.dim(first);
    if (first == second)
      continue;
    node.require(x.dim(second) == size,
                 "takes a diagonal of axes of the sizes {0} and {1}", size,
                 x.dim(second));
    x = moveAxis(x, second, first);
    Shape shape(x.shape());
    shape.erase(shape.begin() + first);
    x = slice(reshape(x, withSize(shape, first, size * size)),
              Shape(shape.size(), 0),
              withSize(Shape(shape.size(), 1), first, size + 1), shape);
    letters.erase(second, 1);
  }
  return operand;
}

/// Contracts two operands in one batched product.
static Labelled contract(Node &node, Labelled lhs, Labelled rhs,
                         const std::string &needed) {
  lhs = lhs.keepOnly(needed + rhs.letters);
  rhs = rhs.keepOnly(needed + lhs.letters);
  auto isNeeded = [&](char letter) {
    return StringRef(needed).contains(letter);
  };
  std::string batch =
      lhs.lettersWhere([&](char c) { return rhs.has(c) && isNeeded(c); });
  std::string inner =
      lhs.lettersWhere([&](char c) { return rhs.has(c) && !isNeeded(c); });
  std::string rows = lhs.lettersWhere([&](char c) { return !rhs.has(c); });
  std::string columns = rhs.lettersWhere([&](char c) { return !lhs.has(c); });
  node.require(lhs.sizesOf(inner) == rhs.sizesOf(inner),
               "cannot contract the shapes {0} and {1}", describe(lhs.x),
               describe(rhs.x));
  auto asMatrices = [&](const Labelled &operand, const std::string &down,
                        const std::string &across) {
    return reshape(operand.arrange(batch + down + across),
                   concatenate(operand.sizesOf(batch),
                               {product(operand.sizesOf(down)),
                                product(operand.sizesOf(across))}));
  };
  Tensor result = multiply(node, asMatrices(lhs, rows, inner),
                           asMatrices(rhs, inner, columns));
  Shape shape =
      concatenate(concatenate(result.shape().drop_back(2), lhs.sizesOf(rows)),
                  rhs.sizesOf(columns));
  return {reshape(result, shape), batch + rows + columns};
}

static Tensor lowerEinsum(Node &node) {
  auto attribute = dyn_cast_if_present<StringAttr>(node.setting("equation"));
  node.require(attribute != nullptr, "lacks its attribute 'equation'");
  std::string equation = attribute.str();
  llvm::erase(equation, ' ');
  auto [left, right] = StringRef(equation).split("->");
  auto terms = llvm::to_vector(llvm::split(left, ','));
  node.require(terms.size() == node.numInputs(),
               "has {0} inputs for the equation {1}", node.numInputs(),
               quoted(equation));

  SmallVector<Labelled> operands;
  std::string all;
  int64_t ellipsisAxes = 0;
  for (auto [i, term] : llvm::enumerate(terms)) {
    Tensor x = node.like(i, node.numbers(0));
    int64_t unnamed =
        term.contains("...") ? x.rank() - (std::ssize(term) - 3) : 0;
    ellipsisAxes = std::max(ellipsisAxes, unnamed);
    operands.push_back({x, spellOut(node, term, unnamed)});
    node.require(std::ssize(operands.back().letters) == x.rank(),
                 "has the term {0} for the shape {1}", quoted(term),
                 describe(x));
    all += operands.back().letters;
    operands.back() = takeDiagonals(node, operands.back());
  }
  // With no arrow, the result has the letters that appear once, in order.
  std::string implicit;
  llvm::copy_if(all, std::back_inserter(implicit), [&](char c) {
    return llvm::isAlpha(c) && llvm::count(all, c) == 1;
  });
  llvm::sort(implicit);
  std::string output = spellOut(
      node, left.size() < equation.size() ? right.str() : "..." + implicit,
      ellipsisAxes);
  node.require(StringRef(output).find_first_not_of(all) == StringRef::npos,
               "has a letter in the result of {0} that no input has",
               quoted(equation));

  for (char letter : output)
    node.require(llvm::count(output, letter) == 1,
                 "repeats a letter in the result of {0}", quoted(equation));

  Labelled result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (const Labelled &later : llvm::drop_begin(operands, i + 1))
      needed += later.letters;
    result = contract(node, result, operands[i], needed);
  }
  return result.keepOnly(output).arrange(output);
}

void demi::lower::addProductRules(Rules &rules) {
  rules.add("MatMul", 13, lowerMatMul);
  rules.add("Gemm", 13, lowerGemm);
  rules.add("Einsum", 12, lowerEinsum);
}
