//===- Dialect.td - The demi dialect, its types and enums --*- tablegen -*-===//

#ifndef DEMI_DIALECT
#define DEMI_DIALECT

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Demi_Dialect : Dialect {
  let name = "demi";
  let cppNamespace = "::demi::ir";
  let summary = "A small set of ops on tensors of static shape";
  let description = [{
    Tensors are values: dense, row-major, of static shape and never empty.
    Nothing broadcasts implicitly. Integers are `i64` and truth values `i1`.
    Gradients and kernels are written for these few ops, so a new ONNX op costs
    one lowering.

    An op's location is `loc("node"("OpType"))`, the node that it came from.
  }];
  let hasConstantMaterializer = 1;
}

def Demi_Tensor : StaticShapeTensorOf<[F32, F16, BF16, I64, I1]>;
def Demi_FloatTensor : StaticShapeTensorOf<[F32, F16, BF16]>;
def Demi_IndexTensor : StaticShapeTensorOf<[I64]>;
def Demi_BoolTensor : StaticShapeTensorOf<[I1]>;

// An enum whose cases are numbered in order. `Symbol:text` spells each.
class Demi_Enum<string name, string summary, list<list<string>> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
          I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::demi::ir";
}

def Demi_UnaryKind : Demi_Enum<"UnaryKind", "function of one element", [
  ["Neg", "neg"], ["Abs", "abs"], ["Relu", "relu"], ["Floor", "floor"],
  ["Ceil", "ceil"], ["Round", "round"], ["Exp", "exp"], ["Log", "log"],
  ["Sqrt", "sqrt"], ["Tanh", "tanh"], ["Sigmoid", "sigmoid"], ["Erf", "erf"],
  ["Sin", "sin"], ["Cos", "cos"], ["Not", "not"]]>;

def Demi_BinaryKind : Demi_Enum<"BinaryKind", "function of two elements", [
  ["Add", "add"], ["Sub", "sub"], ["Mul", "mul"], ["Div", "div"],
  ["Max", "max"], ["Min", "min"], ["Pow", "pow"], ["And", "and"], ["Or", "or"],
  ["Xor", "xor"]]>;

def Demi_Predicate : Demi_Enum<"Predicate", "comparison", [
  ["Eq", "eq"], ["Ne", "ne"], ["Lt", "lt"], ["Le", "le"], ["Gt", "gt"],
  ["Ge", "ge"]]>;

def Demi_ReduceKind : Demi_Enum<"ReduceKind", "reduction", [
  ["Sum", "sum"], ["Max", "max"], ["Min", "min"]]>;

def Demi_PoolKind : Demi_Enum<"PoolKind", "pooling function", [
  ["Max", "max"], ["Average", "average"],
  ["AverageWithPadding", "average_with_padding"]]>;

def Demi_Role : Demi_Enum<"Role", "what a variable is for", [
  ["Parameter", "parameter"], ["Frozen", "frozen"], ["Statistic", "statistic"],
  ["Moment", "moment"], ["HalfCopy", "half_copy"], ["Control", "control"],
  ["Constant", "constant"], ["Accumulator", "accumulator"],
  ["Bucket", "bucket"]]>;

def Demi_CollectiveKind : Demi_Enum<"CollectiveKind", "exchange among ranks", [
  ["AllReduce", "all_reduce"], ["ReduceScatter", "reduce_scatter"],
  ["AllGather", "all_gather"]]>;

def Demi_Schedule : Demi_Enum<"Schedule", "how a kernel walks its elements", [
  ["Map", "map"], ["Row", "row"], ["Column", "column"]]>;

/// Each element of the result depends on the operands' elements at its place.
def Demi_Pointwise : NativeOpTrait<"Pointwise"> {
  let cppNamespace = "::demi::ir";
}
/// Moves elements and computes nothing.
def Demi_View : NativeOpTrait<"View"> { let cppNamespace = "::demi::ir"; }
/// Runs as a call of its own, on operands and results in memory.
def Demi_LibraryCall : NativeOpTrait<"LibraryCall"> {
  let cppNamespace = "::demi::ir";
}
/// A matrix product or a convolution: the work that Tensor Cores do.
def Demi_Product : NativeOpTrait<"Product"> {
  let cppNamespace = "::demi::ir";
}

class Demi_Op<string mnemonic, list<Trait> traits = []>
    : Op<Demi_Dialect, mnemonic, traits>;

#endif // DEMI_DIALECT
