#!/usr/bin/env python3
"""Checks demi's CUDA back end on this machine's GPU, and times it beside PyTorch.

It needs CUDA 13, cuDNN 9, NCCL, CMake and g++; the timings also need PyTorch, torchvision,
Transformers and safetensors. The status is 0 if every check passed and every speed met its target.
"""

import argparse
import fcntl
import os
import re
import signal
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from children import Children, Failure
from correctness import Checks, find_runs
from findings import Findings
from host import BUNDLE, Host, library_environment, stand_in_environment
from nccl import check_nccl, find_rank_runs
from speed import Comparison

STAGES = {
    "build": "build the runtime, which the other stages of demi's do anyway",
    "checks": "kernels and training runs, against a CPU's answers",
    "sanitizer": "some of those under memcheck and racecheck",
    "nccl": "training runs through NCCL, on one rank and, given two GPUs and mpirun, on two",
    "pytorch": "time PyTorch, eager and compiled",
    "demi": "time demi, and compare its first steps with PyTorch's",
    "profile": "write the time of each launch to profile.txt",
}
MODELS = ["bert", "gpt2", "resnet50"]
# What is kept back for each timing, when the stages before it take long.
RESERVED_SECONDS = {"pytorch": 8, "demi": 35}


def names_among(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is not in {', '.join(choices)}")
        return text.split(",")

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {name:<11}{text}" for name, text in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", type=names_among(STAGES), default=list(STAGES), metavar="STAGE,...")
    add("--models", type=names_among(MODELS), default=MODELS, metavar="NAME,...", help="to time")
    add("--precision", choices=["bf16", "fp16"], default="bf16", help="of the timed models")
    add("--steps", type=int, default=40, help="timed steps, after a warm-up")
    add("--match", type=re.compile, default="", metavar="REGEX", help="check only these programs")
    add("--time-limit", type=float, default=560, metavar="SECONDS", help="for the whole run")
    add("--out", type=Path, default="results", metavar="DIR", help="default: results")
    add("--work", type=Path, metavar="DIR", help="keep the build and the weights there")
    add("--demi-run", type=Path, metavar="PATH", help="use it and the checkers beside it")
    add("--stand-ins", type=Path, metavar="DIR", help="rehearse with these libraries and no GPU")
    options = parser.parse_args()
    if (BUNDLE / "REHEARSAL").exists() != bool(options.stand_ins):
        parser.error("--stand-ins and a bundle that was made with --rehearsal go together")
    if options.demi_run and not options.demi_run.is_file():
        parser.error(f"there is no {options.demi_run}")
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    return options


