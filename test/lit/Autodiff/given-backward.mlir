// RUN: demi-opt %s --demi-autodiff | FileCheck %s

!t = tensor<4x4xf32>
!one = tensor<1x1xf32>
!s = tensor<f32>
demi.variable @w parameter "w" : !t
demi.variable @w.grad accumulator "w.grad" : !t {demi.gradient = @w}
demi.variable @loss_scale control "loss_scale" : !s

// CHECK-LABEL: @backward_ops_follow_their_nodes
// CHECK-SAME:  {demi.gradient = @w}
// CHECK:       demi.matmul {{.*}}demi.id = [[ID:[0-9]+]]
// CHECK:       demi.broadcast {{.*}}{demi.backward}
// CHECK:       %[[G:.*]] = demi.matmul {{.*}}demi.backward = [[ID]] : i64, demi.weight_gradient
// CHECK-NEXT:  return %{{.*}}, %[[G]]
func.func @backward_ops_follow_their_nodes(%x: !t) -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !t
  %y = demi.matmul %x, %w : !t, !t -> !t loc("fc"("MatMul"))
  %sum = demi.reduce sum %y : !t -> !one
  %loss = demi.reshape %sum : !one -> !s
  %scale = demi.read @loss_scale : !s
  %seed = demi.reshape %scale : !s -> !one
  %dy = demi.broadcast %seed : !one -> !t
  %dw = demi.matmul %x, %dy {transpose_lhs} : !t, !t -> !t loc("fc_Grad/Gemm_0"("Gemm"))
  demi.write @w.grad, %dw : !t
  return %loss : !s
}

// CHECK-LABEL: @a_penalty_keeps_the_scale_out_until_the_end
// CHECK-NOT:   @loss_scale
// CHECK:       demi.matmul {{.*}}{demi.backward, transpose_lhs}
// CHECK:       demi.binary add
// CHECK:       demi.read @loss_scale
// CHECK:       %[[G:.*]] = demi.binary mul
// CHECK-NEXT:  return %{{.*}}, %[[G]]
func.func @a_penalty_keeps_the_scale_out_until_the_end(%x: !t) -> !s attributes {demi.entry = "train"} {
  %w = demi.read @w : !t
  %y = demi.matmul %x, %w : !t, !t -> !t loc("fc"("MatMul"))
  %sum = demi.reduce sum %y : !t -> !one
  %loss = demi.reshape %sum : !one -> !s
  %scale = demi.read @loss_scale : !s
  %seed = demi.reshape %scale : !s -> !one
  %dy = demi.broadcast %seed : !one -> !t
  %dw = demi.matmul %x, %dy {transpose_lhs} : !t, !t -> !t loc("fc_Grad/Gemm_0"("Gemm"))
  %total = demi.binary add %dw, %w : !t
  demi.write @w.grad, %total : !t
  return %loss : !s
}
