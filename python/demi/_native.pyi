"""The runtime, from python/bindings. Tensors are dense, and in the CPU's memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demi._programs import Layout, Programs
from demi._source import Arrays

__version__: str

class Request:
    def __init__(self, arguments: Sequence[str], /) -> None: ...
    @property
    def names_program(self) -> bool: ...
    def output_format(self) -> str: ...
    def check_gpu(self) -> None: ...
    def check_files(self) -> None:
        """Refuses weights that cannot be read, and outputs that cannot or must not be written."""

class Description:
    @property
    def loss(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def optimizer(self) -> str: ...
    @property
    def weights(self) -> dict[str, str]:
        """The role of each, by its name."""
    @property
    def entries(self) -> list[tuple[str, list[Layout]]]:
        """The kind of each, and its inputs."""

class Program:
    """A session takes it over, and leaves it empty."""

    @staticmethod
    def read(path: Path, /) -> Program: ...
    @staticmethod
    def read_checked(request: Request, /) -> Program: ...
    def set_weights(self, weights: dict[str, Any], /) -> None:
        """Replaces the first values of those that it has values for."""
    @property
    def description(self) -> Description: ...

class Session:
    lr: float
    def __init__(
        self,
        program: Program,
        request: Request,
        name: Path,
        variant: int,
        programs: Programs | None,
        /,
    ) -> None: ...
    def step(
        self, variant: int, batches: list[dict[str, Any]], /
    ) -> tuple[
        tuple[int, float, float, float, float, bool, float], tuple[str, str | None, str] | None
    ]:
        """The fields of a `StepResult`, and those of its `Overflow`."""
    def evaluate(self, variant: int, batch: dict[str, Any], /) -> tuple[float, float, float | None]:
        """The loss, the number of its terms, and how many of those are correct."""
    def predict(self, variant: int, batch: dict[str, Any], /) -> Arrays: ...
    def find_gradients(self, variant: int, batch: dict[str, Any], /) -> tuple[float, Arrays]: ...
    def measure_ranges(self, variant: int, batch: dict[str, Any], /) -> None: ...
    def weights(self) -> Arrays:
        """Read-only views, which last until the next call."""
    def graph_state(self) -> Arrays:
        """As `weights`, for what a training graph's own optimizer keeps."""
    def set_weights(self, weights: dict[str, Any], /) -> list[str]: ...
    def save_checkpoint(self, folder: Path, /) -> Path: ...
    def resume(self, folder: Path, /) -> bool: ...
    @property
    def steps(self) -> int: ...
    @property
    def description(self) -> Description: ...
    def record(self) -> dict[str, Any]: ...
    def take_warnings(self) -> list[str]: ...

def layouts(tensors: dict[str, Any], /) -> list[Layout]: ...
def list_checkpoints(folder: Path, /) -> list[int]:
    """Their steps, the newest first."""

def write_file(path: Path, text: str, /) -> None: ...
def write_safetensors(tensors: dict[str, Any], path: Path, /) -> None: ...
