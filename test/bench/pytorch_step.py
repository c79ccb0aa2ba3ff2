"""Trains one workload under PyTorch's eager BF16 autocast, and logs each step as demi does."""

import argparse
import json
import math
import time
from pathlib import Path

import torch
import workloads
from torch.nn.functional import cross_entropy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=workloads.WORKLOADS)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    workload = workloads.load(options.model)
    model = workload.make_model(False).train()
    optimizer = workload.make_optimizer(model.parameters())
    # PyTorch gets its batches ready-made, though demi's time includes assembling them.
    arrays = map(workloads.as_channels_last, [*workload.inputs.values(), workload.labels])
    batches = list(zip(*(torch.split(array, workload.batch_size) for array in arrays), strict=True))

    with options.log.open("w") as log:
        for step in range(options.steps):
            *inputs, labels = batches[step % len(batches)]
            start = time.perf_counter()
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = cross_entropy(model(*inputs), labels)
            torch.autograd.backward(loss)
            optimizer.step()
            milliseconds = 1000 * (time.perf_counter() - start)
            row = {"step_ms": milliseconds, "skipped": not math.isfinite(loss.item())}
            print(json.dumps(row), file=log)


if __name__ == "__main__":
    main()
