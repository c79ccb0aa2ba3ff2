// RUN: demi-opt %s --demi-simplify | FileCheck %s

!t = tensor<2x4xf32>

// CHECK-LABEL: @nan_to_zero
// CHECK-NEXT:  demi.softmax %arg0 {zero_if_masked}
// CHECK-NEXT:  return
func.func @nan_to_zero(%x: !t) -> !t {
  %zero = demi.constant dense<0.0> : !t
  %p = demi.softmax %x : !t
  %nan = demi.compare ne %p, %p : !t
  %0 = demi.select %nan, %zero, %p : !t
  return %0 : !t
}

// CHECK-LABEL: @nan_to_another_value
// CHECK-NOT:   zero_if_masked
// CHECK:       demi.select
func.func @nan_to_another_value(%x: !t) -> !t {
  %one = demi.constant dense<1.0> : !t
  %p = demi.softmax %x : !t
  %nan = demi.compare ne %p, %p : !t
  %0 = demi.select %nan, %one, %p : !t
  return %0 : !t
}
