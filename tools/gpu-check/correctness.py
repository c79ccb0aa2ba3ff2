"""Kernels and training runs against the answers that a CPU gave, and under compute-sanitizer."""

import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from children import Child, Command, Failure
from findings import Findings
from host import BUNDLE, Host, find_program

Job = Callable[[], object]
Log = list[dict[str, Any]]

# How far a loss may be from the CPU's as a share of the first, and a gradient's norm from its own.
BOUNDS = {"fp32": (3e-4, 3e-3), "fp16": (3e-3, 2e-2), "bf16": (1.5e-2, 8e-2)}
# The longest that one program may take, with the start of CUDA and of its libraries.
PATIENCE_SECONDS = 60
SANITIZER_SECONDS = 90


def read_log(path: Path) -> Log:
    return [json.loads(line) for line in path.read_text().splitlines()]


def last_eval_loss(output: str) -> float:
    if found := re.findall(r"eval loss ([^\s,;]+)", output):
        return float(found[-1])
    raise Failure("it printed no evaluation")


def compare_logs(log: Log, expected: Log, precision: str) -> str:
    """Raises at the first step that differs. Returns the largest errors."""
    if len(log) != len(expected):
        raise Failure(f"it logged {len(log)} steps, and the CPU {len(expected)}")
    bounds = dict(zip(("loss", "grad_norm"), BOUNDS[precision], strict=True))
    worst = dict.fromkeys(bounds, 0.0)
    for row, wanted in zip(log, expected, strict=True):
        for key in ("loss", "grad_norm", "skipped", "loss_scale"):
            agrees = row[key] == wanted[key]
            if key == "loss_scale":
                # It follows the gradients' norm, and rounds down to a power of two.
                agrees = 0.5 <= row[key] / wanted[key] <= 2
            elif key in bounds and None not in (row[key], wanted[key]):
                size = max(wanted[key], expected[0][key] if key == "loss" else 0)
                worst[key] = max(worst[key], abs(row[key] - wanted[key]) / size)
                agrees = worst[key] <= bounds[key]
            if not agrees:
                raise Failure(f"step {row['step']}: {key} is {row[key]}, on the CPU {wanted[key]}")
    return ", ".join(f"{key} within {error:.1e}" for key, error in worst.items())


