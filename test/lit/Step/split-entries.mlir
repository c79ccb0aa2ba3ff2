// RUN: demi-opt %s --demi-split-entries | FileCheck %s

!t = tensor<8x4xf32>
!c = tensor<4xf32>
demi.variable @mean statistic "mean" : !c

// CHECK-LABEL: @train0
// CHECK-SAME:  demi.entry = "train"
// CHECK:       demi.batch_norm {{.*}}training
// CHECK-NEXT:  demi.write @mean
// CHECK-NEXT:  demi.dropout

// CHECK-LABEL: @predict0
// CHECK-NOT:   training
// CHECK-NOT:   demi.write
// CHECK-NOT:   demi.dropout

// CHECK-LABEL: @run0
// CHECK:       demi.batch_norm {{.*}}training
// CHECK-NEXT:  demi.dropout
// CHECK-NOT:   @forward0
func.func @forward0(%x: !t, %c: !c) -> !t attributes {demi.entries = ["train", "predict", "run"]} {
  %y, %mean, %variance = demi.batch_norm %x, %c, %c, %c, %c {epsilon = 1.0e-5 : f32, training} : !t, !c
  demi.write @mean, %mean : !c
  %0 = demi.dropout %y {ratio = 0.5 : f32, stream = 0} : !t
  return %0 : !t
}

// Only the entries that take a loss keep a traced module's, and its labels.
// CHECK-LABEL: @evaluate1
// CHECK-NEXT:  return %arg0, %arg1
// CHECK-LABEL: @predict1(%arg0: tensor<f32>) ->
// CHECK-NEXT:  return %arg0 :
func.func @forward1(%x: tensor<f32>, %labels: tensor<f32>)
    -> (tensor<f32> {demi.name = "y"}, tensor<f32> {demi.name = "demi::traced_loss"})
    attributes {demi.entries = ["evaluate", "predict"]} {
  return %x, %labels : tensor<f32>, tensor<f32>
}
