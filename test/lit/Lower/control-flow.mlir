// RUN: demi-opt %s --split-input-file --verify-diagnostics --onnx-lower | FileCheck %s

// The trips follow from a shape, and each draws a mask of its own.
// CHECK-LABEL: func @forward0
// CHECK-SAME:  (%[[X:[a-z0-9]*]]:
// CHECK-NEXT:  %[[A:.*]] = demi.dropout %[[X]] {{.*}}stream = [[#STREAM:]]
// CHECK-NOT:   stream = [[#STREAM]]
// CHECK:       return
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %trips = onnx.node "Size"(%x)
  %none = onnx.omitted
  %on = onnx.node "Constant"() {value = dense<true> : tensor<i1>}
  %y = onnx.node "Loop"(%trips, %none, %x) subgraphs ["body"] {
    %trip = onnx.input "trip" : tensor<i64>
    %go = onnx.input "go" : tensor<i1>
    %h = onnx.input "h" : tensor<2xf32>
    %next = onnx.node "Dropout"(%h, %none, %on)
    onnx.output "go", %go
    onnx.output "next", %next
  }
  onnx.output "y", %y
}

// -----

// The body's condition ends the loop after the trips 0, 1 and 2.
// CHECK-LABEL:   func @forward0
// CHECK-COUNT-3: demi.unary exp
// CHECK-NOT:     demi.unary exp
// CHECK:         return {{.*}} : tensor<3x2xf32>
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %none = onnx.omitted
  %on = onnx.node "Constant"() {value = dense<true> : tensor<i1>}
  %last = onnx.node "Constant"() {value_int = 2}
  %y:2 = onnx.node "Loop"(%none, %on, %x) subgraphs ["body"] {
    %trip = onnx.input "trip" : tensor<i64>
    %go = onnx.input "go" : tensor<i1>
    %h = onnx.input "h" : tensor<2xf32>
    %more = onnx.node "Less"(%trip, %last)
    %next = onnx.node "Exp"(%h)
    onnx.output "more", %more
    onnx.output "next", %next
    onnx.output "collected", %next
  }
  onnx.output "y", %y#1
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<f32>
  %none = onnx.omitted
  %on = onnx.node "Constant"() {value = dense<true> : tensor<i1>}
  // expected-error @+2 {{has a condition that depends on the data}}
  // expected-note @+1 {{repeat its body a fixed number of times}}
  %y = onnx.node "Loop"(%none, %on, %x) subgraphs ["body"] {
    %trip = onnx.input "trip" : tensor<i64>
    %go = onnx.input "go" : tensor<i1>
    %h = onnx.input "h" : tensor<f32>
    %next = onnx.node "Sqrt"(%h)
    %more = onnx.node "Less"(%next, %h)
    onnx.output "more", %more
    onnx.output "next", %next
  }
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %trips = onnx.input "trips" : tensor<i64>
  %none = onnx.omitted
  // expected-error @+2 {{has a trip count that depends on the data}}
  // expected-note @+1 {{Embedding and a sum}}
  %y = onnx.node "Loop"(%trips, %none) subgraphs ["body"] {
    %trip = onnx.input "trip" : tensor<i64>
    %go = onnx.input "go" : tensor<i1>
    onnx.output "go", %go
    onnx.output "trip", %trip
  }
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %none = onnx.omitted
  // expected-error @+2 {{past the limit of 4096 trips}}
  // expected-note @+1 {{ops on whole tensors}}
  %y = onnx.node "Loop"(%none, %none) subgraphs ["body"] {
    %trip = onnx.input "trip" : tensor<i64>
    %go = onnx.input "go" : tensor<i1>
    onnx.output "go", %go
    onnx.output "trip", %trip
  }
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<i1>
  // expected-error @+2 {{has a condition that depends on the data}}
  // expected-note @+1 {{compute both branches}}
  %y = onnx.node "If"(%x) subgraphs ["then_branch", "else_branch"] {
    onnx.output "y", %x
  }, {
    onnx.output "y", %x
  }
  onnx.output "y", %y
}
