"""How the Python package behaves in the process that it shares: signals, threads and forks."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import demi as package
import linear
import numpy as np
import onnx
import pytest
import torch
from demi import Trainer
from onnx_graphs import node

DATA = linear.samples(8)
SGD = {"precision": "fp32", "optimizer": "sgd", "lr": 0.1}


@pytest.fixture
def model(tmp_path):
    return linear.save_model(tmp_path / "model.onnx")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where temporary files go."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def state_of(process):
    """As `ps` spells it. Empty if the process has gone."""
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return ""


def test_importing_and_the_console_script_load_little(python, demi):
    script = "import sys, demi; print('numpy' in sys.modules); demi.Trainer, demi.optimize; "
    script += "print(sorted({'torch', 'onnx', 'onnxruntime'} & sys.modules.keys())); "
    script += "print(any(x in open('/proc/self/maps').read() for x in ('LLVM', 'libprotobuf')))"
    assert python("-c", script).stdout.split() == ["False", "[]", "False"]
    assert python("-m", "demi", "--version").stdout == f"demi {package.__version__}\n"
    assert python.fails("-m", "demi", "train", status=2) == demi.fails("train", status=2)


def test_ctrl_c_stops_a_compilation_and_leaves_the_trainer_usable(model, temporary, monkeypatch):
    trainer = Trainer(model, **SGD)
    trainer.step(DATA)
    children, start = [], subprocess.Popen
    main = threading.get_ident()

    def start_and_interrupt(*arguments, **options):
        children.append(child := start(*arguments, **options))
        child.send_signal(signal.SIGSTOP)
        threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
        return child

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    half = {name: rows[:4] for name, rows in DATA.items()}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(subprocess, "Popen", start_and_interrupt)
        trainer.step(half)
    signal.signal(signal.SIGINT, previous)
    assert [child.returncode for child in children] == [-signal.SIGKILL]
    assert list(temporary.iterdir()) == []
    expected = linear.train(DATA, [slice(8), slice(4)], lr=0.1)[0]
    assert trainer.step(half).loss == pytest.approx(expected[1], 1e-5)


def test_the_compiler_dies_with_its_parent(python, model, temporary):
    # The compiler waits on it for as long as it is open.
    os.mkfifo(policy := python.folder / "policy.toml")
    script = f"import demi; demi.optimize({str(model)!r}, 'out.onnx', policy={str(policy)!r})"
    parent = subprocess.Popen([sys.executable, "-c", script], cwd=python.folder)
    with parent, policy.open("w"):
        (child,) = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
        parent.kill()
        for _ in range(3000):
            if state_of(child) in ("", "Z"):
                break
            time.sleep(0.01)
        assert state_of(child) in ("", "Z")


def test_threads_take_turns_in_one_trainer(model):
    trainer = Trainer(model, **SGD)
    with ThreadPoolExecutor(3) as pool:
        results = sorted(pool.map(trainer.step, [DATA] * 30), key=lambda result: result.step)
    expected = linear.train(DATA, [slice(8)] * 30, lr=0.1)[0]
    assert [result.loss for result in results] == pytest.approx(expected, 1e-4)


def test_a_step_releases_the_gil(model, tmp_path):
    # The step cannot end until another thread of this interpreter has opened its log.
    os.mkfifo(log := tmp_path / "log")
    trainer = Trainer(model, DATA, log=log, **SGD)

    def read_later():
        time.sleep(0.1)
        with log.open() as rows:
            return rows.readline()

    with ThreadPoolExecutor(1) as pool:
        row = pool.submit(read_later)
        trainer.step(DATA)
        assert row.result().startswith('{"step": 1,')


def test_a_fork_can_neither_use_nor_spoil_its_parents_trainer(
    python, model, temporary, monkeypatch
):
    # Importing scikit-learn sets this, and LLVM's OpenMP then hangs at the exit of any fork.
    monkeypatch.delenv("KMP_INIT_AT_FORK", raising=False)
    script = f"""
import os, sys, demi, numpy as np
batch = np.ones((8, 4)), np.zeros(8, int)
trainer = demi.Trainer({str(model)!r}, batch, threads=2, checkpoint="run")
folder = trainer._engine.compiler.folder
trainer.step(*batch)
if os.fork() == 0:
    try:
        trainer.step(*batch)
    except demi.UsageError as error:
        print(error)
    trainer.close()
    del trainer
    sys.exit()
assert os.wait()[1] == 0 and folder.exists() and not os.listdir("run")
print(trainer.step(*batch).step)
"""
    assert re.fullmatch(".*not in a fork\n2\n", python("-c", script).stdout)
    assert list(temporary.iterdir()) == []


def test_the_floating_point_mode_and_pytorchs_threads_are_left_alone(model):
    threads, tiny = torch.get_num_threads(), np.float32(1e-38)
    trainer = Trainer(model, threads=threads + 1, **SGD)
    for call in trainer.step, trainer.evaluate, trainer.predict:
        call(DATA)
        assert torch.get_num_threads() == threads
        assert float(tiny / np.float32(16)) > 0
    assert torch.full((1 << 17,), 1e-38).div(16).view(torch.int32).min() > 0


SHARING = """
import importlib, sys, numpy as np
for name in sys.argv[1:]:
    importlib.import_module(name)
import demi, onnx, onnxruntime, torch
torch.set_num_threads(2)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = onnxruntime.InferenceSession("wide.onnx", options)
trainer = demi.Trainer("wide.onnx", precision="fp32", lr=0, threads=2)
x = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
w = onnx.numpy_helper.to_array(onnx.load("wide.onnx").graph.initializer[0])
for _ in range(3):
    ours = torch.tensor(x) @ torch.tensor(w)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], ours, atol=1e-3)
    assert abs(trainer.step(x, ours + 1).loss - 1) < 1e-3
    assert torch.get_num_threads() == 2
"""


@pytest.mark.parametrize("order", ["demi._native torch onnxruntime", "onnxruntime torch"])
def test_it_shares_a_process_with_pytorch_and_onnx_runtime(python, order):
    port = "float32", [256, 256]
    weights = {"w": np.random.default_rng(1).normal(size=(256, 256)).astype(np.float32)}
    path = python.folder / "wide.onnx"
    model = onnx.load(
        linear.save_graph(path, [node("MatMul", "x,w")], {"x": port}, {"y": port}, weights)
    )
    model.ir_version = 10
    path.write_bytes(model.SerializeToString())
    assert python("-c", SHARING, *order.split()).stderr == ""