@dataclass
class Checks:
    host: Host
    findings: Findings
    kernels: list[Path]
    runs: list[Path]

    def check_kernels(self, programs: list[Path]) -> None:
        """One process takes many programs. After a crash or a hang, another takes the rest."""
        while programs:
            try:
                command: Command = [self.host.check_kernels, *programs]
                child = Child(self.host.children, command, self.host.environment)
            except (Failure, OSError) as failure:
                for program in programs:
                    self.findings.add("kernels", program.stem, False, str(failure))
                return
            while programs:
                name = programs.pop(0).stem
                verdict = re.compile(rf"^(ok|wrong|error) {re.escape(name)}: (.*)\n", re.MULTILINE)
                child.wait(PATIENCE_SECONDS, until=partial(matches, verdict))
                found = verdict.search(child.output())
                if found:
                    self.findings.add("kernels", name, found[1] == "ok", found[2])
                else:
                    child.end()
                    self.findings.add("kernels", name, False, child.fate())
                # An error may have left the device unusable to that process.
                if not found or found[1] == "error":
                    break
            child.wait(10)
            child.end()
            if (
                not programs
                and found
                and found[1] == "ok"
                and child.process.returncode not in (0, 1)
            ):
                self.findings.add("kernels", "the end of a process", False, child.fate())

    def check_cudnn(self) -> str:
        """Convolutions and attentions of many forms, against plain loops."""
        command = [self.host.demi_run.with_name("demi-check-cudnn")]
        child = Child(self.host.children, command, self.host.environment)
        child.wait(3 * PATIENCE_SECONDS)
        lines = child.end().splitlines()
        if failed := [line.removeprefix("FAILED ") for line in lines if line.startswith("FAILED")]:
            raise Failure(f"{len(failed)} cases: {'; '.join(failed)}")
        child.require_success()
        return lines[-1]

    def train_command(self, run: Path) -> list[str | Path]:
        facts = json.loads(run.read_text())
        data = run.with_name(facts["data"])
        program = run.with_suffix(".demi")
        return [self.host.demi_run, "train", program, "--data", data, *facts["flags"]]

    def check_training(
        self, run: Path, launcher: Command = (), switches: dict[str, str] | None = None
    ) -> str:
        facts = json.loads(run.read_text())
        with tempfile.TemporaryDirectory(dir=self.host.work) as folder:
            log = Path(folder, "log.jsonl")
            flags: Command = ["--eval-data", run.with_name(facts["data"]), "--log", log]
            command = [*launcher, *self.train_command(run), *flags]
            environment = self.host.environment | (switches or {})
            output = self.host.children.run(command, environment, 2 * PATIENCE_SECONDS)
            details = compare_logs(read_log(log), facts["log"], facts["precision"])
        loss, wanted = last_eval_loss(output), facts["eval_loss"]
        if not abs(loss - wanted) <= BOUNDS[facts["precision"]][0] * facts["log"][0]["loss"]:
            raise Failure(f"the evaluation's loss is {loss}, on the CPU {wanted}")
        return details

    def sanitize(self, tool: str, command: Command) -> str:
        # The runtime checks the status of each call, and expects some of the libraries' to fail.
        flags = ["--tool", tool, "--report-api-errors", "no", "--print-limit", "10"]
        command = [find_program("compute-sanitizer"), *flags, *command]
        child = Child(self.host.children, command, self.host.environment)
        child.wait(SANITIZER_SECONDS)
        output = child.end()
        reports = re.findall(r"^========= +(\S.*)", output, re.MULTILINE)[1:]
        is_clean = re.compile(r"(ERROR|RACECHECK) SUMMARY: 0 (errors|hazards)").match
        if reports and not is_clean(reports[-1]):
            raise Failure("; ".join(reports[:3]))
        done = len(re.findall(r"^(ok|wrong) ", output, re.MULTILINE))
        if child.was_stopped:
            raise Failure(f"ran out of time after {done} programs, with nothing found")
        child.require_success()
        if not reports:
            raise Failure("compute-sanitizer printed no summary")
        return str(reports[-1])

    def check_jobs(self, processes: int) -> list[Job]:
        shards = [self.kernels[index::processes] for index in range(processes)]
        jobs: list[Job] = [partial(self.check_kernels, shard) for shard in shards]
        for run in self.runs:
            check = partial(self.check_training, run)
            jobs.append(partial(self.findings.attempt, "training", run.stem, check))
        return jobs

    def sanitizer_jobs(self) -> list[Job]:
        """The subset has every schedule once, and a whole step of each kind of network."""
        commands: dict[str, Command] = {}
        kernels = [path for path in self.kernels if re.match(r"mid-.*bf16|random", path.stem)]
        for index, shard in enumerate(filter(None, (kernels[0::2], kernels[1::2]))):
            commands[f"kernels {index + 1}"] = [self.host.check_kernels, "--no-autotune", *shard]
        for run in self.runs:
            if run.stem in ("cnn-fp16", "gpt2-bf16"):
                commands[run.stem] = [*self.train_command(run), "--no-autotune"]
        jobs = [("memcheck", name, command) for name, command in commands.items()]
        # Under racecheck some of the libraries' own kernels fault, which ends the run.
        if bare := [path for path in self.kernels if path.stem.startswith("bare-")]:
            jobs.append(("racecheck", "bare kernels", [self.host.check_kernels, *bare]))
        attempt = partial(self.findings.attempt, "sanitizer")
        return [
            partial(attempt, f"{tool} {name}", partial(self.sanitize, tool, command))
            for tool, name, command in jobs
        ]


def matches(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.search(text) is not None


def find_runs() -> list[Path]:
    return sorted((BUNDLE / "training").glob("*.json"))
