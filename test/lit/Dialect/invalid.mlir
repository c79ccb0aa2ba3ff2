// RUN: demi-opt %s --split-input-file --verify-diagnostics

func.func @no_implicit_rank_change(%x: tensor<3xf32>) {
  // expected-error @+1 {{expects each axis of [3] to be 1 or that of [2, 3]}}
  %0 = demi.broadcast %x : tensor<3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @reshape_keeps_elements(%x: tensor<6xf32>) {
  // expected-error @+1 {{changes the number of elements}}
  %0 = demi.reshape %x : tensor<6xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @slice_stays_inside(%x: tensor<6xf32>) {
  // expected-error @+1 {{reaches outside [6]}}
  %0 = demi.slice %x from [2] by [-1] : tensor<6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @exp_takes_floats(%x: tensor<6xi64>) {
  // expected-error @+1 {{cannot apply 'exp' to 'i64'}}
  %0 = demi.unary exp %x : tensor<6xi64>
  return
}

// -----

func.func @inner_axes_agree(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot multiply [2, 3] by [2, 3]}}
  %0 = demi.matmul %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @products_do_not_narrow(%x: tensor<2x2xf32>) {
  // expected-error @+1 {{expects a result of f32 or its operands' type}}
  %0 = demi.matmul %x, %x : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf16>
  return
}

// -----

func.func @no_block_is_empty(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{expects a result of shape [1, 3, 4], not [1, 4, 4]}}
  %0 = demi.block_reduce sum %x : tensor<1x9x4xf32> -> tensor<1x4x4xf32>
  return
}

// -----

demi.variable @w parameter "w" : tensor<2xf32>
func.func @reads_have_the_variables_type() {
  // expected-error @+1 {{expects the variable's type 'tensor<2xf32>'}}
  %0 = demi.read @w : tensor<3xf32>
  return
}

// -----

func.func @kernels_hold_no_composites(%x: tensor<4xf32>) {
  %0 = demi.fusion map [1, 4] (%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%y: tensor<4xf32>):
    // expected-error @+1 {{cannot be part of a kernel}}
    %1 = demi.softmax %y : tensor<4xf32>
    demi.yield %1 : tensor<4xf32>
  }
  return
}
