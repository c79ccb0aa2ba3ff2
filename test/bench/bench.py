"""Measures demi's speed and memory against its targets, and prints Markdown.

It exits with status 1 if a target is missed. docs/benchmarks.md has the method.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import against_itself
import against_pytorch
import inference
import torch
import workloads
from cases import Setup
from machine import describe_processor, positive
from turns import LEAST_STEPS, USUAL_STEPS, Schedule
from verdicts import Findings, Target, tabulate

PARTS: dict[str, Callable[[Setup], Findings]] = {
    "steps": against_pytorch.measure_steps,
    "sizes": against_pytorch.measure_sizes,
    "precisions": against_itself.measure_precisions,
    "kernels": against_itself.measure_kernels,
    "memory": against_pytorch.measure_memory,
    "compile": against_itself.measure_compiling,
    "scaling": against_itself.measure_scaling,
    "inference": inference.measure_inference,
    "switches": against_itself.measure_switches,
}
USUAL_PARTS = ["steps", "memory", "compile"]
MODES = ["eager", "compiled"]


def size(text: str) -> tuple[str, int]:
    key, _, number = text.partition("=")
    return key, positive(number)


def parse_options() -> argparse.Namespace:
    parts = (f"  {name:12}{measure.__doc__}" for name, measure in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description=__doc__,
        epilog="\n".join(["parts:", *parts]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("models", nargs="*", choices=workloads.WORKLOADS, help="default: all")
    add("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    add(
        "--part",
        action="append",
        choices=[*PARTS, "all"],
        metavar="PART",
        help=f"one of those below, or all. It may be repeated; default: {', '.join(USUAL_PARTS)}",
    )
    add("--rounds", type=positive, default=5, help="turns that each side takes")
    add(
        "--steps",
        type=positive,
        help=f"timed steps in a turn; default: {LEAST_STEPS} to {USUAL_STEPS}",
    )
    add("--seconds", type=positive, default=4, help="the time that those should fit in")
    add("--threads", type=positive, default=torch.get_num_threads())
    add(
        "--precision",
        choices=["bf16", "fp32"],
        help="of both sides beside PyTorch; default: bf16, but fp32 for times where it is emulated",
    )
    add("--mode", choices=MODES, help="PyTorch's; default: both")
    add(
        "--size",
        type=size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="such as layers=2, width=128 or batch=4, for the models that have it",
    )
    add(
        "--folder",
        type=Path,
        help="for exports, Inductor's cache and results; default: build/bench",
    )
    options = parser.parse_args()

    options.models = list(dict.fromkeys(options.models or workloads.WORKLOADS))
    known = {key for name in options.models for key in workloads.list_sizes(name)}
    for key, _ in options.size:
        if key not in known:
            parser.error(f"argument --size: no '{key}' (choose from {', '.join(sorted(known))})")
    options.part = options.part or USUAL_PARTS
    return options


def main() -> int:
    options = parse_options()
    folder = (options.folder or options.demi.parents[1] / "bench").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    conditions = f"{describe_processor()}, {options.threads} threads, {options.rounds} rounds"
    print(conditions, flush=True)

    targets: list[Target] = []
    for name in PARTS if "all" in options.part else dict.fromkeys(options.part):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            setup = Setup(
                demi=options.demi,
                folder=folder,
                scratch=Path(scratch),
                models=options.models,
                sizes=dict(options.size),
                precision=options.precision,
                modes=[options.mode] if options.mode else MODES,
                threads=options.threads,
                schedule=Schedule(options.rounds, options.steps, options.seconds),
            )
            findings = PARTS[name](setup)
        print(f"\n{findings}", flush=True)
        record = {"conditions": conditions} | asdict(findings)
        (folder / f"{name}.json").write_text(json.dumps(record, indent=1))
        targets += findings.targets
    if targets:
        print(f"\n### Targets\n\n{tabulate(targets)}")
    return 1 if any(target.is_missed for target in targets) else 0


if __name__ == "__main__":
    sys.exit(main())
