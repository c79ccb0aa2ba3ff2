"""Runs a mixed-precision model as a GPU would: in FP32 inside a node, and rounded after it.

ONNX Runtime's CPU provider skips the rounding between two half nodes, and has few BF16 kernels.
So the model is rewritten to FP32, with a cast down and up again after each half result. ONNX
Runtime keeps such a pair between FP32 nodes. Nothing here comes from demi.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper, numpy_helper

type Array = NDArray[Any]

HALF = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
LARGE_BYTES = 1024


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and all of its subgraphs."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type in HALF:
        array = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _widen_type(declared: TypeProto) -> None:
    if declared.tensor_type.elem_type in HALF:
        declared.tensor_type.elem_type = TensorProto.FLOAT
    elif declared.HasField("sequence_type"):
        _widen_type(declared.sequence_type.elem_type)


def _widen_graph(graph: GraphProto, outer_types: Mapping[str, int]) -> set[str]:
    """Returns the names of the values that were half."""
    declared = [*graph.value_info, *graph.input, *graph.output]
    types = {**outer_types, **{each.name: each.type.tensor_type.elem_type for each in declared}}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for each in declared:
        _widen_type(each.type)
    for tensor in graph.initializer:
        _widen_tensor(tensor)

    nodes = []
    for node in graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _widen_graph(attribute.g, types)
            elif attribute.HasField("t"):
                _widen_tensor(attribute.t)
            elif attribute.name in TYPE_ATTRIBUTES and attribute.i in HALF:
                attribute.i = TensorProto.FLOAT
        for index, name in enumerate(node.output):
            # Where ONNX knows no schema, the first result has the first operand's type.
            if name not in types and index == 0 and node.input and node.op_type != "Shape":
                types[name] = types.get(node.input[0], TensorProto.UNDEFINED)
            if name and types.get(name) in HALF and node.op_type != "Constant":
                exact, narrow = f"{name} before rounding", f"{name} in half"
                node.output[index] = exact
                nodes.append(helper.make_node("Cast", [exact], [narrow], to=types[name]))
                nodes.append(helper.make_node("Cast", [narrow], [name], to=TensorProto.FLOAT))
    graph.ClearField("node")
    graph.node.extend(nodes)
    return {name for name, kind in types.items() if kind in HALF}


class Evaluator:
    """Call it with the model's inputs, to get its outputs by name. Half ones come as FP32."""

    def __init__(self, model: ModelProto | Path | str) -> None:
        if isinstance(model, ModelProto):
            source, model = model, ModelProto()
            model.CopyFrom(source)
        else:
            model = onnx.load(model)
        # Weights become inputs, so that neither inference nor the session has to serialize them.
        self.weights: dict[str, Array] = {}
        graph = model.graph
        listed = {each.name for each in graph.input}
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.data_type in (*HALF, TensorProto.FLOAT) and tensor.ByteSize() > LARGE_BYTES:
                self.weights[tensor.name] = numpy_helper.to_array(tensor).astype(np.float32)
                if tensor.name not in listed:
                    entry = helper.make_tensor_value_info(
                        tensor.name, tensor.data_type, tensor.dims
                    )
                    graph.input.append(entry)
                del graph.initializer[index]
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        model = onnx.shape_inference.infer_shapes(model)
        self.half_values = _widen_graph(model.graph, {})

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        wide = {k: x.astype(np.float32) if x.dtype == np.float16 else x for k, x in feeds.items()}
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, self.weights | wide), strict=True))


def evaluate(model: ModelProto | Path | str, feeds: Mapping[str, Array]) -> dict[str, Array]:
    return Evaluator(model)(feeds)


def error(actual: Array, expected: Array) -> float:
    """The largest difference over the largest magnitude, wherever `expected` is finite.

    For integers and booleans it is the share that differ.
    """
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return float(np.mean(actual != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    have, want = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    if not np.isfinite(have).all():
        return math.inf
    return float(np.abs(have - want).max(initial=0) / np.abs(want).max(initial=1e-300))
