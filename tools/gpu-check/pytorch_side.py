"""PyTorch's side of one model: its weights, data and first steps for demi, and its own time.

It talks to check.py in lines. Each line on standard output that starts with "result " is a JSON
object. After the first it waits for a line on standard input, and only then times anything, so that
several of these can get ready at once and be timed one at a time.
"""

import argparse
import copy
import fcntl
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from timed_models import BATCHES, WORKLOADS, Workload
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
COMPARED_STEPS = 5
# One in FP32 and three under autocast, with other dropout masks. Their spread bounds demi's error.
REFERENCE_RUNS = 4


def as_channels_last(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class Training:
    """A copy of the model on the device, which trains without ever waiting for it."""

    def __init__(
        self, workload: Workload, model: nn.Module, batches: list[list[Tensor]], precision: str
    ) -> None:
        self.batches, self.device, self.steps = batches, batches[0][0].device.type, 0
        self.model = copy.deepcopy(model).to(self.device).train()
        for weight in self.model.parameters():
            weight.data = as_channels_last(weight.data)
        optimizers: dict[str, Any] = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
        self.optimizer = optimizers[workload.optimizer](
            self.model.parameters(), fused=True, **workload.rates
        )
        # PyTorch's own first scale would throw the first steps away.
        self.scaler = torch.GradScaler(self.device, init_scale=256, enabled=precision == "fp16")

        def compute_loss(*batch: Tensor) -> Tensor:
            with torch.autocast(self.device, TYPES[precision], enabled=precision != "fp32"):
                return cross_entropy(self.model(*batch[:-1]).flatten(0, -2), batch[-1].flatten())

        self.compute_loss: Callable[..., Tensor] = compute_loss

    def compile(self) -> None:
        # A rehearsal traces the same function, and spares itself the code generator.
        on_gpu = self.device == "cuda"
        how: dict[str, Any] = {"mode": "reduce-overhead"} if on_gpu else {"backend": "eager"}
        self.compute_loss = torch.compile(self.compute_loss, dynamic=False, **how)

    def step(self) -> Tensor:
        """The loss, which the next step may overwrite."""
        self.optimizer.zero_grad()
        loss = self.compute_loss(*self.batches[self.steps % len(self.batches)])
        torch.autograd.backward(self.scaler.scale(loss))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.steps += 1
        return loss.detach()

    def logged_step(self) -> dict[str, float]:
        loss = self.step().item()
        # The optimizer has unscaled the gradients in place.
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        return {"loss": loss, "grad_norm": nn.utils.get_total_norm(gradients).item()}

    def time_steps(self, count: int) -> list[float]:
        """Milliseconds from the end of each step to the end of the next, as in demi's log."""
        if self.device == "cpu":
            times = []
            for _ in range(count + 1):
                self.step()
                times.append(time.perf_counter())
            return [1000 * (end - start) for start, end in pairwise(times)]
        make_event: Any = torch.cuda.Event
        events = [make_event(enable_timing=True) for _ in range(count + 1)]
        for event in events:
            self.step()
            event.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in pairwise(events)]


@contextmanager
def turn_on_gpu(folder: Path) -> Iterator[None]:
    """cuDNN chooses its kernels by timing them, which the other models' work would upset."""
    with (folder / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.empty_cache()


def report(**facts: object) -> None:
    print("\nresult", json.dumps(facts), flush=True)


def save_weights(model: nn.Module, names: list[str], path: Path) -> None:
    state = model.state_dict()
    save_file({name: state[name].clone() for name in names}, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=WORKLOADS)
    parser.add_argument("mode", choices=["eager", "compiled", "none"])
    parser.add_argument("--precision", choices=TYPES, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--weights", type=Path, help="lists the weights that demi needs")
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--rehearsal", action="store_true")
    options = parser.parse_args()

    device = "cpu" if options.rehearsal else "cuda"
    torch.set_num_threads(1 if options.rehearsal else 4)
    torch.manual_seed(0)
    workload = WORKLOADS[options.model](options.rehearsal)
    model = workload.make_model(False)
    batch_size = workload.dimensions["batch"]
    data = workload.make_data(BATCHES * batch_size)
    columns = (torch.split(array, batch_size) for array in data.values())
    batches = [[as_channels_last(x.to(device)) for x in row] for row in zip(*columns, strict=True)]

    def start(precision: str) -> Training:
        # FP32 only gives a reference, which is not worth tuning.
        torch.backends.cudnn.benchmark = options.mode != "none" and precision != "fp32"
        return Training(workload, model, batches, precision)

    runs = []
    if options.weights:
        stem = options.folder / options.model
        save_weights(model, options.weights.read_text().split(), Path(f"{stem}.weights"))
        save_file(data, f"{stem}.data")
        with turn_on_gpu(options.folder):
            for index in range(REFERENCE_RUNS):
                training = start(options.precision if index else "fp32")
                runs.append([training.logged_step() for _ in range(COMPARED_STEPS)])
                del training
    if options.mode == "none":
        report(runs=runs)
        return

    training = start(options.precision)
    if any(isinstance(module, nn.Conv2d) for module in model.modules()):
        with turn_on_gpu(options.folder):
            training.step()
    if options.mode == "compiled":
        training.compile()
    # The first step's memory holds the trials of the tuners. The next ones record the graphs.
    training.step()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        training.step().item()
    torch.cuda.empty_cache()
    report(runs=runs)

    if not sys.stdin.readline():
        return
    step_ms = training.time_steps(options.warm_up + options.steps)[options.warm_up :]
    data_bytes = sum(x.nbytes for batch in batches[1:] for x in batch)
    counters = torch._dynamo.utils.counters
    report(
        step_ms=step_ms,
        last_loss=training.step().item(),
        peak_bytes=torch.cuda.max_memory_allocated() - data_bytes if device == "cuda" else None,
        graph_breaks=sum(counters["graph_break"].values()),
        cuda_graphs_skipped=counters["inductor"]["cudagraph_skips"],
        version=torch.__version__,
    )


if __name__ == "__main__":
    main()
