"""Runs the `demi` program on jobs, as tools/demi/Job.h describes them."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from demi._errors import Error, UsageError, warn
from demi._flags import spell
from demi._installation import environment, program

PROTOCOL_VERSION = 1


def remove(folder: Path, owner: int) -> None:
    # A forked process, such as a DataLoader's worker, has copies of its parent's finalizers.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def make_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="demi-")).absolute()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    owner, folder = os.getpid(), make_folder()
    try:
        yield folder
    finally:
        remove(folder, owner)


def raise_or_warn(status: int, text: str) -> None:
    """Passes on what the program printed on its standard error."""
    for message in re.split(r"^(?=(?:error|warning): )", text, flags=re.MULTILINE):
        kind, _, rest = message.rstrip().partition(": ")
        if kind == "error" and status == 2:
            raise UsageError(re.sub(r"\nnote: see '.*--help'$", "", rest))
        if kind == "error":
            raise Error(rest)
        if kind in ("warning", "note"):
            warn(rest)
    if status == -signal.SIGKILL:
        raise Error("the compiler was killed\nnote: the machine may have run out of memory")
    if status != 0:
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise Error(f"the compiler failed: {ending}\n{text[-2000:]}".rstrip())


class Compiler:
    """Each job is a process of its own, so its memory is given back and Ctrl-C can stop it."""

    def __init__(self, model: Any) -> None:
        self._alias = type(model).__name__
        self._folder: Path | None = None
        self._finalizer: weakref.finalize[..., Compiler] | None = None

    @property
    def folder(self) -> Path:
        """For files that jobs read. It is made on first use, and lasts until `close`."""
        if self._folder is None:
            self._folder = make_folder()
            self._finalizer = weakref.finalize(self, remove, self._folder, os.getpid())
        return self._folder

    def close(self) -> None:
        if self._finalizer:
            self._finalizer()
        self._folder = None

    def _shorten(self, value: Any) -> Any:
        """Messages and the cache's keys hold paths, and have no use for a random folder."""
        is_own = isinstance(value, Path) and value.parent == self._folder
        return Path(value.name) if is_own else value

    def _rename(self, model: Path) -> Path:
        """Messages and reports are to call each trace of a module by the module's name."""
        if model.parent != self._folder:
            return model
        link = model.with_name(self._alias)
        link.unlink(missing_ok=True)
        link.symlink_to(model.name)
        return Path(link.name)

    @contextmanager
    def run(
        self, action: str, command: str, model: Path, keywords: Mapping[str, Any], /, **order: Any
    ) -> Iterator[Path]:
        """Gives the folder of the job's results."""
        flags = {name: self._shorten(value) for name, value in keywords.items()}
        with temporary_folder() as folder:
            order |= {"version": PROTOCOL_VERSION, "parent": os.getpid(), "action": action}
            (folder / "job.json").write_text(json.dumps(order))
            status = self._wait(folder, spell(command, self._rename(model), flags))
            raise_or_warn(status, (folder / "stderr").read_text("utf-8", errors="replace"))
            yield folder

    def _wait(self, folder: Path, arguments: list[str]) -> int:
        variables = environment() | {"DEMI_IGNORE_LAUNCHER": "1", "TMPDIR": str(folder)}
        if cache := variables.get("DEMI_CACHE_DIR"):
            variables["DEMI_CACHE_DIR"] = str(Path(cache).absolute())
        # Not a pipe, which a process that another thread forks meanwhile would hold open.
        with (folder / "stderr").open("wb") as errors:
            try:
                # In a session of its own, a terminal's Ctrl-C stops it only if it stops Python.
                child = subprocess.Popen(
                    [program("demi"), "--job", folder, *arguments],
                    cwd=self._folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise Error(f"cannot start the compiler: {error}") from None
        try:
            return child.wait()
        finally:
            child.kill()
            child.wait()


def read_reply(folder: Path) -> dict[str, Any]:
    reply: dict[str, Any] = json.loads((folder / "reply.json").read_bytes())
    return reply
