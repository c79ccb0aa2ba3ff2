"""What demi raises, and how it warns."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


class Error(Exception):
    """Bad input or a failed run. The message is the command line's."""

    __module__ = "demi"


class UsageError(Error, ValueError):
    """Keywords or arguments that do not go together."""

    __module__ = "demi"


class DemiWarning(UserWarning):
    """What the command line prints after "warning: "."""

    __module__ = "demi"


def warn(message: str) -> None:
    """Lays the warning to the nearest caller outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("demi", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DemiWarning, stacklevel=level)
