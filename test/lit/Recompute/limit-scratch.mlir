// RUN: demi-opt %s --demi-limit-scratch=bytes=2048 --demi-plan-memory | FileCheck %s --check-prefix=AMPLE
// RUN: demi-opt %s --demi-limit-scratch=bytes=1792 --demi-plan-memory | FileCheck %s --check-prefix=TIGHT
// RUN: demi-opt %s --demi-limit-scratch=bytes=0 --demi-plan-memory | FileCheck %s --check-prefix=LEAST

// Each tensor takes 256 bytes.
!t = tensor<8x8xf32>
demi.variable @scale control "loss_scale" : !t

// AMPLE:     demi.scratch_bytes = 2048
// AMPLE-NOT: demi.repeats

// One tensor less takes one product more, just before it is needed.
// TIGHT:      demi.scratch_bytes = 1792
// TIGHT:      %[[A1:.*]] = demi.matmul %arg0, %arg0 {{.*}}demi.repeats
// TIGHT-NEXT: demi.matmul %{{.*}}, %[[A1]]
// TIGHT-NEXT: return

// A limit that cannot be met gets the smallest plan.
// LEAST: demi.scratch_bytes = 1536
func.func @chain(%x: !t) -> !t attributes {demi.entry = "train"} {
  %a1 = demi.matmul %x, %x : !t, !t -> !t
  %a2 = demi.matmul %a1, %x : !t, !t -> !t
  %a3 = demi.matmul %a2, %x : !t, !t -> !t
  %a4 = demi.matmul %a3, %x : !t, !t -> !t
  %a5 = demi.matmul %a4, %x : !t, !t -> !t
  %a6 = demi.matmul %a5, %x : !t, !t -> !t
  %scale = demi.read @scale : !t
  %g6 = demi.matmul %scale, %a6 : !t, !t -> !t
  %g5 = demi.matmul %g6, %a5 : !t, !t -> !t
  %g4 = demi.matmul %g5, %a4 : !t, !t -> !t
  %g3 = demi.matmul %g4, %a3 : !t, !t -> !t
  %g2 = demi.matmul %g3, %a2 : !t, !t -> !t
  %g1 = demi.matmul %g2, %a1 : !t, !t -> !t
  return %g1 : !t
}
