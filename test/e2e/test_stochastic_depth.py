"""Stochastic depth, which exporters spell out, is on in training and off everywhere else."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_graphs import constant, make_model, node, prepare

KEEP = np.float32(0.7)
X = np.ones((2000, 3), np.float32)
DRAW = [
    node("Mul", "x,w", "h"),
    constant("shape", [len(X), 1]),
    node("ConstantOfShape", "shape", "empty"),
    node("RandomUniformLike", "empty", "draw", low=0.0, high=1.0),
]
SPELLINGS = {
    "torchvision": [
        node("Constant", "", "chance", value_float=KEEP),
        node("CastLike", "chance,draw", "limit"),
        node("Less", "draw,limit", "kept"),
        node("CastLike", "kept,empty", "mask"),
        node("Div", "mask,keep", "scales"),
        node("Mul", "h,scales"),
    ],
    "transformers": [
        constant("chance", KEEP),
        node("Add", "draw,chance", "shifted"),
        node("Floor", "shifted", "mask"),
        node("Div", "h,keep", "scaled"),
        node("Mul", "scaled,mask"),
    ],
}


def files(demi, spelling, divisor):
    """The arguments that name the model and its data."""
    weights = {"w": np.ones_like(X), "keep": np.float32(divisor)}
    model = make_model(DRAW + SPELLINGS[spelling], {"x": X}, weights)
    return prepare(demi, model, {"x": X, "labels": 0 * X})[1:-2]


def run(demi, *arguments):
    demi("run", *arguments, "-o", "out.npz")
    return np.load(demi.folder / "out.npz")["y"]


def deploy(demi, *arguments):
    """One step that takes each weight of a row that is kept to zero."""
    step = ["--loss", "mse", "--optimizer", "sgd", "--lr", X.size * KEEP**2 / 2, "--steps", 1]
    result = demi("train", *arguments, *step, "-o", "out.onnx", "--for-inference")
    return onnx.load(demi.folder / "out.onnx"), result.stderr


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_drops_rows_only_in_training(demi, spelling):
    arguments = files(demi, spelling, KEEP)
    y = run(demi, *arguments)
    is_kept = y[:, :1] != 0
    assert is_kept.mean() == pytest.approx(KEEP, abs=0.04)
    np.testing.assert_allclose(y, X * is_kept / KEEP, rtol=1e-6)
    np.testing.assert_array_equal(run(demi, *arguments, "--eval"), X)

    model, stderr = deploy(demi, *arguments)
    assert "warning" not in stderr
    assert [each.op_type for each in model.graph.node] == ["Mul", "Identity"]
    (weight,) = map(onnx.numpy_helper.to_array, model.graph.initializer)
    is_dropped = weight[:, :1] == 1
    assert is_dropped.mean() == pytest.approx(1 - KEEP, abs=0.04)
    np.testing.assert_allclose(weight, X * is_dropped, atol=1e-4)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], weight)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_mask_that_changes_the_mean_stays(demi, spelling):
    arguments = files(demi, spelling, 0.5)
    assert set(run(demi, *arguments, "--eval").flat) == {0, 2}
    assert "'draw' draws random numbers" in deploy(demi, *arguments)[1]
