"""Times demi's BF16 training step beside PyTorch's eager autocast, alternating in one run."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import torch
import workloads

WARM_UP_STEPS = 3
COMPILE_LIMIT_SECONDS = 15
# Without these, PyTorch spends part of each step faulting in memory that it has just freed.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


@dataclass
class Side:
    """One trainer. Each round is a process of its own, so the other side never competes."""

    command: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)
    step_ms: list[float] = field(default_factory=list)

    def run_round(self, steps: int, log: Path) -> None:
        log.unlink(missing_ok=True)
        flags: list[str | Path] = ["--steps", str(WARM_UP_STEPS + steps), "--log", log]
        run(self.command + flags, self.environment)
        rows = [json.loads(line) for line in log.read_text().splitlines()]
        if any(row["skipped"] for row in rows):
            sys.exit(f"error: {self.command[0]} skipped a step, so its time would not count")
        self.step_ms.append(median(row["step_ms"] for row in rows[WARM_UP_STEPS:]))


def run(command: list[str | Path], environment: dict[str, str]) -> str:
    """Returns what the command printed on standard error."""
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr or f"error: {command[0]} ended with status {result.returncode}")
    return result.stderr


def compare(name: str, options: argparse.Namespace, folder: Path) -> bool:
    """Prints one row of the table, and says whether demi met both targets."""
    model, data, program = (folder / (name + suffix) for suffix in (".onnx", ".npz", ".demi"))
    workload = workloads.load(name)
    workloads.export(workload, model, data)

    step = ["--precision", "bf16", "--loss", "cross-entropy", "--optimizer", workload.optimizer]
    shape = ["--dim", f"batch={workload.batch_size}"]
    start = time.perf_counter()
    run([options.demi, "compile", model, "-o", program, *shape, *step], {})
    compile_seconds = time.perf_counter() - start

    threads = ["--threads", str(options.threads)]
    demi = Side([options.demi, "train", program, "--data", data, *threads, *workload.settings])
    peer = Path(__file__).with_name("pytorch_step.py")
    pytorch = Side([sys.executable, peer, name, *threads], TUNED_MALLOC)
    for index in range(options.rounds):
        for side in (pytorch, demi) if index % 2 else (demi, pytorch):
            side.run_round(options.steps, folder / "log.jsonl")

    ratios = [theirs / ours for ours, theirs in zip(demi.step_ms, pytorch.step_ms, strict=True)]
    print(
        f"| {name} | {median(demi.step_ms):.1f} | {median(pytorch.step_ms):.1f} "
        f"| {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"| {compile_seconds:.1f} |",
        flush=True,
    )
    return median(ratios) >= 1 and compile_seconds < COMPILE_LIMIT_SECONDS


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def describe_processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    bf16 = "native" if "avx512_bf16" in facts["flags"].split() else "no native"
    return f"{facts['model name']}, {bf16} BF16"


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("models", nargs="*", choices=workloads.WORKLOADS, help="default: all")
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each side takes")
    parser.add_argument("--steps", type=positive, default=12, help="timed steps in a turn")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    options = parser.parse_args()

    print(f"{describe_processor()}, {options.threads} threads, {options.rounds} rounds\n")
    print("| Model | demi, ms | PyTorch, ms | Speed-up (range) | Compile, s |")
    print("|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        names = options.models or workloads.WORKLOADS
        missed = [name for name in names if not compare(name, options, Path(folder))]
    if missed:
        print(
            f"\n{', '.join(missed)}: slower than PyTorch, "
            f"or over {COMPILE_LIMIT_SECONDS} s to compile"
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
