"""Times BERT's step on one rank and on two, each of one thread, beside PyTorch's DDP on Gloo.

Every rank has a batch of the same size, so two do twice the work of one in a step.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import torch
import torch.distributed
import workloads
from machine import (
    TUNED_MALLOC,
    describe_processor,
    is_native,
    positive,
    read_own_peak_mib,
    run,
    run_for_peak_mib,
)
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

MIN_SPEED_UP = 1.7
# Half, and the padding of the shards.
MAX_SHARDED_SHARE = 0.51
DEMI_WARM_UP_STEPS = 1
# DDP lays its buckets out anew in its second step.
PYTORCH_WARM_UP_STEPS = 2
TURN_SECONDS = 4
MEBIBYTES = {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}


@dataclass
class Holdings:
    """Of one rank, in MiB."""

    # What only the optimizer reads: moments, and the master weights behind half copies.
    optimizer: float
    # The FP32 weights that the model reads as they are.
    weights: float


@dataclass
class Turn:
    step_ms: list[float]
    # Of the largest rank.
    peak_mib: float
    holdings: Holdings


@dataclass
class Side:
    name: str
    ranks: int
    take_turn: Callable[[int, int], Turn]
    turns: list[Turn] = field(default_factory=list)

    @property
    def step_ms(self) -> list[float]:
        return [median(turn.step_ms) for turn in self.turns]


def read_holdings(demi: Path, sharded: Path, ranks: int) -> Holdings:
    """On one rank, a sharded program holds the same tensors as any other."""
    text = subprocess.run([demi, "inspect", sharded], capture_output=True, text=True).stdout
    size = r"([\d.]+) (\w+)"
    (line,) = re.findall(rf" {ranks} ranks?: (.* of shards, .*)", text)
    return Holdings(*(float(number) * MEBIBYTES[unit] for number, unit in re.findall(size, line)))


def train_with_demi(demi: Path, program: Path, flags: list[str], ranks: int, steps: int) -> Turn:
    log = program.with_suffix(".jsonl")
    command: list[str | Path] = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus"]
    command += ["-n", str(ranks), demi, "train", program, *flags, "--threads=1", "--log", log]
    command += [f"--steps={DEMI_WARM_UP_STEPS + steps}"]
    peak_mib = run_for_peak_mib(command)
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    if any(row["skipped"] or row.get("ranks", 1) != ranks for row in rows):
        sys.exit(f"error: demi did not take every step on {ranks} ranks")
    step_ms = [row["step_ms"] for row in rows[DEMI_WARM_UP_STEPS:]]
    sharded = program.with_stem("sharded")
    holdings = read_holdings(demi, sharded, ranks if program == sharded else 1)
    return Turn(step_ms, peak_mib, holdings)


def run_pytorch_rank(meeting: str, in_bf16: bool, ranks: int, steps: int, rank: int) -> Turn:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    # Gloo announces each connection.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    workload = workloads.load("bert")
    model = workload.make_model(False).train()
    if ranks > 1:
        torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = workload.make_optimizer(model.parameters())
    arrays = [*workload.inputs.values(), workload.labels]
    batches = list(zip(*(torch.split(array, workload.batch_size) for array in arrays), strict=True))

    step_ms = []
    for step in range(PYTORCH_WARM_UP_STEPS + steps):
        *inputs, labels = batches[(step * ranks + rank) % len(batches)]
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            loss = cross_entropy(model(*inputs), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        step_ms.append(1000 * (time.perf_counter() - start))
    if ranks > 1:
        torch.distributed.destroy_process_group()

    moments = sum(tensor.nbytes for state in optimizer.state.values() for tensor in state.values())
    holdings = Holdings(moments / 2**20, sum(w.nbytes for w in model.parameters()) / 2**20)
    return Turn(step_ms[PYTORCH_WARM_UP_STEPS:], read_own_peak_mib(), holdings)


def train_with_pytorch(in_bf16: bool, ranks: int, steps: int) -> Turn:
    # The server imports PyTorch once for all turns.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "transformers.models.bert.modeling_bert"])
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(ranks, context) as pool:
        work = partial(run_pytorch_rank, f"file://{folder}/meeting", in_bf16, ranks, steps)
        return max(pool.map(work, range(ranks)), key=lambda turn: turn.peak_mib)


def make_sides(demi: Path, folder: Path) -> list[Side]:
    """Each side of two ranks follows the side of one that it is compared with."""
    model, data = folder / "bert.onnx", folder / "bert.npz"
    workload = workloads.load("bert")
    workloads.export(workload, model, data)
    step = ["--precision=bf16", f"--optimizer={workload.optimizer}"]
    step += [f"--dim=batch={workload.batch_size}"]
    trainers = []
    for name, sharding in ("whole", []), ("sharded", ["--shard-optimizer", "--ranks=2"]):
        program = folder / f"{name}.demi"
        run([demi, "compile", model, "-o", program, *step, *sharding], {})
        loop = [f"--data={data}", *workload.settings]
        trainers.append(partial(train_with_demi, demi, program, loop))

    # Without native BF16, PyTorch's autocast is many times slower than its FP32.
    in_bf16 = is_native("bf16")
    pytorch, name = partial(train_with_pytorch, in_bf16), f"PyTorch {'BF16' if in_bf16 else 'FP32'}"
    return [
        Side("demi BF16", 1, trainers[0]),
        Side("demi BF16", 2, trainers[0]),
        Side("demi BF16, sharded", 2, trainers[1]),
        Side(name, 1, pytorch),
        Side(f"{name}, DDP", 2, pytorch),
    ]


def report(sides: list[Side]) -> list[str]:
    """Prints the table, and returns the targets that demi has missed."""
    memory = "Peak, MiB | Optimizer, MiB | Weights read in FP32, MiB"
    print(f"| Trainer | Ranks | Step, ms | Speed-up (range) | {memory} |")
    print("|---" * 7 + "|")
    missed = []
    for side in sides:
        if side.ranks == 1:
            alone = side
        gains = [side.ranks * a / b for a, b in zip(alone.step_ms, side.step_ms, strict=True)]
        gain = f"{median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})"
        held, whole = side.turns[0].holdings, alone.turns[0].holdings
        print(
            f"| {side.name} | {side.ranks} | {median(side.step_ms):.0f} "
            f"| {'' if side is alone else gain} "
            f"| {max(turn.peak_mib for turn in side.turns):.0f} "
            f"| {held.optimizer:.0f} | {held.weights:.0f} |"
        )
        if side.name.startswith("demi") and side is not alone and median(gains) < MIN_SPEED_UP:
            missed.append(f"{side.name}: under {MIN_SPEED_UP} times one rank")
        if "sharded" in side.name and held.optimizer > MAX_SHARDED_SHARE * whole.optimizer:
            missed.append(f"{side.name}: more than half of the optimizer on each rank")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench ranks", description=__doc__)
    add = parser.add_argument
    add("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    add("--rounds", type=positive, default=3, help="turns that each side takes")
    add("--steps", type=positive, help=f"timed steps in a turn; default: {TURN_SECONDS} s of them")
    options = parser.parse_args()
    if not shutil.which("mpirun") or len(os.sched_getaffinity(0)) < 2:
        sys.exit("error: this benchmark needs two cores, and Open MPI's mpirun")
    os.environ |= TUNED_MALLOC | {"GLOO_SOCKET_IFNAME": "lo"}

    with tempfile.TemporaryDirectory() as folder:
        sides = make_sides(options.demi, Path(folder))
        steps = options.steps
        if not steps:
            steps = max(2, round(1000 * TURN_SECONDS / sides[0].take_turn(1, 1).step_ms[0]))
        print(f"{describe_processor()}, {options.rounds} rounds of {steps} steps\n", flush=True)
        for index in range(options.rounds):
            for side in reversed(sides) if index % 2 else sides:
                side.turns.append(side.take_turn(side.ranks, steps))
    missed = report(sides)
    if missed:
        print("", *missed, sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
