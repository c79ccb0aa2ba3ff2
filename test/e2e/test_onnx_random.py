"""Seeded random settings of the intricate ops, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx_graphs import constant, make_model, node, run

INT64_MAX = np.iinfo(np.int64).max


class Graph:
    """Collects independent cases in one model."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs = [], {}

    def sizes(self, count, least, most):
        return self.random.integers(least, most + 1, count).tolist()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def data(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.random.standard_normal(shape).astype(np.float32)
        return name

    def add(self, op, *inputs, **attributes):
        """An input is a name, or else the value of a constant."""
        names = [x if isinstance(x, str) else self.known(x) for x in inputs]
        self.nodes.append(node(op, ",".join(names), f"{op}{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def known(self, value):
        self.nodes.append(constant(f"c{len(self.nodes)}", value))
        return self.nodes[-1].output[0]

    def window(self):
        """The spatial shape of an input, and the attributes of a window that fits it."""
        axes = self.pick(1, 2, 2, 3)
        kernel = self.sizes(axes, 1, 3)
        attributes = {"kernel_shape": kernel, "strides": self.sizes(axes, 1, 3)}
        if self.pick(True, True, False):
            attributes["pads"] = [self.sizes(1, 0, size - 1)[0] for size in kernel * 2]
            attributes["dilations"] = self.sizes(axes, 1, 2)
        else:
            attributes["auto_pad"] = self.pick("SAME_UPPER", "SAME_LOWER", "VALID")
            attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
        return self.sizes(axes, 5, 8), attributes


def convolution(g):
    shape, window = g.window()
    groups, inner, outer = g.sizes(3, 1, 3)
    x = g.data([2, groups * inner, *shape])
    weight = g.data([groups * outer, inner, *window["kernel_shape"]])
    return g.add("Conv", x, weight, g.data([groups * outer]), group=groups, **window)


def transposed_convolution(g):
    shape, window = g.window()
    if "pads" in window:
        window["output_padding"] = [g.sizes(1, 0, stride - 1)[0] for stride in window["strides"]]
    groups, inner, outer = g.sizes(3, 1, 3)
    x = g.data([2, groups * inner, *shape])
    weight = g.data([groups * inner, outer, *window["kernel_shape"]])
    return g.add("ConvTranspose", x, weight, g.data([groups * outer]), group=groups, **window)


def pooling(g):
    op = g.pick("MaxPool", "AveragePool")
    shape, window = g.window()
    if "pads" in window:
        window["ceil_mode"] = g.pick(0, 1)
    if op == "AveragePool" and "pads" in window and g.pick(True, False):
        # ONNX Runtime miscounts padding that differs between sides.
        window["pads"] = [min(window["kernel_shape"]) - 1] * len(window["pads"])
        window["count_include_pad"] = 1
    return g.add(op, g.data([2, 3, *shape]), **window)


def slicing(g):
    bounds = [[g.pick(*range(-8, 9), INT64_MAX - 1, -INT64_MAX) for _ in "ab"] for _ in "se"]
    steps = [g.pick(1, 2, 5, -1, -3) for _ in "ab"]
    part = g.add("Slice", g.data([5, 2, 7]), *bounds, [-1, 0], steps)
    # The part may be empty.
    return g.add("Concat", g.add("Reshape", part, [-1]), g.data([1]), axis=0)


def padding(g):
    mode = g.pick("constant", "edge", "reflect")
    pads = g.sizes(4, -1 if mode == "constant" else 0, 3)
    return g.add("Pad", g.data([4, 5]), pads, np.float32(g.pick(0, 1.5)), mode=mode)


def product(g):
    batch, depth = g.sizes(2, 2, 3), g.sizes(1, 1, 5)

    def stack():
        return [g.pick(1, size) for size in batch][g.pick(0, 1, 2) :]

    lhs = g.pick(depth, stack() + g.sizes(1, 1, 4) + depth)
    rhs = g.pick(depth, stack() + depth + g.sizes(1, 1, 4))
    return g.add("MatMul", g.data(lhs), g.data(rhs))


def einsum(g):
    extents = dict(zip("abcde", g.sizes(5, 2, 4), strict=True))
    terms = [
        "".join(g.random.permutation(list(extents))[: g.pick(1, 2, 3)])
        for _ in range(g.pick(1, 2, 3))
    ]
    result = "".join(g.random.permutation(sorted(set("".join(terms))))[: g.pick(1, 2, 3)])
    operands = [g.data([extents[letter] for letter in term]) for term in terms]
    return g.add("Einsum", *operands, equation=",".join(terms) + "->" + result)


def sequences(g):
    axis = g.pick(0, 1)
    parts = g.add("SplitToSequence", g.data([4, 4]), axis=axis, keepdims=0)
    items = g.add(
        "SequenceInsert", g.add("SequenceEmpty"), g.add("SequenceAt", parts, g.pick(-1, 2))
    )
    items = g.add("SequenceInsert", items, g.data([4]), g.pick(0, 1, -1))
    stacked = g.add("ConcatFromSequence", items, axis=g.pick(0, -1), new_axis=1)
    both = g.add("SequenceConstruct", stacked, g.add("Neg", stacked))
    count = g.add("Cast", g.add("SequenceLength", parts), to=1)
    return g.add("Mul", g.add("ConcatFromSequence", both, axis=axis), count)


def constants(g):
    """A chain of views and arithmetic on constants that repeat along some axes."""

    def operand(shape):
        return g.random.integers(-9, 9, [g.pick(1, size) for size in shape])

    shape = g.sizes(3, 2, 4)
    x = g.add("Expand", operand(shape), shape)
    for _ in range(6):
        axis = g.pick(0, 1, 2)
        match g.pick("Add", "Transpose", "Concat", "Reshape", "Slice", "Gather", "CumSum"):
            case "Add":
                x = g.add("Add", x, operand(shape))
            case "Transpose":
                order = g.random.permutation(3).tolist()
                x, shape = g.add("Transpose", x, perm=order), [shape[i] for i in order]
            case "Concat":
                x = g.add("Concat", x, g.add("Expand", operand(shape), shape), axis=axis)
                shape[axis] *= 2
            case "Reshape":
                shape = g.random.permutation(shape).tolist()
                x = g.add("Reshape", x, shape)
            case "Slice":
                x = g.add("Slice", x, [-1], [-INT64_MAX], [axis], [-2])
                shape[axis] = (shape[axis] + 1) // 2
            case "Gather":
                x = g.add("Gather", x, g.sizes(3, -shape[axis], shape[axis] - 1), axis=axis)
                shape[axis] = 3
            case "CumSum":
                x = g.add("CumSum", x, axis, reverse=g.pick(0, 1))
    return g.add("Add", g.add("Cast", x, to=1), g.data([1]))


def narrowing(g):
    wide = g.add("Cast", g.add("Mul", g.data([9]), np.float32(1e5)), to=7)
    return g.add("Cast", g.add("Cast", wide, to=g.pick(2, 3, 4, 5)), to=1)


@pytest.mark.parametrize(
    "case",
    [
        convolution,
        transposed_convolution,
        pooling,
        slicing,
        padding,
        product,
        einsum,
        sequences,
        constants,
        narrowing,
    ],
)
def test_agrees_with_onnx_runtime(demi, case):
    g = Graph()
    outputs = [case(g) for _ in range(25)]
    model = make_model(g.nodes, g.inputs, outputs=outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        outputs, g.inputs
    )
    actual = run(demi, model, g.inputs)
    makers = {made.output[0]: made for made in g.nodes}
    for name, y in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(
            actual[name], y, rtol=1e-4, atol=1e-4, err_msg=str(makers[name]), strict=True
        )
