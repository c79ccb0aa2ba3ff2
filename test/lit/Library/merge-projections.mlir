// RUN: demi-opt %s --demi-merge-projections | FileCheck %s
// RUN: demi-opt %s --demi-merge-projections="cpu precision=fp32" | FileCheck %s --check-prefix=CPU

// None of these functions trains.
// CPU-NOT: demi.concat

!x = tensor<64x16xf32>
!w = tensor<16x16xf32>
!heads = tensor<2x32x2x8xf32>

// CHECK-LABEL: @one_input
// CHECK:       %[[W:.*]] = demi.concat %arg1, %arg2, %arg1 axis 0
// CHECK-NEXT:  %[[P:.*]] = demi.matmul %arg0, %[[W]] {transpose_rhs}
// CHECK-NEXT:  %[[H:.*]] = demi.reshape %[[P]] {{.*}} -> tensor<2x32x6x8xf32>
// CHECK-NEXT:  demi.attention %[[H]] {
func.func @one_input(%x: !x, %a: !w, %b: !w) -> !heads {
  %0 = demi.matmul %x, %a {transpose_rhs} : !x, !w -> !x
  %1 = demi.matmul %x, %b {transpose_rhs} : !x, !w -> !x
  %2 = demi.matmul %x, %a {transpose_rhs} : !x, !w -> !x
  %q = demi.reshape %0 : !x -> !heads
  %k = demi.reshape %1 : !x -> !heads
  %v = demi.reshape %2 : !x -> !heads
  %y = demi.attention %q, %k, %v {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (!heads, !heads, !heads) -> !heads
  return %y : !heads
}

// CHECK-LABEL: @keys_of_another_input
// CHECK-NOT:   demi.concat
func.func @keys_of_another_input(%x: !x, %other: !x, %a: !w) -> !heads {
  %0 = demi.matmul %x, %a : !x, !w -> !x
  %1 = demi.matmul %other, %a : !x, !w -> !x
  %2 = demi.matmul %x, %a : !x, !w -> !x
  %q = demi.reshape %0 : !x -> !heads
  %k = demi.reshape %1 : !x -> !heads
  %v = demi.reshape %2 : !x -> !heads
  %y = demi.attention %q, %k, %v {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (!heads, !heads, !heads) -> !heads
  return %y : !heads
}

// CHECK-LABEL: @a_pinned_product
// CHECK-NOT:   demi.concat
func.func @a_pinned_product(%x: !x, %a: !w) -> !heads {
  %0 = demi.matmul %x, %a : !x, !w -> !x
  %1 = demi.matmul %x, %a {demi.pin = "fp32"} : !x, !w -> !x
  %2 = demi.matmul %x, %a : !x, !w -> !x
  %q = demi.reshape %0 : !x -> !heads
  %k = demi.reshape %1 : !x -> !heads
  %v = demi.reshape %2 : !x -> !heads
  %y = demi.attention %q, %k, %v {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (!heads, !heads, !heads) -> !heads
  return %y : !heads
}
