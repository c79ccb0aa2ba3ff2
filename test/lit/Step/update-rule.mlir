// RUN: demi-opt %s --demi-split-entries | FileCheck %s --check-prefix=SPLIT
// RUN: demi-opt %s --demi-split-entries --demi-autodiff --demi-attach-optimizer=optimizer=graph \
// RUN:   | FileCheck %s --check-prefix=OWN --implicit-check-not=accumulator --implicit-check-not=rule
// RUN: demi-opt %s --demi-split-entries --demi-autodiff --demi-attach-optimizer=optimizer=sgd \
// RUN:   | FileCheck %s --check-prefix=SGD --implicit-check-not=accumulator --implicit-check-not=velocity

!t = tensor<4xf32>
!s = tensor<f32>
demi.variable @w parameter "w" : !t
demi.variable @w.grad accumulator "w.grad" : !t {demi.gradient = @w}
demi.variable @velocity moment "velocity" : !t
demi.variable @held frozen "held" : !t
demi.variable @held.grad accumulator "held.grad" : !t {demi.gradient = @held}
demi.variable @seen statistic "seen" : !t

// What needs the batch and no gradient stays in the entry.
// SPLIT-LABEL: func.func @train0
// SPLIT-SAME:  -> (tensor<f32> {{.*}}demi.updated_by = @train0.rule
// SPLIT-NOT:   .grad
// SPLIT:       demi.write @seen
// SPLIT-NEXT:  demi.write @[[CARRIED:"carried0[^"]*"]], %arg1
// SPLIT-NEXT:  return

// SPLIT-LABEL: func.func @run0
// SPLIT-SAME:  (%arg0: tensor<4xf32>) -> tensor<4xf32>

// SPLIT-LABEL: func.func @train0.rule()
// SPLIT:       demi.read @w.grad
// SPLIT:       demi.read @[[CARRIED]]
// SPLIT:       demi.write @velocity
// SPLIT-NEXT:  demi.write @w,
// SPLIT-NEXT:  return

// OWN-LABEL: func.func @train0
// OWN:       %[[NEXT:[0-9]+]] = demi.binary mul %{{[0-9]+}}, %arg1
// OWN:       %[[KEPT:[0-9]+]] = demi.select %{{[0-9]+}}, %[[NEXT]],
// OWN-NEXT:  demi.write @velocity, %[[KEPT]]
// OWN:       demi.select
// OWN-NEXT:  demi.write @w,
// OWN:       demi.select
// OWN-NEXT:  demi.write @seen

// SGD: demi.write @w.momentum_buffer
func.func @forward0(%x: !t, %rates: !t) -> (!t, !s {demi.own_loss})
    attributes {demi.entries = ["train", "run"]} {
  %w = demi.read @w : !t
  %y = demi.binary mul %x, %w : !t
  %sum = demi.reduce sum %y : !t -> tensor<1xf32>
  %loss = demi.reshape %sum : tensor<1xf32> -> !s
  %g = demi.read @w.grad : !t
  %old = demi.read @velocity : !t
  %total = demi.binary add %old, %g : !t
  %velocity = demi.binary mul %total, %rates : !t
  %next = demi.binary sub %w, %velocity : !t
  %unused = demi.read @held.grad : !t
  demi.write @seen, %y : !t
  demi.write @velocity, %velocity : !t
  demi.write @w, %next : !t
  demi.write @held, %unused : !t
  return %y, %loss : !t, !s
}
