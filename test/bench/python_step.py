"""Times a step from Python beside the command line's, on one program, alternating in one run."""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
import workloads
from machine import describe_processor, positive, run
from torch import nn

MAX_RATIO = 1.03
WARM_UP_STEPS, LEAST_STEPS = 1, 3


def mlp() -> workloads.Workload:
    """Its step is so short that any overhead shows."""
    rows = 128 * workloads.BATCHES
    return replace(
        workloads.resnet(),
        make_model=lambda _: nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10)),
        inputs={"x": torch.randn(rows, 784)},
        labels=torch.randint(10, (rows,)),
        batch_size=128,
    )


WORKLOADS = {"mlp": mlp} | workloads.WORKLOADS


def time_python(trainer: Any, workload: workloads.Workload, steps: int) -> tuple[float, float]:
    """The milliseconds from a batch's tensors to its result, and those outside the runtime."""
    data, size = workload.inputs | {"labels": workload.labels}, workload.batch_size
    whole, outside = [], []
    for step in range(WARM_UP_STEPS + steps):
        first = step % workloads.BATCHES * size
        batch = {name: rows[first : first + size] for name, rows in data.items()}
        start = time.perf_counter()
        result = trainer.step(**batch)
        whole.append(1e3 * (time.perf_counter() - start))
        outside.append(whole[-1] - result.step_ms)
        if result.skipped:
            sys.exit("error: Python skipped a step, so its time would not count")
    return median(whole[WARM_UP_STEPS:]), median(outside[WARM_UP_STEPS:])


def time_command(command: list[str | Path], steps: int, log: Path) -> float:
    run([*command, "--steps", str(WARM_UP_STEPS + steps), "--log", log], {})
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    if any(row["skipped"] for row in rows):
        sys.exit("error: the command line skipped a step, so its time would not count")
    return float(median(row["step_ms"] for row in rows[WARM_UP_STEPS:]))


def compare(name: str, options: argparse.Namespace, folder: Path) -> bool:
    """Prints one row of the table, and says whether Python met the target."""
    import demi

    model, data, program = (folder / (name + suffix) for suffix in (".onnx", ".npz", ".demi"))
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    workloads.export(workload, model, data)
    shape = {"batch": workload.batch_size}
    demi.compile(model, program, dim=shape, loss=workload.loss, optimizer=workload.optimizer)

    flags = [*workload.settings, "--threads", str(options.threads)]
    command = [options.demi, "train", program, "--data", data, "--no-shuffle", *flags]
    keywords: dict[str, Any] = {
        flag.removeprefix("--"): json.loads(value)
        for flag, value in zip(flags[::2], flags[1::2], strict=True)
    }
    ours, theirs, outside = [], [], []
    with demi.Trainer(program, **keywords) as trainer:
        steps = max(LEAST_STEPS, int(1e3 * options.seconds / time_python(trainer, workload, 1)[0]))
        for index in range(options.rounds):
            for is_python in (True, False) if index % 2 else (False, True):
                if is_python:
                    whole, rest = time_python(trainer, workload, steps)
                    ours.append(whole)
                    outside.append(rest)
                else:
                    theirs.append(time_command(command, steps, folder / "log.jsonl"))

    ratios = [python / shell for python, shell in zip(ours, theirs, strict=True)]
    print(
        f"| {name} | {median(ours):.2f} | {median(theirs):.2f} "
        f"| {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}) "
        f"| {1e3 * median(outside):.0f} |",
        flush=True,
    )
    return median(ratios) <= MAX_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench python", description=__doc__)
    parser.add_argument("models", nargs="*", choices=WORKLOADS, help="default: bert")
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each side takes")
    parser.add_argument("--seconds", type=positive, default=1, help="the least that a turn takes")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    options = parser.parse_args()
    sys.path.insert(0, str(options.demi.parents[1] / "python"))

    print(f"{describe_processor()}, {options.threads} threads, {options.rounds} rounds\n")
    print("| Model | Python, ms | Command line, ms | Ratio (range) | Outside the runtime, µs |")
    print("|---" * 5 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        names = options.models or ["bert"]
        missed = [name for name in names if not compare(name, options, Path(folder))]
    if missed:
        print(f"\n{', '.join(missed)}: a step from Python takes over {MAX_RATIO - 1:.0%} longer")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
