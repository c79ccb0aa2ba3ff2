//===- Literal.cpp - Tensors that are known at compile time ---------------===//

#include "passes/Lower/Literal.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cstring>

using namespace mlir;

namespace demi::lower {

void forEachIndex(ArrayRef<int64_t> shape, function_ref<void(Index)> visit) {
  ir::Shape index(shape.size(), 0);
  for (int64_t left = ShapedType::getNumElements(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size();
         axis-- > 0 && ++index[axis] == shape[axis];)
      index[axis] = 0;
  }
}

Literal::Literal(RankedTensorType type, ArrayRef<int64_t> stored,
                 std::vector<Element> elements)
    : type(type), stored(stored), elements(std::move(elements)) {
  if (!this->elements.empty())
    dropRepeats();
}

void Literal::dropRepeats() {
  size_t block = elements.size();
  for (int64_t &size : stored) {
    // `elements` is a run of blocks, each of `size` slices along this axis.
    size_t slice = block / size;
    bool repeats = size > 1;
    for (size_t start = 0; repeats && start < elements.size(); start += block) {
      ArrayRef<Element> slices = ArrayRef(elements).slice(start, block);
      repeats = slices.drop_front(slice) == slices.drop_back(slice);
    }
    if (repeats) {
      std::vector<Element> kept;
      for (size_t start = 0; start < elements.size(); start += block)
        llvm::append_range(kept, ArrayRef(elements).slice(start, slice));
      elements = std::move(kept);
      size = 1;
    }
    block = slice;
  }
}

template <typename T>
static T load(const char *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

Literal Literal::of(ElementsAttr attr) {
  auto type = cast<RankedTensorType>(attr.getType());
  ir::Shape stored(type.getShape());
  if (auto splat = dyn_cast<SplatElementsAttr>(attr); splat && !splat.empty()) {
    stored.assign(stored.size(), 1);
    attr = splat.resizeSplat(type.clone(stored));
  }
  SmallVector<char> storage;
  const char *bytes = ir::getBytes(attr, storage).data();
  bool isReal = type.getElementType().isF32(),
       isTruth = type.getElementType().isInteger(1);
  std::vector<Element> elements(attr.getNumElements());
  for (auto [i, element] : llvm::enumerate(elements))
    element = isReal    ? Element(load<float>(bytes + i * sizeof(float)))
              : isTruth ? Element(bytes[i] != 0)
                        : Element(load<int64_t>(bytes + i * sizeof(int64_t)));
  return {type, stored, std::move(elements)};
}

DenseElementsAttr Literal::getStoredAttr() const {
  auto convert = [&](auto read) {
    return DenseElementsAttr::get(
        type.clone(stored), ArrayRef(llvm::map_to_vector(elements, read)));
  };
  if (type.getElementType().isF32())
    return convert([](Element x) { return x.real(); });
  if (type.getElementType().isInteger(1))
    return convert([](Element x) { return x.integer() != 0; });
  return convert([](Element x) { return x.integer(); });
}

Element Literal::operator[](Index index) const {
  int64_t position = 0;
  for (size_t axis = 0; axis < stored.size(); ++axis)
    if (stored[axis] != 1)
      position = position * stored[axis] + index[axis];
  return elements[position];
}

std::vector<Element> Literal::expand() const {
  if (type.getShape() == getStoredShape())
    return elements;
  std::vector<Element> all;
  forEachIndex(type.getShape(),
               [&](Index index) { all.push_back((*this)[index]); });
  return all;
}

Type getComputeType(Type declared) {
  if (isa<FloatType>(declared))
    return Float32Type::get(declared.getContext());
  if (!isa<IntegerType>(declared))
    return nullptr;
  return declared.isInteger(1) ? declared
                               : IntegerType::get(declared.getContext(), 64);
}

ElementsAttr toComputeType(Attribute tensor) {
  if (!isa_and_present<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(
          tensor))
    return nullptr;
  auto attr = cast<ElementsAttr>(tensor);
  Type from = attr.getElementType(), to = getComputeType(from);
  if (from == to)
    return attr;

  SmallVector<char> storage;
  ArrayRef<char> bytes = ir::getBytes(attr, storage);
  unsigned width = from.getIntOrFloatBitWidth();
  auto convert = [&](auto read) -> ElementsAttr {
    auto values =
        llvm::map_to_vector(llvm::seq(attr.getNumElements()), [&](int64_t i) {
          uint64_t bits = 0;
          std::memcpy(&bits, &bytes[i * width / 8], width / 8);
          return read(APInt(width, bits));
        });
    return DenseElementsAttr::get(attr.getShapedType().clone(to),
                                  ArrayRef(values));
  };
  if (auto real = dyn_cast<FloatType>(from))
    return convert([&](const APInt &bits) {
      return static_cast<float>(
          APFloat(real.getFloatSemantics(), bits).convertToDouble());
    });
  return convert([&](const APInt &bits) {
    return from.isUnsignedInteger() ? static_cast<int64_t>(bits.getZExtValue())
                                    : bits.getSExtValue();
  });
}

} // namespace demi::lower
