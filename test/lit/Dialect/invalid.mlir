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

// -----

func.func @a_bias_has_an_element_for_each_column(%x: tensor<2x2xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{expects a bias of shape [2], not [3]}}
  %0 = demi.matmul %x, %x, %b : tensor<2x2xf32>, tensor<2x2xf32>, tensor<3xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @a_bias_has_the_results_type(%x: tensor<2x2xf16>, %b: tensor<2xf16>) {
  // expected-error @+1 {{expects a bias of its result's type, and then no batch axes}}
  %0 = demi.matmul %x, %x, %b : tensor<2x2xf16>, tensor<2x2xf16>, tensor<2xf16> -> tensor<2x2xf32>
  return
}

// -----

func.func @a_channels_last_weight_ends_in_its_channels(%x: tensor<1x4x3xf32>, %w: tensor<3x3x1xf32>) {
  // expected-error @+1 {{has a weight that does not fit its input's channels}}
  %0 = demi.conv %x, %w {channels_last_weight, groups = 1, strides = array<i64: 1>,
      dilations = array<i64: 1>, pads_begin = array<i64: 0>, pads_end = array<i64: 0>}
      : tensor<1x4x3xf32>, tensor<3x3x1xf32> -> tensor<1x4x3xf32>
  return
}

// -----

func.func @attention_has_one_or_three_heads(%q: tensor<1x4x2x8xf16>) {
  // expected-error @+1 {{expects q, k and v, or the three as one}}
  %0 = demi.attention %q, %q {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (tensor<1x4x2x8xf16>, tensor<1x4x2x8xf16>) -> tensor<1x4x2x8xf16>
  return
}

// -----

func.func @groups_divide_the_heads(%x: tensor<1x4x8x8xf16>) {
  // expected-error @+1 {{expects the heads of k to divide those of q}}
  %0 = demi.attention %x {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (tensor<1x4x8x8xf16>) -> tensor<1x4x2x8xf16>
  return
}

// -----

func.func @a_bias_has_every_key(%x: tensor<1x4x6x8xf16>, %b: tensor<1x1x4x1xf16>) {
  // expected-error @+1 {{expects a bias of shape [1, 1, 4, 4], not [1, 1, 4, 1]}}
  %0 = demi.attention %x bias %b {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (tensor<1x4x6x8xf16>, tensor<1x1x4x1xf16>) -> tensor<1x4x2x8xf16>
  return
}

// -----

func.func @attention_has_one_type(%x: tensor<1x4x6x8xf16>, %b: tensor<1x1x1x4xf32>) {
  // expected-error @+1 {{expects tensors of one element type}}
  %0 = demi.attention %x bias %b {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (tensor<1x4x6x8xf16>, tensor<1x1x1x4xf32>) -> tensor<1x4x2x8xf16>
  return
}

// -----

func.func @dropout_needs_a_counter(%x: tensor<1x4x6x8xf16>) {
  // expected-error @+1 {{expects a counter with a ratio, and only then}}
  %0 = demi.attention %x {scale = 1.0 : f32, ratio = 0.5 : f32, stream = 0}
      : (tensor<1x4x6x8xf16>) -> tensor<1x4x2x8xf16>
  return
}

// -----

func.func @gradients_are_like_the_heads(%x: tensor<1x4x6x8xf16>, %y: tensor<1x4x2x8xf16>, %s: tensor<1x2x4x1xf32>) {
  // expected-error @+1 {{expects each gradient to have its value's type}}
  %0 = demi.attention_grad %x gave %y, %s by %y {scale = 1.0 : f32, ratio = 0.0 : f32, stream = 0}
      : (tensor<1x4x6x8xf16>, tensor<1x4x2x8xf16>, tensor<1x2x4x1xf32>, tensor<1x4x2x8xf16>)
      -> tensor<1x4x2x8xf16>
  return
}

// -----

func.func @each_table_has_its_indices(%a: tensor<7x4xf32>, %i: tensor<2x3xi64>) {
  // expected-error @+1 {{expects a row of indices for each table}}
  %0 = demi.lookup %a[%i] : (tensor<7x4xf32>, tensor<2x3xi64>) -> tensor<2x3x4xf32>
  return
}

// -----

func.func @tables_have_one_width(%a: tensor<7x4xf32>, %b: tensor<7x5xf32>, %i: tensor<2x3xi64>) {
  // expected-error @+1 {{expects slices of shape [2, 3, 5], not [2, 3, 4]}}
  %0 = demi.lookup %a, %b[%i] : (tensor<7x4xf32>, tensor<7x5xf32>, tensor<2x3xi64>) -> tensor<2x3x4xf32>
  return
}

// -----

func.func @a_lookup_only_rounds(%a: tensor<7xi64>, %i: tensor<1x3xi64>) {
  // expected-error @+1 {{cannot turn 'i64' into 'f16'}}
  %0 = demi.lookup %a[%i] : (tensor<7xi64>, tensor<1x3xi64>) -> tensor<1x3xf16>
  return
}

// -----

func.func @a_row_has_one_number(%i: tensor<1x3xi64>) {
  // expected-error @+1 {{expects results of rank 1}}
  %0 = demi.number_rows %i : tensor<1x3xi64> -> tensor<7x2xi64>
  return
}
