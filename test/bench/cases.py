"""A workload at one size: its files, its programs, and the sides that train it."""

import hashlib
import inspect
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import architectures
import pytorch_step
import workloads
from machine import describe_processor, is_native, run, run_for_peak_mib
from traces import Trace, read_trace
from turns import Schedule, Turn

PROFILED_STEPS = 5
# OpenMP's threads spin for 0.2 s after their last task, which the next side would pay for.
SETTLING_SECONDS = 0.25


@dataclass(frozen=True)
class Setup:
    """What the command line has asked for."""

    demi: Path
    # It holds the results, and whatever saves a later run time.
    folder: Path
    # It holds the programs, and goes with the run.
    scratch: Path
    models: Sequence[str]
    sizes: dict[str, int]
    precision: str | None
    modes: Sequence[str]
    threads: int
    schedule: Schedule

    @cached_property
    def kept(self) -> Path:
        """A folder that lasts until PyTorch's side changes: its source, libraries or processor."""
        sources = map(inspect.getsource, (architectures, pytorch_step, workloads))
        versions = map(version, ("torch", "torchvision", "transformers"))
        recipe = "".join([*sources, *versions, describe_processor()])
        folder = self.folder / f"kept-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
        for stale in set(self.folder.glob("kept-" + 12 * "[0-9a-f]")) - {folder}:
            shutil.rmtree(stale)
        folder.mkdir(exist_ok=True)
        return folder

    def cases(self, among: Sequence[str] = tuple(workloads.WORKLOADS)) -> list["Case"]:
        return [Case(self, name, {}).resize(self.sizes) for name in self.models if name in among]

    def find_obstacle(self, needs_native_bf16: bool = False) -> str | None:
        """Why this run cannot judge a target."""
        if needs_native_bf16 and not is_native("bf16"):
            return "no native BF16"
        return "other sizes" if self.sizes else None

    def find_obstacle_for_pytorch(self, needs_native_bf16: bool = False) -> str | None:
        if obstacle := self.find_obstacle(needs_native_bf16):
            return obstacle
        if self.precision == "fp32":
            return "FP32"
        return None if len(self.modes) > 1 else f"only PyTorch's {self.modes[0]} mode"


@dataclass(frozen=True)
class Case:
    setup: Setup
    name: str
    # Those that differ from the workload's own.
    sizes: dict[str, int]

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{key}={size}" for key, size in self.sizes.items())])

    @property
    def all_sizes(self) -> dict[str, int]:
        return workloads.list_sizes(self.name) | self.sizes

    def resize(self, sizes: dict[str, int]) -> "Case":
        """Sizes that the workload does not have are left out."""
        known = {key: size for key, size in sizes.items() if key in self.all_sizes}
        return replace(self, sizes=self.sizes | known)

    @cached_property
    def workload(self) -> workloads.Workload:
        return workloads.load(self.name, **self.sizes)

    def keep(self, suffix: str) -> Path:
        """The place for a file of this case that later runs may use."""
        return self.setup.kept / (str(self).replace(" ", ",") + suffix)

    def export(self, training: bool = True) -> tuple[Path, Path]:
        """The model and its data."""
        use = "" if training else ",eval"
        model, data = self.keep(f"{use}.onnx"), self.keep(f"{use}.npz")
        if not model.exists():
            partial = model.with_suffix(".partial")
            # Loading it again seeds the weights as PyTorch's side does.
            workloads.export(workloads.load(self.name, **self.sizes), partial, data, training)
            partial.rename(model)
        return model, data

    def compile(self, precision: str, *flags: str, training: bool = True) -> "Program":
        model, data = self.export(training)
        path = self.setup.scratch / f"{','.join([model.stem, precision, *flags])}.demi"
        step = self.workload.compile_flags(training)
        start = time.perf_counter()
        run(
            [
                self.setup.demi,
                "compile",
                model,
                "-o",
                path,
                "--precision",
                precision,
                *step,
                *flags,
            ],
            {},
        )
        return Program(self, path, data, time.perf_counter() - start)

    @contextmanager
    def start_pytorch(
        self, mode: str, precision: str, malloc: dict[str, str]
    ) -> Iterator["PyTorch"]:
        command: list[str | Path] = [sys.executable, pytorch_step.__file__]
        command += [self.name, f"--sizes={json.dumps(self.sizes)}", f"--mode={mode}"]
        command += [f"--precision={precision}", f"--threads={self.setup.threads}"]
        environment = os.environ | malloc
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(self.setup.folder / "inductor")
        # Without it, conda's PyTorch finds no vector math and silently compiles scalar code.
        if (sleef := Path(sys.prefix, "lib/libsleef.so.3")).exists():
            environment["LD_PRELOAD"] = str(sleef)
        # Inductor's own choice is g++, and not the compiler that builds demi.
        if shutil.which("g++"):
            environment.pop("CXX", None)
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, text=True
        ) as worker:
            yield PyTorch(worker)


@dataclass(frozen=True)
class Program:
    """Each turn is a fresh process of `demi-run`."""

    case: Case
    path: Path
    data: Path
    compile_seconds: float

    def command(self, verb: str) -> list[str | Path]:
        setup = self.case.setup
        runner = setup.demi.with_name("demi-run")
        return [runner, verb, self.path, "--data", self.data, f"--threads={setup.threads}"]

    def train(self, steps: int, *flags: str) -> Turn:
        log = self.path.with_suffix(".jsonl")
        log.unlink(missing_ok=True)
        loop = [*self.case.workload.settings, "--no-shuffle", f"--steps={steps}", f"--log={log}"]
        peak_mib = run_for_peak_mib([*self.command("train"), *loop, *flags])
        rows = [json.loads(line) for line in log.read_text().splitlines()]
        if any(row["skipped"] for row in rows):
            sys.exit(f"error: demi skipped a step of {self.case}, so its time would not count")
        return Turn([row["step_ms"] for row in rows], rows[0]["loss"], peak_mib)

    def profile(self) -> Trace:
        """This is a run of its own, since profiling takes time and memory."""
        path = self.path.with_suffix(".json")
        self.train(PROFILED_STEPS, f"--profile={path}")
        return read_trace(path)


class PyTorch:
    """One process takes all turns, so that it compiles once. It sleeps between them."""

    def __init__(self, worker: subprocess.Popen[str]) -> None:
        self.worker = worker
        # The first step compiles, and makes the optimizer's state.
        first = self.ask("1")
        self.first_loss: float = first["rows"][0]["loss"]
        self.imports_mib: float = first["imports_mib"]
        self.has_generated_code: bool = first["has_generated_code"]

    def ask(self, request: str) -> Any:
        assert self.worker.stdin and self.worker.stdout
        print(request, file=self.worker.stdin, flush=True)
        answer = self.worker.stdout.readline()
        if not answer:
            sys.exit(f"error: PyTorch's side ended with status {self.worker.wait()}")
        time.sleep(SETTLING_SECONDS)
        return json.loads(answer)

    def train(self, steps: int) -> Turn:
        answer = self.ask(str(steps))
        if not all(math.isfinite(row["loss"]) for row in answer["rows"]):
            sys.exit("error: PyTorch's loss is not finite, so its time would not count")
        return Turn([row["step_ms"] for row in answer["rows"]], self.first_loss, answer["peak_mib"])

    def time_outside_products(self) -> float:
        return float(self.ask("profile")["outside_ms"])
