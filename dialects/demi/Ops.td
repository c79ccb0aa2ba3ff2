//===- Ops.td - The ops of the demi dialect ----------------*- tablegen -*-===//

#ifndef DEMI_OPS
#define DEMI_OPS

include "dialects/demi/Dialect.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// State
//===----------------------------------------------------------------------===//

def Demi_VariableOp : Demi_Op<"variable", [Symbol]> {
  let summary = "A tensor that outlives a call";
  let description = [{
    All functions of a module share its variables. `label` is the name that
    users know, which is text and never a symbol. With no initial value a
    variable starts as zeros. `reason` says why a weight is not trained.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Demi_Role:$role,
      StrAttr:$label, TypeAttrOf<Demi_Tensor>:$type,
      OptionalAttr<ElementsAttr>:$initial, OptionalAttr<StrAttr>:$reason);
  let assemblyFormat = [{
    $sym_name $role $label `:` $type (`=` $initial^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Demi_ReadOp : Demi_Op<"read",
    [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The value that a variable had when the call began";
  let arguments = (ins FlatSymbolRefAttr:$variable);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = "$variable attr-dict `:` type($result)";
}

def Demi_WriteOp : Demi_Op<"write",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Gives a variable its value for later calls";
  let description = [{
    No read of the same call sees the new value, wherever it stands. A function
    writes each variable at most once.
  }];
  let arguments = (ins FlatSymbolRefAttr:$variable, Demi_Tensor:$value);
  let assemblyFormat = "$variable `,` $value attr-dict `:` type($value)";
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

def Demi_ConstantOp : Demi_Op<"constant",
    [ConstantLike, Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "A literal tensor";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
}

def Demi_IotaOp : Demi_Op<"iota", [Pure]> {
  let summary = "Each element's own position along `axis`";
  let arguments = (ins I64Attr:$axis);
  let results = (outs Demi_IndexTensor:$result);
  let assemblyFormat = "`axis` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Demi_RandomOp : Demi_Op<"random", [Pure]> {
  let summary = "Uniform numbers in [0, 1), as a pure function of a counter";
  let description = [{
    With `mix(h)` being `h ^= h >> 16; h *= 0x7feb352d; h ^= h >> 15;
    h *= 0x846ca68b; h ^= h >> 16` on 32 unsigned bits, and `lo` and `hi` the
    halves of the scalar `counter`:

        a = mix(mix(lo ^ 0x9e3779b9) + hi)
        b = mix(a + stream)
        c = mix(b ^ a ^ 0x85ebca6b)
        result[i] = (mix(mix(i + b) ^ c) >> 8) / 2^24

    where `i` is the low half of the row-major position. Backward can therefore
    draw dropout's mask again instead of storing it.
  }];
  let arguments = (ins Demi_IndexTensor:$counter, I64Attr:$stream);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $counter `stream` $stream attr-dict `:` type($counter) `->` type($result)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Pointwise ops
//===----------------------------------------------------------------------===//

def Demi_UnaryOp : Demi_Op<"unary",
    [Pure, Demi_Pointwise, SameOperandsAndResultType]> {
  let summary = "A function of each element";
  let description = [{
    `not` takes `i1`; `neg`, `abs` and `relu` take integers and floats; the rest
    take floats. `round` takes ties to even, and `relu` keeps a NaN.
  }];
  let arguments = (ins Demi_UnaryKind:$kind, Demi_Tensor:$input);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Demi_BinaryOp : Demi_Op<"binary",
    [Pure, Demi_Pointwise, SameOperandsAndResultType]> {
  let summary = "A function of each pair of elements";
  let description = [{
    `and`, `or` and `xor` take `i1`; `pow` takes floats; the rest take integers
    and floats. `max` and `min` keep a NaN. Integers wrap, and their division
    truncates and gives 0 for a divisor of 0.
  }];
  let arguments = (ins Demi_BinaryKind:$kind, Demi_Tensor:$lhs,
      Demi_Tensor:$rhs);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = "$kind $lhs `,` $rhs attr-dict `:` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Demi_CompareOp : Demi_Op<"compare", [Pure, Demi_Pointwise,
    SameTypeOperands, TypesMatchWith<"result has the operands' shape", "lhs",
        "result", "::demi::ir::getBoolTensorLike($_self)">]> {
  let summary = "Compares elements; only `ne` holds for a NaN";
  let arguments = (ins Demi_Predicate:$predicate, Demi_Tensor:$lhs,
      Demi_Tensor:$rhs);
  let results = (outs Demi_BoolTensor:$result);
  let assemblyFormat = "$predicate $lhs `,` $rhs attr-dict `:` type($lhs)";
}

def Demi_SelectOp : Demi_Op<"select", [Pure, Demi_Pointwise,
    AllTypesMatch<["onTrue", "onFalse", "result"]>,
    TypesMatchWith<"condition has the result's shape", "result", "condition",
        "::demi::ir::getBoolTensorLike($_self)">]> {
  let summary = "Picks each element from one of two tensors";
  let arguments = (ins Demi_BoolTensor:$condition, Demi_Tensor:$onTrue,
      Demi_Tensor:$onFalse);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    $condition `,` $onTrue `,` $onFalse attr-dict `:` type($result)
  }];
  let hasFolder = 1;
}

def Demi_CastOp : Demi_Op<"cast",
    [Pure, Demi_Pointwise, SameOperandsAndResultShape]> {
  let summary = "Changes the element type";
  let description = [{
    Floats round to nearest, ties to even, and overflow to infinity. A float
    becomes an integer by truncation, saturating, and a NaN becomes 0. Anything
    but zero is true.

    A `planned` cast was placed by the compiler, which may move or drop it. Any
    other is the model's own, and rounds on purpose.
  }];
  let arguments = (ins Demi_Tensor:$input, UnitAttr:$planned);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    (`planned` $planned^)? $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

class Demi_ViewOp<string mnemonic, string attributes = "",
                  list<Trait> traits = []>
    : Demi_Op<mnemonic, traits # [Pure, Demi_View,
          AllElementTypesMatch<["input", "result"]>]> {
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = "$input " # attributes #
      " attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Demi_ReshapeOp : Demi_ViewOp<"reshape"> {
  let summary = "The same elements in the same order, under another shape";
  let arguments = (ins Demi_Tensor:$input);
}

def Demi_BroadcastOp : Demi_ViewOp<"broadcast"> {
  let summary = "Repeats along axes of size 1; the rank stays";
  let arguments = (ins Demi_Tensor:$input);
}

def Demi_TransposeOp : Demi_ViewOp<"transpose", "$permutation"> {
  let summary = "Axis `i` of the result is axis `permutation[i]` of the input";
  let arguments = (ins Demi_Tensor:$input, DenseI64ArrayAttr:$permutation);
}

def Demi_SliceOp : Demi_ViewOp<"slice", "`from` $starts `by` $steps"> {
  let summary = "`result[i] = input[starts + i * steps]`";
  let description = [{
    A step may be negative, but not zero. The result's shape gives the counts.
  }];
  let arguments = (ins Demi_Tensor:$input, DenseI64ArrayAttr:$starts,
      DenseI64ArrayAttr:$steps);
}

def Demi_PadOp : Demi_ViewOp<"pad", "`at` $starts `by` $steps"> {
  let summary = "`result[starts + i * steps] = input[i]`, and zero elsewhere";
  let description = [{
    The transpose of the `slice` with the same attributes.
  }];
  let arguments = (ins Demi_Tensor:$input, DenseI64ArrayAttr:$starts,
      DenseI64ArrayAttr:$steps);
}

def Demi_ConcatOp : Demi_Op<"concat",
    [Pure, Demi_View, SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along `axis`";
  let arguments = (ins Variadic<Demi_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    $inputs `axis` $axis attr-dict `:` type($inputs) `->` type($result)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Demi_GatherOp : Demi_Op<"gather",
    [Pure, Demi_View, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Looks up slices along `axis`";
  let description = [{
    The result has the input's shape with the indices' shape in place of `axis`.
    A negative index counts from the end. One that is still outside is clamped,
    so no lookup leaves its tensor; `demi-check-indices` makes that an error.
  }];
  let arguments = (ins Demi_Tensor:$input, Demi_IndexTensor:$indices,
      I64Attr:$axis);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `axis` $axis attr-dict `:` type($input) `,`
    type($indices) `->` type($result)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def Demi_ReduceOp : Demi_Op<"reduce",
    [Pure, SameOperandsAndResultElementType]> {
  let summary = "Reduces the axes that have size 1 in the result";
  let description = [{
    The rank stays. It takes integers and floats; `max` and `min` keep a NaN.
  }];
  let arguments = (ins Demi_ReduceKind:$kind, Demi_Tensor:$input);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    $kind $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Demi_BlockReduceOp : Demi_Op<"block_reduce",
    [Pure, SameOperandsAndResultElementType]> {
  let summary = "The form of a reduction that a kernel can run";
  let description = [{
    `[B, R, C] -> [B, T, C]`: the middle axis is cut into `T` blocks of
    `ceil(R / T)`, none of them empty, and each is reduced. With `C` and `T`
    both 1 it reduces rows; otherwise it reduces down columns.
  }];
  let arguments = (ins Demi_ReduceKind:$kind, Demi_Tensor:$input);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    $kind $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool reducesRows() {
      return getType().getDimSize(1) == 1 && getType().getDimSize(2) == 1;
    }
  }];
}

//===----------------------------------------------------------------------===//
// Library calls
//===----------------------------------------------------------------------===//

// The operands share one type, and the result has that type or `f32`.
class Demi_ProductOp<string mnemonic>
    : Demi_Op<mnemonic, [Pure, Demi_LibraryCall, Demi_Product]> {
  let results = (outs Demi_FloatTensor:$result);
  let assemblyFormat = [{
    operands attr-dict `:` type(operands) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Demi_MatMulOp : Demi_ProductOp<"matmul"> {
  let summary = "`[batch..., M, K] x [batch..., K, N]`, accumulated in FP32";
  let description = [{
    A transposed operand has its last two axes swapped. The operands share one
    element type, and the result has that type or `f32`. A product with no batch
    axes may add a `bias` of shape `[N]` and the result's type to each row.
  }];
  let arguments = (ins Demi_FloatTensor:$lhs, Demi_FloatTensor:$rhs,
      Optional<Demi_FloatTensor>:$bias, UnitAttr:$transpose_lhs,
      UnitAttr:$transpose_rhs);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$lhs,
      "::mlir::Value":$rhs, "bool":$transposeLhs, "bool":$transposeRhs), [{
    build($_builder, $_state, type, lhs, rhs, /*bias=*/::mlir::Value(),
          transposeLhs, transposeRhs);
  }]>];
}

defvar Demi_Window = (ins DenseI64ArrayAttr:$strides,
    DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$pads_begin,
    DenseI64ArrayAttr:$pads_end);
defvar Demi_ConvWindow = !con(Demi_Window, (ins I64Attr:$groups,
    UnitAttr:$channels_last_weight));

def Demi_ConvOp : Demi_ProductOp<"conv"> {
  let summary = "Cross-correlation, channels last";
  let description = [{
    Activations are `[N, spatial..., C]`, with one to three spatial axes.
    Weights keep ONNX's layout, `[O, C / groups, kernel...]`, or with
    `channels_last_weight` are `[O, kernel..., C / groups]`.
  }];
  let arguments = !con((ins Demi_FloatTensor:$input, Demi_FloatTensor:$weight),
      Demi_ConvWindow);
}

def Demi_ConvInputGradOp : Demi_ProductOp<"conv_input_grad"> {
  let summary = "The gradient of the `conv` with these attributes, by input";
  let arguments = !con((ins Demi_FloatTensor:$grad, Demi_FloatTensor:$weight),
      Demi_ConvWindow);
}

def Demi_ConvWeightGradOp : Demi_ProductOp<"conv_weight_grad"> {
  let summary = "The gradient of the `conv` with these attributes, by weight";
  let arguments = !con((ins Demi_FloatTensor:$input, Demi_FloatTensor:$grad),
      Demi_ConvWindow);
}

class Demi_AttentionBase<string mnemonic>
    : Demi_Op<mnemonic, [Pure, Demi_LibraryCall, AttrSizedOperandSegments]> {
  dag shared = (ins Variadic<Demi_FloatTensor>:$heads,
      Optional<Demi_FloatTensor>:$bias, Optional<Demi_IndexTensor>:$counter,
      F32Attr:$scale, UnitAttr:$causal, F32Attr:$ratio, I64Attr:$stream);
  dag cpuOnly = (ins UnitAttr:$full_bias, UnitAttr:$bias_fills,
      UnitAttr:$nan_if_masked);
  string sharedFormat = "$heads (`bias` $bias^)? (`counter` $counter^)? ";
  string typeFormat = " attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Demi_AttentionOp : Demi_AttentionBase<"attention"> {
  let summary = "`dropout(softmax(scale * q k' + bias)) v` for each head";
  let description = [{
    `heads` are q `[B, S, H, D]` and k and v `[B, T, G, D]`, where G divides H,
    or the three side by side as one tensor `[B, S, H + 2 G, D]`. The result is
    `[B, S, H, D]`, and `bias` is `[B or 1, H or 1, S or 1, T]`; all have one
    element type. If `causal`, query `i` sees the keys up to `i`. A row that is
    all -inf gives zeros.

    `statistics`, `[B, H, S, 1]`, is the logarithm of each softmax's
    denominator, for `attention_grad`. There is a `counter` unless `ratio` is 0.
    Ops with one counter and `stream` share a mask. On a GPU the library draws
    it, and on a CPU it is that of a `dropout` of the probabilities.

    Three flags, which only a CPU takes, keep the meaning of a spelled-out mask.
    With `full_bias` the bias is FP32, whatever the heads are. With
    `bias_fills`, a bias of -10000 or less takes the place of its score, which
    then has no gradient. With `nan_if_masked`, a row that is all -inf gives NaN.
  }];
  let arguments = !con(shared, cpuOnly);
  let results = (outs Demi_FloatTensor:$result,
      Optional<StaticShapeTensorOf<[F32]>>:$statistics);
  let assemblyFormat = sharedFormat # typeFormat;
}

def Demi_AttentionGradOp : Demi_AttentionBase<"attention_grad"> {
  let summary = "The gradients, by `heads`, of the `attention` that gave `output`";
  let arguments = !con(shared, (ins Demi_FloatTensor:$output,
      StaticShapeTensorOf<[F32]>:$statistics, Demi_FloatTensor:$grad), cpuOnly);
  let results = (outs Variadic<Demi_FloatTensor>:$gradients);
  let assemblyFormat =
      sharedFormat # "`gave` $output `,` $statistics `by` $grad" # typeFormat;
}

def Demi_PoolOp : Demi_Op<"pool", [Pure, Demi_LibraryCall]> {
  let summary = "Pooling over windows, channels last";
  let description = [{
    Every window holds at least one element of the input. `max` also gives
    `choices`, of the result's shape, which only `pool_grad` can read: it
    records the first maximum of each window.
  }];
  let arguments = !con((ins Demi_PoolKind:$kind, Demi_FloatTensor:$input,
      DenseI64ArrayAttr:$kernel), Demi_Window);
  let results = (outs Demi_FloatTensor:$result,
      Optional<StaticShapeTensorOf<[I32]>>:$choices);
  let assemblyFormat = [{
    $kind $input attr-dict `:` type($input) `->` type($result)
    (`,` type($choices)^)?
  }];
  let hasVerifier = 1;
}

def Demi_PoolGradOp : Demi_Op<"pool_grad", [Pure, Demi_LibraryCall]> {
  let summary = "The gradient of the `pool` with these attributes";
  let arguments = !con((ins Demi_PoolKind:$kind, Demi_FloatTensor:$grad,
      Optional<StaticShapeTensorOf<[I32]>>:$choices, DenseI64ArrayAttr:$kernel),
      Demi_Window);
  let results = (outs Demi_FloatTensor:$result);
  let assemblyFormat = [{
    $kind $grad (`,` $choices^)? attr-dict `:` type($grad)
    (`,` type($choices)^)? `->` type($result)
  }];
  let hasVerifier = 1;
}

def Demi_ScatterAddOp : Demi_Op<"scatter_add", [Pure, Demi_LibraryCall]> {
  let summary = "The transpose of `gather`: adds slices into zeros";
  let arguments = (ins StaticShapeTensorOf<[F32]>:$updates,
      Demi_IndexTensor:$indices, I64Attr:$axis);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $updates `[` $indices `]` `axis` $axis attr-dict `:` type($updates) `,`
    type($indices) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Demi_LookupOp : Demi_Op<"lookup", [Pure, Demi_LibraryCall]> {
  let summary = "A `gather` of rows from each of several tables";
  let description = [{
    `result[t] = tables[t][indices[t]]`. The tables are `f32` or `i64`, and
    differ only in their number of rows. The result has their element type, or
    is rounded from `f32` to a half type.
  }];
  let arguments = (ins Variadic<StaticShapeTensorOf<[F32, I64]>>:$tables,
      Demi_IndexTensor:$indices);
  let results = (outs Demi_Tensor:$result);
  let assemblyFormat = [{
    $tables `[` $indices `]` attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Demi_NumberRowsOp : Demi_Op<"number_rows", [Pure, Demi_LibraryCall]> {
  let summary = "Numbers the rows that a `lookup` touches";
  let description = [{
    `indices` are `[T, N]`, and there is a result for each of the `T` tables,
    with an element for each of its rows. That is 0 if no index names the row.
    Otherwise it lies in `1 .. T * N`, and no other row of any table has it.
    Each target has its own order, which depends only on the indices.
  }];
  let arguments = (ins Demi_IndexTensor:$indices);
  let results = (outs Variadic<Demi_IndexTensor>:$numbers);
  let assemblyFormat = [{
    $indices attr-dict `:` type($indices) `->` type($numbers)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Composites: each has one gradient rule and one decomposition
//===----------------------------------------------------------------------===//

class Demi_SameTypeCompositeOp<string mnemonic, list<Trait> traits = []>
    : Demi_Op<mnemonic, traits # [Pure, AllTypesMatch<["input", "result"]>]> {
  let results = (outs Demi_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Demi_SoftmaxOp : Demi_SameTypeCompositeOp<"softmax"> {
  let summary = "Softmax along the last axis";
  let description = [{
    With `zero_if_masked`, a row that is all -inf gives zeros and not NaNs.
  }];
  let arguments = (ins Demi_FloatTensor:$input, UnitAttr:$zero_if_masked);
  let hasVerifier = 1;
}

def Demi_LogSoftmaxOp : Demi_SameTypeCompositeOp<"log_softmax"> {
  let summary = "The logarithm of softmax along the last axis";
  let arguments = (ins Demi_FloatTensor:$input);
  let hasVerifier = 1;
}

def Demi_NormalizeOp : Demi_SameTypeCompositeOp<"normalize"> {
  let summary = "`(x - mean) / sqrt(variance + epsilon)` along the last axis";
  let description = [{
    This is layer, group and instance norm before their gain and bias.
  }];
  let arguments = (ins Demi_FloatTensor:$input, F32Attr:$epsilon);
  let hasVerifier = 1;
}

def Demi_GeluOp : Demi_SameTypeCompositeOp<"gelu", [Demi_Pointwise]> {
  let summary = "GELU, by erf or by the `tanh` approximation";
  let arguments = (ins Demi_FloatTensor:$input, UnitAttr:$tanh);
}

def Demi_DetachOp : Demi_SameTypeCompositeOp<"detach"> {
  let summary = "Its input, through which no gradient flows";
  let arguments = (ins Demi_FloatTensor:$input);
}

def Demi_DropoutOp : Demi_SameTypeCompositeOp<"dropout"> {
  let summary = "Training-mode dropout";
  let description = [{
    Keeps the elements where the `random` of this `stream` is at least `ratio`,
    and scales them by `1 / (1 - ratio)`. The counter is the control variable
    `random_counter`. Ops with one stream and one size share a mask, so each
    node of a model has a stream of its own.
  }];
  let arguments = (ins Demi_FloatTensor:$input, F32Attr:$ratio,
      I64Attr:$stream);
  let hasVerifier = 1;
}

def Demi_BatchNormOp : Demi_Op<"batch_norm", [Pure,
    AllTypesMatch<["input", "result"]>,
    AllTypesMatch<["scale", "bias", "running_mean", "running_variance", "mean",
                   "variance"]>]> {
  let summary = "Batch norm, with channels on the last axis";
  let description = [{
    `mean` and `variance` are the statistics used: in `training` the batch's
    own, the variance being the biased one, and otherwise the running ones.
    No gradient flows through them, or to the running statistics.
  }];
  let arguments = (ins Demi_FloatTensor:$input, Demi_FloatTensor:$scale,
      Demi_FloatTensor:$bias, Demi_FloatTensor:$running_mean,
      Demi_FloatTensor:$running_variance, F32Attr:$epsilon, UnitAttr:$training);
  let results = (outs Demi_FloatTensor:$result, Demi_FloatTensor:$mean,
      Demi_FloatTensor:$variance);
  let assemblyFormat = [{
    $input `,` $scale `,` $bias `,` $running_mean `,` $running_variance
    attr-dict `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
}

def Demi_CrossEntropyOp : Demi_Op<"cross_entropy", [Pure]> {
  let summary = "`-log_softmax(logits)[label]` along the last axis";
  let description = [{
    Labels and result have the logits' shape with a last axis of 1. A label that
    names no class gives 0, and no gradient.
  }];
  let arguments = (ins Demi_FloatTensor:$logits, Demi_IndexTensor:$labels);
  let results = (outs Demi_FloatTensor:$result);
  let assemblyFormat = [{
    $logits `,` $labels attr-dict `:` type($logits) `,` type($labels) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Ranks
//===----------------------------------------------------------------------===//

def Demi_SumOverRanksOp : Demi_Op<"sum_over_ranks",
    [Pure, Demi_LibraryCall, AllTypesMatch<["input", "result"]>]> {
  let summary = "The sum of the values that `input` has on all ranks";
  let arguments = (ins Demi_FloatTensor:$input);
  let results = (outs Demi_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Demi_CollectiveOp : Demi_Op<"collective"> {
  let summary = "Exchanges the memory of variables among the ranks";
  let description = [{
    Unlike a `read` it sees what the launches before it have stored, so it is
    placed only once memory has been planned.
  }];
  let arguments = (ins Demi_CollectiveKind:$kind, FlatSymbolRefAttr:$source,
      FlatSymbolRefAttr:$destination);
  let assemblyFormat = "$kind $source `->` $destination attr-dict";
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def Demi_FusionOp : Demi_Op<"fusion", [Pure, IsolatedFromAbove]> {
  let summary = "Ops that run as one generated kernel";
  let description = [{
    The body's arguments are the inputs, and it yields the results. Only these
    reach memory. The body holds pointwise ops, views, `iota`, `random`, splat
    constants and `block_reduce`s.

    The kernel visits `rows` x `columns` elements. A result has that many
    elements, or one per row, or is a reduction down columns. A `map` has no
    reduction and one row; a `row` kernel has a reduction of rows, and a
    `column` kernel only reductions down columns. On a GPU, one whose sums are
    final may also have results with an element for each sum.
  }];
  let arguments = (ins Demi_Schedule:$schedule, I64Attr:$rows,
      I64Attr:$columns, Variadic<Demi_Tensor>:$inputs);
  let results = (outs Variadic<Demi_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $schedule `[` $rows `,` $columns `]` `(` $inputs `)` attr-dict `:`
    functional-type($inputs, $results) $body
  }];
  let hasRegionVerifier = 1;
}

def Demi_YieldOp : Demi_Op<"yield",
    [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "The results of a `fusion`";
  let arguments = (ins Variadic<Demi_Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // DEMI_OPS
