"""Runs ONNX's own node tests with `demi run`, many to a model, and judges each."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import constant, make_model, prepare

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"

# Starting a compiler costs more than most cases do.
CASES_PER_MODEL = 80

TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL}
TYPES |= {TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64}
TYPES |= {TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32}

# The inputs that decide a shape, an axis or a branch, which become constants.
SHAPE_OPERANDS = {
    "AffineGrid": [1],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "Expand": [1],
    "If": [0],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def list_shape_operands(op):
    return [1] if op.startswith("Reduce") else SHAPE_OPERANDS.get(op, [])


@dataclass
class Case:
    folder: Path
    model: onnx.ModelProto
    op: str
    """What it tests. An `_expanded` case spells that op with others."""
    shape_operands: list[int]
    """Positions among the graph's inputs."""

    @property
    def name(self):
        return self.folder.name

    @property
    def types(self):
        graph = self.model.graph
        return {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}

    def read(self, kind, count):
        files = [self.folder / "test_data_set_0" / f"{kind}_{i}.pb" for i in range(count)]
        return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def find_cases(folder=FOLDER):
    """Those whose inputs and outputs are tensors of the types that a data file can hold."""
    models = {path: onnx.load(path / "model.onnx") for path in sorted(folder.iterdir())}
    cases = []
    for path, model in models.items():
        plain = models.get(path.with_name(path.name.partition("_expanded")[0]), model).graph
        tested = plain.node[-1]
        op = tested.op_type
        names = [name for i, name in enumerate(tested.input) if i in list_shape_operands(op)]
        operands = [i for i, value in enumerate(plain.input) if value.name in names]
        cases.append(Case(path, model, op, operands))
    return [case for case in cases if case.types <= TYPES]


@dataclass
class Part:
    """A case, renamed so that it can share a model."""

    nodes: list[onnx.NodeProto]
    data: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]


def rename(graph, prefix):
    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = prefix + value.name
    for node in graph.node:
        node.name = prefix + node.op_type
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, prefix)


def make_part(case, folds):
    """If it `folds`, all inputs are constants, and the compiler computes what it can."""
    graph = onnx.GraphProto()
    graph.CopyFrom(case.model.graph)
    rename(graph, f"{case.name}/")
    part = Part(list(graph.node), {}, {})
    part.nodes += [constant(t.name, numpy_helper.to_array(t)) for t in graph.initializer]
    for i, array in enumerate(case.read("input", len(graph.input))):
        if folds or i in case.shape_operands:
            part.nodes.append(constant(graph.input[i].name, array))
        else:
            part.data[graph.input[i].name] = array
    for value, array in zip(graph.output, case.read("output", len(graph.output)), strict=True):
        part.expected[value.name] = array
    return part


def agrees(actual, expected):
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind == "f":
        return np.allclose(actual, expected, rtol=1e-3, atol=1e-7, equal_nan=True)
    return np.array_equal(actual, expected)


def judge_together(demi, parts, opsets):
    """Maps each name to "passed", "wrong", or "refused: " and the message. A crash is an error."""
    verdicts = {}
    while parts:
        data = {name: x for part in parts.values() for name, x in part.data.items()}
        outputs = [name for part in parts.values() for name in part.expected]
        model = make_model([n for part in parts.values() for n in part.nodes], data, None, outputs)
        # The constants need the default domain, which an optimizer's case does not import.
        versions = {"": model.opset_import.pop().version} | dict(opsets)
        model.opset_import.extend(helper.make_opsetid(*opset) for opset in versions.items())
        result = demi.run(*prepare(demi, model, data))
        if result.returncode == 0:
            with np.load(demi.folder / "out.npz") as actual:
                for name, part in parts.items():
                    right = all(agrees(actual[key], y) for key, y in part.expected.items())
                    verdicts[name] = "passed" if right else "wrong"
            break
        # A refusal names a node or a tensor, and so its case.
        message = result.stderr.partition("error: ")[2]
        refused = set(re.findall(r"'(test_\w+)/", message))
        assert result.returncode == 1 and refused, f"{list(parts)}: {result.stderr}"
        verdicts |= dict.fromkeys(refused, f"refused: {message}")
        parts = {name: part for name, part in parts.items() if name not in refused}
    return verdicts


def judge(demi, cases, folds=False):
    groups = defaultdict(list)
    for case in cases:
        groups[tuple((o.domain, o.version) for o in case.model.opset_import)].append(case)
    verdicts = {}
    for opsets, group in groups.items():
        for start in range(0, len(group), CASES_PER_MODEL):
            parts = {c.name: make_part(c, folds) for c in group[start : start + CASES_PER_MODEL]}
            verdicts |= judge_together(demi, parts, opsets)
    return verdicts
