"""The real CUDA runtime, on stand-ins that run the real kernels' IR, does as the CPU does."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from correctness import BOUNDS, compare_logs, last_eval_loss, read_log
from safetensors.numpy import load_file, save_file

HAS_DRIVER = Path("/proc/driver/nvidia").exists()


@dataclass
class Run:
    log: list
    eval_loss: float
    weights: dict


def train(command, source, program, *flags, env=None):
    log, weights = command.folder / "log.jsonl", command.folder / "trained.safetensors"
    log.unlink(missing_ok=True)
    files = ["--data", program.data, "--eval-data", program.data, "--log", log, "-o", weights]
    result = command("train", source, *files, *program.loop, "--threads", 1, *flags, env=env)
    assert "stand-in: " not in result.stderr
    return Run(read_log(log), last_eval_loss(result.stdout), load_file(weights))


def assert_same_training(run, expected, program, precision):
    compare_logs(run.log, expected.log, precision)
    bound = BOUNDS[precision][0]
    assert abs(run.eval_loss - expected.eval_loss) <= bound * expected.log[0]["loss"]

    def distance(a, b):
        return np.sqrt(sum(np.square(a[name] - b[name]).sum() for name in expected.weights))

    first = {
        t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(program.model).graph.initializer
    }
    assert run.weights.keys() == expected.weights.keys()
    # Adam takes full steps where a gradient is only rounding, as that of the keys' bias is.
    assert distance(run.weights, expected.weights) < 0.15 * distance(first, expected.weights)


@pytest.mark.parametrize(
    ("network", "precision", "architecture"),
    [
        ("mlp", "fp32", 90),
        ("mlp", "fp16", 75),
        ("cnn", "fp32", 90),
        ("cnn", "fp16", 120),
        ("cnn", "bf16", 80),
        ("bert", "fp16", 75),
        ("fused-bert", "fp16", 90),
        ("gpt2", "bf16", 90),
        ("tables", "bf16", 90),
        ("recipe", "fp16", 90),
    ],
)
def test_training_follows_the_cpu(cuda, demi, demi_run, network, precision, architecture):
    """The first three networks end each epoch with a smaller batch."""
    env = cuda.stand_ins(capability=architecture)
    program = cuda.compile(network, precision, architecture)
    run = train(demi_run, program.path, program, env=env)
    expected = train(demi, program.model, program, *program.step)
    assert_same_training(run, expected, program, precision)
    assert not any(row["skipped"] for row in run.log)


def test_overflows_are_skipped_as_on_the_cpu(cuda, demi, demi_run):
    program = cuda.compile("overflow", "fp16")
    run = train(demi_run, program.path, program, env=cuda.stand_ins())
    expected = train(demi, program.model, program, *program.step)
    assert_same_training(run, expected, program, "fp16")
    overflows = [row.get("overflow") for row in run.log]
    assert overflows == [row.get("overflow") for row in expected.log]
    assert {overflow and overflow["cause"] for overflow in overflows} == {
        "loss-scale",
        "data",
        None,
    }
    assert run.log[1]["skipped"] and run.log[-1]["loss_scale"] < run.log[0]["loss_scale"]


def test_a_step_is_one_graph_and_allocates_nothing(cuda, demi_run, tmp_path):
    program = cuda.compile("mlp", "fp32")

    def count_calls(steps):
        env = cuda.stand_ins(counts=tmp_path / "counts.json")
        demi_run("train", program.path, "--data", program.data, "--steps", steps, env=env)
        return json.loads((tmp_path / "counts.json").read_text())

    few, many = count_calls(8), count_calls(20)
    assert many["cuGraphLaunch"] - few["cuGraphLaunch"] == 12
    for name in "cuLaunchKernel", "cublasLtMatmul", "cuMemAlloc", "cuStreamSynchronize":
        assert many[name] == few[name], name
    assert not many.get("violations")


@pytest.mark.parametrize("network", ["cnn", "fused-bert"])
def test_a_deterministic_program_repeats_itself(cuda, demi_run, tmp_path, network):
    def train_once(deterministic, **switches):
        program = cuda.compile(network, "fp16", 90, deterministic)
        env = cuda.stand_ins(counts=tmp_path / "counts.json", **switches)
        flags = ["--data", program.data, "--steps", 1, "--drop-last", "-o", "out.safetensors"]
        demi_run("train", program.path, *flags, env=env)
        counts = json.loads((tmp_path / "counts.json").read_text())
        assert not counts.get("violations")
        risks = {"calls of nondeterministic engines", "cuEventElapsedTime"} & counts.keys()
        risks |= {"atomics"} if re.search(r"\b(atom|red)\.", program.ptx.read_text()) else set()
        return risks, (tmp_path / "out.safetensors").read_bytes()

    risks, weights = train_once(True, backward=0)
    assert not risks
    assert train_once(True, backward=1)[1] == weights
    if network == "fused-bert":
        assert len(train_once(False)[0]) == 3


def test_a_model_is_compiled_for_the_gpu_at_hand(cuda, demi, tmp_path):
    program = cuda.compile("mlp", "fp16", 75)
    env = cuda.stand_ins(capability=86, kernels=tmp_path)
    flags = [*program.step, "--target", "cuda", "--dump", "dump"]
    run = train(demi, program.model, program, *flags, env=env)
    assert ".target sm_86" in (tmp_path / "dump/kernels.ptx").read_text()
    assert_same_training(run, train(demi, program.model, program, *program.step), program, "fp16")


def test_saved_weights_give_the_same_outputs_on_the_cpu(cuda, demi, demi_run, tmp_path):
    program, env = cuda.compile("cnn", "fp32"), cuda.stand_ins()
    train(demi_run, program.path, program, "--no-autotune", env=env)
    save_file({"x": load_file(program.data)["x"][:7]}, tmp_path / "x.safetensors")

    def predict(command, source, *flags, env=None):
        files = ["--data", "x.safetensors", "-o", "y.safetensors"]
        command("run", source, "--eval", *files, *flags, env=env)
        return load_file(tmp_path / "y.safetensors")["output"]

    weights = ["--weights", "trained.safetensors"]
    output = predict(demi_run, program.path, *weights, env=env)
    expected = predict(demi, program.model, *weights, "--precision", "fp32")
    np.testing.assert_allclose(output, expected, atol=1e-4)
    assert abs(output - predict(demi_run, program.path, env=env)).max() > 0.01


@pytest.mark.parametrize(
    ("switches", "says"),
    [
        ({"devices": 0}, ["needs an NVIDIA GPU", "--target cpu"]),
        ({"driver": 12040}, ["too old", "CUDA 12.4", "release 580"]),
        ({"capability": 75}, ["sm_80 or later", "sm_75", "--precision fp16"]),
        ({"memory": 4096}, ["MiB of GPU memory", "are free", "smaller batch"]),
    ],
    ids=["no device", "old driver", "bf16 on sm_75", "too little memory"],
)
def test_an_unfit_machine_is_told_what_is_needed(cuda, demi_run, tmp_path, switches, says):
    env, program = cuda.stand_ins(**switches), cuda.compile("mlp", "bf16", 80)
    flags = ["--data", program.data, "-o", "trained.safetensors"]
    demi_run.fails("train", program.path, *flags, env=env, says=says)
    assert not list(tmp_path.iterdir())


def test_no_driver(cuda, demi_run, tmp_path):
    cuda.need("stand-ins")
    program = cuda.compile("mlp", "bf16", 80)
    # On a machine that has a driver, only a file that does not load can hide it.
    if HAS_DRIVER:
        (tmp_path / "libcuda.so.1").touch()
    env = {"DEMI_CUDA_LIBRARY_PATH": str(tmp_path)}
    says = ["needs the NVIDIA driver", "release 580", "DEMI_CUDA_LIBRARY_PATH"]
    demi_run.fails("train", program.path, "--data", program.data, env=env, says=says)


def test_a_real_driver_with_no_device(cuda, demi_run):
    program = cuda.compile("mlp", "bf16", 80)
    # A machine that has a GPU brings a driver that fits it.
    folder = "" if HAS_DRIVER else cuda.need("driver").parent
    env = {"DEMI_CUDA_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": ""}
    says = ["needs an NVIDIA GPU", "CUDA_VISIBLE_DEVICES"]
    demi_run.fails("train", program.path, "--data", program.data, env=env, says=says)


def test_bf16_does_not_compile_for_sm_75(cuda, demi):
    model = cuda.compile("mlp", "fp32").model
    flags = ["--dim", "batch=4", "--target", "cuda:sm_75", "--precision", "bf16"]
    demi.fails("compile", model, "-o", "x.demi", *flags, says=["sm_80", "--precision fp16"])
