// RUN: demi-opt %s --verify-diagnostics

onnx.graph opset 20 {
  %c = onnx.input "c" : tensor<i1>
  // expected-error @+1 {{expects a name for each subgraph}}
  %y = onnx.node "If"(%c) subgraphs ["then_branch", "else_branch"] {
    onnx.output "y", %c
  }
}
