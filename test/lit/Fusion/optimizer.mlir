// RUN: demi-opt %s --demi-attach-optimizer --demi-decompose --demi-fuse --demi-plan-memory | FileCheck %s
// RUN: demi-opt %s --demi-attach-optimizer=accumulate --demi-decompose --demi-fuse --demi-plan-memory | FileCheck %s --check-prefix=SUMS

// A weight and both its moments are updated in place, by one kernel. The norm's
// kernel reads the same gradient, and must take no part of the update.
// CHECK: demi.fusion row{{.*}} : ({{.*}}tensor<131072xf32>
// CHECK: demi.fusion map[1, 131072]{{.*}}demi.buffers = [@w.exp_avg, @w.exp_avg_sq, @w]
// CHECK-NOT: demi.fusion map[1, 131072]

// That kernel also clears the accumulated gradient, while it has it in the cache.
// SUMS-LABEL: @update()
// SUMS:       demi.fusion map[1, 131072]{{.*}}demi.buffers = [@w.exp_avg, @w.exp_avg_sq, @w, @w.gradient]
// SUMS-NOT:   demi.fusion map[1, 131072]
demi.variable @w parameter "w" : tensor<131072xf32>
func.func @train(%loss: tensor<f32>, %x: tensor<131072xf32>) -> (tensor<f32>, tensor<131072xf32> {demi.gradient = @w})
    attributes {demi.entry = "train"} {
  %g = demi.unary neg %x : tensor<131072xf32>
  return %loss, %g : tensor<f32>, tensor<131072xf32>
}
