"""The time of a training step in demi and in PyTorch, and whether both computed the same thing."""

import json
import math
import re
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from children import Child, Failure
from correctness import Log, read_log
from findings import Findings
from host import BUNDLE, Host

WARM_UP_STEPS = 10
PROFILED_STEPS = 5
# Beyond the spread of PyTorch's own runs, as shares of the value.
ALLOWANCES = {"loss": 0.005, "grad_norm": 0.03}
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def compare_first_steps(log: Log, runs: list[Log]) -> str:
    """Dropout draws other masks on each side, so demi has to be as near as PyTorch is to itself."""
    details = []
    for key, allowance in ALLOWANCES.items():
        steps = [[row[key] for row in rows] for rows in zip(*runs, strict=True)]
        if not all(math.isfinite(value) for values in steps for value in values):
            raise Failure(f"PyTorch's own {key} is not finite")
        means = [statistics.mean(values) for values in steps]
        spreads = [(max(x) - min(x)) / mean for x, mean in zip(steps, means, strict=True)]
        errors = []
        for index, mean in enumerate(means):
            value = log[index][key]
            # A few runs may agree at one step by chance.
            bound = allowance + 3 * max(spreads[: index + 2])
            if value is None or abs(value - mean) > bound * mean:
                raise Failure(
                    f"step {index + 1}: {key} is {value}, in PyTorch {mean:.5g} ± {bound:.1%}"
                )
            errors.append((abs(value - mean) / mean, bound))
        details.append("{} within {:.2%} (bound {:.2%})".format(key, *max(errors)))
    return ", ".join(details)


def results_in(output: str) -> list[dict[str, Any]]:
    return [json.loads(text) for text in re.findall(r"^result (\{.*\})\n", output, re.MULTILINE)]


@dataclass
class Comparison:
    """One model. Its PyTorch processes get ready at once, and then wait for their turns."""

    host: Host
    findings: Findings
    model: str
    precision: str
    steps: int
    workers: dict[str, Child] = field(default_factory=dict)
    # PyTorch's first steps from the weights that demi gets.
    runs: list[Log] = field(default_factory=list)
    log: Log = field(default_factory=list)

    def file(self, ending: str) -> Path:
        return BUNDLE / "models" / f"{self.model}-{self.precision}{ending}"

    def start(self, mode: str, makes_weights: bool) -> None:
        command: list[str | Path] = [sys.executable, BUNDLE / "pytorch_side.py", self.model, mode]
        command += ["--precision", self.precision, "--folder", self.host.work]
        command += ["--warm-up", str(WARM_UP_STEPS), "--steps", str(self.steps)]
        command += ["--weights", self.file(".weights.txt")] if makes_weights else []
        command += ["--rehearsal"] if self.host.is_rehearsal else []
        # Each compilation would otherwise start a process for every core.
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "6", "HF_HUB_OFFLINE": "1"}
        self.workers[mode] = Child(self.host.children, command, environment)

    def await_result(self, mode: str, index: int, seconds: float) -> dict[str, Any]:
        worker = self.workers[mode]
        if worker.wait(seconds, until=lambda output: len(results_in(output)) > index):
            return results_in(worker.output())[index]
        self.workers.pop(mode).end()
        raise worker.failure()

    def await_readiness(self, mode: str) -> str:
        self.runs += self.await_result(mode, 0, math.inf)["runs"]
        if mode == "none":
            self.finish(mode)
        return ""

    def finish(self, mode: str) -> None:
        self.workers[mode].wait(10)
        self.workers.pop(mode).end()

    def time_pytorch(self, mode: str) -> str:
        self.workers[mode].tell("go")
        result = self.await_result(mode, 1, 60)
        self.finish(mode)
        self.findings.add_speed(self.model, mode, **result)
        if not math.isfinite(result["last_loss"]):
            raise Failure("PyTorch's loss is not finite")
        if result["cuda_graphs_skipped"] or result["graph_breaks"]:
            raise Failure("torch.compile did not make the whole model one CUDA graph")
        return f"PyTorch {result['version']}"

    def train(self, steps: int, environment: dict[str, str]) -> tuple[str, Log]:
        stem, log = self.host.work / self.model, self.host.work / "steps.jsonl"
        if not Path(f"{stem}.data").exists():
            raise Failure("PyTorch made no weights and no data")
        log.unlink(missing_ok=True)
        command: list[str | Path] = [self.host.demi_run, "train", self.file(".demi")]
        command += ["--weights", f"{stem}.weights", "--data", f"{stem}.data", "--no-shuffle"]
        command += ["--steps", str(steps), "--log", log]
        command += json.loads(self.file(".json").read_text())["train"]
        output = self.host.children.run(command, self.host.environment | environment, 150)
        return output, read_log(log)

    def time_demi(self) -> str:
        output, self.log = self.train(WARM_UP_STEPS + self.steps, {})
        memory = re.search(rf"([\d.]+) ({'|'.join(UNITS)}) of its memory", output)
        self.findings.add_speed(
            self.model,
            "demi",
            [row["step_ms"] for row in self.log[WARM_UP_STEPS:]],
            peak_bytes=float(memory[1]) * UNITS[memory[2]] if memory else None,
            last_loss=self.log[-1]["loss"],
            first_steps=self.log[:WARM_UP_STEPS],
            first_steps_in_pytorch=self.runs,
        )
        # FP16's scale overflows now and then by design.
        skipped = sum(row["skipped"] for row in self.log)
        if skipped > (len(self.log) // 5 if self.precision == "fp16" else 0):
            raise Failure(f"it skipped {skipped} of {len(self.log)} steps")
        if not self.runs:
            raise Failure("PyTorch gave no first steps to compare with")
        details = compare_first_steps(self.log, self.runs)
        self.findings.remarks.append(f"{self.model} follows PyTorch: {details}")
        return details

    def profile(self) -> str:
        output, _ = self.train(PROFILED_STEPS, {"DEMI_PROFILE": "1"})
        with (self.findings.folder / "profile.txt").open("a") as tables:
            print(f"==== {self.model}\n{output}", file=tables)
        return ""
