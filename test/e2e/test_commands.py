"""The commands' flags, outputs, messages and exit statuses."""

import json
import os
import pty
import re
import signal
import subprocess

import linear
import numpy as np
import onnx
import pytest
from conftest import Command
from linear import SGD, logged, losses_of
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

DATA = linear.samples()
EPOCH = [np.s_[:16], np.s_[16:]]
IN_ORDER = ["--data", "data.npz", "--no-shuffle", "--lr", 0.1]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    linear.save_model(folder / "model.onnx")
    for name, flags in {
        "both": ["--dim", "batch=16,11", "--loss", "cross-entropy", *SGD],
        "half": ["--dim", "batch=16", "--precision", "fp16", "--target", "cpu:avx2"],
        "forward": ["--dim", "batch=27", "--loss", "none", "--precision", "fp32"],
    }.items():
        Command("demi", folder)("compile", "model.onnx", "-o", f"{name}.demi", *flags)
    return folder


@pytest.fixture(autouse=True)
def files(programs, tmp_path):
    for path in programs.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    np.savez(tmp_path / "data.npz", **DATA)


@pytest.fixture(params=["demi", "demi_run"])
def either(request):
    return request.getfixturevalue(request.param)


def assert_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)


def initializers(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


# Usage


def test_version_and_help(either):
    assert re.fullmatch(r"demi(-run)? \d+\.\d+\.\d+\n", either("--version").stdout)
    for command in ["train", "run", "inspect"]:
        assert command in either("--help").stdout
        assert f"{either.path.name} {command} cnn." in either(command, "--help").stdout
    either.fails(status=2, says="train")


@pytest.mark.parametrize(
    "flags",
    [
        "--frobnicate",
        "--steps 0",
        "--steps 2 --epochs 2",
        "--batch-size -1",
        "--batch-size 1.5",
        "--seed -1",
        "--lr nan",
        "--lr -0.1",
        "--loss-scale 0",
        "--precision fp8",
        "--target tpu",
        "--loss output:",
        "--loss none",
        "--momentum 0.9",
        "--dim batch",
        "--dim batch=4,",
        "--dim batch=4 --batch-size 8",
        "--source model.onnx",
        "-o weights.pt",
        "--schedule step",
        "--warmup -1",
        "--warmup 0.1",
        "--clip-norm inf",
        "--accumulate 0",
        "--label-smoothing 1.5",
        "--resume",
        "--checkpoint-every 5",
        "--for-inference",
        "--for-inference -o weights.safetensors",
    ],
)
def test_wrong_usage(demi, flags):
    flags = flags.split()
    demi.fails("train", "model.onnx", "--data", "data.npz", *flags, status=2, says=flags[0])


def test_the_runtime_alone_has_no_compiler(demi_run):
    demi_run.fails("compile", "model.onnx", "-o", "p.demi", status=2)
    demi_run.fails("train", "model.onnx", "--data", "data.npz", says="demi compile")
    demi_run.fails("train", "both.demi", *IN_ORDER, "-o", "t.onnx", status=2, says="safetensors")


@pytest.mark.parametrize(
    "flags", ["--precision fp16", "--loss mse", "--optimizer adam", "--target cuda"]
)
def test_flags_that_contradict_a_program(either, flags):
    either("train", "both.demi", *IN_ORDER, *SGD, "--loss", "cross-entropy", "--target", "cpu")
    either.fails("train", "both.demi", *IN_ORDER, *flags.split(), says=flags.split())


def test_what_a_program_cannot_do(demi):
    demi.fails("train", "forward.demi", *IN_ORDER, says="--loss none")
    demi.fails("train", "half.demi", *IN_ORDER, "--drop-last", "--momentum", 0.9, says="adamw")
    demi.fails("train", "both.demi", *IN_ORDER, "--report", "r.json", status=2, says="--report")


# The loop


def test_a_model_trains_as_numpy_says(demi, tmp_path):
    flags = ["--batch-size", 16, "--epochs", 2, "--momentum", 0.9, "--weight-decay", 0.05]
    rows = logged(demi, "model.onnx", *IN_ORDER, *SGD, *flags, "-o", "trained.onnx")
    losses, weights = linear.train(DATA, EPOCH * 2, lr=0.1, momentum=0.9, decay=0.05)
    np.testing.assert_allclose(losses_of(rows), losses, rtol=1e-5)
    assert_weights(initializers(tmp_path / "trained.onnx"), weights)
    keys = ["step", "loss", "lr", "loss_scale", "grad_norm", "skipped", "step_ms"]
    for step, row in enumerate(rows, 1):
        assert list(row) == keys
        assert (row["step"], row["lr"], row["loss_scale"], row["skipped"]) == (step, 0.1, 1, False)
        assert row["step_ms"] > 0 and row["grad_norm"] > 0


@pytest.mark.parametrize(
    ("flags", "batches"),
    [
        ([], EPOCH),
        (["--steps", 5], (EPOCH * 3)[:5]),
        (["--epochs", 2, "--drop-last"], [np.s_[:16]] * 2),
        (["--batch-size", 11, "--steps", 2], [np.s_[:11], np.s_[11:22]]),
    ],
)
def test_a_program_takes_the_right_batches(either, tmp_path, flags, batches):
    rows = logged(either, "both.demi", *IN_ORDER, *flags, "-o", "trained.safetensors")
    losses, weights = linear.train(DATA, batches, lr=0.1)
    np.testing.assert_allclose(losses_of(rows), losses, rtol=1e-5)
    assert_weights(load_file(tmp_path / "trained.safetensors"), weights)


def test_batches_with_no_variant_are_refused_before_the_first_step(demi, tmp_path):
    linear.save_model(tmp_path / "fixed.onnx", batch=16)
    for path in ["half.demi", "fixed.onnx"]:
        flags = [path, *IN_ORDER, "--log", "refused.jsonl"]
        demi.fails("train", *flags, says=["--dim batch=16,11", "--drop-last"])
        demi.fails("train", *flags, "--batch-size", 9, says=["--batch-size 9", "16"])
        assert not (tmp_path / "refused.jsonl").exists()
        assert len(logged(demi, path, *IN_ORDER, "--drop-last")) == 1
    demi.fails("train", "model.onnx", *IN_ORDER, "--drop-last", says=["27 samples", "32"])


def test_shuffling_follows_the_seed_and_loses_no_sample(demi_run):
    def losses(seed):
        flags = ["--data", "data.npz", "--lr", 0, "--epochs", 2, "--seed", seed]
        return losses_of(logged(demi_run, "both.demi", *flags))

    first = losses(1)
    assert first == losses(1) != losses(2)
    assert first[0] != first[2]
    for full, short in [first[:2], first[2:]]:
        assert (16 * full + 11 * short) / 27 == pytest.approx(linear.loss(**DATA), rel=1e-5)


@pytest.mark.parametrize("model", ["both.demi", "model.onnx", "fixed.onnx"])
@pytest.mark.parametrize("count", [5, 37])
def test_evaluation_counts_every_sample_once(demi, tmp_path, model, count):
    linear.save_model(tmp_path / "fixed.onnx", batch=16)
    held = linear.samples(count, seed=2)
    held["labels"][1:3] = -100
    np.savez(tmp_path / "held.npz", **held)
    flags = ["--batch-size", 16, "--drop-last", "--epochs", 2, "--eval-data", "held.npz"]
    text = demi("train", model, *IN_ORDER, *SGD, *flags).stdout
    found = re.findall(r"eval loss (\S+), accuracy \S+% \((\d+) of (\d+)\)", text)
    assert len(found) == 2
    _, weights = linear.train(DATA, [np.s_[:16]] * 2, lr=0.1)
    correct = (linear.logits(held["x"], weights).argmax(1) == held["labels"]).sum()
    assert float(found[1][0]) == pytest.approx(linear.loss(**held, weights=weights), abs=1e-4)
    assert found[1][1:] == (str(correct), str(count - 2))


def test_a_loss_in_the_graph_is_evaluated_by_sample(demi, tmp_path):
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["logits"]),
        helper.make_node("SoftmaxCrossEntropyLoss", ["logits", "labels"], ["cost"]),
    ]
    inputs = {"x": ("float32", ["n", 4]), "labels": ("int64", ["n"])}
    outputs = {"cost": ("float32", [])}
    linear.save_graph(tmp_path / "own.onnx", nodes, inputs, outputs, linear.WEIGHTS)
    np.savez(tmp_path / "data.npz", x=DATA["x"], labels=DATA["labels"][:, None])
    flags = ["--loss", "output:cost", "--lr", 0, "--batch-size", 16, "--eval-data", "data.npz"]
    text = demi("train", "own.onnx", "--data", "data.npz", *SGD, *flags).stdout
    assert f"eval loss {linear.loss(**DATA):.4f}" in text


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_batch_that_is_not_finite_is_skipped_and_named(demi_run, tmp_path, value):
    data = linear.samples(48)
    data["x"][20, 1] = value
    np.savez(tmp_path / "data.npz", **data)
    rows = logged(demi_run, "both.demi", *IN_ORDER, "--momentum", 0.9)
    losses, _ = linear.train(data, [np.s_[:16], np.s_[32:]], lr=0.1, momentum=0.9)
    np.testing.assert_allclose(losses_of(rows[::2]), losses, rtol=1e-5)
    assert rows[1]["skipped"] and rows[1]["loss"] is None and rows[1]["grad_norm"] is None
    assert rows[1]["overflow"] == {"cause": "data", "node": "x", "row": 20, "action": "skipped"}

    rows = logged(demi_run, "half.demi", *IN_ORDER)
    assert rows[1]["skipped"] and rows[1]["loss_scale"] == rows[2]["loss_scale"]
    result = demi_run("train", "half.demi", *IN_ORDER, "--eval-data", "data.npz")
    assert "row 20 of array 'x'" in result.stderr
    assert "of 47); left out 1 sample" in result.stdout


