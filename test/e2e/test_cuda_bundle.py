"""A rehearsal of `tools/dev gpu-check` through the stand-ins. No GPU takes part."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import nullcontext
from pathlib import Path

import pytest
from children import Children, Failure
from conftest import BIN
from correctness import Checks
from host import Host
from ranks import MPIRUN
from safetensors.numpy import load_file, save_file
from speed import compare_first_steps

TOOLS = Path(__file__).parents[2] / "tools" / "gpu-check"
KERNELS = ["case-gather-backward", "mid-attention-dropout-bf16", "mid-softmax-515x128-fp16"]
PROGRAMS = [*(f"kernels/{name}" for name in KERNELS), "training/overflow", "models/gpt2"]
PROGRAMS += ["ranks/overflow-fp16-sharded"]


@pytest.fixture(scope="module")
def tarball(cuda, tmp_path_factory):
    cuda.need("stand-ins")
    folder = tmp_path_factory.mktemp("bundle")
    flags = ["--rehearsal", "--only", "|".join(PROGRAMS), "--build", BIN.parent]
    flags += ["--out", folder / "gpu-check", "--cache", folder / "cache"]
    subprocess.run([sys.executable, TOOLS / "bundle.py", *flags], check=True, timeout=600)
    return folder / "gpu-check.tar.gz"


@pytest.fixture
def bundle(tarball, tmp_path):
    shutil.unpack_archive(tarball, tmp_path, filter="data")
    return tmp_path / "gpu-check"


def rehearse(cuda, bundle, *flags, demi_run=BIN / "demi-run"):
    """The finished script, and its figures."""
    out = bundle.parent / "results"
    command = [sys.executable, bundle / "check.py", "--stand-ins", cuda.need("stand-ins")]
    command += ["--demi-run", demi_run, "--out", out, *flags]
    env = os.environ | {"PATH": f"{Path(MPIRUN).parent}:{os.environ['PATH']}"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert not result.stderr
    assert "REHEARSAL" in result.stdout and "REHEARSAL" in (out / "summary.txt").read_text()
    return result, json.loads((out / "figures.json").read_text())


def verdicts(figures, *stages):
    return {c["name"]: c["passed"] for c in figures["checks"] if c["stage"] in stages}


def test_every_stage_passes(cuda, bundle):
    result, figures = rehearse(cuda, bundle, "--models=gpt2", "--steps=3", "--match=-")
    assert result.returncode == 0, result.stdout
    names = [*KERNELS, "overflow-fp16", "gpt2"]
    assert verdicts(figures, "kernels", "training", "demi") == dict.fromkeys(names, True)
    ranks = [f"overflow-fp16-sharded, {count}" for count in ("1 rank", "2 ranks")]
    assert verdicts(figures, "nccl") == dict.fromkeys(ranks, True)
    assert figures["rehearsal"]
    sides = figures["speeds"]["gpt2"]
    assert {side: len(sides[side]["step_ms"]) for side in sides} == dict.fromkeys(
        ["demi", "eager", "compiled"], 3
    )
    assert sides["demi"]["peak_bytes"] > 0
    assert "matmul" in (bundle.parent / "results/profile.txt").read_text()


def test_a_fault_fails_its_own_check_and_no_other(cuda, bundle, tmp_path):
    kernels = tmp_path / "kernels"
    shutil.unpack_archive(bundle / "kernels.tar.gz", kernels, filter="data")
    (kernels / f"{KERNELS[0]}.demi").write_bytes(b"damaged")
    answers = load_file(kernels / f"{KERNELS[2]}.safetensors")
    answers["result 1"][7, 3] += 0.1 * abs(answers["result 1"]).max()
    save_file(answers, kernels / f"{KERNELS[2]}.safetensors")
    with tarfile.open(bundle / "kernels.tar.gz", "w:gz") as archive:
        archive.add(kernels, ".")
    run = bundle / "training/overflow-fp16.json"
    facts = json.loads(run.read_text())
    facts["log"][9]["loss"] *= 1.01
    run.write_text(json.dumps(facts))

    result, figures = rehearse(cuda, bundle, "--only=checks", "--match=-")
    assert result.returncode == 1
    expected = dict(zip([*KERNELS, "overflow-fp16"], [False, True, False, False], strict=True))
    assert verdicts(figures, "kernels", "training") == expected
    for text in "not a demi program", "result 1: 1 of 4120 differ, first [7/515,3/8]", "step 10":
        assert text in result.stdout


def test_a_program_that_hangs_is_stopped(cuda, bundle, tmp_path):
    for name in "demi-run", "check-kernels", "demi-check-cudnn":
        (tmp_path / name).write_text("#!/bin/sh\nsleep 3000\n")
        (tmp_path / name).chmod(0o755)
    flags = ["--only=checks", "--time-limit=2"]
    result, figures = rehearse(cuda, bundle, *flags, demi_run=tmp_path / "demi-run")
    assert result.returncode == 1 and " time" in result.stdout
    names = [*KERNELS, "overflow-fp16", "graphs"]
    assert verdicts(figures, "kernels", "training", "cudnn") == dict.fromkeys(names, False)


def test_its_source_configures_with_no_conda(cuda, bundle, tmp_path):
    """CI builds the runtime twice already, so this stops short of compiling it."""
    script = (
        "import children, host, pathlib, sys; work = pathlib.Path(sys.argv[1]);"
        "host.Host(children.Children(work / 'log', 1e99), work, work, {}, True).configure()"
    )
    for tool in "cmake", "ninja":
        if found := shutil.which(tool):
            (tmp_path / tool).symlink_to(found)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "CUDA_HOME": cuda.need("ptxas").parents[1]}
    env |= {} if shutil.which("g++", path=os.defpath) else {"CXX": shutil.which("clang++")}
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=bundle, env=env, check=True)
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    for library in "FLATBUFFERS", "XXHASH", "CUDNN_FRONTEND":
        assert any(
            line.startswith(f"DEMI_{library}_INCLUDE_DIR") and "third-party" in line
            for line in cache.splitlines()
        )


def test_a_fast_wrong_program_would_not_pass():
    def steps(loss, fall, norm):
        return [{"loss": loss - fall * step, "grad_norm": norm} for step in range(5)]

    runs = [steps(10.9 + noise, 0.4, 8 + noise) for noise in (0, 0.01, -0.01, 0.02)]
    compare_first_steps(steps(10.91, 0.4, 8.1), runs)
    with pytest.raises(Failure, match="step 2: loss"):
        compare_first_steps(steps(10.9, 0, 8), runs)
    with pytest.raises(Failure, match="step 1: grad_norm"):
        compare_first_steps(steps(10.9, 0.4, 7), runs)


@pytest.mark.parametrize(
    ("reports", "complaint"),
    [
        (["ERROR SUMMARY: 0 errors"], None),
        (["RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"], None),
        (["Invalid __global__ write of size 4 bytes", "ERROR SUMMARY: 1 error"], "Invalid"),
        (["RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"], "1 hazard"),
        ([], "no summary"),
    ],
)
def test_only_a_clean_summary_passes_the_sanitizer(tmp_path, monkeypatch, reports, complaint):
    """compute-sanitizer's status is 0 whatever it finds, so its words decide."""
    lines = [f"echo '========= {line}'" for line in ["COMPUTE-SANITIZER", *reports]]
    (tmp_path / "compute-sanitizer").write_text("\n".join(["#!/bin/sh", *lines]))
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    host = Host(Children(tmp_path / "log", time.monotonic() + 60), tmp_path, tmp_path, {}, True)
    with pytest.raises(Failure, match=complaint) if complaint else nullcontext():
        assert Checks(host, None, [], []).sanitize("memcheck", ["program"]) == reports[-1]
