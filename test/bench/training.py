"""Trains one model by one recipe with demi or with PyTorch, and keeps each finished run."""

import argparse
import contextlib
import json
import math
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

# One tensor for each of the model's inputs, in their order, and `labels`.
type Data = dict[str, Tensor]


@dataclass(frozen=True)
class Recipe:
    """For AdamW, which decays neither biases nor the gains of norms."""

    batch_size: int
    epochs: int
    lr: float
    schedule: str
    warmup: int
    clip_norm: float = 1
    shuffle: bool = True

    def flags(self) -> list[str]:
        values = asdict(self)
        switches = ["--no-decay-on-biases-and-norms"]
        switches += [] if values.pop("shuffle") else ["--no-shuffle"]
        return [f"--{key.replace('_', '-')}={value}" for key, value in values.items()] + switches


@dataclass(frozen=True)
class Task:
    make_model: Callable[[], nn.Module]
    recipe: Recipe
    train: Data
    held_out: Data | None = None

    def start_model(self, seed: int) -> nn.Module:
        """Both sides start from these weights."""
        torch.manual_seed(seed)
        return self.make_model().train()


@dataclass(frozen=True)
class Side:
    trainer: str
    precision: str

    def __str__(self) -> str:
        return f"{self.trainer} {self.precision.upper()}"


@dataclass
class Run:
    # A row for each step, as in demi's log.
    log: list[dict[str, Any]]
    accuracy: float | None = None
    # From demi's report, as the run left the program.
    half_flop_share: float | None = None
    widened: list[str] = field(default_factory=list)

    @property
    def losses(self) -> list[float]:
        return [math.nan if row["loss"] is None else row["loss"] for row in self.log]

    @property
    def skipped(self) -> int:
        return sum(row["skipped"] for row in self.log)


def split_batches(data: Data, order: Tensor, size: int) -> Iterator[tuple[list[Tensor], Tensor]]:
    for rows in torch.split(order, size):
        yield [data[name][rows] for name in data if name != "labels"], data["labels"][rows]


class ProductsInFloat(TorchDispatchMode):
    """Widens an FP16 product's operands and rounds its result, as demi does on a CPU.

    PyTorch's own FP16 products also sum in FP32, but are ten times slower without native FP16.
    """

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        products = (torch.ops.aten.mm, torch.ops.aten.bmm, torch.ops.aten.addmm)
        if func.overloadpacket in products and args[0].dtype == torch.float16:
            return func(*(operand.float() for operand in args), **kwargs or {}).half()
        return func(*args, **kwargs or {})


def measure_accuracy(model: nn.Module, data: Data) -> float:
    rows = torch.arange(len(data["labels"]))
    model.eval()
    with torch.no_grad():
        batches = split_batches(data, rows, 100)
        return sum(int((model(*x).argmax(-1) == y).sum()) for x, y in batches) / len(rows)


def train_with_pytorch(task: Task, precision: str, seed: int) -> Run:
    """In FP32, or under FP16 autocast with a GradScaler."""
    recipe, model, is_half = task.recipe, task.start_model(seed), precision == "fp16"
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in model.parameters() if weight.ndim > 1]},
        {
            "params": [weight for weight in model.parameters() if weight.ndim <= 1],
            "weight_decay": 0,
        },
    ]
    optimizer = torch.optim.AdamW(groups, recipe.lr, fused=True)
    samples = len(task.train["labels"])
    steps = recipe.epochs * math.ceil(samples / recipe.batch_size)
    schedule = transformers.get_scheduler(recipe.schedule, optimizer, recipe.warmup, steps)
    scaler = torch.GradScaler("cpu", enabled=is_half)

    def take_step(inputs: list[Tensor], labels: Tensor) -> dict[str, Any]:
        optimizer.zero_grad()
        with ProductsInFloat() if is_half else contextlib.nullcontext():
            with torch.autocast("cpu", torch.float16, enabled=is_half):
                loss = cross_entropy(model(*inputs).flatten(0, -2), labels.flatten())
            torch.autograd.backward(scaler.scale(loss))
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_norm)
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        skipped = scaler.get_scale() < scale
        if not skipped:
            schedule.step()
        value = loss.item() if loss.isfinite() else None
        return {"loss": value, "loss_scale": scale, "skipped": skipped}

    log = []
    for _ in range(recipe.epochs):
        order = torch.randperm(samples) if recipe.shuffle else torch.arange(samples)
        log += [take_step(*batch) for batch in split_batches(task.train, order, recipe.batch_size)]
    return Run(log, measure_accuracy(model, task.held_out) if task.held_out else None)


def export(task: Task, seed: int, path: Path) -> None:
    inputs = {name: array[:2] for name, array in task.train.items() if name != "labels"}
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            task.start_model(seed),
            tuple(inputs.values()),
            partial,
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch"} for name in inputs},
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    partial.replace(path)


def train_with_demi(task: Task, precision: str, seed: int, demi: Path, folder: Path) -> Run:
    model = folder / f"model-{seed}.onnx"
    if not model.exists():
        export(task, seed, model)
    log, report = (folder / f"{precision}-{seed}.{kind}" for kind in ("log.jsonl", "report.json"))
    command: list[str | Path] = [demi, "train", model, "--log", log, "--report", report]
    command += ["--no-cache", "--precision", precision, "--seed", str(seed), *task.recipe.flags()]
    for flag, data in {"data": task.train, "eval-data": task.held_out}.items():
        if data:
            path = folder / f"{flag}-{precision}-{seed}.npz"
            np.savez(path, allow_pickle=False, **{k: array.numpy() for k, array in data.items()})
            command += [f"--{flag}", path]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    for path in folder.glob(f"*data-{precision}-{seed}.npz"):
        path.unlink()
    if result.returncode != 0:
        sys.exit(f"error: {demi} ended with status {result.returncode}")

    facts = json.loads(report.read_text())
    run = Run([json.loads(line) for line in log.read_text().splitlines()])
    run.half_flop_share, run.widened = facts["half_flop_share"], facts["run"]["widened"]
    if task.held_out:
        correct, count = re.findall(r"accuracy \S+ \((\d+) of (\d+)\)", result.stdout)[-1]
        run.accuracy = int(correct) / int(count)
    return run


def obtain_run(task: Task, side: Side, seed: int, demi: Path, folder: Path) -> Run:
    """Trains, unless the folder has this run already."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{side.trainer}-{side.precision}-{seed}.json"
    recipe = asdict(task.recipe) | {"labels": list(task.train["labels"].shape)}
    if path.exists() and (kept := json.loads(path.read_text())).pop("recipe") == recipe:
        print(f"{folder.name}, {side}, seed {seed}: kept from an earlier run", file=sys.stderr)
        return Run(**kept)
    print(f"{folder.name}, {side}, seed {seed}: training", file=sys.stderr)
    if side.trainer == "demi":
        run = train_with_demi(task, side.precision, seed, demi, folder)
    else:
        run = train_with_pytorch(task, side.precision, seed)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(asdict(run) | {"recipe": recipe}))
    partial.replace(path)
    return run


def make_parser(
    name: str, description: str | None, models: Sequence[str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"tools/dev bench {name}", description=description)
    parser.add_argument("models", nargs="*", choices=models)
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(__file__).parents[2] / "build" / name,
        help="gets the plots, and keeps each finished run; delete it to train again",
    )
    return parser
