"""NVIDIA's own assembler and cuDNN accept the programs of the test models. Neither needs a GPU."""

import re
import subprocess
from pathlib import Path

import pytest

DEVICES = Path(__file__).parents[1] / "dnn" / "devices"
PRECISIONS = {75: "fp16", 80: "bf16", 90: "bf16", 120: "fp16"}
PROGRAMS = [
    (network, precision, architecture)
    for network in ("mlp", "cnn", "bert", "gpt2")
    for architecture, precision in PRECISIONS.items()
]
PROGRAMS += [("mlp", "fp32", 90), ("cnn", "fp32", 90), ("fused-bert", "fp16", 90)]


def run(*command, env=None):
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(("network", "precision", "architecture"), PROGRAMS)
def test_every_kernel_assembles_with_no_spills(cuda, tmp_path, network, precision, architecture):
    ptxas = cuda.need("ptxas")
    ptx = cuda.compile(network, precision, architecture).ptx
    output = run(ptxas, "-v", f"-arch=sm_{architecture}", ptx, "-o", tmp_path / "kernels.cubin")
    frames = dict(re.findall(r"Function properties for (\w+)\s+(.*)", output))
    kernels = re.findall(r"\.entry (\w+)", ptx.read_text())
    assert len(kernels) > 5
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert frames == dict.fromkeys(kernels, clean)


CONVOLUTIONS = {f"Convolution {way}" for way in ("Forward", "InputGradient", "WeightGradient")}
ATTENTIONS = {"Attention Forward", "Attention InputGradient"}
PLANS = [("cnn", precision, sm, CONVOLUTIONS) for sm, precision in PRECISIONS.items()]
PLANS += [
    ("cnn", "fp32", 90, CONVOLUTIONS),
    ("fused-bert", "fp16", 90, ATTENTIONS),
    ("gpt2", "bf16", 80, ATTENTIONS),
    ("gpt2", "bf16", 90, ATTENTIONS),
    # cuDNN has no attention for sm_75, nor for heads of 20 features.
    ("gpt2", "fp16", 75, set()),
    ("bert", "bf16", 90, set()),
]


@pytest.mark.parametrize(("network", "precision", "architecture", "kinds"), PLANS)
def test_real_cudnn_plans_every_graph(cuda, demi, network, precision, architecture, kinds):
    folders = f"{cuda.need('driver').parent}:{cuda.need('cudnn').parent}"
    output = run(
        demi.path.with_name("demi-plan-cudnn"),
        cuda.compile(network, precision, architecture).path,
        DEVICES / f"sm_{architecture}.json",
        env={"DEMI_CUDA_LIBRARY_PATH": folders},
    )
    assert set(re.findall(r"^(\w+ \w+).*: eng\d+", output, re.MULTILINE)) == kinds
