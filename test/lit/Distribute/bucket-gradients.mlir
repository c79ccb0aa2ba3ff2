// DEFINE: %{step} = demi-opt %s --demi-attach-optimizer="accumulate=true whole-steps=false" --demi-fuse-casts
// RUN: %{step} --demi-bucket-gradients=bucket-bytes=400 | FileCheck %s
// RUN: %{step} --demi-bucket-gradients="gpu=true" | FileCheck %s --check-prefix=GPU
// RUN: %{step} --demi-bucket-gradients="wire=bf16" | FileCheck %s --check-prefix=WIRE
// RUN: %{step} --demi-bucket-gradients="ranks=2,3" | FileCheck %s --check-prefix=SHARDED
// RUN: %{step} --demi-bucket-gradients="ranks=2 decay-biases-and-norms=false" | FileCheck %s --check-prefix=UNDECAYED
// RUN: not %{step} --demi-bucket-gradients="ranks=257,263" 2>&1 | FileCheck %s --check-prefix=UNEVEN

// What each rank keeps for itself is in no bucket.
// CHECK-DAG: @batches accumulator "batches" : tensor<f32>{{$}}
// CHECK-DAG: @mean.pending accumulator {{.*}} {demi.pending = @mean}
// CHECK-DAG: @count {{.*}} {demi.start = 0 : i64, demi.within = @totals}
// CHECK-DAG: @loss_sum {{.*}} {demi.start = 32 : i64, demi.within = @totals}
// CHECK-DAG: @totals {{.*}} tensor<33xf32> {demi.bucket, demi.summed_by = "all_reduce"}

// The order is that of backward, and a gradient that is too large stays whole.
// CHECK-DAG: @bias.gradient {{.*}} demi.start = 0 : i64, demi.within = @bucket0}
// CHECK-DAG: @w.gradient {{.*}} demi.start = 32 : i64, demi.within = @bucket0}
// CHECK-DAG: @table.gradient {{.*}} demi.start = 0 : i64, demi.within = @bucket1}
// CHECK-DAG: @bucket0 {{.*}} tensor<48xf32> {demi.bucket, demi.summed_by = "all_reduce"}
// CHECK-DAG: @bucket1 {{.*}} tensor<200xf32> {demi.bucket, demi.summed_by = "all_reduce"}

// GPU: @w.gradient {{.*}} demi.start = 128 : i64, demi.within = @bucket0}

// The sums stay in FP32, and only their twins travel.
// WIRE:       @totals {{.*}} tensor<33xf32> {demi.bucket, demi.summed_by
// WIRE:       @bucket0 {{.*}} tensor<264xf32> {demi.bucket}
// WIRE:       @w.gradient.wire {{.*}} tensor<4x4xbf16> {{.*}} demi.start = 32 : i64, demi.within = @bucket0.wire}
// WIRE:       @bucket0.wire {{.*}} tensor<264xbf16> {demi.bucket, demi.summed_by = "all_reduce"}
// WIRE:       demi.write @w.gradient, %[[SUM:.*]] :
// WIRE-NEXT:  %[[ROUNDED:.*]] = demi.cast %[[SUM]]
// WIRE-NEXT:  demi.write @w.gradient.wire, %[[ROUNDED]]
// WIRE-LABEL: @update()
// WIRE-NOT:   demi.read @w.gradient :
// WIRE:       demi.read @w.gradient.wire
// WIRE-NOT:   demi.read @w.gradient :
// WIRE:       demi.write @w.gradient,
// WIRE:       demi.write @w.gradient.wire,

// Only @w is read in half. Six parts of 256 suit both 2 and 3 ranks.
// SHARDED-DAG: @bias.gradient {{.*}} demi.within = @bucket0}
// SHARDED-DAG: @table.gradient {{.*}} demi.within = @bucket0}
// SHARDED-DAG: @w.gradient {{.*}} demi.within = @bucket1}
// SHARDED-DAG: @bucket1 {{.*}} tensor<1536xf32> {demi.bucket, demi.summed_by = "reduce_scatter"}
// SHARDED-DAG: @totals {{.*}} tensor<33xf32> {demi.bucket, demi.summed_by = "all_reduce"}

// UNDECAYED-DAG: @bias.gradient {{.*}} demi.within = @bucket0}
// UNDECAYED-DAG: @table.gradient {{.*}} demi.within = @bucket2}

// UNEVEN: cannot be sharded for these numbers of ranks

!m = tensor<4x4xf32>
!h = tensor<4x4xf16>
!v = tensor<4xf32>
!table = tensor<50x4xf32>
demi.variable @table parameter "table" : !table
demi.variable @w parameter "w" : !m
demi.variable @bias parameter "bias" : !v
demi.variable @mean statistic "mean" : !v

func.func @train(%loss: tensor<f32>, %x: !h) -> (tensor<f32>,
    !table {demi.gradient = @table}, !m {demi.gradient = @w}, !v {demi.gradient = @bias})
    attributes {demi.entry = "train"} {
  %bias = demi.read @bias : !v
  %dbias = demi.unary neg %bias : !v
  %w = demi.read @w : !m
  %half = demi.cast planned %w : !m -> !h
  %dw = demi.matmul %x, %half : !h, !h -> !m
  %table = demi.read @table : !table
  %dtable = demi.matmul %table, %dw : !table, !m -> !table
  demi.write @mean, %dbias : !v
  return %loss, %dtable, %dw, %dbias : tensor<f32>, !table, !m, !v
}
