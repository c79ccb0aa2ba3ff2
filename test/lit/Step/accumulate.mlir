// RUN: demi-opt %s --demi-attach-optimizer="accumulate=true whole-steps=false" | FileCheck %s --implicit-check-not="demi.write @w," --implicit-check-not="demi.write @mean,"
// RUN: demi-opt %s --demi-attach-optimizer="accumulate=true" | FileCheck %s --check-prefix=BOTH
// RUN: demi-opt %s --demi-attach-optimizer="accumulate=true" --demi-decompose --demi-fuse --demi-plan-memory | FileCheck %s --check-prefix=PLACED

// A runtime can leave out the accumulators, which end the state.
// PLACED: demi.state_bytes = [[#END:]]
// PLACED: @w.gradient accumulator {{.*}}demi.offset = [[#END-64]]

!t = tensor<4xf32>
demi.variable @w parameter "w" : !t
demi.variable @mean statistic "mean" : !t

// BOTH: @train{{.*}}demi.entry = "train"
// BOTH: @accumulate{{.*}}demi.entry = "accumulate"
// BOTH: @update{{.*}}demi.entry = "update"

// A batch changes only accumulators. Its gradient weighs as much as its count.
// CHECK-LABEL: demi.entry = "accumulate"
// CHECK:       %[[OLD:.*]] = demi.read @mean :
// CHECK:       %[[PENDING:.*]] = demi.read @mean.pending
// CHECK:       demi.select %{{.*}}, %[[OLD]], %[[PENDING]]
// CHECK:       %[[G:.*]] = demi.unary neg
// CHECK:       demi.write @mean.pending
// CHECK:       demi.reshape %arg1
// CHECK:       %[[WEIGHTED:.*]] = demi.binary mul %[[G]]
// CHECK:       %[[SUM:.*]] = demi.binary add %{{.*}}, %[[WEIGHTED]]
// CHECK-NEXT:  demi.write @w.gradient, %[[SUM]]

// CHECK-LABEL: @update()
// CHECK:       demi.read @w.gradient
// A rank that has run no batch keeps its statistics.
// CHECK:       %[[BATCHES:.*]] = demi.read @batches
// CHECK:       demi.compare gt %[[BATCHES]]
// CHECK-NEXT:  %[[PENDING:.*]] = demi.read @mean.pending
// CHECK-NEXT:  %[[OLD:.*]] = demi.read @mean :
// CHECK:       demi.select %{{.*}}, %[[PENDING]], %[[OLD]]
// CHECK:       demi.write @w,
// CHECK:       demi.write @mean,
// CHECK:       demi.write @count
// CHECK:       %[[ZERO:.*]] = demi.constant dense<0.000000e+00> : tensor<4xf32>
// CHECK-NEXT:  demi.write @w.gradient, %[[ZERO]]
func.func @train(%loss: tensor<f32>, %count: tensor<f32>, %x: !t)
    -> (tensor<f32>, tensor<f32> {demi.name = "count"}, !t {demi.gradient = @w})
    attributes {demi.entry = "train"} {
  %old = demi.read @mean : !t
  %new = demi.binary add %old, %x : !t
  %g = demi.unary neg %x : !t
  demi.write @mean, %new : !t
  return %loss, %count, %g : tensor<f32>, tensor<f32>, !t
}
