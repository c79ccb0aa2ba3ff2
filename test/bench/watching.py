"""Measures the share of a clean FP16 step that goes to watching for overflow."""

import argparse
import json
import math
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
import workloads
from machine import describe_processor, positive, run

MAX_SHARE = 0.02
# A launch's row in the table that DEMI_PROFILE prints.
ROW = re.compile(r"^ *([\d.]+) .*?/s +(\S+) +#\d+(.*?) ->(.*?) \|", re.MULTILINE)


@dataclass(frozen=True)
class Launch:
    mean_ms: float
    kind: str
    inputs: str
    outputs: str

    @property
    def is_watching(self) -> bool:
        """Errs toward yes: the loss's own sums and the learning rate are counted too."""
        sums_gradients = self.kind == "row" and "f16" not in self.inputs + self.outputs
        return sums_gradients or max(count_elements(self.outputs)) == 1


def count_elements(buffers: str) -> list[int]:
    return [math.prod(json.loads(shape)) for shape in re.findall(r"\[.*?\]", buffers)]


def read_step(profiles: str) -> list[Launch]:
    (table,) = (text for text in profiles.split("profile of ") if text.startswith("Train "))
    return [Launch(float(time), *rest) for time, *rest in ROW.findall(table)]


def measure(name: str, options: argparse.Namespace, folder: Path) -> bool:
    """Prints one row of the table, and says whether demi met the target."""
    model, data, log, report = (folder / x for x in ("m.onnx", "d.npz", "log.jsonl", "r.json"))
    workload = workloads.load(name)
    workloads.export(workload, model, data)
    command = [options.demi, "train", model, "--data", data, "--log", log, "--report", report]
    command += ["--precision=fp16", f"--loss={workload.loss}"]
    command += [f"--optimizer={workload.optimizer}", *workload.settings]
    command += [f"--batch-size={workload.batch_size}", f"--steps={options.steps}", "--no-cache"]
    launches = read_step(run([*command, f"--threads={options.threads}"], {"DEMI_PROFILE": "1"}))
    if any("overflow" in json.loads(line) for line in log.read_text().splitlines()):
        sys.exit(f"error: a step of {name} overflowed, so it was not clean")

    watching = [launch for launch in launches if launch.is_watching]
    # A table has gradients stored only for the rows that the batch reads.
    tables = {node.input[0] for node in onnx.load(model).graph.node if node.op_type == "Gather"}
    trained = json.loads(report.read_text())["trained"]
    gradients = sum(weight["elements"] for weight in trained if weight["name"] not in tables)
    if sum(sum(count_elements(launch.inputs)) for launch in watching) < gradients:
        sys.exit("error: the launches that were counted do not read the gradients")
    part, whole = (sum(launch.mean_ms for launch in each) for each in (watching, launches))
    print(
        f"| {name} | {len(watching)} of {len(launches)} | {part:.1f} | {whole:.0f} "
        f"| {part / whole:.2%} |",
        flush=True,
    )
    return part / whole < MAX_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench watching", description=__doc__)
    parser.add_argument(
        "models", nargs="*", choices=workloads.WORKLOADS, help="default: bert, resnet"
    )
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=positive, default=12)
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    options = parser.parse_args()

    print(f"{describe_processor()}, {options.threads} threads, {options.steps} steps\n")
    print("| Model | Launches that watch | Watching, ms | Step, ms | Share |")
    print("|---" * 5 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        names = options.models or ["bert", "resnet"]
        missed = [name for name in names if not measure(name, options, Path(folder))]
    if missed:
        print(f"\n{', '.join(missed)}: watching takes {MAX_SHARE:.0%} of a step or more")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
