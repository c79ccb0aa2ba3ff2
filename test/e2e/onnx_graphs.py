"""Builds small ONNX models, and runs them with demi."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def declare(name, array):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, array.shape)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by commas."""
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), **attributes
    )


def constant(name, array):
    return helper.make_node(
        "Constant", [], [name], value=numpy_helper.from_array(np.asarray(array))
    )


def make_model(nodes, inputs, weights=None, outputs=("y",), opset=20, domains=(), **fields):
    """`inputs` and `weights` map names to arrays. The outputs declare no type."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [declare(name, array) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [
            numpy_helper.from_array(np.asarray(array), name)
            for name, array in (weights or {}).items()
        ],
    )
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **fields)


def prepare(demi, model, inputs):
    """The arguments of a run. `model` is a path, or a proto to be written as it is."""
    if isinstance(model, onnx.ModelProto):
        (demi.folder / "model.onnx").write_bytes(model.SerializeToString())
        model = "model.onnx"
    np.savez(demi.folder / "data.npz", **inputs)
    return "run", model, "--data", "data.npz", "--precision", "fp32", "-o", "out.npz"


def run(demi, model, inputs):
    demi(*prepare(demi, model, inputs))
    with np.load(demi.folder / "out.npz") as outputs:
        return dict(outputs)


def refuse(demi, model, inputs, *says):
    message = demi.fails(*prepare(demi, model, inputs), says=says)
    assert not (demi.folder / "out.npz").exists()
    return message
