// DEFINE: %{shard} = demi-opt %s --demi-attach-optimizer="optimizer=sgd accumulate=true whole-steps=false" --demi-fuse-casts \
// DEFINE:   --demi-bucket-gradients=ranks=1,2 --demi-shard-optimizer="optimizer=sgd ranks=1,2"
// RUN: %{shard} | FileCheck %s --implicit-check-not="@update()"
// RUN: %{shard} --demi-decompose --demi-fuse --demi-plan-memory | FileCheck %s --check-prefix=PLACED

// A weight that is read only in half has no whole master.
// CHECK-DAG: @w parameter {{.*}} {demi.holder = "bucket0.weights", demi.start = 0 : i64}
// CHECK-DAG: @w.half half_copy {{.*}} {demi.start = 0 : i64, demi.within = @bucket0.half}
// CHECK-DAG: @bucket0.weights.of1 bucket "bucket0.weights" : tensor<512xf32> {demi.ranks = 1 : i64}
// CHECK-DAG: @bucket0.weights.of2 bucket "bucket0.weights" : tensor<256xf32> {demi.ranks = 2 : i64}

// One that is read both ways is whole in both types.
// CHECK-DAG: @tied parameter {{.*}} {demi.start = 0 : i64, demi.within = @bucket1.weights}
// CHECK-DAG: @tied.half half_copy {{.*}} demi.within = @bucket1.half}
// CHECK-DAG: @bucket1.weights.of2 {{.*}} {demi.per_rank, demi.ranks = 2 : i64, demi.within = @bucket1.weights}

// No moment is whole.
// CHECK-DAG: @w.momentum_buffer moment {{.*}} {demi.holder = "bucket0.momentum_buffer", demi.start = 0 : i64}
// CHECK-DAG: @tied.momentum_buffer moment {{.*}} {demi.holder = "bucket1.momentum_buffer", demi.start = 0 : i64}

// CHECK-LABEL: @prepare()
// CHECK-NEXT:  demi.read @frozen
// CHECK-NEXT:  demi.cast
// CHECK-NEXT:  demi.write @frozen.half
// CHECK-NEXT:  return

// CHECK-LABEL: @update.of1()
// CHECK-NOT:   demi.sum_over_ranks
// CHECK-LABEL: @update.of2()
// CHECK:       demi.read @bucket0.of2 : tensor<256xf32>
// CHECK:       %[[SQUARES:.*]] = demi.sum_over_ranks
// CHECK-NEXT:  demi.unary sqrt %[[SQUARES]]
// CHECK:       demi.write @bucket0.momentum_buffer.of2
// CHECK:       demi.write @bucket0.weights.of2, %[[NEW:.*]] :
// CHECK-NEXT:  %[[HALF:.*]] = demi.cast planned %[[NEW]]
// CHECK-NEXT:  demi.write @bucket0.half.of2, %[[HALF]]
// CHECK:       demi.write @mean,
// CHECK:       %[[ZERO:.*]] = demi.constant dense<0.000000e+00> : tensor<512xf32>
// CHECK-NEXT:  demi.write @bucket0, %[[ZERO]]

// CHECK-LABEL: @prepare.of2()
// CHECK-NEXT:  demi.read @bucket0.weights.of2
// CHECK-NEXT:  demi.cast
// CHECK-NEXT:  demi.write @bucket0.half.of2

// Shards for different numbers of ranks share their place, and all is in place.
// PLACED: @bucket0.weights.of1 {{.*}}demi.offset = [[#SHARDS:]]
// PLACED: @bucket0.weights.of2 {{.*}}demi.offset = [[#SHARDS]]
// PLACED-LABEL: @update.of2()
// PLACED: demi.buffers = [@bucket0.momentum_buffer.of2, @bucket0.weights.of2, @bucket0.half.of2]
// PLACED: demi.buffers = [@bucket0]

!m = tensor<4x4xf32>
!h = tensor<4x4xf16>
demi.variable @w parameter "w" : !m
demi.variable @tied parameter "tied" : !m
demi.variable @frozen frozen "frozen" : !m
demi.variable @mean statistic "mean" : !m

func.func @train(%loss: tensor<f32>) -> (tensor<f32>, !m {demi.gradient = @w}, !m {demi.gradient = @tied})
    attributes {demi.entry = "train"} {
  %w = demi.read @w : !m
  %tied = demi.read @tied : !m
  %frozen = demi.read @frozen : !m
  %0 = demi.cast planned %w : !m -> !h
  %1 = demi.cast planned %tied : !m -> !h
  %2 = demi.cast planned %frozen : !m -> !h
  %dw = demi.matmul %0, %2 : !h, !h -> !m
  %3 = demi.matmul %1, %2 : !h, !h -> !m
  %dtied = demi.binary add %3, %tied : !m
  demi.write @mean, %dw : !m
  return %loss, %dw, %dtied : tensor<f32>, !m, !m
}
