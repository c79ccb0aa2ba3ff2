"""Small models, one for each kind of fault that converters to half precision are known to have."""

from dataclasses import dataclass, field

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

DRAW = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * DRAW.standard_normal(shape)).astype(np.float32)


def uniform(low, high, *shape):
    return DRAW.uniform(low, high, shape).astype(np.float32)


def as_array(value):
    """Python's floats become FP32."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


# A case may use these without listing them.
INPUTS = {"x": normal(6, 24), "image": normal(2, 4, 10, 10)}
WEIGHTS = {name: normal(24, 24, scale=0.2) for name in "ABC"} | {"K": normal(4, 4, 3, 3, scale=0.2)}


@dataclass
class Case:
    # In ONNX's text form.
    nodes: str
    inputs: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    outputs: tuple = ("y",)
    opset: int = 19
    functions: tuple = ()
    # Weights that are inputs too.
    listed: tuple = ()
    # How many products may stay in FP32.
    unsafe_products: int = 0
    # Whether the hazard shows only in the data.
    needs_data: bool = False
    # The op that keeps the opset from being raised to one with BF16.
    blocks_bf16: str | None = None

    def __post_init__(self):
        words = set("".join(c if c.isalnum() else " " for c in self.nodes).split())
        used = {k: v for k, v in INPUTS.items() if k in words}
        self.inputs = {k: as_array(v) for k, v in (used | self.inputs).items()}
        used = {k: v for k, v in WEIGHTS.items() if k in words}
        self.weights = {k: as_array(v) for k, v in (used | self.weights).items()}

    def build(self):
        """The outputs declare no type yet."""
        graph = onnx.parser.parse_graph(f"case () => () {{ {self.nodes} }}")
        for name, array in (self.inputs | {k: self.weights[k] for k in self.listed}).items():
            graph.input.append(declare(name, array))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.outputs)
        graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in self.weights.items())
        domains = {"": self.opset} | {name: 1 for name in ("acme", "lib") if name in self.nodes}
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*entry) for entry in domains.items()],
            functions=[onnx.parser.parse_function(text) for text in self.functions],
            ir_version=9,
        )


def declare(name, array):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, array.shape)


STRUCTURE = {
    "already_half": Case(
        """h = MatMul(x, A)  n = Cast<to=10>(h)  s = Add(n, skip)  y = MatMul(s, H)
           w = Cast<to=1>(y)  z = Gemm(w, B)""",
        inputs={"skip": normal(6, 24).astype(np.float16)},
        weights={"H": normal(24, 24, scale=0.2).astype(np.float16)},
        outputs=("y", "z"),
    ),
    "custom_domain": Case(
        # These share names with standard ops, and mean something else.
        "a = acme.Relu(x)  h = MatMul(a, A)  b = acme.Abs(h)  c = Add(b, h)  y = Gemm(c, B)"
    ),
    "dtype_attribute": Case(
        """h = Gemm(x, A)  size = Shape(h)  ones = ConstantOfShape<value=float[1]{1.5}>(size)
           noise = RandomUniformLike<low=0.0, high=0.0001, dtype=1>(h)
           hiss = RandomNormal<shape=[6, 24], scale=0.0001>()  eye = EyeLike(h)
           row = Constant<value_floats=[0.25]>()
           s = Sum(h, ones, noise, hiss, eye, row)  y = MatMul(s, B)"""
    ),
    "empty_tensor": Case(
        """k = MatMul(x, A)  all = Concat<axis=0>(cache, k, none)  y = MatMul(all, B)
           z = MatMul(cache, C)""",
        inputs={"cache": normal(0, 24)},
        weights={"none": normal(0, 24)},
        outputs=("y", "z"),
    ),
    "existing_cast": Case(
        """d = Cast<to=1>(counts)  h = MatMul(d, A)  i = Cast<to=6>(x)  whole = CastLike(i, h)
           s = Add(h, whole)  w = Cast<to=11>(s)  n = Cast<to=1>(w)  y = MatMul(n, B)""",
        inputs={"counts": DRAW.integers(-2, 3, (6, 24), np.int8), "x": normal(6, 24, scale=3)},
    ),
    "external_data": Case(
        "c = Conv(image, K)  r = Relu(c)  y = Conv(r, K, b)", {}, {"b": normal(4)}
    ),
    "float32_only_op": Case(
        """h = MatMul(x, A)  q = QuantizeLinear(h, step, zero)  d = DequantizeLinear(q, step, zero)
           c = Celu<alpha=2.0>(d)  y = MatMul(c, B)""",
        weights={"step": 0.03, "zero": np.int8(0)},
        opset=13,
    ),
    "if_outer_scope": Case(
        """h = MatMul(x, A)
           r = If(outer) <
             then_branch = a () => (float[6, 24] t) {
               g = Gemm(h, B)
               t = If(inner) <
                 then_branch = b () => (float[6, 24] u) { u = Identity(g) },
                 else_branch = c () => (float[6, 24] v) <float half = {0.5}> {
                   m = MatMul(g, A)  p = Mul(m, half)  v = Add(p, h)
                 }>
             },
             else_branch = d () => (float[6, 24] e) { e = Exp(h) }>
           y = MatMul(r, C)""",
        inputs={"outer": True, "inner": False},
    ),
    "initializer_as_input": Case(
        "h = MatMul(x, A)  s = Add(h, b)  y = MatMul(s, B)",
        weights={"b": normal(24)},
        listed=("A", "b"),
    ),
    "local_function": Case(
        "h = lib.Block<slope=0.1>(x, A)  y = lib.Block<slope=0.4>(h, B)",
        functions=(
            """<domain: "lib", opset_import: ["": 19]>
               Affine (a, w) => (b) { c = Constant<value_float=0.25>()  m = MatMul(a, w)
                                      b = Add(m, c) }""",
            """<domain: "lib", opset_import: ["": 19, "lib": 1]>
               Block <slope> (a, w) => (b) { t = lib.Affine(a, w)
                                             b = LeakyRelu<alpha: float = @slope>(t) }""",
        ),
    ),
    "loop_carried": Case(
        """start = MatMul(first, A)
           last, states = Scan<num_scan_inputs=1, body = step (float[24] s, float[24] row)
               => (float[24] next, float[24] seen) {
             m = MatMul(s, B)  z = Add(m, row)  next = Tanh(z)  seen = MatMul(next, C)
           }>(start, x)
           y = MatMul(states, A)""",
        inputs={"first": normal(24)},
        outputs=("y", "last"),
    ),
    "name_collisions": Case(
        """[Cast] x_fp16 = MatMul(x, A)  [Cast_0] A_fp16 = Relu(x_fp16)  x_cast = Exp(A_fp16)
           x_half = MatMul(x_cast, B)  y_fp16 = Add(x_half, x_fp16)  y = MatMul(y_fp16, C)"""
    ),
    "omitted_optional": Case(
        """h = Gemm(x, A, "")  c = Clip(h, low, "")  p = Pad(c, pads, "", axes)
           n = Dropout(p, "", training)  y = MatMul(n, B)""",
        weights={"low": -0.5, "pads": [1, 2], "axes": [0], "training": False},
    ),
    "output_reused": Case(
        "h = Conv(image, K)  r = Relu(h)  y = Conv(r, K)  z = Add(h, r)",
        outputs=("h", "y", "r", "z"),
    ),
    "passthrough_output": Case("h = MatMul(x, A)  y = Add(h, x)", outputs=("x", "y", "A")),
    "plain_network": Case(
        """c = Conv<pads=[1, 1, 1, 1]>(image, K)  r = HardSigmoid(c)
           p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)  f = Flatten(p)
           h = Gemm<transB=1>(f, W, b)  y = Softmax(h)""",
        weights={"W": normal(7, 100, scale=0.1), "b": normal(7)},
        opset=11,
    ),
    "resize_scales": Case(
        """c = Conv(image, K)  size = Shape(c)  from = Cast<to=1>(size)  scales = Div(target, from)
           big = Resize<mode="nearest">(c, scales)  y = Conv(big, K)""",
        weights={"target": [2.0, 4.0, 17.0, 19.0]},
        opset=10,
        # Later opsets resize in another way, and Conv has BF16 only from opset 22.
        blocks_bf16="Resize",
    ),
    "shared_initializer": Case(
        """e = Gather(A, rows)  h = Gemm<transB=1>(e, A)  y = Add(h, x)
           g = Mul(A, large)  z = ReduceSumSquare<keepdims=0>(g)""",
        inputs={"rows": DRAW.integers(24, size=6)},
        weights={"large": 1e6},
        outputs=("y", "z"),
    ),
    "tensor_sequence": Case(
        """h = MatMul(x, A)  parts = SplitToSequence<axis=0>(h, sizes)  a = SequenceAt(parts, one)
           b = MatMul(a, B)  pair = SequenceConstruct(b, x)  all = ConcatFromSequence<axis=0>(pair)
           y = MatMul(all, C)""",
        weights={"sizes": [2, 4], "one": 1},
    ),
    "unsorted_input": Case(
        """y = MatMul(r, B)
           r = If(flag) <then_branch = a () => (float[6, 24] t) { t = Tanh(h) },
                         else_branch = b () => (float[6, 24] e) { e = Neg(x) }>
           h = MatMul(x, A)""",
        inputs={"flag": True},
    ),
}

ATTEND = "q = MatMul(x, A)  k = MatMul(x, B)  s = Gemm<transB=1, alpha=0.2>(q, k)"
# The last row sees nothing.
SEEN = np.arange(6) < np.array([[1], [3], [6], [2], [4], [0]])
CORNERS = uniform(0, 900, 6, 2)
PADDED = INPUTS["x"] * (np.arange(6) % 3 != 0)[:, None]

# Rounding every value to FP16 ruins each of these.
NUMERIC = {
    "batchnorm_statistics": Case(
        "c = Conv(image, K)  n = BatchNormalization(c, gain, bias, mean, var)  y = Conv(n, K)",
        inputs={"image": normal(2, 4, 10, 10, scale=500)},
        weights={"gain": uniform(1, 2, 4), "bias": normal(4), "mean": normal(4, scale=100)}
        | {"var": [3e5, 9e4, 1e6, 4e5]},
        opset=9,
    ),
    "big_reduce_sum": Case(
        """h = MatMul(x, A)  total = ReduceL1(h, axes)  size = Shape<end=1>(h)
           count = Cast<to=1>(size)  mean = Div(total, count)  y = MatMul(mean, B)""",
        inputs={"x": normal(30_000, 24, scale=4)},
        weights={"axes": [0]},
    ),
    "box_geometry": Case(
        """h = MatMul(x, W)  moved = Add(boxes, h)  low, high = Split<axis=1, num_outputs=2>(moved)
           sides = Sub(high, low)  w, t = Split<axis=1, num_outputs=2>(sides)  area = Mul(w, t)
           largest = ReduceMax(area)  y = Div(area, largest)""",
        inputs={"boxes": np.hstack([CORNERS, CORNERS + uniform(200, 700, 6, 2)])},
        weights={"W": normal(24, 4)},
        needs_data=True,
    ),
    "exp_overflow": Case(
        """h = MatMul(x, A)  shifted = Add(h, b)  e = Exp(shifted)  total = ReduceSum(e, axes)
           inverse = Reciprocal(total)  p = Mul(e, inverse)  y = MatMul(p, B)""",
        inputs={"b": np.full(24, 10.0)},
        weights={"axes": [1]},
    ),
    "gradient_underflow": Case(
        """z = MatMul(x, A)  h = Sigmoid(z)  p = MatMul(h, B)  e = Sub(p, target)
           dp = Div(e, count)  ht = Transpose(h)  dB = MatMul(ht, dp)
           Bt = Transpose(B)  dh = MatMul(dp, Bt)""",
        inputs={"target": normal(6, 24)},
        weights={"count": 1e8},
        outputs=("dB", "dh"),
        unsafe_products=2,
    ),
    "mask_as_input": Case(
        f"{ATTEND}  z = Sum(bias, s)  l = LogSoftmax(z)  p = Exp(l)  y = MatMul(p, x)",
        inputs={"bias": np.where(SEEN, 0, -1e30)},
        needs_data=True,
    ),
    "mask_constant": Case(
        f"""{ATTEND}  bias = Where(seen, zero, lowest)  z = Add(s, bias)  p = Softmax(z)
            y = MatMul(p, x)""",
        inputs={"seen": SEEN},
        weights={"zero": 0.0, "lowest": -1e20},
    ),
    "norm_square_overflow": Case(
        """h = MatMul(x, A)  squares = Mul(h, h)  total = ReduceSum(squares, axes)
           mean = Mul(total, share)  safe = Add(eps, mean)  scale = Pow(safe, power)
           n = Mul(scale, h)  y = MatMul(n, B)""",
        inputs={"x": normal(6, 24, scale=400)},
        weights={"axes": [-1], "share": 1 / 24, "eps": 1e-4, "power": -0.5},
    ),
    "optimizer_update": Case(
        """p = MatMul(x, W)  e = Sub(p, target)  xt = Transpose(x)  g = MatMul(xt, e)
           squares = Pow(g, two)  sum = Add(history, squares)  root = Sqrt(sum)
           safe = Add(root, eps)  ratio = Div(g, safe)  step = Mul(rate, ratio)
           next = Sub(W, step)  moved = Sub(next, W)""",
        inputs={"W": normal(24, 8, scale=0.2), "target": normal(6, 8)}
        | {"history": uniform(50, 99, 24, 8)},
        weights={"two": 2.0, "eps": 1e-10, "rate": 1e-4},
        outputs=("next", "sum", "moved"),
    ),
    "position_ids": Case(
        """end = Add(past, length)  steps = Range(past, end, one)  t = Cast<to=1>(steps)
           angles = Einsum<equation="i,j->ij">(t, rates)  c = Cos(angles)  q = MatMul(x, A)
           turned = Mul(q, c)  y = MatMul(turned, B)""",
        inputs={"past": 30_001},
        weights={"length": 6, "one": 1, "rates": 0.7 ** np.arange(24)},
    ),
    "product_before_scale": Case(
        """c = Conv(image, K)  f = Reshape(c, shape)  ft = Transpose<perm=[0, 2, 1]>(f)
           gram = MatMul(f, ft)  y = Div(gram, count)""",
        inputs={"image": normal(2, 4, 10, 10, scale=60)},
        weights={"shape": [2, 4, 64], "count": 256.0},
        unsafe_products=1,
        needs_data=True,
    ),
    "residual_overflow": Case(
        """gate = MatMul(x, A)  up = MatMul(x, B)  act = Relu(gate)  both = Mul(act, up)
           down = Gemm(both, D)  stream = Add(down, x)  n = LayerNormalization(stream, gain)
           y = MatMul(n, C)""",
        inputs={"x": normal(6, 24, scale=30)},
        weights={"D": normal(24, 24, scale=40), "gain": np.ones(24)},
        unsafe_products=1,
        needs_data=True,
    ),
    "running_sum": Case(
        """steps = Abs(wave)  total = CumSum<reverse=1>(steps, axis)
           early = Slice(total, zero, last, zero)  late = Slice(total, one, end, zero)
           window = Sub(early, late)  y = MatMul(window, A)""",
        inputs={"wave": normal(3000, 24)},
        weights={"axis": 0, "zero": [0], "one": [1], "last": [-1], "end": [3000]},
    ),
    "tiny_epsilon": Case(
        """h = MatMul(x, A)  r = Relu(h)  top = ReduceMax(r, axes)  safe = Max(eps, top)
           n = Div(r, safe)  y = MatMul(n, B)  lifted = Add(top, eps)  z = Log(lifted)""",
        inputs={"x": PADDED},
        weights={"axes": [1], "eps": 1e-10},
        outputs=("y", "z"),
    ),
    "weights_out_of_range": Case(
        "c = Conv(image, tiny)  big = Mul(c, boost)  r = Relu(big)  y = Conv(r, K)",
        weights={"tiny": normal(4, 4, 1, 1, scale=1e-8), "boost": 5e7},
        unsafe_products=1,
    ),
    # Hazards that are spelled as products.
    "mean_square_by_matmul": Case(
        """h = MatMul(x, A)  squares = Mul(h, h)  mean = MatMul(squares, shares)  r = Sqrt(mean)
           n = Div(h, r)  y = MatMul(n, B)""",
        inputs={"x": normal(6, 24, scale=400)},
        weights={"shares": np.full((24, 1), 1 / 24)},
        unsafe_products=1,
    ),
    "sum_of_squares_by_einsum": Case(
        """h = MatMul(x, A)  total = Einsum<equation="ij,ij->i">(h, h)  t = Unsqueeze(total, axes)
           r = Sqrt(t)  n = Div(h, r)  y = MatMul(n, B)""",
        inputs={"x": normal(6, 24, scale=400)},
        weights={"axes": [1]},
    ),
    "long_sum_by_matmul": Case(
        """h = MatMul(x, A)  a = Abs(h)  total = MatMul(ones, a)  mean = Div(total, count)
           y = MatMul(mean, B)""",
        inputs={"x": normal(100_000, 24, scale=2)},
        weights={"ones": np.ones((1, 100_000)), "count": 1e5},
        unsafe_products=1,
    ),
    "weights_near_the_limit": Case(
        "h = MatMul(x, W)  n = Mul(h, shrink)  y = MatMul(n, B)",
        weights={"W": uniform(-6e4, 6e4, 24, 24), "shrink": 1e-4},
        unsafe_products=1,
    ),
}
