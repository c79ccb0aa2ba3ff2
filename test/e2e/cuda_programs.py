"""What the build offers the CUDA tests, and the programs that those tests share."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cuda_runs
import pytest


@dataclass
class Program:
    path: Path
    model: Path
    data: Path
    # To compile the model, less the target and the dimensions; and to train.
    step: list
    loop: list

    @property
    def ptx(self):
        return self.path.with_name("kernels.ptx")


class Cuda:
    def __init__(self, demi):
        self.demi, self.exports = demi, {}

    @cached_property
    def settings(self):
        return json.loads((self.demi.path.parents[1] / "test/e2e/cuda.json").read_text())

    def need(self, part):
        """The path of "stand-ins", "ptxas", the real "cudnn" or the real "driver"."""
        found = self.settings[part] if self.settings["stand-ins"] else ""
        if not found or not Path(found).exists():
            self.lack(part)
        return Path(found)

    def lack(self, part):
        give_up = pytest.fail if self.settings["wish"] == "ON" else pytest.skip
        give_up(f"this build has no {part} for CUDA")

    def stand_ins(self, **switches):
        """An environment for the programs of `compile`."""
        return {
            "DEMI_CUDA_LIBRARY_PATH": str(self.need("stand-ins")),
            "DEMI_STAND_IN_KERNELS": str(self.demi.folder),
        } | {f"DEMI_STAND_IN_{name.upper()}": str(value) for name, value in switches.items()}

    def compile(self, network, precision, architecture=90, deterministic=False):
        """Exports and compiles each thing once."""
        folder = self.demi.folder
        if network not in self.exports:
            self.exports[network] = cuda_runs.export(network, folder)
        *step, dimensions = self.exports[network]["compile"]
        program = Program(
            folder / f"{network}-{precision}-{architecture}-{deterministic}" / "program.demi",
            folder / f"{network}.onnx",
            folder / f"{network}.safetensors",
            [*step, "--precision", precision, *["--deterministic"] * deterministic],
            self.exports[network]["train"],
        )
        if not program.path.exists():
            program.path.parent.mkdir(exist_ok=True)
            flags = [*program.step, dimensions, "--target", f"cuda:sm_{architecture}"]
            outputs = ["-o", program.path, "--dump", program.path.parent]
            self.demi("compile", program.model, *outputs, *flags)
        return program


class RealGpu(Cuda):
    """It takes the stand-ins' place, except where a test needs them to act a part."""

    def need(self, part):
        pytest.skip(f"it needs the build's {part}")

    def stand_ins(self, kernels=None, **switches):
        return super().stand_ins(**switches) if switches else {}
