"""The wheel in one process with PyTorch and ONNX Runtime, by the loader's own account."""

import json
import re
import sys
from pathlib import Path

import onnx
import pytest
from conftest import ROOT, TOOLCHAIN

BINDING = re.compile(r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: \w+ symbol `([^']+)'")
# The loader calls the program by its first argument.
DEMI = re.compile("/site-packages/demi/|^demi$")
OPENMP = re.compile("G?OMP_|omp_")
SHARED_BY_ALL = re.compile(r"(lib(c|dl|gcc_s|m|pthread|rt)|ld-linux-x86-64|linux-vdso)\.so")


@pytest.fixture(scope="module")
def venv(install):
    return install(sys.executable, inherits=True)


def run_watched(user, *command):
    """Returns the finished process, and the loader's log for it and for each of its children."""
    result = user.run(
        *command,
        hidden=(ROOT / "build", TOOLCHAIN),
        LD_DEBUG="bindings",
        LD_DEBUG_OUTPUT=user.folder / "bindings",
        OMP_NUM_THREADS=2,
    )
    return result, [BINDING.findall(log.read_text()) for log in user.folder.glob("bindings.*")]


def check_bindings(bindings):
    """No symbol may cross demi's border, but those of the system, of Python and of OpenMP."""
    openmp_runtimes = set()
    for source, target, symbol in bindings:
        is_from_demi, is_to_demi = (bool(DEMI.search(file)) for file in (source, target))
        if "libgomp" in source:
            continue
        if OPENMP.match(symbol):
            if is_from_demi:
                openmp_runtimes.add(target)
        elif is_from_demi != is_to_demi and not SHARED_BY_ALL.match(Path(target).name):
            assert Path(target).name.startswith(("python", "libpython")), (source, target, symbol)
            assert not symbol.startswith("_Z"), (source, target, symbol)
    assert len(openmp_runtimes) <= 1
    return openmp_runtimes


@pytest.mark.parametrize("order", ["demi torch onnxruntime", "onnxruntime torch demi"])
def test_one_process(order, venv, user):
    result, logs = run_watched(user, venv / "bin/python", "train.py", *order.split())
    results = json.loads(result.stdout)
    assert results["losses"] == pytest.approx(user.losses, rel=1e-5)
    assert results["first loss"] == pytest.approx(user.losses[0], rel=1e-5)
    assert "labels" in results["error"]
    assert set().union(*map(check_bindings, logs))


def test_calibration_finds_the_onnxruntime_package(venv, user):
    command = ["optimize", "model.onnx", "-o", "half.onnx", "--calibrate", "samples.npz"]
    _, logs = run_watched(user, venv / "bin/demi", *command, "--report", "report.json")
    onnx.checker.check_model(user.folder / "half.onnx", full_check=True)
    (node,) = json.loads((user.folder / "report.json").read_text())["nodes"]
    assert (node["precision"], node["basis"]) == ("fp16", "observed")
    assert any("capi/libonnxruntime" in source for log in logs for source, _, _ in log)
    for log in logs:
        check_bindings(log)
