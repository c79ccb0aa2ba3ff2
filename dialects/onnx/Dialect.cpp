//===- Dialect.cpp - The onnx dialect -------------------------------------===//

#include "dialects/onnx/Ops.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi::onnx_ir;

/// All results have one type, so their names are enough.
static ParseResult parseValues(OpAsmParser &parser,
                               SmallVectorImpl<Type> &types) {
  types.assign(parser.getNumResults(), ValueType::get(parser.getContext()));
  return success();
}
static void printValues(OpAsmPrinter &, Operation *, TypeRange) {}

/// An optional attribute of the generated parser would take a `loc` for itself.
static ParseResult parseSettings(OpAsmParser &parser,
                                 DictionaryAttr &settings) {
  NamedAttrList list;
  if (parser.parseOptionalAttrDict(list))
    return failure();
  if (!list.empty())
    settings = list.getDictionary(parser.getContext());
  return success();
}
static void printSettings(OpAsmPrinter &printer, Operation *,
                          DictionaryAttr settings) {
  if (settings)
    printer.printOptionalAttrDict(settings.getValue());
}

#include "dialects/onnx/Dialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/onnx/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/onnx/Ops.cpp.inc"

void OnnxDialect::initialize() {
  addTypes<ValueType, ForeignType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/onnx/Ops.cpp.inc"
      >();
}

LogicalResult NodeOp::verify() {
  size_t names = getSubgraphs() ? getSubgraphs()->size() : 0;
  if (names != getBodies().size())
    return emitOpError("expects a name for each subgraph");
  return success();
}

/// In the order of `TensorProto.DataType`.
static constexpr StringLiteral typeNames[] = {"undefined",
                                              "float32",
                                              "uint8",
                                              "int8",
                                              "uint16",
                                              "int16",
                                              "int32",
                                              "int64",
                                              "string",
                                              "bool",
                                              "float16",
                                              "float64",
                                              "uint32",
                                              "uint64",
                                              "complex64",
                                              "complex128",
                                              "bfloat16",
                                              "float8_e4m3fn",
                                              "float8_e4m3fnuz",
                                              "float8_e5m2",
                                              "float8_e5m2fnuz",
                                              "uint4",
                                              "int4",
                                              "float4_e2m1fn",
                                              "float8_e8m0fnu",
                                              "uint2",
                                              "int2"};

StringRef demi::onnx_ir::getTypeName(int64_t dataType) {
  return typeNames[dataType > 0 && dataType < std::ssize(typeNames) ? dataType
                                                                    : 0];
}

StringRef demi::onnx_ir::getTypeName(Type elementType) {
  if (auto foreign = dyn_cast<ForeignType>(elementType))
    return foreign.getSpelling();
  for (auto [dataType, name] : llvm::enumerate(typeNames))
    if (getElementType(dataType, elementType.getContext()) == elementType)
      return name;
  return typeNames[0];
}

Type demi::onnx_ir::getElementType(int64_t dataType, MLIRContext *context) {
  Builder b(context);
  StringRef name = getTypeName(dataType), rest = name;
  bool isUnsigned = rest.consume_front("u");
  unsigned width = 0;
  if (rest.consume_front("int") && !rest.getAsInteger(10, width) && width >= 8)
    return isUnsigned ? b.getIntegerType(width, /*isSigned=*/false)
                      : b.getIntegerType(width);
  if (name == "bool")
    return b.getI1Type();
  if (name == "bfloat16")
    return b.getBF16Type();
  if (name == "float16")
    return b.getF16Type();
  if (name == "float32")
    return b.getF32Type();
  if (name == "float64")
    return b.getF64Type();
  return ForeignType::get(context, name);
}
