"""A job of several ranks ends with one message, whatever goes wrong, and crosses a network."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from conftest import BIN, Command
from linear import logged, losses_of, save_graph
from onnx_graphs import node
from ranks import CROWDED, MPIRUN, SHARED_MEMORY, Ranks

WIDTH = 192
GRADIENT_BYTES = 4 * WIDTH * (WIDTH + 5)
LOOP = ["--data", "data.npz", "--batch-size", 12, "--lr", 0.002, "--threads", 1]
TRAIN = ["train", "p.demi", *LOOP]
ENDLESS = [*TRAIN, "--steps", 10**7, "--log", "log.jsonl", "--checkpoint", "kept"]
PATIENCE_SECONDS = 90


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    random = np.random.default_rng(0)
    shapes = {"w1": (WIDTH, WIDTH), "w2": (WIDTH, 5)}
    weights = {k: (random.normal(size=s) / 14).astype(np.float32) for k, s in shapes.items()}
    nodes = [node("MatMul", "x,w1", "a"), node("Tanh", "a", "h"), node("MatMul", "h,w2", "y")]
    ports = {"x": ("float32", ["batch", WIDTH])}, {"y": ("float32", ["batch", 5])}
    save_graph(folder / "model.onnx", nodes, *ports, weights)
    x = random.normal(size=(1200, WIDTH)).astype(np.float32)
    np.savez(folder / "data.npz", x=x, labels=random.integers(0, 5, len(x)))
    step = ["--dim", "batch=12,6,4", "--precision", "fp32", "--optimizer", "sgd"]
    Command("demi", folder)("compile", "model.onnx", "-o", "p.demi", *step)
    return folder


@pytest.fixture(autouse=True)
def files(compiled, tmp_path):
    shutil.copytree(compiled, tmp_path, dirs_exist_ok=True)


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Job:
    """Two ranks in the background, once they have taken some steps."""

    def __init__(self, folder, launcher, *flags, env=None):
        self.folder = folder
        note_pid = 'echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@"'
        command = [
            *launcher,
            "-n",
            2,
            "sh",
            "-c",
            note_pid,
            "-",
            BIN / "demi-run",
            *ENDLESS,
            *flags,
        ]
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        with ExitStack() as stack:
            stack.push(self)
            wait_until(lambda: self.steps() >= 12, self.process)
            stack.pop_all()
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for rank in 0, 1:
                with suppress(OSError):
                    self.signal(rank, signal.SIGKILL)
            self.process.terminate()
            self.process.communicate()

    def steps(self):
        log = self.folder / "log.jsonl"
        return log.read_text().count("\n") if log.exists() else 0

    def pid(self, rank):
        return int((self.folder / f"pid-{rank}").read_text())

    def signal(self, rank, number):
        os.kill(self.pid(rank), number)

    def last_words(self):
        """Expects a failure that leaves no rank running."""
        message = self.process.communicate(timeout=PATIENCE_SECONDS)[1]
        assert self.process.returncode != 0
        deadline = time.monotonic() + PATIENCE_SECONDS
        while any(is_running(self.pid(rank)) for rank in (0, 1)):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return message


def is_running(pid):
    with suppress(OSError):
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    return False


LOCAL = [MPIRUN, *CROWDED, *SHARED_MEMORY]


class Machine:
    """Network and host-name namespaces, which end with the process that holds them."""

    def __init__(self, stack, name, unshare):
        hold = f"import socket; socket.sethostname('{name}'); print(flush=True); input()"
        command = [*unshare, "--net", "--uts", sys.executable, "-Sc", hold]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        if not holder.stdout.readline():
            pytest.skip(f"this machine allows no namespaces: {holder.stderr.read()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts"]
        # From outside, which is where the user namespace must be entered too.
        self.visit = [*self.enter, "--user", "--preserve-credentials"]

    def ip(self, *commands):
        program = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        assert program, "this test needs iproute2"
        batch = "\n".join(commands)
        subprocess.run([*self.visit, program, "-batch", "-"], input=batch, text=True, check=True)

    def traffic(self):
        """The bytes that have come in by the cable, and gone out."""
        counts = Path(f"/proc/{self.pid}/net/dev").read_text().split("cable:")[1].split()
        return int(counts[0]), int(counts[8])


@contextmanager
def two_machines(folder):
    """Yields the first, and an mpirun that starts one rank on each. Only a cable joins them."""
    with ExitStack() as stack:
        near = Machine(stack, "near", ["unshare", "--map-root-user"])
        far = Machine(stack, "far", [*near.visit, "unshare"])
        near.ip(f"link add cable type veth peer name cable netns {far.pid}")
        for number, machine in (1, near), (2, far):
            address = f"address add 10.0.0.{number}/24 dev cable"
            machine.ip(address, "link set cable up", "link set lo up")
        agent = folder / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(far.enter)} sh -c "$*"\n')
        agent.chmod(0o755)
        flags = ["--host", "10.0.0.1,10.0.0.2", "--mca", "plm_rsh_agent", agent]
        flags += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
        yield near, [*near.visit, MPIRUN, *CROWDED, *flags]


def test_a_run_crosses_a_network_and_outlives_a_killed_rank(demi_run, tmp_path):
    with (
        two_machines(tmp_path) as (near, mpirun),
        Job(tmp_path, mpirun, "--checkpoint-every", 5, env={"TMPDIR": str(tmp_path)}) as job,
    ):
        processes = job.pid(0), job.pid(1), "self"
        networks = {Path(f"/proc/{pid}/ns/net").readlink() for pid in processes}
        assert len(networks) == 3
        job.signal(1, signal.SIGKILL)
        message = job.last_words()
        # Whichever notices first tells: mpirun's daemon, or MPI in the other rank.
        assert re.search(r"rank 1 .* node far exited on\s+signal 9|Socket closed", message)
        # Each rank sends half of its gradients, and then the other half's sums.
        for count in near.traffic():
            assert 1 <= count / (job.steps() * GRADIENT_BYTES) < 1.5

    steps = ["--steps", job.steps() + 10]
    log = logged(Ranks(demi_run, 3), "p.demi", *LOOP, *steps, "--checkpoint", "kept", "--resume")
    assert [row["ranks"] for row in log[:10] + log[-10:]] == [2] * 10 + [3] * 10
    alone = logged(demi_run, "p.demi", *LOOP, *steps)
    np.testing.assert_allclose(losses_of(log), losses_of(alone), rtol=1e-4)


def test_a_frozen_rank_is_named_after_the_deadline(tmp_path):
    with Job(tmp_path, LOCAL, env={"DEMI_RANK_TIMEOUT": "4"}) as job:
        job.signal(1, signal.SIGSTOP)
        message = job.last_words()
    assert message.count("error:") == 1
    assert f"has waited 4 s for rank 1 on {socket.gethostname()}" in message
    assert "DEMI_RANK_TIMEOUT" in message


def test_a_signal_to_one_rank_stops_and_saves_the_run(tmp_path):
    with Job(tmp_path, LOCAL) as job:
        job.signal(1, signal.SIGTERM)
        message = job.last_words()
    assert message.count("Stopped by a signal") == 1 and "error:" not in message
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert f"holds step {last['step']};" in message


@pytest.mark.parametrize(
    ("flags", "status", "says"),
    [(["--bad"], 2, "--bad"), (["--data", "no.npz"], 1, "error: no.npz: ")],
)
def test_an_error_of_all_ranks_is_printed_once(demi_run, flags, status, says):
    message = Ranks(demi_run, 2).fails(*TRAIN, *flags, status=status, says=says)
    assert message.count("error:") == 1
    assert "rank" not in message and "ABORT" not in message


def test_an_error_of_one_rank_names_it_and_ends_the_others(demi_run):
    message = Ranks(demi_run, 3).fails(*TRAIN, last=[*TRAIN, "--data", "no.npz"])
    assert message.count("error:") == 1
    assert f"error: rank 2 on {socket.gethostname()}: no.npz: " in message


LAUNCHERS = {
    "torchrun": {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"},
    "mpirun": {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"},
    "mpiexec": {"PMI_RANK": "0", "PMI_SIZE": "2"},
    "srun": {"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_STEP_ID": "0"},
}
NO_MPI = {"DEMI_MPI_LIBRARY": "/no/libmpi.so"}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_ranks_with_no_mpi_do_not_train_alone(demi_run, name):
    says = [f"{name} has started 2 ranks", "/no/libmpi.so", "DEMI_MPI_LIBRARY"]
    demi_run.fails(*TRAIN, "--log", "log", env=LAUNCHERS[name] | NO_MPI, says=says)
    assert not (demi_run.folder / "log").exists()


@pytest.mark.parametrize(
    ("env", "says"),
    [
        ({"OMPI_MCA_pml": "ob1"}, ["for rank 0 of 1", "srun --mpi=pmix"]),
        ({"DEMI_MPI_LIBRARY": "libm.so.6"}, "is not Open MPI"),
        ({"DEMI_RANK_TIMEOUT": "soon"}, "'soon', which is not a positive number"),
    ],
)
def test_ranks_that_cannot_join_say_why(demi_run, env, says):
    demi_run.fails(*TRAIN, env=LAUNCHERS["srun"] | env, says=says)


@pytest.mark.parametrize("version", [4, 5])
def test_the_library_is_the_launcher_s_own(demi_run, tmp_path, version):
    """Open MPI 5 names its folder, and 4 is found by the daemon that has started the rank."""
    library = tmp_path / "mpi/lib64/libmpi.so.40"
    library.parent.mkdir(parents=True)
    library.write_text("not a library")
    shell = tmp_path / "mpi/bin" / ("orted" if version == 4 else "sh")
    shell.parent.mkdir()
    shutil.copy("/bin/sh", shell)
    env = LAUNCHERS["mpirun"] | ({"OMPI_LIBDIR_LOC": str(library.parent)} if version == 5 else {})
    arguments = ["-c", '"$@" || exit', "-", demi_run.path, *TRAIN]
    Command(shell, tmp_path).fails(*arguments, env=env, says=f"cannot be loaded: {library}")


@pytest.mark.parametrize(
    "env",
    [
        pytest.param({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, id="sbatch"),
        pytest.param(LAUNCHERS["srun"] | {"SLURM_STEP_ID": "4294967290"}, id="salloc"),
        pytest.param(LAUNCHERS["srun"] | {"SLURM_STEP_NUM_TASKS": "1"}, id="srun -n 1"),
        pytest.param(
            LAUNCHERS["srun"] | LAUNCHERS["mpirun"] | {"OMPI_COMM_WORLD_SIZE": "1"}, id="nested"
        ),
        pytest.param({"RANK": "1", "WORLD_SIZE": "4"}, id="pod"),
        pytest.param(LAUNCHERS["mpirun"] | {"DEMI_IGNORE_LAUNCHER": "1"}, id="ignored"),
    ],
)
def test_one_process_needs_no_mpi(demi_run, env):
    log = logged(demi_run, "p.demi", *LOOP, "--steps", 1, env=env | NO_MPI)
    assert [row.get("ranks") for row in log] == [None]


def test_each_process_of_a_sweep_serves_its_own_command(demi):
    command = ["compile", "model.onnx", "-o", "q.demi", "--dim", "batch=2"]
    other = demi(*command, env=LAUNCHERS["mpirun"] | {"OMPI_COMM_WORLD_RANK": "1"} | NO_MPI)
    assert "Wrote q.demi" in other.stdout and (demi.folder / "q.demi").exists()
