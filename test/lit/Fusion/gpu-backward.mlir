// RUN: demi-opt %s --split-input-file --demi-autodiff --demi-decompose=gpu | FileCheck %s
// RUN: demi-opt %s --split-input-file --demi-autodiff --demi-decompose | FileCheck %s --check-prefix=CPU

!x = tensor<16x4xf32>
!c = tensor<4xf32>
demi.variable @gain parameter "gain" : !c

// CHECK-LABEL: @a_relu_behind_batch_norm_gates_on_its_input
// CHECK:       demi.unary relu %[[NORMALIZED:[0-9]+]]
// CHECK:       demi.compare le %[[NORMALIZED]]
// CPU-LABEL:   @a_relu_behind_batch_norm_gates_on_its_input
// CPU:         %[[Y:.*]] = demi.unary relu
// CPU:         demi.compare le %[[Y]]
func.func @a_relu_behind_batch_norm_gates_on_its_input(%x: !x, %c: !c) -> tensor<f32> attributes {demi.entry = "train"} {
  %gain = demi.read @gain : !c
  %y, %mean, %variance = demi.batch_norm %x, %gain, %c, %c, %c {epsilon = 1.0e-5 : f32, training} : !x, !c
  %0 = demi.unary relu %y : !x
  %1 = demi.reduce sum %0 : !x -> tensor<1x1xf32>
  %2 = demi.reshape %1 : tensor<1x1xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

!x = tensor<4x4xf32>
!one = tensor<1x1xf32>
demi.variable @w parameter "w" : !x

// CHECK-LABEL: @a_count_of_the_inputs_comes_first
// CHECK:       demi.block_reduce sum
// CHECK:       demi.matmul
// Behind anything else, a ReLU gates on its result.
// CHECK:       %[[Y:.*]] = demi.unary relu
// CHECK:       demi.block_reduce sum
// CHECK:       demi.compare le %[[Y]]
// CPU-LABEL:   @a_count_of_the_inputs_comes_first
// CPU:         demi.block_reduce sum
// CPU:         demi.matmul
func.func @a_count_of_the_inputs_comes_first(%x: !x, %counted: !x) -> tensor<f32> attributes {demi.entry = "train"} {
  %w = demi.read @w : !x
  %0 = demi.matmul %x, %w : !x, !x -> !x
  %1 = demi.unary relu %0 : !x
  %total = demi.reduce sum %1 : !x -> !one
  %count = demi.reduce sum %counted : !x -> !one
  %2 = demi.binary div %total, %count : !one
  %3 = demi.reshape %2 : !one -> tensor<f32>
  return %3 : tensor<f32>
}
