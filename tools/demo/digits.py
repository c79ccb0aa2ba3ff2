"""Trains a small CNN on scikit-learn's handwritten digits, in FP16 and then in FP32."""

import argparse
import json
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

TARGET_ACCURACY = 0.97


def write_data(folder: Path) -> None:
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train, held_out = train_test_split(
        np.arange(len(images)), test_size=0.2, stratify=digits.target, random_state=0
    )
    for name, rows in {"train": train, "held-out": held_out}.items():
        np.savez(folder / f"{name}.npz", image=images[rows], labels=digits.target[rows])
    print(f"Data: {len(train)} images of 8x8 pixels to train on, and {len(held_out)} held out")


def write_model(folder: Path) -> None:
    """PyTorch only defines the network and draws its first weights."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )
    # The exporter warns of its own retirement, but its successor cannot export this batch norm.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (torch.zeros(2, 1, 8, 8),),
            folder / "digits.onnx",
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )


def call(demi: Path, folder: Path, arguments: str) -> None:
    print(f"\n$ demi {arguments}", flush=True)
    status = subprocess.run([demi, *shlex.split(arguments)], cwd=folder).returncode
    if status != 0:
        sys.exit(status)


def train(demi: Path, folder: Path, precision: str) -> float:
    """Gives the held-out accuracy of the trained model."""
    call(
        demi,
        folder,
        f"train digits.onnx --data train.npz --eval-data held-out.npz --precision {precision} "
        f"--batch-size 32 --epochs 12 --log {precision}.jsonl --report {precision}.json "
        f"-o {precision}.onnx",
    )
    call(
        demi,
        folder,
        f"run {precision}.onnx --data held-out.npz --eval --precision {precision} "
        f"-o {precision}.npz",
    )
    guesses = np.load(folder / f"{precision}.npz")["logits"].argmax(axis=1)
    return float(np.mean(guesses == np.load(folder / "held-out.npz")["labels"]))


def summarize_fp16(folder: Path) -> None:
    report = json.loads((folder / "fp16.json").read_text())
    steps = [json.loads(line) for line in (folder / "fp16.jsonl").read_text().splitlines()]
    casts, kernels = report["casts"], report["kernels"]
    print(
        "\nThe FP16 training step\n"
        f"  products    {report['half_flop_share']:.0%} of their FLOPs in FP16\n"
        f"  casts       {casts['naive']} placed: {casts['eliminated']} eliminated, "
        f"{casts['fused']} fused, {casts['standalone']} standalone\n"
        f"  kernels     {kernels['generated']} generated, {kernels['library']} library calls\n"
        f"  loss scale  from {steps[0]['loss_scale']:g} to {steps[-1]['loss_scale']:g}; "
        f"{sum(step['skipped'] for step in steps)} of {len(steps)} steps skipped"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev demo", description=__doc__)
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, required=True, help="where the files go")
    options = parser.parse_args()
    demi, folder = options.demi.resolve(), options.folder

    folder.mkdir(parents=True, exist_ok=True)
    write_data(folder)
    write_model(folder)
    fp16, fp32 = (train(demi, folder, precision) for precision in ("fp16", "fp32"))
    summarize_fp16(folder)
    print(f"\nHeld-out accuracy: FP16 {fp16:.1%}, FP32 {fp32:.1%}")
    print(f"The models, data, logs and reports are in {folder}")
    if fp16 < TARGET_ACCURACY:
        print(f"error: FP16 should reach {TARGET_ACCURACY:.0%}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