@pytest.mark.parametrize(
    ("program", "factor", "flags", "cause"),
    [("half.demi", 1, ["--loss-scale", 1e30], "loss-scale"), ("both.demi", 1e38, [], "model")],
)
def test_an_overflow_has_a_cause(demi_run, tmp_path, program, factor, flags, cause):
    np.savez(tmp_path / "data.npz", x=DATA["x"] * factor, labels=DATA["labels"])
    flags = [program, *IN_ORDER, "--drop-last", *flags]
    (row,) = logged(demi_run, *flags)
    assert row["skipped"]
    assert (row["overflow"].pop("node") is None) == (cause == "loss-scale")
    assert row["overflow"] == {"cause": cause, "action": "skipped"}
    assert "warning: every step was skipped" in demi_run("train", *flags).stderr


@pytest.mark.parametrize(("flag", "scale"), [("off", 1), ("128", 128), ("0.5", 0.5)])
def test_a_fixed_loss_scale_stays(demi_run, flag, scale):
    flags = [*IN_ORDER, "--drop-last", "--steps", 3, "--loss-scale", flag]
    assert [row["loss_scale"] for row in logged(demi_run, "half.demi", *flags)] == [scale] * 3


def test_the_progress_bar_is_for_terminals_only(demi_run, tmp_path):
    result = demi_run("train", "both.demi", *IN_ORDER)
    assert result.stderr == "" and "\x1b" not in result.stdout
    screen, terminal = pty.openpty()
    command = [demi_run.path, "train", "both.demi", "--data", "data.npz"]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env={"TERM": "xterm"}, check=True)
    os.close(terminal)
    assert b"step 1/2" in os.read(screen, 4096)
    os.close(screen)