def unpack_kernels(work: Path) -> list[Path]:
    with tarfile.open(BUNDLE / "kernels.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work / "kernels")
        # Going by the answers, a program that did not compile fails here too.
        answers = [name for name in archive.getnames() if name.endswith(".safetensors")]
    return sorted((work / "kernels" / name).with_suffix(".demi") for name in answers)


@contextmanager
def lock_gpu(host: Host) -> Iterator[None]:
    """PyTorch takes this lock while cuDNN times its kernels."""
    with (host.work / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run_checks(options: argparse.Namespace, host: Host, findings: Findings) -> None:
    kernels, runs = (
        [path for path in paths if options.match.search(path.stem)]
        for paths in (unpack_kernels(host.work), find_runs())
    )
    checks_cudnn = "checks" in options.only and options.match.search("cudnn")
    if not (kernels or runs or checks_cudnn):
        raise Failure(f"no program matches {options.match.pattern!r}")
    checks = Checks(host, findings, kernels, runs)
    processes = min(10, len(os.sched_getaffinity(0)))
    jobs = checks.check_jobs((processes + 1) // 2) if "checks" in options.only else []
    if checks_cudnn:
        jobs.insert(0, partial(findings.attempt, "cudnn", "graphs", checks.check_cudnn))
    if "sanitizer" in options.only and host.is_rehearsal:
        findings.remarks.append("compute-sanitizer did not run, since it needs a GPU")
    elif "sanitizer" in options.only:
        jobs += checks.sanitizer_jobs()
    with lock_gpu(host), ThreadPoolExecutor(processes) as pool:
        try:
            for job in [pool.submit(job) for job in jobs]:
                job.result()
        except KeyboardInterrupt:
            host.children.end_all()
            raise


def run_stages(options: argparse.Namespace, host: Host, findings: Findings) -> None:
    stages = set(options.only)

    def announce(text: str) -> None:
        print(f"[{time.monotonic() - findings.began:3.0f} s] {text}", flush=True)

    def describe_gpu() -> str:
        findings.machine = "No GPU was found"
        findings.machine = f"{host.describe_gpu()}; timed in {options.precision}"
        return ""

    if not host.is_rehearsal and stages != {"build"}:
        findings.attempt("set-up", "nvidia-smi", describe_gpu)
    elif not host.is_rehearsal:
        findings.machine = "Nothing ran on a GPU"

    # Everything that is not timed runs at once.
    deadline = host.children.deadline
    reserve = len(options.models) * sum(RESERVED_SECONDS.get(stage, 0) for stage in stages)
    host.children.deadline -= min(reserve, options.time_limit / 3)
    comparisons = [
        Comparison(host, findings, model, options.precision, options.steps)
        for model in options.models
    ]
    needs_weights = bool(stages & {"demi", "profile"})
    for comparison in comparisons:
        has_program = comparison.file(".demi").exists()
        if "pytorch" in stages:
            comparison.start("compiled", False)
            comparison.start("eager", needs_weights and has_program)
        elif needs_weights and has_program:
            comparison.start("none", True)
        if needs_weights and not has_program:
            findings.add("demi", comparison.file("").name, False, "the bundle has no such program")

    if not options.demi_run and stages != {"pytorch"}:
        announce("Building the runtime")
        host.demi_run.unlink(missing_ok=True)
        findings.attempt("set-up", "build", host.build)
    has_runtime = host.demi_run.exists()
    if has_runtime and stages & {"checks", "sanitizer"}:
        announce("Checking")
        try:
            run_checks(options, host, findings)
        except (Failure, OSError) as failure:
            findings.add("set-up", "checks", False, str(failure))
    if has_runtime and "nccl" in stages:
        announce("Checking NCCL")
        runs = [run for run in find_rank_runs() if options.match.search(run.stem)]
        with lock_gpu(host):
            check_nccl(Checks(host, findings, [], runs))
    for comparison in comparisons:
        for mode in list(comparison.workers):
            announce(f"Waiting for PyTorch: {comparison.model}, {mode}")
            ready = partial(comparison.await_readiness, mode)
            findings.attempt("set-up", f"PyTorch for {comparison.model}, {mode}", ready)

    # The machine is quiet from here on. PyTorch goes first, which frees its memory.
    host.children.deadline = deadline
    for comparison in comparisons:
        for mode in list(comparison.workers):
            name = f"{comparison.model}, {mode}"
            announce(f"Timing PyTorch: {name}")
            findings.attempt("pytorch", name, partial(comparison.time_pytorch, mode))
    for stage, action in ("demi", Comparison.time_demi), ("profile", Comparison.profile):
        for comparison in comparisons:
            if stage in stages and has_runtime and comparison.file(".demi").exists():
                announce(f"Stage {stage}: {comparison.model}")
                findings.attempt(stage, comparison.model, partial(action, comparison))


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "profile.txt").unlink(missing_ok=True)
    children = Children(options.out / "log.txt", time.monotonic() + options.time_limit)
    findings = Findings(options.out, children.write, bool(options.stand_ins))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        work = (options.work or Path(folder)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        demi_run = (options.demi_run or work / "build/bin/demi-run").resolve()
        environment = library_environment()
        if options.stand_ins:
            environment = stand_in_environment(options.stand_ins.resolve(), BUNDLE / "dumps")
        children.write(f"demi's environment: {environment}")
        host = Host(children, work, demi_run, environment, findings.is_rehearsal)
        try:
            run_stages(options, host, findings)
        except (Failure, KeyboardInterrupt) as reason:
            findings.add("set-up", "the run", False, str(reason) or "it was interrupted")
        finally:
            children.end_all()
            findings.save()
            print(findings.summary(), flush=True)
    return 1 if findings.failures() or findings.missed_targets() else 0


if __name__ == "__main__":
    sys.exit(main())
