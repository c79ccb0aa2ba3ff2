// RUN: demi-opt %s --demi-autodiff | FileCheck %s
// The numbers are checked by finite differences, in test/unit/compiler.

!s = tensor<f32>
!m = tensor<1x1xf32>
demi.variable @w parameter "w" : !m
demi.variable @fixed frozen "fixed" : !m
// CHECK: @loss_scale control "loss_scale" : tensor<f32> = dense<1.0

// CHECK-LABEL: @inputs_get_no_gradient
// CHECK-SAME:  -> (tensor<f32>, tensor<1x1xf32> {demi.gradient = @w})
// CHECK:       demi.matmul %arg0, {{.*}} {demi.id = [[ID:[0-9]+]] : i64}
// CHECK:       %[[SEED:.*]] = demi.read @loss_scale
// CHECK-NEXT:  %[[G:.*]] = demi.reshape %[[SEED]]
// CHECK-NEXT:  demi.matmul %arg0, %[[G]] {demi.backward = [[ID]] : i64, demi.weight_gradient, transpose_lhs}
// CHECK-NEXT:  return
func.func @inputs_get_no_gradient(%x: !m) -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !m
  %0 = demi.matmul %x, %w : !m, !m -> !m
  %1 = demi.reshape %0 : !m -> !s
  return %1 : !s
}

// CHECK-LABEL: @a_weight_used_twice_gets_the_sum
// CHECK-SAME:  -> (tensor<f32>, tensor<1x1xf32> {demi.gradient = @w})
// CHECK:       %[[SUM:.*]] = demi.binary add {{.*}} {demi.backward}
// CHECK-NEXT:  return %{{.*}}, %[[SUM]]
func.func @a_weight_used_twice_gets_the_sum() -> !s attributes {demi.entry = "train"} {
  %a = demi.read @w : !m
  %b = demi.read @w : !m
  %0 = demi.binary mul %a, %b : !m
  %1 = demi.reshape %0 : !m -> !s
  return %1 : !s
}

// CHECK-LABEL: @dropout_draws_its_mask_again
// CHECK-COUNT-2: demi.dropout {{.*}}stream = 7
func.func @dropout_draws_its_mask_again() -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !m
  %0 = demi.dropout %w {ratio = 0.5 : f32, stream = 7} : !m
  %1 = demi.reshape %0 : !m -> !s
  return %1 : !s
}

// CHECK-LABEL: @frozen_weights_and_comparisons_stop_it
// CHECK-SAME:  -> tensor<f32>
// CHECK-NOT:   demi.backward
func.func @frozen_weights_and_comparisons_stop_it() -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !m
  %f = demi.read @fixed : !m
  %less = demi.compare lt %w, %f : !m
  %0 = demi.cast %less : tensor<1x1xi1> -> !m
  %1 = demi.binary mul %0, %f : !m
  %2 = demi.reshape %1 : !m -> !s
  return %2 : !s
}

// CHECK-LABEL: @detach_stops_the_gradient_and_goes
// CHECK-SAME:  -> tensor<f32>
// CHECK-NEXT:  %[[W:.*]] = demi.read @w
// CHECK-NEXT:  demi.reshape %[[W]]
// CHECK-NEXT:  return
func.func @detach_stops_the_gradient_and_goes() -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !m
  %0 = demi.detach %w : !m
  %1 = demi.reshape %0 : !m -> !s
  return %1 : !s
}

// CHECK-LABEL: @another_path_keeps_its_gradient
// CHECK-SAME:  -> (tensor<f32>, tensor<1x1xf32> {demi.gradient = @w})
// CHECK-NOT:   demi.detach
// CHECK:       demi.binary mul {{.*}}demi.backward
// CHECK-NEXT:  return
func.func @another_path_keeps_its_gradient() -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !m
  %0 = demi.detach %w : !m
  %1 = demi.binary mul %w, %0 : !m
  %2 = demi.reshape %1 : !m -> !s
  return %2 : !s
}

// CHECK-LABEL: @detach_goes_from_other_entries_too
// CHECK-NEXT:  return %arg0
func.func @detach_goes_from_other_entries_too(%x: !m) -> !m attributes {demi.entry = "predict"} {
  %0 = demi.detach %x : !m
  return %0 : !m
}
