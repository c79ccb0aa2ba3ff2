// RUN: demi-opt %s --demi-autodiff --demi-plan-precision --demi-eliminate-casts \
// RUN:   --demi-decompose=gpu | FileCheck %s

!packed = tensor<2x4x3x8xf32>
!y = tensor<2x4x1x8xf32>

demi.variable @w parameter "w" : !packed
demi.variable @random_counter control "random_counter" : tensor<i64>

// CHECK-LABEL: @statistics_stay_fp32_and_the_counter_advances_once
// CHECK:       %[[Y:.*]], %[[STATISTICS:.*]] = demi.attention %[[HEADS:.*]] counter %[[COUNTER:.*]] {
// CHECK-SAME:  -> (tensor<2x4x1x8xf16>, tensor<2x1x4x1xf32>)
// CHECK:       demi.attention_grad %[[HEADS]] counter %[[COUNTER]] gave %[[Y]], %[[STATISTICS]] by
// CHECK-SAME:  stream = 5 {{.*}} -> tensor<2x4x3x8xf16>
// CHECK:       demi.write @random_counter
// CHECK-NOT:   demi.write
func.func @statistics_stay_fp32_and_the_counter_advances_once() -> tensor<f32>
    attributes {demi.entry = "train"} {
  %w = demi.read @w : !packed
  %counter = demi.read @random_counter : tensor<i64>
  %y, %statistics = demi.attention %w counter %counter {scale = 1.0 : f32, ratio = 0.5 : f32, stream = 5}
      : (!packed, tensor<i64>) -> (!y, tensor<2x1x4x1xf32>)
  %0 = demi.reduce sum %y : !y -> tensor<1x1x1x1xf32>
  %1 = demi.reshape %0 : tensor<1x1x1x1xf32> -> tensor<f32>
  return %1 : tensor<f32>
}
