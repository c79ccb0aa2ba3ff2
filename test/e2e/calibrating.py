"""Builds small models from text, calibrates them, and checks what demi claims."""

import json
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
import rounding
from onnx import numpy_helper

HALF = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}


def normal(*shape, scale=1.0, seed=0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def matrix(seed, size=32):
    return normal(size, size, scale=size**-0.5, seed=seed)


def parse(text, opset=18, ir_version=9, **weights):
    """Each node is named after its first result."""
    imports = f'"": {opset}' + "".join(
        f', "{domain}": 1' for domain in ("com.microsoft", "vendor") if domain in text
    )
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> {text}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    for graph in rounding.graphs(model.graph):
        for node in graph.node:
            node.name = node.output[0]
    return model


@dataclass
class Result:
    model: onnx.ModelProto
    report: dict
    said: str

    def node(self, name):
        return next(node for node in self.report["nodes"] if node["name"] == name)

    def is_half(self, name):
        return self.node(name)["precision"] in HALF

    def claimed(self, output="y", key="error"):
        value = next(x[key] for x in self.report["calibration"]["outputs"] if x["name"] == output)
        return np.inf if value is None else value


def prepare(demi, model, data):
    onnx.save(model, demi.folder / "model.onnx")
    np.savez(demi.folder / "data.npz", **data)
    return "optimize", "model.onnx", "-o", "out.onnx", "--calibrate", "data.npz"


def calibrate(demi, model, data, *flags):
    done = demi(*prepare(demi, model, data), "--report", "report.json", *flags)
    report = json.loads((demi.folder / "report.json").read_text())
    return Result(onnx.load(demi.folder / "out.onnx"), report, done.stdout + done.stderr)


def true_error(model, result, data, output="y"):
    actual, expected = (rounding.evaluate(each, data)[output] for each in (result.model, model))
    return rounding.error(actual, expected)


def assert_claim_holds(model, result, data, tolerance=0.01):
    error = true_error(model, result, data)
    assert 0 < error <= tolerance
    assert result.claimed() == pytest.approx(error, rel=0.05)


def perceptron(batch="N", **options):
    return parse(
        f"""g (float[{batch}, 32] x) => (float[{batch}, 32] y) {{
            a = MatMul(x, w)
            b = Tanh(a)
            y = MatMul(b, v)
        }}""",
        w=matrix(1),
        v=matrix(2),
        **options,
    )
