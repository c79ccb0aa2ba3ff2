"""Runs the built programs on several ranks."""

import shutil
from pathlib import Path

from conftest import Command

OWN_MPIRUN = Path(__file__).parents[2] / ".env" / "build" / "bin" / "mpirun"
MPIRUN = OWN_MPIRUN if OWN_MPIRUN.exists() else shutil.which("mpirun")
# The tests run in containers, on fewer cores than ranks, and beside each other.
CROWDED = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# Looking for a fabric would take longer than the training.
SHARED_MEMORY = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]


class Ranks(Command):
    """`command`, as `count` ranks of one thread each."""

    def __init__(self, command, count):
        assert MPIRUN, "these tests need Open MPI's mpirun"
        self.path, self.folder = MPIRUN, command.folder
        self.program, self.count = command.path, count

    def run(self, *arguments, env=None, last=None, **options):
        """With `last`, the last rank has those arguments instead."""
        others = ["-n", self.count - (last is not None), self.program, *arguments]
        own = [] if last is None else [":", "-n", 1, self.program, *last]
        env = {"OMP_NUM_THREADS": "1", "DEMI_RANK_TIMEOUT": "120"} | (env or {})
        return super().run(*CROWDED, *SHARED_MEMORY, *others, *own, env=env, **options)
