"""`demi optimize` and `demi compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from demi import _native
from demi._compiler import Compiler, read_reply
from demi._errors import UsageError
from demi._files import FileSource
from demi._flags import Dimensions, PathLike, Patterns, absolute, collect, is_path, merge, spell
from demi._report import Report, read_report
from demi._source import Purpose, Source, open_module
from demi._tensors import all_dense, spread_example


def run(
    command: str, model: Any, example: Any, keywords: dict[str, Any], samples: Any = None
) -> Report:
    purpose: Purpose = "train"
    if command == "optimize" or keywords.get("loss") == "none":
        purpose = "predict"
    with closing(Compiler(model)) as compiler:
        if samples is not None:
            keywords["calibrate"] = compiler.folder / "calibration data"
        # Before an export, which takes seconds.
        _native.Request(spell(command, Path("module"), keywords))
        source = None
        if is_path(model):
            if example is not None:
                raise UsageError("example_inputs go with a module; a file's shapes are set by dim")
            path = absolute("model", model)
        else:
            source = open_module(model, compiler.folder, keywords)
            if example is None:
                raise UsageError("a module needs example_inputs, to be traced on")
            call = source.bind(*spread_example(example), purpose)
            graph = (
                source.export_whole(call) if purpose == "train" else source.export(call, purpose)
            )
            path = graph.path
            if command == "compile":
                keywords = merge(keywords, graph.keywords)
        if samples is not None:
            write_samples(samples, keywords["calibrate"], source, compiler, path)
        with compiler.run("command", command, path, keywords) as folder:
            return read_report(folder)


def write_samples(
    samples: Any, destination: Path, source: Source | None, compiler: Compiler, model: Path
) -> None:
    args, tensors = spread_example(samples)
    if args and source is None:
        with compiler.run("inputs", "inspect", model, {}) as folder:
            source = FileSource(model, dict(read_reply(folder)["inputs"]))
    if source:
        tensors = source.bind(args, tensors, "predict").tensors
    _native.write_safetensors(all_dense(tensors), destination)


def optimize(
    model: PathLike | Any,
    output: PathLike,
    *,
    example_inputs: Any = None,
    precision: str | None = None,
    calibrate: PathLike | Mapping[str, Any] | Any = None,
    tolerance: float | None = None,
    policy: PathLike | None = None,
    report: PathLike | None = None,
    dump: PathLike | None = None,
) -> Report:
    """Writes an ONNX file, or a module traced on `example_inputs`, in mixed precision.

    `calibrate` is a data file, or sample inputs by name or by position. The other keywords are the
    flags of `demi optimize`.
    """
    keywords = collect(locals(), "model", "example_inputs", "calibrate")
    if is_path(calibrate):
        keywords["calibrate"], calibrate = absolute("calibrate", calibrate), None
    return run("optimize", model, example_inputs, keywords, calibrate)


def compile(
    model: PathLike | Any,
    output: PathLike,
    *,
    example_inputs: Any = None,
    dim: Dimensions | None = None,
    target: str | None = None,
    precision: str | None = None,
    loss: str | Callable[..., Any] | None = None,
    class_axis: int | None = None,
    shift_labels: bool = False,
    label_smoothing: float | None = None,
    optimizer: str | None = None,
    decay_on_biases_and_norms: bool = True,
    freeze: Patterns | None = None,
    trainable: Patterns | None = None,
    train_dropout: bool = False,
    train_batch_norm: bool = False,
    fused_attention: bool = True,
    deterministic: bool = False,
    memory_limit: int | str | None = None,
    disable: str | Sequence[str] | None = None,
    shard_optimizer: bool = False,
    ranks: int | Sequence[int] | None = None,
    wire_precision: str | None = None,
    bucket_size: int | None = None,
    ort_checkpoint: PathLike | None = None,
    ort_optimizer: PathLike | None = None,
    policy: PathLike | None = None,
    report: PathLike | None = None,
    dump: PathLike | None = None,
) -> Report:
    """Compiles an ONNX file, or a module traced on `example_inputs`, into a .demi program.

    The keywords are the flags of `demi compile`. `dim` is as in `{"batch": 8, "seq": [64, 128]}`.
    """
    return run("compile", model, example_inputs, collect(locals(), "model", "example_inputs"))
