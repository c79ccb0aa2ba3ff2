// RUN: demi-opt %s --demi-pad-products | FileCheck %s
// RUN: demi-opt %s --demi-pad-products --demi-autodiff --demi-plan-precision \
// RUN:   --demi-eliminate-casts --demi-fuse-casts --demi-decompose=gpu --demi-fuse=gpu \
// RUN:   | FileCheck %s --check-prefix=STEP --implicit-check-not=512x50257

!x = tensor<512x64xf32>
!w = tensor<50257x64xf32>
!logits = tensor<512x50257xf32>
!labels = tensor<512x1xi64>

demi.variable @w parameter "w" : !w

// CHECK-LABEL: @a_loss_reads_the_padded_logits
// CHECK:       %[[W:.*]] = demi.pad {{.*}} -> tensor<50304x64xf32>
// CHECK-NEXT:  %[[P:.*]] = demi.matmul %arg0, %[[W]]
// CHECK:       %[[HIDDEN:.*]] = demi.constant dense<0xFF800000>
// CHECK-NEXT:  %[[L:.*]] = demi.select %{{.*}}, %[[P]], %[[HIDDEN]]
// CHECK:       demi.cross_entropy %[[L]]

// STEP-LABEL: @a_loss_reads_the_padded_logits
// STEP:       demi.matmul {{.*}} -> tensor<512x50304xf16>
// STEP:       demi.matmul {{.*}} : tensor<512x50304xf16>, tensor<512x64xf16> -> tensor<50304x64xf32>
func.func @a_loss_reads_the_padded_logits(%x: !x, %labels: !labels) -> tensor<f32>
    attributes {demi.entry = "train"} {
  %w = demi.read @w : !w
  %0 = demi.matmul %x, %w {transpose_rhs} : !x, !w -> !logits
  %1 = demi.cross_entropy %0, %labels : !logits, !labels -> tensor<512x1xf32>
  %2 = demi.reduce sum %1 : tensor<512x1xf32> -> tensor<1x1xf32>
  %3 = demi.reshape %2 : tensor<1x1xf32> -> tensor<f32>
  return %3 : tensor<f32>
}

!odd = tensor<1001x1001xf32>
!small = tensor<33x33xf32>

// CHECK-LABEL: @rows_stay_as_they_are
// CHECK:       %[[P:.*]] = demi.matmul {{.*}} : tensor<1001x1008xf32>, tensor<1008x1008xf32>
// CHECK-NEXT:  demi.slice %[[P]] {{.*}} -> tensor<1001x1001xf32>
func.func @rows_stay_as_they_are(%x: !odd, %y: !odd) -> !odd {
  %0 = demi.matmul %x, %y : !odd, !odd -> !odd
  return %0 : !odd
}

// CHECK-LABEL: @small_or_fp32
// CHECK-NOT:   demi.pad
func.func @small_or_fp32(%x: !small, %y: !odd) -> (!small, !odd) {
  %0 = demi.matmul %x, %x : !small, !small -> !small
  %1 = demi.matmul %y, %y {demi.pin = "fp32"} : !odd, !odd -> !odd
  return %0, %1 : !small, !odd
}
