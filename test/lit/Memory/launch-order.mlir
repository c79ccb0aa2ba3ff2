// RUN: demi-opt %s --demi-plan-memory | FileCheck %s
// RUN: demi-opt %s --demi-plan-memory=gpu | FileCheck %s --check-prefix=GPU

!thin = tensor<2x64xf32>
!square = tensor<64x64xf32>
!tall = tensor<64x2xf32>

// CHECK-LABEL: @a_large_gradient_waits_until_the_activation_is_gone
// CHECK:       -> tensor<64x2xf32>
// CHECK-NEXT:  transpose_lhs
// CHECK-NEXT:  return
// GPU-LABEL:   @a_large_gradient_waits_until_the_activation_is_gone
// GPU:         transpose_lhs
// GPU-NEXT:    -> tensor<64x2xf32>
func.func @a_large_gradient_waits_until_the_activation_is_gone(%x: !thin, %y: !tall) -> (!square, !tall) attributes {demi.entry = "train"} {
  %activation = demi.matmul %y, %x : !tall, !thin -> !square
  %g = demi.matmul %x, %activation : !thin, !square -> !thin
  %large = demi.matmul %g, %x {transpose_lhs} : !thin, !thin -> !square
  %other = demi.matmul %activation, %g {transpose_rhs} : !square, !thin -> !tall
  return %large, %other : !square, !tall
}

// CHECK-LABEL: @but_not_if_that_saves_nothing
// CHECK:       transpose_lhs
// CHECK-NEXT:  -> tensor<64x2xf32>
func.func @but_not_if_that_saves_nothing(%x: !thin, %w: !square) -> (!square, !tall) attributes {demi.entry = "train"} {
  %g = demi.matmul %x, %w : !thin, !square -> !thin
  %large = demi.matmul %g, %x {transpose_lhs} : !thin, !thin -> !square
  %other = demi.matmul %w, %g {transpose_rhs} : !square, !thin -> !tall
  return %large, %other : !square, !tall
}
