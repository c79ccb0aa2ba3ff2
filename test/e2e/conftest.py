"""Fixtures that run the built programs, each test in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[2] / "build"
BIN = Path(os.environ.get("DEMI_BIN", BUILD / "bin")).resolve()
# The folder that holds the Python package.
PACKAGES = (BIN.parent if (BIN.parent / "python").exists() else BUILD) / "python"
sys.path.insert(0, str(PACKAGES))


# Whether models that name no target run on this machine's GPU, in place of the CPU and stand-ins.
ON_GPU = os.environ.get("DEMI_TEST_GPU") == "1"


def with_default_target(arguments):
    arguments = list(map(str, arguments))
    runs_model = arguments[:1] in (["train"], ["run"]) and "".join(arguments[1:2]).endswith(".onnx")
    if ON_GPU and runs_model and not any(text.startswith("--target") for text in arguments):
        arguments.append("--target=cuda")
    return arguments


class Command:
    """One of the programs. Arguments may be paths or numbers; `env` adds variables."""

    def __init__(self, name, folder):
        self.path = BIN / name
        self.folder = folder

    def run(self, *arguments, env=None, **options):
        """Returns the finished process, whatever its status."""
        return subprocess.run(
            [self.path, *with_default_target(arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
            **options,
        )

    def __call__(self, *arguments, **options):
        """Expects success, and returns the finished process."""
        __tracebackhide__ = True
        result = self.run(*arguments, **options)
        assert result.returncode == 0, f"exit status {result.returncode}:\n{result.stderr}"
        return result

    def fails(self, *arguments, says=(), status=1, **options):
        """Expects `status` and a message that holds each text in `says`; returns the message."""
        __tracebackhide__ = True
        result = self.run(*arguments, **options)
        assert result.returncode == status, f"exit status {result.returncode}:\n{result.stderr}"
        if status == 1:
            assert "error: " in result.stderr
        for text in [says] if isinstance(says, str) else says:
            assert text in result.stderr
        return result.stderr


@pytest.fixture(scope="session", autouse=True)
def fixtures_cache(tmp_path_factory):
    """Fixtures that tests share compile into this, and never into the user's cache."""
    os.environ["DEMI_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("DEMI_CACHE_MIB", None)


@pytest.fixture(scope="session", autouse=ON_GPU)
def trainers_on_the_gpu():
    from demi import Trainer

    Trainer.__init__.__kwdefaults__["target"] = "cuda"


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """It lies outside the test's folder, so that only outputs appear there."""
    folder = tmp_path.with_name(f"{tmp_path.name}-cache")
    monkeypatch.setenv("DEMI_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def demi(tmp_path):
    return Command("demi", tmp_path)


@pytest.fixture
def demi_run(tmp_path):
    return Command("demi-run", tmp_path)


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Another interpreter like this one, which can import demi."""
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES), prepend=os.pathsep)
    return Command(sys.executable, tmp_path)


@pytest.fixture(scope="session")
def cuda(tmp_path_factory):
    from cuda_programs import Cuda, RealGpu

    return (RealGpu if ON_GPU else Cuda)(Command("demi", tmp_path_factory.mktemp("cuda")))
