"""What the tests of the two kinds of training graph share."""

import json

import numpy as np
from networks import Run
from safetensors.numpy import load_file

STEPS, BATCH = 15, 13
# How far a loss may be from the reference's, as a share of the first loss.
BOUNDS = {"fp32": 1e-4, "fp16": 1e-2}


def train(demi, model, data, *flags, steps=STEPS, precision="fp32", output="trained.safetensors"):
    log, report = demi.folder / "log.jsonl", demi.folder / "report.json"
    log.unlink(missing_ok=True)
    loop = ("--no-shuffle", "--batch-size", BATCH, "--steps", steps, "--precision", precision)
    outputs = ("--log", log, "--report", report, "-o", output)
    result = demi("train", model, "--data", data, *loop, *outputs, *flags)
    return Run(
        [json.loads(line) for line in log.read_text().splitlines()],
        load_file(demi.folder / output) if output.endswith(".safetensors") else {},
        json.loads(report.read_text()),
        result.stdout + result.stderr,
    )


def assert_follows(run, losses, precision="fp32"):
    __tracebackhide__ = True
    bound = BOUNDS[precision] * losses[0]
    np.testing.assert_allclose(run.losses, losses, rtol=0, atol=bound, equal_nan=False)
    assert run.skipped == []
    if precision != "fp32":
        assert run.report["half_flop_share"] == 1


def compile_for_cuda(demi, model):
    """Returns the report."""
    flags = ("--target", "cuda:sm_90", "--dim", f"batch={BATCH}", "--report", "report.json")
    demi("compile", model, "-o", "cuda.demi", *flags)
    return json.loads((demi.folder / "report.json").read_text())
