"""Child processes that cannot outlast their time, and whose output all goes to one log."""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

Command = Sequence[str | Path]
LOGGED_CHARACTERS = 40_000


class Failure(Exception):
    """What went wrong with one check. The others go on."""


class Children:
    def __init__(self, log: Path, deadline: float) -> None:
        self.log, self.began = log, time.monotonic()
        # By `time.monotonic`. Moving it affects the children that are running, too.
        self.deadline = deadline
        self.running: set[Child] = set()
        self.lock = threading.Lock()
        log.write_text("")

    def write(self, text: str) -> None:
        with self.lock, self.log.open("a") as log:
            print(f"[{time.monotonic() - self.began:5.1f} s] {text}", file=log)

    def run(self, command: Command, environment: dict[str, str], seconds: float) -> str:
        """The output of a command that succeeds."""
        child = Child(self, command, environment)
        child.wait(seconds)
        output = child.end()
        child.require_success()
        return output

    def end_all(self) -> None:
        self.deadline = 0
        for child in list(self.running):
            child.end()


class Child:
    def __init__(self, family: Children, command: Command, environment: dict[str, str]) -> None:
        if time.monotonic() > family.deadline:
            raise Failure("no time was left to start it")
        self.family, self.command = family, [str(word) for word in command]
        self.began, self.was_stopped, self.text = time.monotonic(), False, ""
        self.lock = threading.Lock()
        # A file, unlike a pipe, never blocks the child, and a grandchild cannot hold it open.
        self.file = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=self.file,
            stderr=self.file,
            bufsize=0,
            process_group=0,
        )
        family.running.add(self)

    def output(self) -> str:
        with self.lock:
            if not self.file.closed:
                size = os.fstat(self.file.fileno()).st_size
                self.text = os.pread(self.file.fileno(), size, 0).decode(errors="replace")
            return self.text

    def tell(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"{line}\n".encode())

    def wait(self, seconds: float, until: Callable[[str], bool] = lambda output: False) -> bool:
        """Says whether the output met `until` before the child ended or the time ran out."""
        limit = time.monotonic() + seconds
        while True:
            has_ended = self.process.poll() is not None
            if until(self.output()):
                return True
            if has_ended or time.monotonic() > min(limit, self.family.deadline):
                return False
            time.sleep(0.05)

    def end(self) -> str:
        """Stops the child and its own children if they still run, and logs the output."""
        if self.process.poll() is None:
            self.was_stopped = True
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            # A process that hangs inside the driver does not die.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(3)
        text = self.output()
        with self.lock:
            if self.file.closed:
                return text
            self.file.close()
        self.family.running.discard(self)
        half = LOGGED_CHARACTERS // 2
        shown = text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"
        seconds = time.monotonic() - self.began
        self.family.write(
            f"$ {shlex.join(self.command)[:600]}\n{shown}({self.fate()}, {seconds:.1f} s)\n"
        )
        return text

    def fate(self) -> str:
        status = self.process.returncode
        if self.was_stopped or status is None:
            return "ran out of time"
        return f"killed by {signal.strsignal(-status)}" if status < 0 else f"status {status}"

    def failure(self) -> Failure:
        lines = [line.strip() for line in self.output().splitlines() if line.strip()]
        errors = [line for line in lines if "error:" in line.lower()]
        return Failure(": ".join([self.fate(), *(errors[:1] or lines[-1:])]))

    def require_success(self) -> None:
        if self.was_stopped or self.process.returncode != 0:
            raise self.failure()
