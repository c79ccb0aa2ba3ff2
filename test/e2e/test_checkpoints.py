"""A run that is stopped in any way goes on as if it had not been."""

import json
import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import linear
import numpy as np
import pytest
from conftest import Command
from linear import save_graph
from onnx_graphs import constant, node
from safetensors.numpy import load_file, save_file

RELEASED = Path(__file__).parent / "released"
ROWS = 43
BATCHES = "batch=8,3"
LOOP = ["--data", "data.npz", "--threads", 1, "--seed", 7, "--lr", 0.01]
OUTPUTS = ["--log", "log.jsonl", "-o", "trained.safetensors"]
KEEP = ["--checkpoint", "kept"]
RESUME = [*KEEP, "--resume"]
FOR_EVER = ["--steps", 10**12]


def save_network(path, seed=0, width=16, gain=1):
    """It has each kind of state: an embedding, running statistics and dropout's counter."""
    draw = np.random.default_rng(seed).normal
    weights = {
        "w1": draw(size=(6, width)) * gain,
        "table": draw(size=(5, width)),
        "scale": np.ones(width),
        "shift": np.zeros(width),
        "mean": np.zeros(width),
        "variance": np.ones(width),
        "w2": draw(size=(width, 3)) / 4,
    }
    nodes = [
        node("MatMul", "x,w1", "product"),
        node("Gather", "table,kind", "embedded"),
        node("Add", "product,embedded", "sum"),
        node("BatchNormalization", "sum,scale,shift,mean,variance", "normal,m,v", training_mode=1),
        constant("ratio", np.float32(0.3)),
        constant("training", True),
        node("Dropout", "normal,ratio,training", "dropped"),
        node("MatMul", "dropped,w2", "y"),
    ]
    inputs = {"x": ("float32", ["batch", 6]), "kind": ("int64", ["batch"])}
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    save_graph(path, nodes, inputs, {"y": ("float32", ["batch", 3])}, weights)


def samples(count=ROWS):
    draw = np.random.default_rng(1)
    return {
        "x": draw.normal(size=(count, 6)).astype(np.float32),
        "kind": draw.integers(0, 5, count),
        "labels": draw.integers(0, 3, count),
    }


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    save_network(folder / "model.onnx")
    np.savez(folder / "data.npz", **samples())
    flags = ["--dim", BATCHES, "--precision", "fp16"]
    Command("demi", folder)("compile", "model.onnx", "-o", "half.demi", *flags)
    return folder


@pytest.fixture(autouse=True)
def files(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)


def train(*flags, program="half.demi"):
    return ["train", program, *LOOP, *flags]


def read_log(folder):
    rows = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]
    return [row | {"step_ms": None} for row in rows]


def take_results(folder):
    """The log and the weights, which are then removed."""
    results = read_log(folder), (folder / "trained.safetensors").read_bytes()
    (folder / "log.jsonl").unlink()
    (folder / "trained.safetensors").unlink()
    return results


def unbroken(command, *arguments, **options):
    command(*arguments, *OUTPUTS, **options)
    return take_results(command.folder)


def checkpoint(folder, step):
    return folder / "kept" / f"step-{step:09}.demi-ckpt"


