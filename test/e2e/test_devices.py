"""Choosing a GPU and starting weights, and what the commands say when something is missing."""

import re

import linear
import numpy as np
import onnx
import pytest
from conftest import BIN
from linear import SGD, logged, losses_of
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

STAND_INS = BIN.parent / "test" / "standin" / "lib"
DATA = linear.samples(32)
TRAIN = ["--data", "data.npz", "--no-shuffle", "--batch-size", 16, "--lr", 0.1]
COMPILE = ["compile", "model.onnx", "-o", "p.demi", "--dim", "batch=16", "--dump", "dump", *SGD]


@pytest.fixture(autouse=True)
def files(tmp_path):
    linear.save_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **DATA)


@pytest.fixture
def gpu(tmp_path):
    """The environment of a machine with a stand-in for an sm_90 GPU."""
    if not STAND_INS.exists():
        pytest.skip("CUDA is off")
    return {"DEMI_CUDA_LIBRARY_PATH": str(STAND_INS), "DEMI_STAND_IN_KERNELS": str(tmp_path)}


def without(library, gpu, folder):
    """A damaged library ends the search, whatever this machine has installed."""
    (folder / library).write_text("damaged")
    return gpu | {"DEMI_CUDA_LIBRARY_PATH": f"{folder}:{STAND_INS}"}


def test_training_goes_on_from_saved_weights(demi, tmp_path):
    demi("train", "model.onnx", *TRAIN, *SGD, "-o", "first.safetensors")
    flags = ["--weights", "first.safetensors", "-o", "second.onnx"]
    rows = logged(demi, "model.onnx", *TRAIN, *SGD, *flags)
    losses, weights = linear.train(DATA, [np.s_[:16], np.s_[16:]] * 2, lr=0.1)
    np.testing.assert_allclose(losses_of(rows), losses[2:], atol=1e-5)
    for tensor in onnx.load(tmp_path / "second.onnx").graph.initializer:
        np.testing.assert_allclose(numpy_helper.to_array(tensor), weights[tensor.name], atol=1e-5)


def test_some_weights_in_another_type_reach_the_half_copies(demi, tmp_path):
    given = {"w": np.arange(12, dtype=np.float16).reshape(4, 3)}
    save_file(given, tmp_path / "w.safetensors")
    flags = ["run", "model.onnx", "--data", "data.npz", "--weights", "w.safetensors"]
    assert "lacks 'b'" in demi(*flags, "-o", "y.npz", "--precision", "fp16").stderr
    expected = linear.logits(DATA["x"], linear.WEIGHTS | given)
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["logits"], expected, atol=0.1)
    demi.fails(*flags, "-o", "w.safetensors", says="would overwrite")


def test_an_untrained_weight_that_was_replaced_is_saved(demi, tmp_path):
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["y"]),
        helper.make_node("Mul", ["y", "gain"], ["logits"]),
    ]
    ports = {"x": ("float32", ["batch", 4])}, {"logits": ("float32", ["batch", 3])}
    weights = linear.WEIGHTS | {"gain": np.array(2, np.float32)}
    linear.save_graph(tmp_path / "model.onnx", nodes, *ports, weights)
    save_file({"gain": np.array(3, np.float32)}, tmp_path / "w.safetensors")
    demi("train", "model.onnx", *TRAIN, *SGD, "--weights", "w.safetensors", "-o", "t.onnx")
    saved = {t.name: t for t in onnx.load(tmp_path / "t.onnx").graph.initializer}
    assert numpy_helper.to_array(saved["gain"]) == 3


def test_a_device_needs_a_cuda_program(demi):
    demi.fails("train", "model.onnx", *TRAIN, "--device", 0, status=2, says="--target cuda")


def test_a_bare_target_is_the_gpu_at_hand(demi, gpu, tmp_path):
    demi(*COMPILE, "--target", "cuda", env=gpu | {"DEMI_STAND_IN_CAPABILITY": "89"})
    nothing = without("libcuda.so.1", gpu, tmp_path)
    described = demi("inspect", "p.demi", env=nothing).stdout
    assert "sm_89" in described
    assert "cannot run" not in described
    assert "none was found" in demi(*COMPILE, "--target", "cuda", env=nothing).stdout
    assert "sm_80" in demi("inspect", "p.demi").stdout


@pytest.mark.parametrize("target", ["cuda", "cuda:sm_80"])
def test_a_missing_driver_or_gpu_is_found_before_compiling(demi, gpu, tmp_path, target):
    for env, says in [
        (gpu | {"DEMI_STAND_IN_DRIVER": "12040"}, ["too old", "CUDA 12.4", "580"]),
        (gpu | {"DEMI_STAND_IN_DEVICES": "0"}, ["needs an NVIDIA GPU"]),
        (without("libcuda.so.1", gpu, tmp_path), ["needs the NVIDIA driver", "580"]),
    ]:
        flags = [*TRAIN, "--target", target, "--dump", "dump"]
        demi.fails("train", "model.onnx", *flags, env=env, says=["model.onnx", *says])
        assert not (tmp_path / "dump").exists()


def test_what_a_cuda_program_is_refused_for(demi, demi_run, gpu, tmp_path):
    demi(*COMPILE, "--target", "cuda:sm_90")
    train = ["train", "p.demi", *TRAIN]
    demi_run.fails(*train, "--target", "cuda:sm_80", env=gpu, says="cuda:sm_90")
    demi_run.fails(*train, "--device", 3, env=gpu, says="no GPU 3")
    demi.fails(*train, "--no-fused-attention", env=gpu, status=2, says="compiled already")
    no_blas = without("libcublasLt.so.13", gpu, tmp_path)
    demi_run.fails(*train, env=no_blas, says=["needs cuBLAS 13", "DEMI_CUDA_LIBRARY_PATH"])


def test_evaluation_sees_the_weights_that_its_epoch_left(demi, gpu):
    flags = [*TRAIN, *SGD, "--epochs", 3, "--eval-data", "data.npz", "--dump", "dump"]
    printed = demi("train", "model.onnx", *flags, "--target", "cuda", env=gpu).stdout
    epoch = [np.s_[:16], np.s_[16:]]
    weights = [linear.train(DATA, epoch * count, lr=0.1)[1] for count in (1, 2, 3)]
    expected = [linear.loss(DATA["x"], DATA["labels"], each) for each in weights]
    actual = [float(loss) for loss in re.findall(r"eval loss ([\d.]+)", printed)]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_profile_has_the_time_of_each_launch(demi, gpu):
    flags = [*TRAIN, *SGD, "--epochs", 2, "--target", "cuda", "--dump", "dump"]
    table = demi("train", "model.onnx", *flags, env=gpu | {"DEMI_PROFILE": "1"}).stderr
    # The stand-ins' clock gives 10 us to a kernel, and to the faster of a product's algorithms.
    rows = re.findall(r"^ +([\d.]+) +([\d.]+) .* (matmul|map)\S* +#\d+", table, re.MULTILINE)
    assert set(rows) == {("0.0100", "0.0100", "matmul"), ("0.0100", "0.0100", "map")}
