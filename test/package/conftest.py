"""The packages in dist/, tried as a user would try them: where the build is out of reach."""

import json
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".env/build"
REFERENCE = ROOT / ".env/reference"
STEPS, RATE = 5, 0.5

UNSHARE = ["unshare", "--map-root-user", "--mount"]
HIDE = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'


@cache
def can_hide():
    trial = [*UNSHARE, "sh", "-c", HIDE, "hide", ROOT / "test", "--", "true"]
    if shutil.which("unshare") and subprocess.run(trial, capture_output=True).returncode == 0:
        return True
    warnings.warn(
        "with no mount namespace, only the lists of loaded files are checked", stacklevel=1
    )
    return False


@dataclass
class User:
    """Has a bare environment, and a folder with `model.onnx` and `data.npz`."""

    folder: Path
    losses: list[float]

    def run(self, *command, hidden=(ROOT / "build", TOOLCHAIN, REFERENCE), status=0, **variables):
        __tracebackhide__ = True
        if can_hide():
            command = [*UNSHARE, "sh", "-c", HIDE, "hide", *hidden, "--", *command]
        bare = {"PATH": "/usr/bin:/bin", "HOME": self.folder, "OMP_WAIT_POLICY": "passive"}
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env={name: str(value) for name, value in (bare | variables).items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def logged_losses(self):
        log = self.folder / "log.jsonl"
        losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
        log.unlink()
        return losses


@pytest.fixture
def user(tmp_path):
    """The model is linear, so that NumPy can say what each step's loss must be."""
    random = np.random.default_rng(0)
    x, labels, weight = (random.normal(size=(128, 128)).astype(np.float32) for _ in range(3))
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        linear (float[batch, 128] x) => (float[batch, 128] y) { y = MatMul(x, weight) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, tmp_path / "model.onnx")
    np.savez_compressed(tmp_path / "data.npz", x=x, labels=labels)
    np.savez(tmp_path / "samples.npz", x=x)
    shutil.copy(Path(__file__).with_name("train.py"), tmp_path)

    losses = []
    for _ in range(STEPS):
        error = x @ weight - labels
        losses.append(float(np.mean(error**2)))
        weight = weight - RATE * 2 * x.T @ error / error.size
    return User(tmp_path, losses)


@pytest.fixture
def training():
    """The arguments that should give `user.losses`, in log.jsonl."""
    flags = f"--data data.npz --batch-size 128 --steps {STEPS} --lr {RATE} --log log.jsonl"
    return flags.split()


def find_package(pattern):
    packages = list((ROOT / "dist").glob(pattern))
    assert len(packages) == 1, "run tools/dev package"
    return packages[0]


@pytest.fixture(scope="session")
def wheel():
    return find_package("demi-*.whl")


@pytest.fixture(scope="session")
def tarball():
    return find_package("demi-*.tar.gz")


@pytest.fixture(scope="session")
def install(wheel, tmp_path_factory):
    """Makes a virtual environment with the wheel in it, and returns its folder."""

    def make(python, inherits=False):
        folder = tmp_path_factory.mktemp("venv")
        options = ["--system-site-packages"] if inherits else []
        subprocess.run([python, "-m", "venv", "--without-pip", *options, folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
        # The inherited packages may have a demi of the same version.
        options = ["--ignore-installed", "--no-deps"] if inherits else []
        subprocess.run([*pip, "--quiet", "--no-compile", *options, wheel], check=True)
        return folder

    return make
