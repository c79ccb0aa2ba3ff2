"""Fine-tunes flan-t5, whose activations pass FP16's range, in FP16 and FP32, beside PyTorch."""

import argparse
import math
import sys
from functools import partial

import corpora
import curves
import numpy as np
import pretrained
import torch
from machine import positive
from torch import Tensor, nn
from training import Recipe, Run, Side, Task, make_parser, obtain_run, split_batches

MODELS = ["flan-t5-small", "flan-t5-base"]
FP32, FP16 = Side("demi", "fp32"), Side("demi", "fp16")
SIDES = (Side("PyTorch", "fp32"), Side("PyTorch", "fp16"), FP32, FP16)
STEPS = 30
MAX_DISTANCE = 0.02
MIN_HALF_FLOPS = 0.8
IGNORED_LABEL = -100


def name_words(name: str, batch_size: int) -> Task:
    """Every side sees the same batches, and has no dropout, so that losses compare step by step."""
    recipe = Recipe(batch_size, epochs=1, lr=1e-4, schedule="linear", warmup=3, shuffle=False)
    nouns = corpora.read_nouns()[: STEPS * batch_size]
    prompts = pretrained.encode(name, [f"Name this: {noun.gloss}" for noun in nouns], length=20)
    answers, mask = pretrained.encode(name, [noun.word for noun in nouns], length=6).values()
    data = prompts | {
        "answer_ids": pretrained.shift_right(answers),
        "labels": answers.where(mask == 1, IGNORED_LABEL),
    }
    return Task(partial(pretrained.Scorer, pretrained.MODELS[name]), recipe, data)


def find_largest_product(task: Task) -> float:
    """The largest result of any linear layer for the first batch, in FP32."""
    peaks = []

    def record(module: nn.Module, inputs: object, output: Tensor) -> None:
        peaks.append(output.abs().max().item())

    model, size = task.start_model(0), task.recipe.batch_size
    for module in model.modules():
        if isinstance(module, nn.Linear):
            module.register_forward_hook(record)
    inputs, _ = next(split_batches(task.train, torch.arange(size), size))
    with torch.no_grad():
        model(*inputs)
    return max(peaks)


def measure_distance(run: Run, reference: Run) -> float:
    """The largest relative difference of one step's losses. It is NaN if any loss is."""
    return float(np.abs(np.divide(run.losses, reference.losses) - 1).max())


def compare(name: str, options: argparse.Namespace) -> list[str]:
    """Prints the table, plots the curves, and returns the targets that demi missed."""
    task = name_words(name, options.batch_size)
    folder = options.folder / f"{name}-batch-{options.batch_size}"
    largest = find_largest_product(task)
    print(f"{name}: on the first batch, a linear layer's result reaches {largest:,.0f}\n")
    runs = {side: obtain_run(task, side, 0, options.demi, folder) for side in SIDES}
    curves.plot({side: [run] for side, run in runs.items()}, options.folder / f"{name}.svg")

    print("| Trainer | Skipped steps | Losses not finite | Distance from demi FP32 ", end="")
    print("| Last loss scale | Nodes widened | Half FLOPs |\n" + "|---" * 7 + "|")
    for side, run in runs.items():
        distance = measure_distance(run, runs[FP32])
        cells = [
            str(side),
            f"{run.skipped} of {len(run.log)}",
            str(sum(map(math.isnan, run.losses))),
            "" if side == FP32 or math.isnan(distance) else f"{distance:.4%}",
            f"{run.log[-1]['loss_scale']:g}" if side.precision == "fp16" else "",
            str(len(run.widened)) if side == FP16 else "",
            f"{run.half_flop_share:.1%}" if side == FP16 else "",
        ]
        print(f"| {' | '.join(cells)} |")
    half = runs[FP16]
    print("\nWidened:", *half.widened, sep="\n  ", flush=True)

    targets = {
        "no activation passes FP16's range": largest > torch.finfo(torch.float16).max,
        "demi skipped a step in FP16": half.skipped == 0,
        f"a loss is over {MAX_DISTANCE:.0%} from FP32's": (
            measure_distance(half, runs[FP32]) <= MAX_DISTANCE
        ),
        f"under {MIN_HALF_FLOPS:.0%} of FLOPs stay half": (
            (half.half_flop_share or 0) >= MIN_HALF_FLOPS
        ),
    }
    return [f"{name}: {miss}" for miss, is_met in targets.items() if not is_met]


def main() -> int:
    parser = make_parser("overflow", __doc__, MODELS)
    parser.add_argument("--batch-size", type=positive, default=16)
    options = parser.parse_args()
    misses = [miss for name in options.models or MODELS[:1] for miss in compare(name, options)]
    if misses:
        print("", *misses, sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
