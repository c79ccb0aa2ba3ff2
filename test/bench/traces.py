"""Reads the summary in a trace that `--profile` has written."""

import json
from dataclasses import dataclass
from pathlib import Path

GENERATED = {"map", "row", "column"}
# Both sides of a smaller kernel may stay in the cores' own caches.
LARGE_BYTES = 4 << 20


@dataclass(frozen=True)
class Kernel:
    description: str
    ms: float
    # What a plain copy of as many bytes takes.
    copy_ms: float


@dataclass(frozen=True)
class Trace:
    """Of the median step."""

    step_ms: float
    outside_products_ms: float
    # What all launches read and write. Unlike a time, it does not drift.
    moved_mib: float
    # The kind and the buffers of each.
    launches: list[str]
    large_kernels: list[Kernel]
    # The best that the machine does, as demi measures it after the run.
    flops_per_second: float
    bytes_per_second: float


def read_trace(path: Path) -> Trace:
    summary = json.loads(path.read_text())["otherData"]
    step, rates = summary["step"], summary["rates"]
    launches = [x for call in step["calls"] for x in summary["entries"][call]["launches"]]
    outside_ms, kernels = step["outside_launches_ms"], []
    for launch in launches:
        kind, ms = launch["kind"], launch["median_ms"]
        if kind.startswith("attn"):
            # Only its arithmetic counts as a product, and only at the best rate.
            rate = rates["flops_per_second"][launch["product_type"]]
            outside_ms += max(0, ms - 1000 * launch["flops"] / rate)
        elif not launch["flops"]:
            outside_ms += ms
        if kind in GENERATED and launch["bytes"] >= LARGE_BYTES:
            description = " ".join([kind, *launch["outputs"][:1], *launch["nodes"][-1:]])
            copy_ms = 1000 * launch["bytes"] / rates["bytes_per_second"]
            kernels.append(Kernel(description, ms, copy_ms))
    signatures = [" ".join([x["kind"], *x["inputs"], "->", *x["outputs"]]) for x in launches]
    best_rate = max(rates["flops_per_second"].values())
    moved_mib = sum(launch["bytes"] for launch in launches) / 2**20
    return Trace(
        step["ms"], outside_ms, moved_mib, signatures, kernels, best_rate, rates["bytes_per_second"]
    )
