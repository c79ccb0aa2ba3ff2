"""What `demi compile` plans for a GPU, which takes no GPU to see."""

import json

import numpy as np
import pytest
from onnx_graphs import constant, make_model, node


def compile_arguments(demi, *options):
    """Of one attention over a product of 24 x 8 by 8 x 8."""
    nodes = [
        node("MatMul", "x,w", "h", name="project"),
        node("Transpose", "h", "k", perm=[0, 2, 1]),
        node("MatMul", "h,k", "scores", name="score"),
        constant("mask", np.triu(np.full((12, 12), -3.4e38, np.float32), 1)),
        node("Add", "scores,mask", "masked", name="hide"),
        node("Softmax", "masked", "p", name="weigh"),
        node("MatMul", "p,h", name="mix"),
    ]
    weight = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    model = make_model(nodes, {"x": np.zeros((2, 12, 8), np.float32)}, {"w": weight})
    (demi.folder / "model.onnx").write_bytes(model.SerializeToString())
    return "compile", "model.onnx", "-o", "model.demi", "--report", "report.json", *options


def plan(demi, *options):
    """The report, and each node's precision."""
    demi(*compile_arguments(demi, *options))
    report = json.loads((demi.folder / "report.json").read_text())
    return report, {row["name"]: row["precision"] for row in report["nodes"]}


def test_fused_attention_is_fp16_and_counts_as_its_products(demi):
    (demi.folder / "policy.toml").write_text('[nodes]\nproject = "fp32"\n')
    report, precisions = plan(demi, "--target", "cuda:sm_90", "--policy", "policy.toml")
    assert {precisions[name] for name in ("score", "hide", "weigh", "mix")} == {"fp16"}
    assert report["casts"]["emulated"] == 0
    attention, projection = 6 * 2 * 12 * 12 * 8, 2 * 24 * 8 * 8
    share = attention / (attention + projection)
    assert report["half_flop_share"] == pytest.approx(share, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        ("--target", "cuda:sm_75"),
        ("--target", "cuda:sm_90", "--no-fused-attention"),
        ("--target", "cuda:sm_90", "--policy", "policy.toml"),
    ],
    ids=["old-gpu", "switched-off", "pinned"],
)
def test_attention_that_stays_spelled_out(demi, options):
    (demi.folder / "policy.toml").write_text('[nodes]\nhide = "fp32"\n')
    _, precisions = plan(demi, *options)
    found = [precisions[name] for name in ("score", "hide", "weigh", "mix")]
    assert found == ["fp16", "fp32", "fp32", "fp16"]


def test_bf16_needs_sm_80(demi):
    arguments = compile_arguments(demi, "--target", "cuda:sm_75", "--precision", "bf16")
    demi.fails(*arguments, says=["sm_80 or later", "--precision fp16"])
    assert not (demi.folder / "model.demi").exists()