def test_a_log_on_standard_output_has_it_to_itself(demi):
    result = demi("train", "model.onnx", *IN_ORDER, "--steps", 3, "--log", "/dev/stdout")
    assert [json.loads(line)["step"] for line in result.stdout.splitlines()] == [1, 2, 3]


# Outputs


def test_a_program_trains_its_source_model(demi, tmp_path):
    flags = ["train", "both.demi", *IN_ORDER, "-o", "trained.onnx"]
    demi.fails(*flags, status=2, says="--source")
    linear.save_model(tmp_path / "other.onnx", weights={"kernel": linear.WEIGHTS["w"]})
    demi.fails(*flags, "--source", "other.onnx", "--log", "log.jsonl", says="other.onnx")
    assert not (tmp_path / "log.jsonl").exists()
    demi(*flags, "--source", "model.onnx")
    assert_weights(initializers(tmp_path / "trained.onnx"), linear.train(DATA, EPOCH, 0.1)[1])


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("-o split.onnx", "same file"),
        ("-o link.onnx", "same file"),
        ("--log hard.jsonl", "same file"),
        ("--report weights.bin", "same file"),
        ("--log same.json --report ./same.json", "same path"),
        ("-o absent/trained.onnx", "does not exist"),
        ("--log absent/log.jsonl", "does not exist"),
        ("--log .", "folder"),
    ],
)
def test_outputs_are_checked_before_the_work(demi, tmp_path, flags, says):
    side_file = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    linear.save_model(tmp_path / "split.onnx", **side_file)
    (tmp_path / "link.onnx").symlink_to("split.onnx")
    (tmp_path / "hard.jsonl").hardlink_to(tmp_path / "data.npz")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    demi.fails("train", "split.onnx", *IN_ORDER, "--steps", 10**12, *flags.split(), says=says)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_run_that_fails_still_writes_its_report(demi, tmp_path):
    flags = ["train", "model.onnx", *IN_ORDER, "--steps", 3]
    demi.fails(*flags, "--report", "r.json", "--log", "/dev/full", says="No space")
    assert "run" in json.loads((tmp_path / "r.json").read_text())
    # A stream gets one report, and not the plan and then the run.
    assert "run" in json.loads(demi(*flags, "--report", "/dev/stdout").stdout)


