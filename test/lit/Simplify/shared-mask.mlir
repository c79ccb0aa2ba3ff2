// RUN: demi-opt %s --demi-simplify | FileCheck %s

!last = tensor<2x3x4xf32>
!first = tensor<2x4x3xf32>

// CHECK-LABEL: @a_transpose_passes_a_dropout
// CHECK-NEXT:  demi.dropout
// CHECK-NEXT:  demi.transpose
func.func @a_transpose_passes_a_dropout(%x: !last) -> !first {
  %0 = demi.transpose %x [0, 2, 1] : !last -> !first
  %1 = demi.dropout %0 {ratio = 0.5 : f32, stream = 0} : !first
  return %1 : !first
}

// CHECK-LABEL: @but_not_one_that_shares_its_mask
// CHECK-NEXT:  demi.transpose
// CHECK-NEXT:  demi.dropout
func.func @but_not_one_that_shares_its_mask(%x: !last, %g: !first) -> (!first, !first) {
  %0 = demi.transpose %x [0, 2, 1] : !last -> !first
  %1 = demi.dropout %0 {ratio = 0.5 : f32, stream = 0} : !first
  %2 = demi.dropout %g {ratio = 0.5 : f32, stream = 0} : !first
  return %1, %2 : !first, !first
}
