// RUN: demi-opt %s --demi-attach-optimizer="optimizer=sgd dynamic-scale=true" | FileCheck %s --check-prefixes=CHECK,SGD
// RUN: demi-opt %s --demi-attach-optimizer="optimizer=adamw" | FileCheck %s --check-prefix=ADAMW
// RUN: not demi-opt %s --demi-attach-optimizer="optimizer=lion" 2>&1 | FileCheck %s --check-prefix=UNKNOWN

!t = tensor<4xf32>

// CHECK: @w parameter
// CHECK: @unused frozen "unused" {{.*}}reason = "the loss has no gradient by it"
// SGD:   @loss_scale control "loss_scale" : tensor<f32> = dense<4.096000e+03>
// SGD:   moment "w.momentum_buffer"

// ADAMW: @loss_scale control "loss_scale" : tensor<f32> = dense<1.000000e+00>
// ADAMW: @weight_decay control {{.*}} dense<0.00999999977>
// ADAMW: moment "w.exp_avg"
// ADAMW: moment "w.exp_avg_sq"
// A skipped step does not count toward the bias correction.
// ADAMW:      %[[T:.*]] = demi.select {{.*}} tensor<i64>
// ADAMW-NEXT: demi.write @update_count, %[[T]]

// UNKNOWN: unknown optimizer 'lion'
demi.variable @w parameter "w" : !t
demi.variable @unused parameter "unused" : !t
demi.variable @mean statistic "mean" : !t

// CHECK-LABEL: @train
// CHECK-SAME:  "loss"{{.*}}"grad_norm"{{.*}}"loss_scale"{{.*}}"lr"{{.*}}"skipped"{{.*}}"halted"
// CHECK:       demi.write @halted
// CHECK:       demi.write @loss_scale
// CHECK:       %[[OLD:.*]] = demi.read @w.momentum_buffer
// CHECK:       %[[V:.*]] = demi.select
// CHECK-NEXT:  demi.write @w.momentum_buffer, %[[V]]
// CHECK:       %[[W:.*]] = demi.select
// CHECK-NEXT:  demi.write @w, %[[W]]
// CHECK-NEXT:  %[[OLD:.*]] = demi.read @mean
// CHECK:       %[[M:.*]] = demi.select %{{.*}}, %arg2, %[[OLD]]
// CHECK-NEXT:  demi.write @mean, %[[M]]
func.func @train(%loss: tensor<f32>, %x: !t, %batch: !t) -> (tensor<f32>, !t {demi.gradient = @w})
    attributes {demi.entry = "train"} {
  %g = demi.unary neg %x : !t
  demi.write @mean, %batch : !t
  return %loss, %g : tensor<f32>, !t
}
