"""`demi optimize` on the kinds of model that break other converters."""

import copy

import numpy as np
import onnx
import pytest
import rounding
from converted import (
    MAX_ERROR,
    assert_same_interface,
    full_products,
    load_session,
    nodes_of,
    value_types,
    worst_error,
)
from field_cases import NUMERIC, STRUCTURE, declare
from onnx import TensorProto, numpy_helper

CASES = STRUCTURE | NUMERIC


def with_standard_ops(model):
    """Each of the made-up vendor's ops computes a tanh."""
    model = copy.deepcopy(model)
    for node in nodes_of(model):
        if node.domain == "acme":
            node.domain, node.op_type = "", "Tanh"
    return model


def build(case):
    """The model, and its outputs in FP32."""
    model = case.build()
    session = load_session(with_standard_ops(model))
    # An output that is a weight would not outlive the session.
    outputs = [array.copy() for array in session.run(case.outputs, case.inputs)]
    model.graph.ClearField("output")
    model.graph.output.extend(map(declare, case.outputs, outputs))
    return model, dict(zip(case.outputs, outputs, strict=True))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("kind", CASES)
def test_conversion_is_valid_half_and_accurate(demi, tmp_path, kind, precision):
    case = CASES[kind]
    source, expected = build(case)
    (tmp_path / "source").mkdir()
    onnx.save(
        copy.deepcopy(source),
        tmp_path / "source" / "model.onnx",
        save_as_external_data=kind == "external_data",
        all_tensors_to_one_file=False,
        size_threshold=0,
    )
    flags = ["--precision", precision]
    if case.needs_data:
        np.savez(tmp_path / "data.npz", **case.inputs)
        flags += ["--calibrate", "data.npz"]
    result = demi("optimize", "source/model.onnx", "-o", "half.onnx", *flags)

    onnx.checker.check_model(tmp_path / "half.onnx", full_check=True)
    written = onnx.load(tmp_path / "half.onnx")
    assert_same_interface(written, source)
    model = with_standard_ops(written)
    # ONNX Runtime has few BF16 kernels.
    if precision == "fp16":
        load_session(model)
    if precision == "bf16" and case.blocks_bf16:
        assert "opset" in result.stderr and case.blocks_bf16 in result.stderr
    else:
        assert len(full_products(model)) <= case.unsafe_products
    assert worst_error(model, case.inputs, expected) <= MAX_ERROR

    types = value_types(model)
    for node in nodes_of(written):
        if node.domain == "acme":
            assert types[node.input[0]] == TensorProto.FLOAT


@pytest.mark.parametrize("kind", NUMERIC)
def test_a_blind_conversion_would_fail(kind):
    """So the case does hold the hazard that it is named for."""
    case = NUMERIC[kind]
    model, expected = build(case)

    def narrow(array):
        with np.errstate(over="ignore"):
            return array.astype(np.float16) if array.dtype == np.float32 else array

    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(narrow(numpy_helper.to_array(tensor)), tensor.name))
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    for node in model.graph.node:
        if node.op_type == "Cast":
            node.attribute[0].i = TensorProto.FLOAT16
    feeds = {name: narrow(array) for name, array in case.inputs.items()}
    assert worst_error(model, feeds, expected) > MAX_ERROR


def test_a_weight_that_is_an_input_can_still_be_replaced(demi, tmp_path):
    case = CASES["initializer_as_input"]
    source, _ = build(case)
    onnx.save(source, tmp_path / "model.onnx")
    demi("optimize", "model.onnx", "-o", "half.onnx")
    feeds = case.inputs | {"A": -case.weights["A"]}
    expected, actual = (
        load_session(model).run(None, feeds)[0]
        for model in (source, onnx.load(tmp_path / "half.onnx"))
    )
    assert rounding.error(actual, expected) <= MAX_ERROR
