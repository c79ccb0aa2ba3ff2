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
        return self.given(self.random.standard_normal(shape).astype(np.float32))

    def given(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def add(self, op, *inputs, **attributes):
        """An input is a name, or else the value of a constant."""
        names = [x if isinstance(x, str) else self.known(x) for x in inputs]
        self.nodes.append(node(op, ",".join(names), f"{op}{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def next_output(self):
        """Adds an output to the last node."""
        outputs = self.nodes[-1].output
        outputs.append(f"{outputs[0]}.{len(outputs)}")
        return outputs[-1]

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


def norm_pooling(g):
    shape, window = g.window()
    if g.pick(True, False, False):
        return g.add("GlobalLpPool", g.data([2, 3, *shape]), p=g.pick(1, 2, 3))
    if "pads" in window:
        window["ceil_mode"] = g.pick(0, 1)
    return g.add("LpPool", g.data([2, 3, *shape]), p=g.pick(1, 2, 3), **window)


def pooling_indices(g):
    shape, window = g.window()
    ties = g.add("Round", g.data([2, 3, *shape]))
    g.add("MaxPool", ties, storage_order=g.pick(0, 1), **window)
    return g.next_output()


def top_k(g):
    shape, axis = g.sizes(g.pick(1, 2, 3), 2, 20), g.pick(0, -1)
    ties = g.add("Round", g.add("Mul", g.data(shape), np.float32(3)))
    values = g.add("TopK", ties, g.sizes(1, 1, shape[axis]), axis=axis, largest=g.pick(0, 1))
    return g.add("Add", values, g.add("Mul", g.add("Cast", g.next_output(), to=1), np.float32(99)))


def scattering(g):
    """Indices repeat, and the last one wins."""
    shape = g.sizes(g.pick(1, 2, 3), 2, 5)
    reduction, count = g.pick("none", "none", "add", "mul", "max", "min"), g.pick(3, 37)
    place = g.pick(g.given, g.given, g.known)
    if g.pick(True, False):
        depth = g.pick(1, len(shape))
        indices = np.stack([g.sizes(count, -n, n - 1) for n in shape[:depth]], axis=-1)
        updates = g.data([count, *shape[depth:]])
        return g.add("ScatterND", g.data(shape), place(indices), updates, reduction=reduction)
    axis, corner = g.pick(0, -1), [g.pick(n, n - 1) for n in shape]
    corner[axis] = count
    inputs = g.data(shape), place(g.random.integers(-shape[axis], shape[axis], corner))
    return g.add("ScatterElements", *inputs, g.data(corner), axis=axis, reduction=reduction)


def resizing(g):
    x, mode = g.data([1, 2, *g.sizes(2, 4, 9)]), g.pick("nearest", "linear", "cubic")
    settings = {
        "coordinate_transformation_mode": g.pick("half_pixel", "align_corners", "asymmetric"),
        "nearest_mode": "floor",
    }
    if mode != "nearest" and settings["coordinate_transformation_mode"] == "half_pixel":
        settings |= {"antialias": 1, "exclude_outside": 1} if g.pick(True, False) else {}
    if g.pick(True, False):
        return g.add("Resize", x, "", "", [1, 2, *g.sizes(2, 2, 14)], mode=mode, **settings)
    scales = np.array([1, 1, g.pick(0.5, 0.75, 2), g.pick(0.625, 1.5)], np.float32)
    return g.add("Resize", x, "", scales, mode=mode, **settings)


def sampling(g):
    axes = g.pick(2, 2, 3)
    return g.add(
        "GridSample",
        g.data([2, 3, *g.sizes(axes, 2, 5)]),
        g.add("Tanh", g.data([2, *g.sizes(axes, 1, 3), axes])),
        mode=g.pick("nearest", "linear", "cubic" if axes == 2 else "linear"),
        padding_mode=g.pick("zeros", "reflection"),
        align_corners=g.pick(0, 1),
    )


def recurrence(g):
    op, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = g.pick("forward", "reverse", "bidirectional")
    ways, steps, size = 1 + (direction == "bidirectional"), g.pick(1, 2, 3), g.pick(2, 3)
    inputs = [g.data([steps, 2, 4]), g.data([ways, gates * size, 4])]
    inputs += [g.data([ways, gates * size, size]), g.data([ways, 2 * gates * size])]
    inputs += [g.pick("", g.given(np.array(g.sizes(2, 1, steps), np.int32)))]
    inputs += [g.data([ways, 2, size])]
    if op == "LSTM":
        inputs += [g.data([ways, 2, size]), g.data([ways, 3 * size])]
    settings = {"linear_before_reset": g.pick(0, 1)} if op == "GRU" else {}
    y = g.add(op, *inputs, direction=direction, hidden_size=size, **settings)
    return g.add("Sum", y, *[g.next_output() for _ in range(1 + (op == "LSTM"))])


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
        "".join(g.random.choice(list(extents), g.pick(1, 2, 3))) for _ in range(g.pick(1, 2, 3))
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
    items = g.add("SequenceErase", g.add("SequenceInsert", items, g.data([4])), g.pick(0, -2))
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
        norm_pooling,
        pooling_indices,
        top_k,
        scattering,
        resizing,
        sampling,
        recurrence,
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
    makers = {name: made for made in g.nodes for name in made.output}
    for name, y in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(
            actual[name], y, rtol=1e-4, atol=1e-4, err_msg=str(makers[name]), strict=True
        )
