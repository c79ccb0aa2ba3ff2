//===- Ops.td - The onnx dialect ---------------------------*- tablegen -*-===//

#ifndef DEMI_DIALECTS_ONNX_OPS_TD
#define DEMI_DIALECTS_ONNX_OPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Onnx_Dialect : Dialect {
  let name = "onnx";
  let cppNamespace = "::demi::onnx_ir";
  let summary = "An ONNX graph as its file spells it";
  let description = [{
    One generic op stands for every node, so unknown ops and domains need no
    definition. As in the file, values are untyped, and types are declarations
    beside them. A node's location is `loc("name"("OpType"))`.

    A tensor is an elements attribute with ONNX's own element type. Large ones
    are resources, which hold a byte for each `i1`. Where the element type is
    `!onnx.foreign`, a type attribute stands for the tensor.
  }];
  let useDefaultTypePrinterParser = 1;
}

def Onnx_Value : TypeDef<Onnx_Dialect, "Value"> {
  let mnemonic = "value";
  let summary = "the value of a name in a graph";
}

def Onnx_Foreign : TypeDef<Onnx_Dialect, "Foreign"> {
  let mnemonic = "foreign";
  let summary = "a type that is known by name only, such as a string or a map";
  let parameters = (ins StringRefParameter<>:$spelling);
  let assemblyFormat = "`<` $spelling `>`";
}

class Onnx_Op<string mnemonic, list<Trait> traits = []>
    : Op<Onnx_Dialect, mnemonic, traits>;

def Onnx_GraphOp : Onnx_Op<"graph",
    [IsolatedFromAbove, NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "A model's main graph";
  let description = [{
    `opset` is the version of the default domain.
  }];
  let arguments = (ins I64Attr:$opset);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`opset` $opset attr-dict-with-keyword $region";
}

def Onnx_InputOp : Onnx_Op<"input"> {
  let summary = "A value that the graph's caller supplies";
  let arguments = (ins StrAttr:$label, TypeAttr:$declared);
  let results = (outs Onnx_Value:$result);
  let assemblyFormat = "$label attr-dict `:` $declared";
}

def Onnx_InitializerOp : Onnx_Op<"initializer"> {
  let summary = "A named tensor that the file holds";
  let description = [{
    `kind` is the exporter's tag, such as `PARAMETER` or `BUFFER`.
  }];
  let arguments = (ins StrAttr:$label, AnyAttr:$value,
      OptionalAttr<StrAttr>:$kind);
  let results = (outs Onnx_Value:$result);
  let assemblyFormat = "$label attr-dict `=` $value";
}

def Onnx_OmittedOp : Onnx_Op<"omitted"> {
  let summary = "Stands for an optional input that a node leaves out";
  let results = (outs Onnx_Value:$result);
  let assemblyFormat = "attr-dict";
}

def Onnx_NodeOp : Onnx_Op<"node", [NoRegionArguments, NoTerminator]> {
  let summary = "Any node";
  let description = [{
    `domain` is absent for the default one, and `opset` where it is the graph's.
    Each graph attribute is a region, named by `subgraphs`, which may use the
    values around it.
  }];
  let arguments = (ins StrAttr:$op_type, Variadic<Onnx_Value>:$inputs,
      OptionalAttr<DictionaryAttr>:$settings, OptionalAttr<StrAttr>:$domain,
      OptionalAttr<I64Attr>:$opset, OptionalAttr<StrArrayAttr>:$subgraphs);
  let results = (outs Variadic<Onnx_Value>:$outputs);
  let regions = (region VariadicRegion<SizedRegion<1>>:$bodies);
  let assemblyFormat = [{
    $op_type `` `(` $inputs `)` `` custom<Values>(type($outputs))
    `` custom<Settings>($settings)
    (`domain` $domain^)? (`opset` $opset^)? (`subgraphs` $subgraphs^ $bodies)?
    attr-dict-with-keyword
  }];
  let hasVerifier = 1;
}

def Onnx_OutputOp : Onnx_Op<"output"> {
  let summary = "Makes a value the graph's next output";
  let arguments = (ins StrAttr:$label, Onnx_Value:$value,
      OptionalAttr<TypeAttr>:$declared);
  let assemblyFormat = "$label `,` $value attr-dict (`:` $declared^)?";
}

#endif // DEMI_DIALECTS_ONNX_OPS_TD