def test_a_full_disk_fails_the_run(demi_run):
    demi_run.fails("train", "both.demi", *IN_ORDER, "--log", "/dev/full", says="No space")
    demi_run.fails("run", "forward.demi", "--data", "data.npz", "-o", "/dev/full", says="full")


def test_an_interrupted_run_leaves_the_old_output(demi_run, tmp_path):
    (tmp_path / "old.safetensors").write_text("old")
    before = set(tmp_path.iterdir())
    flags = ["--steps", str(10**12), "--log", "/dev/stdout", "-o", "old.safetensors"]
    with subprocess.Popen(
        [demi_run.path, "train", "both.demi", "--data", "data.npz", *flags],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        # A shell ignores the signal in background jobs, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert json.loads(process.stdout.readline())["step"] == 1
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / "old.safetensors").read_text() == "old"


def test_the_summary_agrees_with_the_report(demi, tmp_path):
    flags = ["--dim", "batch=8", "--precision", "fp16", "--report", "report.json", "--dump", "ir"]
    text = demi("compile", "model.onnx", "-o", "new.demi", *flags).stdout
    report = json.loads((tmp_path / "report.json").read_text())
    casts = "{naive} placed: {eliminated} eliminated, {fused} fused, {standalone} standalone"
    assert casts.format(**report["casts"]) in text
    assert "{generated} generated, {library} library".format(**report["kernels"]) in text
    assert "cross-entropy (chosen" in text and "2 tensors (15 values) trained" in text
    assert len(list((tmp_path / "ir").iterdir())) > 3


def test_inspect(either):
    text = either("inspect", "both.demi").stdout
    for fact in ["fp32", "sgd", "cross-entropy", "15 values", "float32[16, 4]", "float32[11, 4]"]:
        assert fact in text
    either.fails("inspect", "data.npz", says="data.npz")


def test_a_program_for_another_processor_can_be_inspected_but_not_run(demi):
    demi("compile", "model.onnx", "-o", "new.demi", "--dim", "batch=27", "--target", "cpu:avx512")
    older = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert "it lacks avx512" in demi("inspect", "new.demi", env=older).stdout
    demi.fails("train", "new.demi", *IN_ORDER, env=older, says="avx512")


# Shapes and `run`


@pytest.mark.parametrize(
    ("path", "count"), [("model.onnx", 5), ("both.demi", 16), ("both.demi", 11)]
)
def test_run_takes_its_shapes_from_the_data(demi, tmp_path, path, count):
    x = DATA["x"][:count]
    np.savez(tmp_path / "x.npz", x=x)
    for name, load in {"y.npz": np.load, "y.safetensors": load_file}.items():
        demi("run", path, "--data", "x.npz", "-o", name, "--precision", "fp32")
        assert_weights(dict(load(tmp_path / name)), {"logits": linear.logits(x)})


def test_run_warns_of_an_overflow(demi, tmp_path):
    flags = ["run", "model.onnx", "--data", "x.npz", "-o", "y.npz", "--precision", "fp16"]
    for factor, warns in [(1, False), (1e6, True)]:
        np.savez(tmp_path / "x.npz", x=DATA["x"] * factor)
        assert ("'logits' holds inf or NaN" in demi(*flags).stderr) == warns


def test_an_epochs_loss_leaves_out_ignored_labels(demi, tmp_path):
    labels = DATA["labels"].copy()
    labels[16:] = -100
    np.savez(tmp_path / "data.npz", x=DATA["x"], labels=labels)
    output = demi("train", "both.demi", *IN_ORDER, "--log", "log.jsonl").stdout
    first = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])["loss"]
    assert f"loss {first:.4f}" in output


