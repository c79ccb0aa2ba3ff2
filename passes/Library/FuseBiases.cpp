//===- FuseBiases.cpp - Biases as epilogues of their products -------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Library/BiasAdd.h"
#include "passes/Library/Passes.h"
#include "passes/Precision/DemiKinds.h"

namespace demi {
#define GEN_PASS_DEF_FUSEBIASES
#include "passes/Library/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
struct FuseBiases : demi::impl::FuseBiasesBase<FuseBiases> {
  void runOnOperation() override {
    for (auto add : getOperation().getOps<BinaryOp>()) {
      std::optional<BiasAdd> sum = BiasAdd::match(add);
      if (!sum || !feedsLibraryCall(add))
        continue;
      // The bias may be computed after the product.
      TensorBuilder b(add);
      Tensor bias = reshape(b.wrap(sum->bias), sizeOf(sum->bias));
      auto product = cast<MatMulOp>(b.clone(*sum->product));
      product.getBiasMutable().assign(bias.value());
      product->setLoc(b.getFusedLoc({product.getLoc(), add.getLoc()}));
      add.replaceAllUsesWith(reshape(b.wrap(product), shapeOf(add)).value());
    }
    eraseDeadOps(getOperation());
  }
};
} // namespace
