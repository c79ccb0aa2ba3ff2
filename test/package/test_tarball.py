"""The tarball, unpacked anywhere, with the machine's own C compiler."""

import re
import shutil
import subprocess
import tarfile

import pytest
from conftest import ROOT, TOOLCHAIN


@pytest.fixture(scope="module")
def prefix(tarball, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    with tarfile.open(tarball) as archive:
        archive.extractall(folder, filter="data")
    (unpacked,) = folder.iterdir()
    return unpacked.rename(folder / "moved here")


def test_programs(prefix, user, training):
    step = ["model.onnx", "--loss", "mse", "--optimizer", "sgd", "--precision", "fp32"]
    (user.folder / "link").symlink_to(prefix / "bin/demi")
    user.run("./link", "compile", *step, "--dim", "batch=128", "-o", "model.demi")
    user.run(prefix / "bin/demi-run", "train", "model.demi", *training)
    assert user.logged_losses() == pytest.approx(user.losses, rel=1e-5)
    assert "Apache" in (prefix / "share/doc/demi/third-party/onednn.txt").read_text()


def test_c_example(prefix, user):
    shutil.copytree(ROOT / "examples/c", user.folder / "example")
    # Any CMake will do, and the machine may have none.
    cmake = [TOOLCHAIN / "bin/cmake"]
    ninja = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={TOOLCHAIN / 'bin/ninja'}"]
    visible = {"hidden": [ROOT / "build"]}
    user.run(
        *cmake, "-S", "example", "-B", "out", *ninja, f"-DCMAKE_PREFIX_PATH={prefix}", **visible
    )
    user.run(*cmake, "--build", "out", **visible)

    output = user.run("out/train", ROOT / "test/e2e/released/linear.demi", 50).stdout
    losses = [float(loss) for loss in re.findall(r"^step \d+ loss (\S+)", output, re.MULTILINE)]
    assert losses[-1] < losses[0]


def test_library_exports_only_the_c_api(prefix):
    command = [TOOLCHAIN / "bin/nm", "--dynamic", "--defined-only", "--just-symbols"]
    exported = subprocess.check_output([*command, prefix / "lib/libdemi.so"], text=True).split()
    header = (prefix / "include/demi/demi.h").read_text()
    assert set(exported) == set(re.findall(r"\b(demi_\w+)\(", header))
