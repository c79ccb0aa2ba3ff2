// RUN: demi-opt %s --demi-attach-loss | FileCheck %s

// CHECK-LABEL: @a_mean_over_labels_counts_them
// CHECK:       %[[SAFE:.*]] = demi.select {{.*}}%arg2
// CHECK:       %[[LOSS:.*]] = demi.binary div %arg1, %[[SAFE]]
// CHECK:       return %[[LOSS]], %arg2
func.func @a_mean_over_labels_counts_them(%x: tensor<8x3xf32>, %total: tensor<f32>, %count: tensor<f32>)
    -> (tensor<f32> {demi.name = "loss"}) attributes {demi.entry = "train"} {
  %0 = demi.binary div %total, %count : tensor<f32> loc("loss"("SoftmaxCrossEntropyLoss"))
  return %0 : tensor<f32>
}

// CHECK-LABEL: @any_other_scalar_counts_the_rows
// CHECK-NOT:   demi.select
// CHECK:       %[[ROWS:.*]] = {{.*}}dense<8.000000e+00>
// CHECK:       return %{{.*}}, %[[ROWS]]
func.func @any_other_scalar_counts_the_rows(%x: tensor<8x3xf32>, %a: tensor<f32>, %b: tensor<f32>)
    -> (tensor<f32> {demi.name = "loss"}) attributes {demi.entry = "train"} {
  %0 = demi.binary div %a, %b : tensor<f32> loc("ratio"("Div"))
  return %0 : tensor<f32>
}
