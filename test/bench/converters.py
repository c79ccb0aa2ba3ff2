"""Converts pretrained models to FP16 with demi and three other converters, and judges each."""

import argparse
import math
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import convert_with
import numpy as np
import onnx
import onnxruntime
import pretrained
from onnx import TensorProto, helper

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "test" / "e2e"))

import rounding  # noqa: E402

MIN_COSINE = 0.999
MAX_ERROR = 0.02
# ModelOpt's own list of packages would bring CUDA. AutoCast imports only these of them, beside
# what the reference environment has.
AUTOCAST_PACKAGES = [
    "nvidia-modelopt==0.49.0",
    "onnx-graphsurgeon==0.6.1",
    "onnxslim==0.1.98",
    "polygraphy==0.53.6",
    "lief",
    "nvidia-ml-py",
    "colorama",
]

type Arrays = Mapping[str, rounding.Array]


@dataclass
class Verdict:
    """What an independent look at a converted model finds."""

    problem: str | None
    errors: dict[str, float]
    cosine: float
    half_flop_share: float
    casts: int


def first_line(text: object) -> str:
    return str(text).strip().splitlines()[0][:200]


def ensure_autocast() -> Path:
    """The Python of an environment that adds AutoCast to this one's packages."""
    prefix = ROOT / ".env" / "autocast"
    python, stamp = prefix / "bin" / "python", prefix / ".created-from"
    description = "\n".join([sys.executable, sys.version, *AUTOCAST_PACKAGES])
    if not stamp.exists() or stamp.read_text() != description:
        print("Creating .env/autocast; this is done once.", file=sys.stderr)
        venv = [sys.executable, "-m", "venv", "--clear", "--system-site-packages", str(prefix)]
        subprocess.run(venv, check=True)
        install = [str(python), "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run(install + AUTOCAST_PACKAGES, check=True)
        stamp.write_text(description)
    return python


def convert(converter: str, demi: Path, folder: Path, destination: Path) -> float:
    """Returns the seconds that it took."""
    source, data = folder / "model.onnx", folder / "calibration.npz"
    command: list[str | Path]
    if converter in convert_with.CONVERTERS:
        python = ensure_autocast() if converter == "ModelOpt AutoCast" else sys.executable
        command = [python, convert_with.__file__, converter, source, data, destination]
    else:
        command = [demi, "optimize", source, "-o", destination]
        command += ["--calibrate", data] if converter.endswith("--calibrate") else []
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    return float(result.stdout.split()[-1]) if converter in convert_with.CONVERTERS else seconds


def find_problem(path: Path) -> str | None:
    """Why the full checker or ONNX Runtime refuses the model, if one does."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        onnx.checker.check_model(path, full_check=True)
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        return first_line(error)
    return None


def count_casts(model: onnx.ModelProto) -> int:
    return sum(n.op_type == "Cast" for graph in rounding.graphs(model.graph) for n in graph.node)


def judge(path: Path, data: Mapping[str, Arrays], expected: Arrays, source_casts: int) -> Verdict:
    problem = find_problem(path)
    model = onnx.load(path)
    casts = count_casts(model) - source_casts
    # A product's result has its operands' type. These models have no other products.
    products = [node for node in model.graph.node if node.op_type in ("MatMul", "Gemm")]
    for node in products:
        for name in {*node.input[:2], node.output[0]}:
            shape = f"shape of {name} at {node.output[0]}"
            model.graph.node.append(helper.make_node("Shape", [name], [shape]))
            model.graph.output.append(helper.make_tensor_value_info(shape, TensorProto.INT64, None))
    try:
        evaluator = rounding.Evaluator(model)
        results = {purpose: evaluator(feeds) for purpose, feeds in data.items()}
    except Exception as error:
        return Verdict(problem or first_line(error), {}, math.nan, math.nan, casts)

    shapes = results["calibration"]
    flops = {True: 0, False: 0}
    for node in products:
        left, result = (
            shapes[f"shape of {name} at {node.output[0]}"]
            for name in (node.input[0], node.output[0])
        )
        transposed = any(each.name == "transA" and each.i for each in node.attribute)
        depth = left[0 if transposed else -1]
        flops[node.output[0] in evaluator.half_values] += 2 * int(result.prod() * depth)

    ours, theirs = (
        np.concatenate([x.reshape(-1, x.shape[-1]) for x in outputs]).astype(np.float64)
        for outputs in ([results[key]["output"] for key in data], [expected[key] for key in data])
    )
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        cosine = float(((ours * theirs).sum(axis=1) / norms).min())
    errors = {key: rounding.error(results[key]["output"], expected[key]) for key in data}
    return Verdict(problem, errors, cosine, flops[True] / sum(flops.values()), casts)


def describe_error(error: float | None) -> str:
    if error is None:
        return "does not run"
    return f"{error:.2%}" if math.isfinite(error) else "NaN"


def compare(name: str, options: argparse.Namespace) -> bool:
    """Prints the model's rows, and says whether demi met its target."""
    folder = options.folder / name
    if not (folder / "model.onnx").exists():
        pretrained.export(name, folder)
    data = {purpose: dict(np.load(folder / f"{purpose}.npz")) for purpose in pretrained.SENTENCES}
    source = onnx.load(folder / "model.onnx")
    source_casts, reference = count_casts(source), rounding.Evaluator(source)
    expected = {purpose: reference(feeds)["output"] for purpose, feeds in data.items()}
    del source, reference

    met = False
    for converter in ("demi", "demi --calibrate", *convert_with.CONVERTERS):
        destination = folder / "converted.onnx"
        try:
            seconds = convert(converter, options.demi, folder, destination)
        except subprocess.CalledProcessError as failure:
            cause = (failure.stderr or str(failure)).strip().splitlines()[-1]
            print(f"{name}, {converter}: {cause}", file=sys.stderr)
            print(f"| {name} | {converter} | fails | | | | | | |", flush=True)
            continue
        verdict = judge(destination, data, expected, source_casts)
        destination.unlink()
        if verdict.problem:
            print(f"{name}, {converter}: {verdict.problem}", file=sys.stderr)
        errors = [verdict.errors.get(purpose) for purpose in data]
        cells = [
            name,
            converter,
            "no" if verdict.problem else "yes",
            *map(describe_error, errors),
            "" if math.isnan(verdict.cosine) else f"{verdict.cosine:.6f}",
            "" if math.isnan(verdict.half_flop_share) else f"{verdict.half_flop_share:.1%}",
            str(verdict.casts),
            f"{seconds:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        if converter == "demi --calibrate" and not verdict.problem:
            met = max(verdict.errors.values()) <= MAX_ERROR and (
                verdict.cosine >= MIN_COSINE or not pretrained.is_embedder(name)
            )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench converters", description=__doc__)
    parser.add_argument("models", nargs="*", choices=pretrained.MODELS, help="default: all")
    parser.add_argument("--demi", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build" / "pretrained", help="keeps the exports"
    )
    options = parser.parse_args()

    print(
        "| Model | Converter | Valid | Error, samples | Error, held out | Least cosine "
        "| Half FLOPs | Added casts | Seconds |"
    )
    print("|---" * 9 + "|", flush=True)
    missed = [name for name in options.models or pretrained.MODELS if not compare(name, options)]
    if missed:
        print(
            f"\n{', '.join(missed)}: calibrated, demi's model is invalid, or has an error over "
            f"{MAX_ERROR:.0%} or an embedding cosine under {MIN_COSINE}"
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
