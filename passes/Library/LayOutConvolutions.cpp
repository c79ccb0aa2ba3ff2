//===- LayOutConvolutions.cpp - Convolutions, as cuDNN wants them ---------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Library/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace demi {
#define GEN_PASS_DEF_LAYOUTCONVOLUTIONS
#include "passes/Library/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Tensor Cores load 16 bytes of channels at once.
static constexpr int64_t channelMultiple = 8;
/// cuDNN has kernels of its own for a first layer, whose input is this thin.
static constexpr int64_t imageChannels = 4;

/// A reshape where no element moves, so that no kernel is needed.
static Tensor moveChannels(Tensor weight, int64_t from, int64_t to) {
  int64_t channels = weight.dim(from);
  Tensor moved = moveAxis(weight, from, to);
  if (channels != 1 && channels * weight.dim(0) != weight.size())
    return moved;
  return reshape(weight, moved.shape());
}

namespace {
/// What a tensor is to the forward convolution, whichever op holds it.
enum class Part { Input, Weight, Output };

class Layout {
public:
  /// `parts` are those of the two operands and of the result.
  template <typename Op>
  void rewrite(Op op, std::array<Part, 3> parts);

private:
  /// Forward and backward share each operand that a kernel has to prepare.
  DenseMap<std::tuple<Value, Type, Attribute, int>, Value> prepared;
};
} // namespace

template <typename Op>
void Layout::rewrite(Op op, std::array<Part, 3> parts) {
  std::array<Value, 3> values = {op->getOperand(0), op->getOperand(1), op};
  auto shapeAs = [&](Part part) {
    return shapeOf(values[llvm::find(parts, part) - parts.begin()]);
  };
  int64_t inputs = shapeAs(Part::Input).back();
  int64_t outputs = shapeAs(Part::Output).back();
  if (isHalf(values[0]) && op.getGroups() == 1) {
    inputs = llvm::alignTo(inputs, inputs <= imageChannels ? imageChannels
                                                           : channelMultiple);
    outputs = llvm::alignTo(outputs, channelMultiple);
  }

  // Some of cuDNN's engines take the padding at the end to be that at the
  // beginning. Where that would change the windows, the input gets its zeros
  // here.
  Shape origin(op.getType().getRank(), 0), steps(origin.size(), 1);
  Shape inputStarts = origin, inputShape(shapeAs(Part::Input));
  Shape padsBegin(op.getPadsBegin()), padsEnd(op.getPadsEnd());
  for (size_t axis : llvm::seq(padsBegin.size())) {
    int64_t kernel =
        shapeAs(Part::Weight)[axis + (op.getChannelsLastWeight() ? 1 : 2)];
    int64_t room = inputShape[axis + 1] + 2 * padsBegin[axis] -
                   (kernel - 1) * op.getDilations()[axis] - 1;
    if (room >= 0 &&
        room / op.getStrides()[axis] + 1 == shapeAs(Part::Output)[axis + 1])
      continue;
    inputStarts[axis + 1] = padsBegin[axis];
    inputShape[axis + 1] += padsBegin[axis] + padsEnd[axis];
    padsBegin[axis] = padsEnd[axis] = 0;
  }
  auto getStarts = [&](unsigned i) {
    return parts[i] == Part::Input ? inputStarts : origin;
  };

  auto movesChannels = [&](unsigned i) {
    return parts[i] == Part::Weight && !op.getChannelsLastWeight();
  };
  auto getOwnShape = [&](unsigned i) {
    Shape shape(shapeOf(values[i]));
    if (movesChannels(i))
      std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    return shape;
  };
  auto getPaddedType = [&](unsigned i) {
    Shape shape = parts[i] == Part::Input ? inputShape : getOwnShape(i);
    shape.back() = parts[i] == Part::Output ? outputs : inputs;
    if (parts[i] == Part::Weight) {
      shape.front() = outputs;
      shape.back() /= op.getGroups();
    }
    return typeOf(values[0]).clone(shape);
  };

  TensorBuilder b(op);
  auto call = cast<Op>(b.clone(*op));
  b.setInsertionPoint(call);
  for (unsigned i : {0, 1}) {
    RankedTensorType type = getPaddedType(i);
    Value &operand =
        prepared[{values[i], type, b.getDenseI64ArrayAttr(getStarts(i)),
                  movesChannels(i)}];
    if (!operand) {
      Tensor x = b.wrap(values[i]);
      operand = pad(movesChannels(i) ? moveChannels(x, 1, -1) : x, getStarts(i),
                    steps, type.getShape());
    }
    call->setOperand(i, operand);
  }
  call.setChannelsLastWeight(true);
  call.setPadsBegin(padsBegin);
  call.setPadsEnd(padsEnd);
  call.getResult().setType(getPaddedType(2));

  b.setInsertionPoint(op);
  Tensor result = slice(b.wrap(call), getStarts(2), steps, getOwnShape(2));
  if (movesChannels(2))
    result = moveChannels(result, -1, 1);
  op.replaceAllUsesWith(plannedCast(result, elementTypeOf(op)).value());
  op.erase();
}

namespace {
struct LayOutConvolutions
    : demi::impl::LayOutConvolutionsBase<LayOutConvolutions> {
  void runOnOperation() override {
    using enum Part;
    Layout layout;
    for (Operation &op : llvm::make_early_inc_range(getOperation().front()))
      TypeSwitch<Operation *>(&op)
          .Case([&](ConvOp conv) {
            layout.rewrite(conv, {Input, Weight, Output});
          })
          .Case([&](ConvInputGradOp conv) {
            layout.rewrite(conv, {Output, Weight, Input});
          })
          .Case([&](ConvWeightGradOp conv) {
            layout.rewrite(conv, {Input, Output, Weight});
          });
    eraseDeadOps(getOperation());
  }
};
} // namespace