def kept_steps(folder):
    return sorted(int(path.stem[5:]) for path in (folder / "kept").glob("step-*.demi-ckpt"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def running(command, *arguments, env=None, **options):
    with subprocess.Popen(
        [command.path, *map(str, arguments)],
        cwd=command.folder,
        env=os.environ | (env or {}),
        **{"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(process, condition):
    while process.poll() is None and not condition():
        time.sleep(0.001)


def wait_for_rows(process, folder, count):
    log = folder / "log.jsonl"
    wait_until(process, lambda: log.exists() and log.read_bytes().count(b"\n") >= count)


# Stopping


@pytest.mark.parametrize("every", [1, 7])
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(demi_run, tmp_path, every):
    data = samples()
    data["x"][5, 2] = np.nan
    np.savez(tmp_path / "data.npz", **data)
    steps = 200 * every
    flags = train("--steps", steps, "--schedule", "cosine", "--warmup", 20, "--clip-norm", 1)
    expected = unbroken(demi_run, *flags)
    assert len({row["loss_scale"] for row in expected[0]}) > 1

    flags += [*OUTPUTS, *RESUME, "--checkpoint-every", every]
    draw, resumed = random.Random(every), set()
    for rows in sorted(draw.sample(range(steps * 3 // 4), 12)):
        with running(demi_run, *flags) as process:
            wait_for_rows(process, tmp_path, rows)
            time.sleep(draw.random() / 200)
        resumed.update(kept_steps(tmp_path)[-1:])
    assert len(resumed) > 2
    demi_run(*flags)
    assert take_results(tmp_path) == expected
    assert sorted((tmp_path / "kept").iterdir()) == [
        checkpoint(tmp_path, step) for step in (steps - every, steps)
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_last_step(demi_run, tmp_path, number):
    with running(demi_run, *train(*FOR_EVER, *OUTPUTS, *KEEP)) as process:
        wait_for_rows(process, tmp_path, 9)
        process.send_signal(number)
        assert process.wait() == -number
        message = process.stderr.read()
    last = len(read_log(tmp_path))
    assert kept_steps(tmp_path) == [last]
    assert f"step {last}" in message and "--resume" in message and "error" not in message
    assert not (tmp_path / "trained.safetensors").exists()

    flags = train("--steps", last + 9)
    assert unbroken(demi_run, *flags, *RESUME) == unbroken(demi_run, *flags)


def test_a_signal_saves_a_run_whose_reader_has_died_of_it_too(demi_run, tmp_path):
    flags = train(*FOR_EVER, *KEEP, "--log", "/dev/stdout")
    with running(demi_run, *flags, stdout=subprocess.PIPE) as process:
        fill_pipe(process)
        process.send_signal(signal.SIGINT)
        wait_until(process, lambda: has_signal(process, "SigIgn", signal.SIGPIPE))
        process.stdout.close()
        assert process.wait() == -signal.SIGINT
    assert len(kept_steps(tmp_path)) == 1


def status_of(process, key):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return dict(line.split(":\t", 1) for line in lines)[key]


def has_signal(process, mask, number):
    return int(status_of(process, mask), 16) >> (number - 1) & 1


def fill_pipe(process):
    """Returns when the run is stuck in writing its log."""
    process.stdout.readline()
    wait_until(process, lambda: status_of(process, "State").startswith("S"))


def test_a_second_signal_ends_a_run_that_is_stuck(demi_run, tmp_path):
    flags = train(*FOR_EVER, *KEEP, "--log", "/dev/stdout")
    with running(demi_run, *flags, stdout=subprocess.PIPE) as process:
        fill_pipe(process)
        while process.poll() is None:
            process.send_signal(signal.SIGTERM)
            time.sleep(0.05)
        assert process.returncode == -signal.SIGTERM
    assert kept_steps(tmp_path) == []


def test_a_full_disk_loses_no_checkpoint(demi, demi_run, tmp_path):
    # The limit also applies to the program's code, which must be the smaller.
    save_network(tmp_path / "model.onnx", width=1024)
    demi("compile", "model.onnx", "-o", "half.demi", "--dim", BATCHES, "--precision", "fp16")
    demi_run(*train("--steps", 4, *KEEP, "--checkpoint-every", 2))
    before = contents(tmp_path)
    size = checkpoint(tmp_path, 4).stat().st_size
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, size - 1))}
    flags = train("--steps", 9)
    says = ["step-000000006.demi-ckpt: cannot write", "holds step 4", "--resume"]
    demi_run.fails(*flags, *RESUME, "--checkpoint-every", 2, says=says, **full)
    demi_run.fails(*flags, *RESUME, says="step-000000009", **full)
    assert contents(tmp_path) == before

    # The weights alone still fit.
    demi_run.fails(*flags, *RESUME, *OUTPUTS, says="step-000000009", **full)
    assert take_results(tmp_path)[1] == unbroken(demi_run, *flags)[1]


# Resuming


def test_a_run_starts_afresh_is_extended_and_stays_complete(demi, demi_run, tmp_path):
    expected = unbroken(demi_run, *train("--epochs", 3))
    (tmp_path / "log.jsonl").write_text('{"step": 1, "loss": 99}\n')
    assert "afresh" in demi_run(*train("--steps", 8, *RESUME, *OUTPUTS)).stdout
    # What a run had written past its checkpoint, when it was killed in the middle of a row.
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"step": 9, "loss": 99}\n{"step": 1')

    flags = ["--epochs", 3, *RESUME, *OUTPUTS]
    compiler = ["--batch-size", 8, "--precision", "fp16"]
    result = demi(*train(*flags, *compiler, program="model.onnx"))
    assert "after step 8" in result.stdout and "Trained 10 steps" in result.stdout
    (tmp_path / "trained.safetensors").unlink()
    assert "complete already" in demi_run(*train(*flags)).stdout
    assert "those of step 18" in demi_run(*train("--steps", 2, *RESUME, *OUTPUTS)).stderr
    assert take_results(tmp_path) == expected
    assert kept_steps(tmp_path) == [8, 18]


def test_a_complete_run_keeps_its_report(demi, tmp_path):
    flags = train("--steps", 3, *RESUME, "--report", "run.html", program="model.onnx")
    demi(*flags)
    report = tmp_path / "run.html"
    whole = report.read_bytes()
    assert "Left run.html" in demi(*flags).stdout
    assert report.read_bytes() == whole
    report.unlink()
    demi(*flags)
    assert 0 < report.stat().st_size < len(whole)


def flip_bit(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[:-100],
    "zeroed": lambda data: bytes(len(data)),
    "version": lambda data: flip_bit(data, 9),
    "weight": lambda data: flip_bit(data, len(data) - 500),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_passed_over(demi_run, tmp_path, damage):
    flags = train("--steps", 14)
    expected = unbroken(demi_run, *flags)
    demi_run(*train("--steps", 12, *KEEP, "--checkpoint-every", 4, *OUTPUTS))
    newest = checkpoint(tmp_path, 12)
    newest.write_bytes(DAMAGE[damage](newest.read_bytes()))
    result = demi_run(*flags, *RESUME, *OUTPUTS)
    assert f"warning: kept/{newest.name}: the checkpoint is damaged" in result.stderr
    assert take_results(tmp_path) == expected
    assert kept_steps(tmp_path) == [8, 14]

    for path in (tmp_path / "kept").iterdir():
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    before = contents(tmp_path)
    demi_run.fails(*flags, *RESUME, *OUTPUTS, says="every checkpoint in the folder is damaged")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"seed": 1}, "of another model"),
        ("--optimizer adam", "--optimizer was adamw, and is now adam"),
        ("--freeze w1", "does not train 'w1"),
        ("--batch-size 4", "--batch-size was 8, and is now 4"),
    ],
    ids=str,
)
def test_another_model_is_refused(demi, demi_run, tmp_path, change, says):
    demi_run(*train("--steps", 3, *KEEP, *OUTPUTS))
    if isinstance(change, dict):
        save_network(tmp_path / "model.onnx", **change)
        change = ""
    flags = change.split() + ([] if "batch" in change else ["--batch-size", 8])
    before = contents(tmp_path)
    demi.fails(*train("--steps", 4, *RESUME, *OUTPUTS, *flags, program="model.onnx"), says=says)
    assert contents(tmp_path) == before


def test_another_order_of_samples_is_refused(demi_run, tmp_path):
    demi_run(*train("--steps", 3, *KEEP))
    demi_run.fails(*train(*RESUME, "--no-shuffle"), says="--no-shuffle was off")
    demi_run.fails(*train(*RESUME, "--drop-last"), says="--drop-last was off")
    demi_run.fails("train", "half.demi", "--data", "data.npz", *RESUME, says="--seed was 7")
    np.savez(tmp_path / "data.npz", **samples(ROWS + 8))
    demi_run.fails(*train(*RESUME), says="the number of samples was 43, and is now 51")


def test_a_new_run_can_start_from_a_checkpoints_weights(demi_run, tmp_path):
    demi_run(*train("--steps", 3, *KEEP, "-o", "first.safetensors"))
    expected = unbroken(demi_run, *train("--weights", "first.safetensors"))
    assert unbroken(demi_run, *train("--weights", checkpoint(tmp_path, 3))) == expected


def test_a_run_may_change_its_precision_and_its_rates(demi, demi_run, tmp_path):
    expected, _ = unbroken(demi_run, *train("--steps", 16))
    demi_run(*train("--steps", 8, *KEEP, *OUTPUTS))
    flags = ["--steps", 12, "--batch-size", 8, "--precision", "fp32", *RESUME, *OUTPUTS]
    assert "--precision was fp16" in demi(*train(*flags, program="model.onnx")).stderr
    flags = ["--steps", 16, "--loss-scale", 64, *RESUME, *OUTPUTS]
    assert "--loss-scale was the default, and is now 64" in demi_run(*train(*flags)).stderr
    rows = read_log(tmp_path)
    np.testing.assert_allclose(linear.losses_of(rows), linear.losses_of(expected), atol=5e-3)
    assert [row["loss_scale"] for row in rows[8:]] == [1] * 4 + [64] * 4


def test_frozen_weights_must_be_given_again(demi, demi_run, tmp_path):
    demi("compile", "model.onnx", "-o", "frozen.demi", "--dim", BATCHES, "--freeze", "w1")
    for name, value in {"base": 1, "copy": 1, "other": 2}.items():
        save_file({"w1": np.eye(6, 16, dtype=np.float32) * value}, tmp_path / name)

    def flags(steps, *more):
        return train("--steps", steps, *more, program="frozen.demi")

    demi_run(*flags(3, "--weights", "base", *KEEP, *OUTPUTS))
    demi_run.fails(*flags(6, *RESUME), says="--weights was")
    demi_run.fails(*flags(6, "--weights", "other", *RESUME), says="--weights was")
    resumed = unbroken(demi_run, *flags(6, "--weights", "copy", *RESUME))
    assert resumed == unbroken(demi_run, *flags(6, "--weights", "base"))


def test_accumulation_goes_on_where_it_was(demi):
    flags = train("--batch-size", 8, "--accumulate", 4, program="model.onnx")
    assert "4 batches to a step" in demi(*flags, "--steps", 3, *KEEP, *OUTPUTS).stdout
    assert unbroken(demi, *flags, "--steps", 7, *RESUME) == unbroken(demi, *flags, "--steps", 7)


# Overflows


def overflowing(tmp_path):
    """The first product passes FP16's range in the second step, and in no earlier one."""
    data = samples()
    data["x"][8:] *= 3000
    np.savez(tmp_path / "data.npz", **data)
    save_network(tmp_path / "model.onnx", gain=30)
    return ["--no-shuffle", "--drop-last", "--batch-size", 8, "--precision", "fp16"]


def test_a_resumed_run_keeps_its_widened_nodes(demi, tmp_path):
    flags = train(*overflowing(tmp_path), program="model.onnx")
    expected = unbroken(demi, *flags, "--steps", 9)
    widenings = [row["step"] for row in expected[0] if "overflow" in row]
    assert widenings == [2] and not any(row["skipped"] for row in expected[0])
    demi(*flags, "--steps", 3, *KEEP, *OUTPUTS)
    result = demi(*flags, "--steps", 9, *RESUME, *OUTPUTS)
    assert take_results(tmp_path) == expected
    assert '"product" = "fp32"' in result.stdout


def test_a_run_that_needs_the_compiler_saves_itself_unasked(demi, demi_run, tmp_path):
    flags = [*overflowing(tmp_path), "--steps", 9]
    build = ["compile", "model.onnx", "-o", "half.demi", "--dim", "batch=8", "--precision", "fp16"]
    demi(*build)
    (tmp_path / "trained-checkpoint").mkdir()
    rescue = ["--checkpoint", "trained-checkpoint-2", "--resume"]
    says = ["'product'", "holds step 1", " ".join(rescue)]
    message = demi_run.fails(*train(*flags, *OUTPUTS), says=says)

    policy = [line for line in message.splitlines() if not line.startswith(("error", "note"))]
    (tmp_path / "policy.toml").write_text("\n".join(policy))
    demi(*build, "--policy", "policy.toml")
    rows, _ = unbroken(demi_run, *train(*flags, *rescue))
    assert [(row["step"], row["skipped"]) for row in rows] == [(n + 1, False) for n in range(9)]
    expected, _ = unbroken(demi_run, *train(*flags))
    np.testing.assert_allclose(linear.losses_of(rows), linear.losses_of(expected), atol=5e-3)


def test_skipped_steps_are_explained_without_a_flood(demi_run, tmp_path):
    data = samples()
    data["x"][20, 2] = np.inf
    np.savez(tmp_path / "data.npz", **data)
    lines = demi_run(*train("--epochs", 50, "--no-shuffle")).stderr.splitlines()
    assert lines[0] == "warning: step 3 was skipped: row 20 of array 'x' holds inf or NaN"
    assert "skipped 50 steps" in lines[-1] and len(lines) < 10


def test_an_epoch_with_no_counted_label_prints_no_nan(demi_run, tmp_path):
    np.savez(tmp_path / "data.npz", **samples() | {"labels": np.full(ROWS, -100)})
    assert "epoch 1, step 6: no loss" in demi_run(*train()).stdout


# The folder


def test_other_files_are_left_alone(demi_run, tmp_path):
    inside = ["--log", "kept/log.jsonl", "-o", "kept/trained.safetensors"]
    demi_run(*train("--steps", 1, *KEEP, *inside))
    others = ["step-1.ckpt", "step-2.demi-ckpt", "step-000000003.demi-ckpt.copy", ".demi-1-2.tmp"]
    for name in [*others, ".demi-ckpt.tmp"]:
        (tmp_path / "kept" / name).write_text("text")
    demi_run(*train("--steps", 5, *RESUME, "--checkpoint-every", 1))
    others += ["log.jsonl", "trained.safetensors", *(checkpoint(tmp_path, n).name for n in (4, 5))]
    assert sorted(path.name for path in (tmp_path / "kept").iterdir()) == sorted(others)


def test_no_output_replaces_a_checkpoint(demi_run, tmp_path):
    demi_run(*train("--steps", 1, *KEEP))
    before = contents(tmp_path)
    demi_run.fails(*train(*RESUME, "--log", checkpoint(tmp_path, 1)), says="would overwrite")
    assert contents(tmp_path) == before


def test_a_folder_has_one_run(demi_run, tmp_path):
    with running(demi_run, *train(*FOR_EVER, *KEEP, "--log", "log.jsonl")) as process:
        wait_for_rows(process, tmp_path, 1)
        process.send_signal(signal.SIGSTOP)
        demi_run.fails(*train(*RESUME), says="another run")
        process.terminate()
        process.send_signal(signal.SIGCONT)
        process.wait()
    before = contents(tmp_path)
    demi_run.fails(*train(*KEEP, *OUTPUTS), says=["earlier run", "--resume"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("folder", ["data.npz", "data.npz/inside", "/proc/self"])
def test_a_folder_that_cannot_be_written_is_refused_at_once(demi_run, tmp_path, folder):
    demi_run.fails(*train(*FOR_EVER, *OUTPUTS, "--checkpoint", folder), says=[folder, "cannot"])
    assert not (tmp_path / "log.jsonl").exists()


def test_a_refused_run_leaves_no_folder(demi_run, tmp_path):
    demi_run.fails(*train(*KEEP, "--batch-size", 5), says="--batch-size 5")
    assert not (tmp_path / "kept").exists()


# The format


def read_checkpoint(path):
    """As docs/checkpoints.md describes it."""
    data = path.read_bytes()
    magic, version, size, length = struct.unpack_from("<8s3Q", data)
    assert (magic, version, size) == (b"DEMICKPT", 1, len(data))
    offset, arrays = 32 + length, {}
    for tensor in json.loads(data[32:offset])["tensors"]:
        kind = {"F32": "<f4", "I64": "<i8"}[tensor["type"]]
        array = np.frombuffer(data, kind, int(np.prod(tensor["shape"])), offset)
        arrays[tensor["role"], tensor["name"]] = array.reshape(tensor["shape"])
        offset += array.nbytes
    assert offset == size - 8
    return arrays


def test_the_format_is_as_documented(demi_run, tmp_path):
    demi_run(*train("--steps", 5, *KEEP, *OUTPUTS))
    arrays = read_checkpoint(checkpoint(tmp_path, 5))
    weights = load_file(tmp_path / "trained.safetensors")
    np.testing.assert_array_equal(arrays["Parameter", "w1"], weights["w1"])
    np.testing.assert_array_equal(arrays["Statistic", "mean"], weights["mean"])
    assert arrays["Control", "update_count"] == 5


def test_files_of_earlier_releases_keep_training(demi_run, tmp_path):
    """released/README.md says how they were made."""
    data = linear.samples(32)
    np.savez(tmp_path / "data.npz", **data)
    losses, weights = linear.train(data, [np.s_[:16], np.s_[16:]] * 3, lr=0.1, momentum=0.9)
    flags = [RELEASED / "linear.demi", "--data", "data.npz", "--no-shuffle", "--steps", 6]
    flags += ["--lr", 0.1, "--momentum", 0.9, "-o", "trained.safetensors"]
    (tmp_path / "kept").mkdir()
    shutil.copy(RELEASED / checkpoint(tmp_path, 3).name, tmp_path / "kept")
    for first, more in [(0, []), (3, RESUME)]:
        (tmp_path / "log.jsonl").unlink(missing_ok=True)
        rows = linear.logged(demi_run, *flags, *more)
        np.testing.assert_allclose(linear.losses_of(rows), losses[first:], rtol=1e-5)
        trained = load_file(tmp_path / "trained.safetensors")
        np.testing.assert_allclose(trained["w"], weights["w"], rtol=1e-5)

    # That program does not say which model it is of.
    flags = ["--data", "data.npz", "--no-shuffle", "--batch-size", 16, *linear.SGD, *RESUME]
    linear.save_model(tmp_path / "other.onnx", weights=linear.WEIGHTS | {"b": np.ones(1, "f")})
    Command("demi", tmp_path).fails("train", "other.onnx", *flags, says="has the shape [3], not")


# On a GPU


def test_a_gpu_run_goes_on_exactly_there_and_closely_on_the_cpu(cuda, demi, demi_run, tmp_path):
    env = cuda.stand_ins() | {"DEMI_STAND_IN_KERNELS": str(tmp_path / "dump")}
    flags = ["--target", "cuda:sm_90", "--deterministic", "--dim", BATCHES, "--dump", "dump"]
    demi("compile", "model.onnx", "-o", "gpu.demi", *flags)
    gpu = train(program="gpu.demi")
    demi_run(*gpu, "--steps", 5, *KEEP, "--checkpoint-every", 2, *OUTPUTS, env=env)
    checkpoint(tmp_path, 5).unlink()
    with running(demi_run, *gpu, *FOR_EVER, *RESUME, *OUTPUTS, env=env) as process:
        wait_for_rows(process, tmp_path, 7)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
        assert "stand-in: " not in process.stderr.read()
    last = len(read_log(tmp_path))
    assert kept_steps(tmp_path) == [4, last]
    shutil.copytree(tmp_path / "kept", tmp_path / "copy")

    more = ["--steps", last + 3]
    expected = unbroken(demi_run, *gpu, *more, *RESUME, env=env)
    assert expected == unbroken(demi_run, *gpu, *more, env=env)
    rows, _ = unbroken(demi_run, *train(*more, "--checkpoint", "copy", "--resume"))
    np.testing.assert_allclose(
        linear.losses_of(rows), linear.losses_of(expected[0][-3:]), atol=5e-3
    )
