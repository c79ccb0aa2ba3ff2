"""Training runs whose collectives go through NCCL, against the answers that one CPU gave."""

import shutil
from functools import partial
from pathlib import Path

from children import Command
from correctness import Checks
from host import BUNDLE, Host


def count_gpus(host: Host) -> int:
    if host.is_rehearsal:
        return 2
    listing = host.children.run(["nvidia-smi", "--list-gpus"], {}, 20)
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def check_nccl(checks: Checks) -> None:
    """One at a time, since a collective that waits for its peer keeps a GPU busy."""
    findings, runs = checks.findings, checks.runs
    if not runs:
        findings.remarks.append("NCCL did not run: none of its programs is there and matches")
        return
    # One rank takes any other program's step whole, with no collectives.
    for run in (run for run in runs if "sharded" in run.stem):
        check = partial(checks.check_training, run, [], {"DEMI_CUDA_NCCL": "1"})
        findings.attempt("nccl", f"{run.stem}, 1 rank", check)

    mpirun = shutil.which("mpirun")
    if not mpirun or count_gpus(checks.host) < 2:
        findings.remarks.append("NCCL ran on one rank only: two need two GPUs, and Open MPI")
        return
    launcher: Command = [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    launcher = [*launcher, "--mca", "pml", "ob1", "-n", "2"]
    environment = {"DEMI_RANK_TIMEOUT": "60", "NCCL_DEBUG": "WARN", "DEMI_STAND_IN_DEVICES": "2"}
    for run in runs:
        check = partial(checks.check_training, run, launcher, environment)
        findings.attempt("nccl", f"{run.stem}, 2 ranks", check)


def find_rank_runs() -> list[Path]:
    return sorted((BUNDLE / "ranks").glob("*.json"))
