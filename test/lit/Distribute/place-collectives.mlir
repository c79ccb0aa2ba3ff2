// RUN: demi-opt %s --split-input-file --demi-plan-memory --demi-place-collectives | FileCheck %s

!t = tensor<4x4xf32>
demi.variable @late accumulator "late" : tensor<16xf32> {demi.bucket, demi.summed_by = "reduce_scatter"}
demi.variable @early accumulator "early" : tensor<32xf32> {demi.bucket, demi.summed_by = "all_reduce"}
demi.variable @a accumulator "a" : !t {demi.within = @early, demi.start = 0}
demi.variable @b accumulator "b" : !t {demi.within = @early, demi.start = 16}
demi.variable @c accumulator "c" : !t {demi.within = @late, demi.start = 0}

// CHECK-LABEL: @a_bucket_leaves_once_it_is_full
// CHECK-NEXT:  demi.buffers = [@a]
// CHECK-NEXT:  demi.buffers = [@b]
// CHECK-NEXT:  demi.collective all_reduce @early -> @early
// CHECK-NEXT:  demi.buffers = [@c]
// CHECK-NEXT:  demi.collective reduce_scatter @late -> @late
func.func @a_bucket_leaves_once_it_is_full(%x: !t) attributes {demi.entry = "accumulate"} {
  %a = demi.matmul %x, %x : !t, !t -> !t
  %b = demi.matmul %x, %x : !t, !t -> !t
  %c = demi.matmul %x, %x : !t, !t -> !t
  demi.write @a, %a : !t
  demi.write @b, %b : !t
  demi.write @c, %c : !t
  return
}

// CHECK-LABEL: @other_entries_keep_that_order
// CHECK-NEXT:  demi.buffers = [@c]
// CHECK-NEXT:  demi.buffers = [@a]
// CHECK-NEXT:  demi.collective all_reduce @early
// CHECK-NEXT:  demi.collective reduce_scatter @late
func.func @other_entries_keep_that_order(%x: !t) attributes {demi.entry = "accumulate"} {
  %c = demi.matmul %x, %x : !t, !t -> !t
  %a = demi.matmul %x, %x : !t, !t -> !t
  demi.write @a, %a : !t
  demi.write @c, %c : !t
  return
}

// CHECK-LABEL: @a_bucket_waits_for_its_readers
// CHECK-NEXT:  demi.buffers = [@a]
// CHECK-NEXT:  demi.buffers = [@c]
// CHECK-NEXT:  demi.collective all_reduce @early
func.func @a_bucket_waits_for_its_readers(%x: !t) attributes {demi.entry = "accumulate"} {
  %a = demi.matmul %x, %x : !t, !t -> !t
  %c = demi.matmul %a, %x : !t, !t -> !t
  demi.write @a, %a : !t
  demi.write @c, %c : !t
  return
}

// CHECK-LABEL: @a_copy_waits_only_for_readers_of_the_old_value
// CHECK-NEXT:  demi.read @a
// CHECK-NEXT:  demi.matmul
// CHECK-NEXT:  demi.matmul
// CHECK-NEXT:  demi.reshape
// CHECK-NEXT:  demi.write @a
// CHECK-NEXT:  demi.collective all_reduce @early
// CHECK-NEXT:  demi.buffers = [@c]
func.func @a_copy_waits_only_for_readers_of_the_old_value(%x: !t, %y: tensor<8x2xf32>, %z: tensor<2x2xf32>)
    attributes {demi.entry = "accumulate"} {
  %old = demi.read @a : !t
  %new = demi.matmul %y, %z : tensor<8x2xf32>, tensor<2x2xf32> -> tensor<8x2xf32>
  %0 = demi.matmul %old, %x : !t, !t -> !t
  %c = demi.matmul %0, %x : !t, !t -> !t
  %a = demi.reshape %new : tensor<8x2xf32> -> !t
  demi.write @a, %a : !t
  demi.write @c, %c : !t
  return
}

// CHECK-LABEL: @a_whole_step_has_none
// CHECK-NOT:   demi.collective
func.func @a_whole_step_has_none(%x: !t) attributes {demi.entry = "train"} {
  return
}

// -----

!t = tensor<4x4xf32>
demi.variable @all bucket "all" : tensor<32xf32> {demi.bucket}
demi.variable @own bucket "own" : !t {demi.within = @all, demi.per_rank, demi.ranks = 2}

// CHECK-LABEL: @a_part_that_is_written_is_gathered
// CHECK-NEXT:  demi.buffers = [@own]
// CHECK-NEXT:  demi.collective all_gather @own -> @all
func.func @a_part_that_is_written_is_gathered(%x: !t) attributes {demi.entry = "update", demi.ranks = 2} {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  demi.write @own, %0 : !t
  return
}

// CHECK-LABEL: @a_part_that_is_read_is_not
// CHECK-NOT:   demi.collective
func.func @a_part_that_is_read_is_not() -> !t attributes {demi.entry = "update", demi.ranks = 2} {
  %own = demi.read @own : !t
  %0 = demi.matmul %own, %own : !t, !t -> !t
  return %0 : !t
}