def test_run_refuses_other_shapes(demi, tmp_path):
    flags = ["--data", "data.npz", "-o", "y.npz"]
    demi.fails("run", "both.demi", *flags, says=["'x'", "[27, 4]", "[16, 4] or [11, 4]"])
    np.savez(tmp_path / "data.npz", x=DATA["x"].T)
    demi.fails("run", "model.onnx", *flags, says=["'x'", "[4, 27]", "[batch, 4]"])
    assert not (tmp_path / "y.npz").exists()


def test_outputs_have_their_declared_types(demi, tmp_path):
    types = {"a/int32": "int32", "uint8": "uint8", "bool": "bool", "größe": "float16"}
    nodes = [
        helper.make_node("Cast", ["x"], [name], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        for name, dtype in types.items()
    ]
    outputs = {name: (dtype, [27, 4]) for name, dtype in types.items()}
    linear.save_graph(tmp_path / "casts.onnx", nodes, {"x": ("float32", [27, 4])}, outputs)
    demi("run", "casts.onnx", "--data", "data.npz", "-o", "y.npz")
    with np.load(tmp_path / "y.npz") as actual:
        for name, dtype in types.items():
            np.testing.assert_array_equal(actual[name], DATA["x"].astype(dtype), strict=True)


def test_a_model_with_no_inputs_runs_on_no_arrays(demi, tmp_path):
    node = helper.make_node("Neg", ["b"], ["y"])
    linear.save_graph(tmp_path / "none.onnx", [node], {}, {"y": ("float32", [3])}, linear.WEIGHTS)
    np.savez(tmp_path / "none.npz")
    demi("run", "none.onnx", "--data", "none.npz", "-o", "y.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], -linear.WEIGHTS["b"])


def test_run_keeps_dropout_unless_told_to_evaluate(demi, tmp_path):
    x = {"x": ("float32", [27, 4])}
    linear.save_graph(
        tmp_path / "dropout.onnx",
        [helper.make_node("Dropout", ["x", "ratio", "training"], ["y"])],
        x,
        {"y": x["x"]},
        {"ratio": np.array(0.5, np.float32), "training": np.array(True)},
    )
    np.savez(tmp_path / "x.npz", x=np.ones((27, 4)))

    def run(*flags):
        demi("run", "dropout.onnx", "--data", "x.npz", "-o", "y.npz", *flags)
        return np.load(tmp_path / "y.npz")["y"]

    assert set(run("--eval").flat) == {1}
    assert set(run().flat) == {0, 2}
    assert (run("--seed", 1) != run("--seed", 2)).any()


def save_sum(path, first, second):
    inputs = {"a": ("float32", first), "b": ("float32", second)}
    node = helper.make_node("Add", ["a", "b"], ["y"])
    return linear.save_graph(path, [node], inputs, {"y": ("float32", None)})


@pytest.mark.parametrize(
    ("first", "second", "dims", "shapes"),
    [
        (["n", "s"], ["n", 1], "n=2,3 s=5,7", ["2, 5", "3, 5", "2, 7", "3, 7"]),
        (["n", 5], ["m", 5], "batch=2,3 batch=2", ["2, 5", "3, 5"]),
        ([None, None], [None, 1], "batch=2 a:1=5", ["2, 5"]),
        (None, [1], "a:0=2 a:1=5", ["2, 5"]),
    ],
)
def test_dimensions(demi, tmp_path, first, second, dims, shapes):
    flags = [text for dim in dims.split() for text in ["--dim", dim]]
    model = save_sum(tmp_path / "sum.onnx", first, second)
    demi("compile", *flags, model, "-o", "sum.demi", "--loss", "none")
    text = demi("inspect", "sum.demi").stdout
    assert re.findall(r"Run entry\n.* a: float32\[(.*)\]", text) == shapes


def test_dimensions_that_are_unbound_unknown_or_at_odds(demi, tmp_path):
    model = save_sum(tmp_path / "sum.onnx", ["n", "s"], ["n", None])
    command = ["compile", model, "-o", "sum.demi", "--loss", "none"]
    demi.fails(*command, "--dim", "n=2", says=["--dim s=N", "--dim b:1=N"])
    demi.fails(*command, "--dim", "seq=2", says=["'seq'", "[n, s]"])
    demi.fails(*command, "--dim", "n=2", "--dim", "a:0=3", says="twice")
    np.savez(tmp_path / "ab.npz", a=np.ones((2, 3)), b=np.ones((1, 3)))
    demi.fails("run", model, "--data", "ab.npz", "-o", "y.npz", says=["'a'", "'b'", "'n' 2"])
