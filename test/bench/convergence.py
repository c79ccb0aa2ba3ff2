"""Trains on real data in each precision, and compares held-out accuracy with that of FP32."""

import argparse
import sys
from statistics import mean

import corpora
import curves
import pretrained
import transformers
from torch import Tensor, nn, tensor
from training import Data, Recipe, Run, Side, Task, make_parser, obtain_run

SEEDS = (0, 1, 2)
FP32, FP16, BF16 = (Side("demi", precision) for precision in ("fp32", "fp16", "bf16"))
SIDES = (Side("PyTorch", "fp32"), FP32, FP16, BF16)
MAX_SKIPPED = 0.005
MIN_ACCURACY = {"fashion-mnist": 0.9}


def make_cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 16), *stage(16, 32), *head)


def fashion_mnist() -> Task:
    recipe = Recipe(batch_size=100, epochs=2, lr=3e-3, schedule="cosine", warmup=100)
    return Task(make_cnn, recipe, *map(corpora.read_fashion_mnist, ["train", "t10k"]))


class GlossClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            pretrained.MODELS["all-MiniLM-L6-v2"],
            attn_implementation="eager",
            add_pooling_layer=False,
        )
        self.head = nn.Linear(self.encoder.config.hidden_size, corpora.NOUN_CATEGORIES)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).float()
        logits: Tensor = self.head((states * weights).sum(1) / weights.sum(1))
        return logits


def wordnet() -> Task:
    def encode(nouns: list[corpora.Noun]) -> Data:
        tokens = pretrained.encode("all-MiniLM-L6-v2", [noun.gloss for noun in nouns], length=12)
        return tokens | {"labels": tensor([noun.category for noun in nouns])}

    nouns = corpora.read_nouns()
    recipe = Recipe(batch_size=16, epochs=1, lr=3e-4, schedule="linear", warmup=10)
    return Task(GlossClassifier, recipe, encode(nouns[:1600]), encode(nouns[-1024:]))


TASKS = {"fashion-mnist": fashion_mnist, "wordnet": wordnet}


def compare(name: str, options: argparse.Namespace) -> list[str]:
    """Prints a row for each side, plots the curves, and returns the targets that demi missed."""
    task = TASKS[name]()
    runs: dict[Side, list[Run]] = {side: [] for side in SIDES}
    for seed in SEEDS:
        for side in SIDES:
            runs[side].append(obtain_run(task, side, seed, options.demi, options.folder / name))
    curves.plot(runs, options.folder / f"{name}.svg")

    accuracies = {side: [run.accuracy or 0 for run in runs[side]] for side in SIDES}
    spread = max(accuracies[FP32]) - min(accuracies[FP32])
    misses = []
    for side, scores in accuracies.items():
        skipped = sum(run.skipped for run in runs[side])
        steps = sum(len(run.log) for run in runs[side])
        print(
            f"| {name} | {side} | {', '.join(f'{100 * score:.2f}' for score in scores)} "
            f"| {100 * mean(scores):.2f} | {100 * (max(scores) - min(scores)):.2f} "
            f"| {skipped} of {steps} |",
            flush=True,
        )
        if side.trainer != "demi":
            continue
        if mean(scores) < mean(accuracies[FP32]) - spread:
            misses.append(f"{name}, {side}: the mean is below FP32's by more than FP32's spread")
        if min(scores) < MIN_ACCURACY.get(name, 0):
            misses.append(f"{name}, {side}: a run is below {MIN_ACCURACY[name]:.0%}")
        if any(run.skipped >= MAX_SKIPPED * len(run.log) for run in runs[side]):
            misses.append(f"{name}, {side}: a run skipped {MAX_SKIPPED:.1%} of its steps or more")
    return misses


def main() -> int:
    options = make_parser("convergence", __doc__, list(TASKS)).parse_args()
    print("| Data | Trainer | Accuracy by seed, % | Mean | Spread | Skipped steps |")
    print("|---" * 6 + "|", flush=True)
    misses = [miss for name in options.models or TASKS for miss in compare(name, options)]
    if misses:
        print("", *misses, sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
