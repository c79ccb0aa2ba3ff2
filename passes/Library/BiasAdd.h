//===- BiasAdd.h - A product, and a vector added to its rows ----*- C++ -*-===//

#ifndef DEMI_PASSES_LIBRARY_BIASADD_H
#define DEMI_PASSES_LIBRARY_BIASADD_H

#include "dialects/demi/Ops.h"

namespace demi {

/// The product that `value` is a reshape of, if it has neither batch axes nor a
/// bias, and nothing else reads it.
inline ir::MatMulOp matchLoneProduct(mlir::Value value) {
  while (value.hasOneUse() && value.getDefiningOp<ir::ReshapeOp>())
    value = value.getDefiningOp()->getOperand(0);
  auto product = value.getDefiningOp<ir::MatMulOp>();
  return product && value.hasOneUse() && !product.getBias() &&
                 product.getType().getRank() == 2
             ? product
             : nullptr;
}

struct BiasAdd {
  ir::MatMulOp product;
  /// An element for each column of the product, under any shape.
  mlir::Value bias;

  static std::optional<BiasAdd> match(ir::BinaryOp add) {
    if (add.getKind() != ir::BinaryKind::Add)
      return std::nullopt;
    for (unsigned side : {0, 1}) {
      ir::MatMulOp product = matchLoneProduct(add->getOperand(side));
      if (!product)
        continue;
      // A product of one row needs no broadcast.
      mlir::Value bias = add->getOperand(1 - side);
      if (auto repeated = bias.getDefiningOp<ir::BroadcastOp>())
        bias = repeated.getInput();
      int64_t columns = ir::shapeOf(product).back();
      if (ir::sizeOf(bias) == columns &&
          llvm::ArrayRef(columns) == ir::shapeOf(bias).take_back())
        return BiasAdd{product, ir::stripReshapes(bias)};
    }
    return std::nullopt;
  }
};

} // namespace demi

#endif // DEMI_PASSES_LIBRARY_BIASADD_H
