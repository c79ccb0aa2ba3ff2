"""Converts one model to FP16 with another project's converter, in a process of its own.

Each keeps its default settings, except that inputs and outputs keep their types. The last line
printed is the time from reading the source to writing the result, without Python's imports.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import onnx

type Converter = Callable[[Path, Path], onnx.ModelProto]


def onnxconverter_common() -> Converter:
    from onnxconverter_common.float16 import convert_float_to_float16

    return lambda source, _: convert_float_to_float16(onnx.load(source), keep_io_types=True)


def onnxruntime_transformers() -> Converter:
    from onnxruntime.transformers.onnx_model import OnnxModel

    def convert(source: Path, _: Path) -> onnx.ModelProto:
        model = OnnxModel(onnx.load(source))
        model.convert_float_to_float16(keep_io_types=True)
        # Its own way of saving sorts the nodes too.
        model.topological_sort()
        converted: onnx.ModelProto = model.model
        return converted

    return convert


def autocast() -> Converter:
    from modelopt.onnx.autocast import convert_to_mixed_precision

    return lambda source, data: convert_to_mixed_precision(
        str(source), keep_io_types=True, calibration_data=str(data), providers=["cpu"]
    )


CONVERTERS = {
    "onnxconverter-common": onnxconverter_common,
    "onnxruntime.transformers": onnxruntime_transformers,
    "ModelOpt AutoCast": autocast,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converter", choices=CONVERTERS)
    for name in ("source", "data", "destination"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    convert = CONVERTERS[options.converter]()
    start = time.perf_counter()
    onnx.save(convert(options.source, options.data), options.destination)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
