// RUN: demi-opt %s --demi-recognize-composites | FileCheck %s

!row = tensor<2x4xf32>
!statistic = tensor<2x1xf32>

// CHECK-LABEL: @gelu_by_erf
// CHECK-NEXT:  demi.gelu %arg0 :
// CHECK-NEXT:  return
func.func @gelu_by_erf(%x: !row) -> !row {
  %root = demi.constant dense<1.41421354> : !row
  %one = demi.constant dense<1.0> : !row
  %half = demi.constant dense<0.5> : !row
  %0 = demi.binary div %x, %root : !row
  %1 = demi.unary erf %0 : !row
  %2 = demi.binary add %1, %one : !row
  %3 = demi.binary mul %x, %2 : !row
  %4 = demi.binary mul %3, %half : !row
  return %4 : !row
}

// CHECK-LABEL: @another_slope_is_not_gelu
// CHECK-NOT:   demi.gelu
func.func @another_slope_is_not_gelu(%x: !row) -> !row {
  %root = demi.constant dense<1.41> : !row
  %one = demi.constant dense<1.0> : !row
  %half = demi.constant dense<0.5> : !row
  %0 = demi.binary div %x, %root : !row
  %1 = demi.unary erf %0 : !row
  %2 = demi.binary add %1, %one : !row
  %3 = demi.binary mul %x, %2 : !row
  %4 = demi.binary mul %3, %half : !row
  return %4 : !row
}

// CHECK-LABEL: @by_tanh
// CHECK-NEXT:  demi.gelu %arg0 {tanh}
// CHECK-NEXT:  return
func.func @by_tanh(%x: !row) -> !row {
  %cubic = demi.constant dense<0.044715> : !row
  %slope = demi.constant dense<0.797884583> : !row
  %one = demi.constant dense<1.0> : !row
  %half = demi.constant dense<0.5> : !row
  %0 = demi.binary mul %x, %x : !row
  %1 = demi.binary mul %0, %x : !row
  %2 = demi.binary mul %cubic, %1 : !row
  %3 = demi.binary add %x, %2 : !row
  %4 = demi.binary mul %slope, %3 : !row
  %5 = demi.unary tanh %4 : !row
  %6 = demi.binary add %one, %5 : !row
  %7 = demi.binary mul %half, %x : !row
  %8 = demi.binary mul %7, %6 : !row
  return %8 : !row
}

// The second division is by the deviation of another tensor.
// CHECK-LABEL: @layer_norm
// CHECK:       %[[Y:.*]] = demi.normalize %arg0 {epsilon = 2.500000e-01 : f32}
// CHECK-NEXT:  %[[Z:.*]] = demi.binary div %arg1
// CHECK-NEXT:  return %[[Y]], %[[Z]]
func.func @layer_norm(%x: !row, %other: !row) -> (!row, !row) {
  %count = demi.constant dense<4.0> : !statistic
  %epsilon = demi.constant dense<0.25> : !statistic
  %0 = demi.reduce sum %x : !row -> !statistic
  %1 = demi.binary div %0, %count : !statistic
  %2 = demi.broadcast %1 : !statistic -> !row
  %3 = demi.binary sub %x, %2 : !row
  %4 = demi.binary mul %3, %3 : !row
  %5 = demi.reduce sum %4 : !row -> !statistic
  %6 = demi.binary div %5, %count : !statistic
  %7 = demi.binary add %6, %epsilon : !statistic
  %8 = demi.unary sqrt %7 : !statistic
  %9 = demi.broadcast %8 : !statistic -> !row
  %y = demi.binary div %3, %9 : !row
  %z = demi.binary div %other, %9 : !row
  return %y, %z : !row, !row
}

// CHECK-LABEL: @stochastic_depth
// CHECK:       %[[ONES:.*]] = demi.constant dense<1.0
// CHECK-NEXT:  %[[KEPT:.*]] = demi.dropout %[[ONES]] {ratio = 2.500000e-01 : f32, stream = 7 : i64}
// CHECK-NEXT:  %[[SCALES:.*]] = demi.broadcast %[[KEPT]]
// CHECK-NEXT:  %[[Y:.*]] = demi.binary mul %arg0, %[[SCALES]]
// CHECK-NEXT:  return %[[Y]]
func.func @stochastic_depth(%x: !row, %counter: tensor<i64>) -> !row {
  %chance = demi.constant dense<0.75> : !statistic
  %0 = demi.random %counter stream 7 : tensor<i64> -> !statistic
  %1 = demi.compare lt %0, %chance : !statistic
  %2 = demi.cast %1 : tensor<2x1xi1> -> !statistic
  %3 = demi.binary div %2, %chance : !statistic
  %4 = demi.broadcast %3 : !statistic -> !row
  %5 = demi.binary mul %x, %4 : !row
  return %5 : !row
}
