"""The console scripts, which become the programs that come with the package."""

from __future__ import annotations

import os
import signal
import sys
from typing import NoReturn

from demi._installation import environment, program


def become(name: str) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program(name), [name, *sys.argv[1:]], environment())
    except OSError as error:
        sys.exit(f"error: cannot start {program(name)}: {error.strerror}\nnote: install demi again")


def main() -> NoReturn:
    become("demi")


def run_main() -> NoReturn:
    become("demi-run")


if __name__ == "__main__":
    main()
