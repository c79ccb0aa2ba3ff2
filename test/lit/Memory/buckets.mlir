// RUN: demi-opt %s --demi-plan-memory | FileCheck %s

// Shards end the state, and only the largest variant's count.
// CHECK: demi.state_bytes = 448
// CHECK: @shard1 {{.*}}demi.offset = 320
// CHECK: @shard2 {{.*}}demi.offset = 320
// CHECK: @all {{.*}}demi.offset = 64
// CHECK: @member {{.*}}demi.offset = 192
// CHECK: @own {{.*}}demi.offset = 64
// CHECK: @plain {{.*}}demi.offset = 0
!t = tensor<8x8xf32>
!part = tensor<4x8xf32>
demi.variable @shard1 bucket "shard" : tensor<32xf32> {demi.ranks = 1}
demi.variable @shard2 bucket "shard" : tensor<16xf32> {demi.ranks = 2}
demi.variable @held moment "held" : tensor<20xf32> {demi.holder = "shard", demi.start = 0}
demi.variable @all accumulator "all" : !t {demi.bucket}
demi.variable @member accumulator "member" : tensor<4xf32> {demi.within = @all, demi.start = 32}
demi.variable @own bucket "own" : !part {demi.within = @all, demi.per_rank, demi.ranks = 2}
demi.variable @plain frozen "plain" : tensor<4xf32>

// CHECK-LABEL: @a_bucket_is_kept_while_its_part_is_needed
// CHECK:       demi.matmul {{.*}}demi.buffers = [256]
func.func @a_bucket_is_kept_while_its_part_is_needed(%x: !t) -> !part {
  %own = demi.read @own : !part
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.matmul %own, %x : !part, !t -> !part
  demi.write @all, %0 : !t
  return %1 : !part
}

// CHECK-LABEL: @and_no_longer
// CHECK:       demi.buffers = [@all]
func.func @and_no_longer(%x: !t) -> !part {
  %own = demi.read @own : !part
  %1 = demi.matmul %own, %x : !part, !t -> !part
  %0 = demi.matmul %x, %x : !t, !t -> !t
  demi.write @all, %0 : !t
  return %1 : !part
}
