"""Exports the timed models to ONNX, and describes how demi is to compile and train each."""

import argparse
import json
import warnings
from pathlib import Path

import onnx
import torch
from timed_models import WORKLOADS, Workload


def export(workload: Workload, path: Path) -> None:
    *inputs, _ = workload.make_data(2).items()
    axes = dict(enumerate(workload.dimensions))
    # Tracing runs the model, so it gets short sequences.
    example = tuple(array[:, :8] if "seq" in workload.dimensions else array for _, array in inputs)
    # The exporter warns once for each batch norm, of a counter that nothing reads.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            workload.make_model(True).train(),
            example,
            path,
            input_names=[name for name, _ in inputs],
            output_names=["logits"],
            dynamic_axes={name: axes for name, _ in inputs},
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    # The third input is `training_mode`.
    nodes = onnx.load(path).graph.node
    dropouts = sum(node.op_type == "Dropout" and len(node.input) == 3 for node in nodes)
    if dropouts != workload.dropouts:
        raise RuntimeError(f"the export draws {dropouts} dropouts, and PyTorch {workload.dropouts}")


def describe(workload: Workload) -> dict[str, list[str]]:
    dimensions = [f"--dim={name}={size}" for name, size in workload.dimensions.items()]
    return {
        "compile": [*dimensions, "--loss=cross-entropy", f"--optimizer={workload.optimizer}"],
        "train": [f"--{name}={value}" for name, value in workload.rates.items()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=WORKLOADS)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        torch.manual_seed(0)
        workload = WORKLOADS[name](options.tiny)
        export(workload, options.folder / f"{name}.onnx")
        # This is written last, so it also says that the export is whole.
        (options.folder / f"{name}.json").write_text(json.dumps(describe(workload)))


if __name__ == "__main__":
    main()
