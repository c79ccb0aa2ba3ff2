"""The wheel, in virtual environments that have nothing but it and NumPy."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import onnx
import pytest
from conftest import REFERENCE, ROOT, TOOLCHAIN


@pytest.fixture(scope="module")
def plain(install):
    """It has the machine's own Python, if that is new enough."""
    python = shutil.which("python3")
    suits = "import sys, venv; assert sys.version_info >= (3, 10) and '.env' not in sys.prefix"
    if not python or subprocess.run([python, "-c", suits]).returncode != 0:
        python = ROOT / ".env/python-3.11/bin/python"
    return install(python)


def test_commands(plain, user, training):
    demi = plain / "bin/demi"
    version = (ROOT / "runtime/Version.txt").read_text().strip()
    assert user.run(demi, "--version").stdout.split()[:2] == ["demi", version]

    user.run(demi, "optimize", "model.onnx", "-o", "half.onnx")
    (weight,) = onnx.load(user.folder / "half.onnx").graph.initializer
    assert weight.data_type == onnx.TensorProto.FLOAT16

    step = ["model.onnx", "--loss", "mse", "--optimizer", "sgd"]
    user.run(demi, "train", *step, "--precision", "fp16", *training, "-o", "trained.onnx")
    assert user.logged_losses() == pytest.approx(user.losses, rel=1e-3)

    user.run(demi, "compile", *step, "--precision", "fp32", "--dim", "batch=128", "-o", "cpu.demi")
    user.run(plain / "bin/demi-run", "train", "cpu.demi", *training)
    assert user.logged_losses() == pytest.approx(user.losses, rel=1e-5)

    for_gpu = ["--target", "cuda:sm_90", "--dim", "batch=128", "--dump", "dump", "-o", "gpu.demi"]
    user.run(demi, "compile", *step, *for_gpu)
    assert ".target sm_90" in next(user.folder.glob("dump/*.ptx")).read_text()


def test_ranks_find_the_library_of_their_launcher(plain, user, training):
    launch = [TOOLCHAIN / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    step = ["model.onnx", "--loss", "mse", "--optimizer", "sgd", "--precision", "fp32"]
    user.run(*launch, plain / "bin/demi", "train", *step, *training, hidden=[ROOT / "build"])
    assert '"ranks": 2' in (user.folder / "log.jsonl").read_text()
    assert user.logged_losses() == pytest.approx(user.losses, rel=1e-5)


def test_calibration_names_its_extra(plain, user):
    command = ["optimize", "model.onnx", "-o", "half.onnx", "--calibrate", "samples.npz"]
    assert "demi[calibrate]" in user.run(plain / "bin/demi", *command, status=1).stderr


@pytest.mark.parametrize("version", ["plain", "3.10", "3.11"])
def test_python(version, plain, install, user):
    python = ROOT / f".env/python-{version}/bin/python"
    venv = plain if version == "plain" else install(python)
    results = json.loads(user.run(venv / "bin/python", "train.py", "demi").stdout)
    assert results["losses"] == pytest.approx(user.losses, rel=1e-5)
    assert "labels" in results["error"]

    files = list(map(Path, results["files"]))
    assert any("libdnnl" in file.name and venv in file.parents for file in files)
    for folder in ROOT / "build", TOOLCHAIN, REFERENCE:
        assert not [file for file in files if folder in file.parents]
    assert not [file for file in files if re.search("LLVM|MLIR|protobuf|onnx", file.name)]

    # Those that need PyTorch must at least parse.
    (package,) = venv.glob("lib/*/site-packages/demi")
    user.run(venv / "bin/python", "-m", "compileall", "-q", package)


def test_contents(wheel, plain):
    assert wheel.stat().st_size < 60e6
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"demi/py.typed", "demi/_native.pyi", "demi/_native.abi3.so"} <= names
    assert not [name for name in names if re.search("__pycache__|lib(mpi|cu|LLVM|onnxrun)", name)]

    (package,) = plain.glob("lib/*/site-packages/demi")
    for work, words in {"llvmdev": "LLVM", "onednn": "Apache", "libgomp": "GNU GENERAL"}.items():
        assert words in (package / f"third-party/{work}.txt").read_text().partition("---")[2]

    for binary in [*package.glob("bin/*"), *package.glob("*.so"), *package.glob("lib/*")]:
        path = subprocess.check_output([TOOLCHAIN / "bin/patchelf", "--print-rpath", binary])
        assert all(part.startswith(b"$ORIGIN") for part in path.split(b":")), binary


def test_auditwheel_agrees_with_the_tag(wheel):
    verdict = subprocess.check_output([TOOLCHAIN / "bin/auditwheel", "show", wheel], text=True)
    tag = wheel.stem.split("-")[-1]
    assert f'consistent with the following platform tag: "{tag}"' in " ".join(verdict.split())
