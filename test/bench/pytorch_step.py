"""Trains one workload in PyTorch, a few steps whenever it is asked to.

A line on standard input is a number of steps to take, or "profile". Each answer is a line of JSON.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from itertools import cycle

import torch
import workloads
from architectures import as_channels_last
from machine import read_own_peak_mib
from torch import Tensor

# Fused attention counts as a product, softmax and all, which errs in PyTorch's favour.
PRODUCTS = {
    *(f"aten::{name}" for name in ("mm", "addmm", "bmm", "baddbmm")),
    *(f"aten::convolution{pass_}" for pass_ in ("", "_backward")),
    *(f"aten::_scaled_dot_product_flash_attention_for_cpu{pass_}" for pass_ in ("", "_backward")),
}


class Training:
    def __init__(self, workload: workloads.Workload, precision: str, is_compiled: bool) -> None:
        model = workload.make_model(False).train()
        self.optimizer = workload.make_optimizer(model.parameters())
        # PyTorch gets its batches ready-made, though demi's time includes assembling them.
        arrays = [*workload.inputs.values(), workload.labels]
        columns = (map(as_channels_last, torch.split(x, workload.batch_size)) for x in arrays)
        self.batches = cycle(zip(*columns, strict=True))

        def compute_loss(*batch: Tensor) -> Tensor:
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                return workload.compute_loss(model(*batch[:-1]), batch[-1])

        self.compute_loss: Callable[..., Tensor] = compute_loss
        if is_compiled:
            self.compute_loss = torch.compile(compute_loss, dynamic=False)

    def step(self) -> dict[str, float]:
        """Returns a row like those of demi's log."""
        batch = next(self.batches)
        start = time.perf_counter()
        self.optimizer.zero_grad()
        loss = self.compute_loss(*batch)
        torch.autograd.backward(loss)
        self.optimizer.step()
        return {"step_ms": 1000 * (time.perf_counter() - start), "loss": loss.item()}

    def time_outside_products(self) -> float:
        with torch.profiler.profile(acc_events=True) as profile:
            step_ms = self.step()["step_ms"]
        products = [event for event in profile.events() if event.name in PRODUCTS]
        outermost = (e for e in products if not e.cpu_parent or e.cpu_parent.name not in PRODUCTS)
        return step_ms - float(sum(event.cpu_time_total for event in outermost)) / 1000


def has_generated_code() -> bool:
    """Whether Inductor's cache lacked something."""
    return bool(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=workloads.WORKLOADS)
    parser.add_argument("--sizes", type=json.loads, default={})
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    parser.add_argument("--precision", choices=["bf16", "fp32"], required=True)
    parser.add_argument("--threads", type=int, required=True)
    options = parser.parse_args()

    # Whatever the libraries print stays out of the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_num_threads(options.threads)
    imports_mib = read_own_peak_mib()
    workload = workloads.load(options.model, **options.sizes)
    training = Training(workload, options.precision, options.mode == "compiled")
    for line in sys.stdin:
        answer: dict[str, object]
        if line.strip() == "profile":
            answer = {"outside_ms": training.time_outside_products()}
        else:
            answer = {"rows": [training.step() for _ in range(int(line))]}
        answer |= {"peak_mib": read_own_peak_mib(), "imports_mib": imports_mib}
        answer["has_generated_code"] = options.mode == "compiled" and has_generated_code()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
