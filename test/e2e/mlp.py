"""A small perceptron with its nodes named by module, and the ways to plan it."""

import json

import numpy as np
import onnx
from linear import save_graph
from onnx_graphs import node

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(size=shape).astype(np.float32) / 3
    for name, shape in {"w1": (8, 16), "w2": (16, 16), "w3": (16, 4), "b3": (4,)}.items()
}
X = RANDOM.integers(-3, 4, (12, 8)).astype(np.float32)
LABELS = RANDOM.integers(0, 4, 12)
NAMES = ["/body/fc1/MatMul", "/body/Relu", "/body/fc2/MatMul", "/body/Identity", "/head/Gemm"]
FC1, RELU, FC2, IDENTITY, HEAD = NAMES


def save_mlp(folder, names=NAMES, scopes=None):
    """Writes model.onnx and data.npz. `scopes` has the dynamo exporter's, by node index."""
    nodes = [
        node("MatMul", "x,w1", "a"),
        node("Relu", "a", "b"),
        node("MatMul", "b,w2", "c"),
        node("Identity", "c", "d"),
        node("Gemm", "d,w3,b3", "y"),
    ]
    for each, name in zip(nodes, names, strict=True):
        each.name = name
    for index, modules in (scopes or {}).items():
        nodes[index].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(modules))
    ports = {"x": ("float32", ["batch", 8])}, {"y": ("float32", ["batch", 4])}
    model = onnx.load(save_graph(folder / "model.onnx", nodes, *ports, WEIGHTS))
    model.ir_version = 10
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", x=X, labels=LABELS)
    return model


OPTIMIZE = ["optimize", "model.onnx", "-o", "out.onnx"]
COMPILE = ["compile", "model.onnx", "-o", "out.demi", "--dim", "batch=4", "--precision", "fp16"]


def report_of(demi, *arguments):
    demi(*arguments, "--report", "report.json")
    return json.loads((demi.folder / "report.json").read_text())


def column(report, key):
    """One field of each node, by the node's name."""
    return {entry["name"]: entry[key] for entry in report["nodes"]}
