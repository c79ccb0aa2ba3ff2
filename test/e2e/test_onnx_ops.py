"""ONNX's own test cases for each op that docs/models.md lists.

Each case runs twice: in kernels, with its inputs as data, and in the constant folder, with its
inputs as constants. The cases of one op share a model, since starting a compiler costs more than
most of them do.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_graphs import constant, make_model, node, refuse, run

CASES = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
MANUAL = Path(__file__).parents[2] / "docs" / "models.md"

TYPES = {
    getattr(TensorProto, name)
    for name in (
        "FLOAT",
        "DOUBLE",
        "BOOL",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
    )
}

# The inputs of each op that must be known at compile time.
STATIC = {
    "ConstantOfShape": [0],
    "CumSum": [1],
    "Dropout": [1],
    "Expand": [1],
    "If": [0],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Scatter": [1],
    "ScatterElements": [1],
    "ScatterND": [1],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}

LEFT_OUT = re.compile(
    "|".join(
        [
            # Limits that the manual states.
            "maxpool_with_argmax",
            "resize.*(cubic|antialias|crop|not_larger|not_smaller)",
            "scatter.*(multiply|max|min)",
            "einsum_batch_diagonal",
            # This aligns with a fractional length, unlike PyTorch and ONNX Runtime.
            "resize_downsample_scales_linear_align_corners",
            # These expect the masks of NumPy's generator.
            "training_dropout(?!_zero_ratio)",
            # ONNX 1.22 corrected where softcap stands, and with it what these modes show.
            "attention.*qk_matmul_(bias|softcap)",
        ]
    )
)


def list_static_inputs(op):
    return [1] if op.startswith("Reduce") else STATIC.get(op, [])


def list_supported_ops():
    table = MANUAL.read_text().split("## Supported ops")[1].split("\n## ")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("| ")]
    return sorted(re.findall(r"`(\w+)`", " ".join(rows)))


@dataclass
class Case:
    name: str
    model: onnx.ModelProto

    def read(self, kind, values):
        files = [
            CASES / self.name / "test_data_set_0" / f"{kind}_{i}.pb" for i in range(len(values))
        ]
        arrays = [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
        return {value.name: array for value, array in zip(values, arrays, strict=True)}


@cache
def find_cases():
    """Maps an op to its cases of one node, by opset."""
    cases = defaultdict(lambda: defaultdict(list))
    for folder in sorted(CASES.iterdir()):
        if "expanded" in folder.name or LEFT_OUT.search(folder.name):
            continue
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        if len(graph.node) == 1 and types <= TYPES:
            cases[graph.node[0].op_type][model.opset_import[0].version].append(
                Case(folder.name, model)
            )
    return cases


def merge(cases, opset):
    """One model that holds each case twice, with its data and its expected outputs."""
    nodes, data, expected = [], {"unused": np.zeros(1, np.float32)}, {}
    for case in cases:
        for mode in ("run", "folded"):
            graph = onnx.compose.add_prefix_graph(case.model.graph, f"{case.name}.{mode}.")
            (tested,) = graph.node
            static = list_static_inputs(tested.op_type)
            known = [name for i, name in enumerate(tested.input) if i in static or mode == "folded"]
            for name, array in case.read("input", graph.input).items():
                if name in known or array.size == 0:
                    nodes.append(constant(name, array))
                else:
                    data[name] = array
            nodes.append(tested)
            expected |= {name: y for name, y in case.read("output", graph.output).items() if y.size}
    return make_model(nodes, data, outputs=expected, opset=opset), data, expected


# ONNX has no case of one node and plain tensors for these. test_onnx_random.py covers them.
SEQUENCE_OPS = [op for op in list_supported_ops() if "Sequence" in op]


@pytest.mark.parametrize("op", [op for op in list_supported_ops() if op not in SEQUENCE_OPS])
def test_op_passes_the_cases_of_onnx(demi, op):
    assert find_cases()[op]
    for opset, cases in find_cases()[op].items():
        model, data, expected = merge(cases, opset)
        outputs = run(demi, model, data)
        for name, y in expected.items():
            assert outputs[name].shape == y.shape, name
            if y.dtype.kind == "f":
                np.testing.assert_allclose(outputs[name], y, rtol=1e-3, atol=1e-5, err_msg=name)
            else:
                np.testing.assert_array_equal(outputs[name], y, err_msg=name)


@pytest.mark.parametrize("label", [4, -2])
@pytest.mark.parametrize("op", ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
def test_label_of_a_loss_must_name_a_class(demi, op, label):
    inputs = {"x": np.zeros((3, 4), np.float32), "targets": np.array([-1, 3, label])}
    direct = [node(op, "x,targets", ignore_index=-1)]
    refuse(demi, make_model(direct, inputs), inputs, "'targets'", "row 2")
    computed = [
        node("Max", "targets,targets", "same"),
        node(op, "x,same", ignore_index=-1, name="loss"),
    ]
    refuse(demi, make_model(computed, inputs), inputs, "'loss'", "row 2")


@pytest.mark.parametrize("training", [False, True])
def test_dropout_takes_its_mode_from_the_data(demi, training):
    inputs = {"x": np.ones(1000, np.float32), "mode": np.array(training)}
    model = make_model([node("Dropout", "x,,mode", "y,mask")], inputs, outputs=["y", "mask"])
    outputs = run(demi, model, inputs)
    assert outputs["mask"].mean() == pytest.approx(0.5 if training else 1, abs=0.06)
    np.testing.assert_array_equal(outputs["y"], outputs["mask"] * (2 if training else 1))


def test_old_batch_norm_with_unnamed_outputs_is_not_training(demi):
    inputs = {"x": np.array([[1], [3]], np.float32)}
    weights = {"one": np.ones(1, np.float32), "zero": np.zeros(1, np.float32)}
    norm = node("BatchNormalization", "x,one,zero,zero,one", "y,,,,", epsilon=0.0)
    outputs = run(demi, make_model([norm], inputs, weights, opset=9), inputs)
    np.testing.assert_allclose(outputs["y"], inputs["x"], rtol=1e-6)
