"""Measures what `demi optimize` costs: time on BERT-base, memory on a 3 GB model, and growth."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper


def convert(demi: Path, model: Path) -> tuple[float, int]:
    """Gives the seconds, and the peak of resident bytes, mapped files included."""
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        start = time.perf_counter()
        command: list[str | Path] = [demi, "optimize", model, "-o", Path(folder, "half.onnx")]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        sys.exit(f"error: demi could not convert {model.name}")
    return seconds, usage.ru_maxrss * 1024


def median_seconds(demi: Path, *models: Path) -> list[float]:
    rounds = [[convert(demi, model)[0] for model in models] for _ in range(3)]
    return [median(column) for column in zip(*rounds, strict=True)]


def save(nodes: Sequence[NodeProto], weights: Sequence[TensorProto], path: Path) -> Path:
    """The graph reads `x0`, and gives the last node's result."""
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", weights[0].dims[0]])
        for name in ("x0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, path.stem, ends[:1], ends[1:], weights)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def memory_ratio(demi: Path, folder: Path) -> float:
    width, layers = 4096, 45
    matrix = np.random.default_rng(0).standard_normal((width, width), np.float32) / 64
    nodes, weights = [], []
    with (folder / "large.data").open("wb") as data:
        for i in range(layers):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "large.data", "offset": data.tell(), "length": matrix.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            np.roll(matrix, i).tofile(data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"h{i}"]))
            nodes.append(helper.make_node("Tanh", [f"h{i}"], [f"x{i + 1}"]))
    return convert(demi, save(nodes, weights, folder / "large.onnx"))[1] / (layers * matrix.nbytes)


def write_chain(count: int, path: Path) -> Path:
    """Residual blocks of five nodes. Each mixes half and FP32, and all read one bias."""
    draw = np.random.default_rng(0)
    weights = [numpy_helper.from_array(draw.standard_normal(8, np.float32), "bias")]
    nodes = []
    for i in range(count // 5):
        weights.append(numpy_helper.from_array(draw.standard_normal((8, 8), np.float32), f"w{i}"))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"a{i}"]),
            helper.make_node("Add", [f"a{i}", "bias"], [f"b{i}"]),
            helper.make_node("Tanh", [f"b{i}"], [f"c{i}"]),
            helper.make_node("Add", [f"c{i}", f"x{i}"], [f"d{i}"]),
            helper.make_node("Softmax", [f"d{i}"], [f"x{i + 1}"]),
        ]
    return save(nodes, weights, path)


def growth(demi: Path, folder: Path) -> float:
    models = (write_chain(count, folder / f"{count}.onnx") for count in (10_000, 100_000))
    small, large = median_seconds(demi, *models)
    return large / small


def bert_seconds(demi: Path, folder: Path) -> float:
    import torch
    from transformers import AutoModel, BertConfig

    make: Callable[..., torch.nn.Module] = AutoModel.from_config
    tokens = torch.ones(2, 16, dtype=torch.long)
    names = ["input_ids", "attention_mask"]
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        torch.onnx.export(
            make(BertConfig(use_cache=False)).eval(),
            (tokens, tokens.clone()),
            folder / "bert.onnx",
            input_names=names,
            dynamic_shapes=[{0: "batch", 1: "length"} for _ in names],
            verbose=False,
        )
    return median_seconds(demi, folder / "bert.onnx")[0]


# Memory comes first, because a child's peak starts from that of this process.
MEASURES = [
    ("Peak memory over the size of a 3 GB model", memory_ratio, 1.5),
    ("Time for 100,000 nodes over that for 10,000", growth, 15),
    ("Seconds for BERT-base", bert_seconds, 5),
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench optimize", description=__doc__)
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    demi = parser.parse_args().demi

    print("| Measure | demi | Limit |\n|---|---|---|", flush=True)
    missed = False
    for title, measure, limit in MEASURES:
        with tempfile.TemporaryDirectory() as folder:
            figure = measure(demi, Path(folder))
        print(f"| {title} | {figure:.2f} | {limit} |", flush=True)
        missed |= figure >= limit
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
