"""demi: an automatic mixed-precision compiler, for ONNX models and PyTorch modules.

trainer = demi.Trainer(module, example_inputs=(x,), loss="cross-entropy", lr=1e-3)
loss = trainer.step(x, labels=y).loss
trainer.write_back(module)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demi._commands import compile, optimize
    from demi._errors import DemiWarning, Error, UsageError
    from demi._native import __version__
    from demi._report import Report
    from demi._results import Evaluation, Overflow, StepResult
    from demi._trainer import Trainer
    from demi._verification import Verification

__all__ = [
    "DemiWarning",
    "Error",
    "Evaluation",
    "Overflow",
    "Report",
    "StepResult",
    "Trainer",
    "UsageError",
    "Verification",
    "__version__",
    "compile",
    "optimize",
]

if not TYPE_CHECKING:
    _PARTS = ("_errors", "_results", "_report", "_commands", "_trainer", "_native", "_verification")

    # Names are imported on first use, since the console scripts need neither NumPy nor the runtime.
    def __getattr__(name):
        for part in _PARTS if name in __all__ else ():
            if (found := getattr(import_module(f"demi.{part}"), name, None)) is not None:
                globals()[name] = found
                return found
        raise AttributeError(f"module 'demi' has no attribute {name!r}")

    def __dir__():
        return __all__
