"""The Python API on files, against NumPy and the command line."""

import html
import json
import re

import linear
import mlp
import numpy as np
import onnx
import pytest
import torch
from demi import DemiWarning, Error, Overflow, Trainer, UsageError, compile, optimize
from demi._compiler import Compiler
from linear import WEIGHTS, samples, save_graph
from onnx import numpy_helper
from onnx_graphs import constant, node

pytestmark = pytest.mark.filterwarnings("error::demi.DemiWarning")

SGD = {"precision": "fp32", "optimizer": "sgd", "lr": 0.1}
DATA = samples()
X, LABELS = DATA["x"], DATA["labels"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    return linear.save_model(tmp_path / "model.onnx")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A model, and its program for batches of 8 and 3."""
    folder = tmp_path_factory.mktemp("compiled")
    model = linear.save_model(folder / "model.onnx")
    compile(model, folder / "p.demi", dim={"batch": [8, 3]}, precision="fp32", optimizer="sgd")
    return model, folder / "p.demi"


@pytest.fixture
def program(compiled):
    return compiled[1]


@pytest.fixture
def compilations(monkeypatch):
    """The kind and the first shape of each entry that has been compiled."""
    seen, run = [], Compiler.run

    def watch(self, action, *arguments, **order):
        if action == "compile":
            seen.append((order["kind"], order["tensors"][0][1]))
        return run(self, action, *arguments, **order)

    monkeypatch.setattr(Compiler, "run", watch)
    return seen


def assert_weights(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-6)


def initializers(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def test_steps_follow_numpy_and_each_shape_compiles_once(model, compilations):
    batches = [slice(0, 8), slice(8, 11), slice(11, 19), slice(19, 22)]
    losses, weights = linear.train(DATA, batches, lr=0.1, momentum=0.9)
    with Trainer(model, **SGD, momentum=0.9) as trainer:
        np.testing.assert_allclose(trainer.predict(X[:5]), linear.logits(X[:5]), rtol=1e-5)
        assert trainer.loss is None
        results = [
            trainer.step(X[:8], labels=LABELS[:8]),
            trainer.step(x=X[8:11], labels=LABELS[8:11]),
            trainer.step({"labels": LABELS[11:19], "x": X[11:19]}),
            trainer.step(X[19:22], LABELS[19:22]),
        ]
        assert [result.loss for result in results] == pytest.approx(losses, rel=1e-5)
        assert type(results[0].loss) is float
        assert (trainer.steps, trainer.loss, trainer.precision) == (4, "cross-entropy", "fp32")
        assert_weights(trainer.state_dict(), weights)

        expected = linear.logits(X[:5], weights)
        np.testing.assert_allclose(trainer.predict(X[:5]), expected, rtol=1e-4)
        for _ in range(2):
            evaluation = trainer.evaluate(DATA)
        assert float(evaluation) == pytest.approx(linear.loss(X, LABELS, weights), rel=1e-5)
        assert evaluation.count == 27
        assert evaluation.accuracy == np.mean(linear.logits(X, weights).argmax(1) == LABELS)
    kinds = [("Predict", [5, 4]), ("Train", [8, 4]), ("Train", [3, 4]), ("Evaluate", [27, 4])]
    assert compilations == kinds
    with pytest.raises(UsageError, match="closed"):
        trainer.step(DATA)


def test_a_run_is_the_command_lines_bit_for_bit(demi, tmp_path):
    mlp.save_mlp(tmp_path)
    keywords = {"precision": "fp16", "lr": 0.01, "schedule": "cosine", "warmup": 2, "steps": 6}
    keywords |= {"clip_norm": 0.5, "weight_decay": 0.1, "label_smoothing": 0.1, "freeze": "w1"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    flags += ["--no-decay-on-biases-and-norms", "--batch-size=4", "--no-shuffle", "-o", "a.onnx"]
    rows = linear.logged(demi, "model.onnx", "--data", "data.npz", *flags, "--report", "a.json")

    keywords |= {"decay_on_biases_and_norms": False, "log": "b.jsonl", "report": "b.json"}
    with Trainer("model.onnx", **keywords) as trainer:
        for row, start in zip(rows, [0, 4, 8] * 2, strict=True):
            result = trainer.step(mlp.X[start : start + 4], mlp.LABELS[start : start + 4])
            for key in row.keys() - {"step_ms"}:
                assert getattr(result, key) == row[key], key
        trainer.save("b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    logged = [json.loads(line) for line in (tmp_path / "b.jsonl").read_text().splitlines()]
    assert [row | {"step_ms": 0} for row in logged] == [row | {"step_ms": 0} for row in rows]
    theirs, ours = (json.loads((tmp_path / name).read_text()) for name in ("a.json", "b.json"))
    assert ours["run"]["layers"]
    assert ours == theirs


class Foreign:
    """A tensor of some other library."""

    def __init__(self, tensor, device=1):
        self.tensor, self.device = tensor, device

    def __dlpack__(self, **options):
        if self.device != 1:
            raise BufferError("it cannot be copied")
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


def test_tensors_of_every_kind_go_in(program):
    x, labels = X[:8], LABELS[:8]
    frozen = x.copy()
    frozen.flags.writeable = False
    record = np.zeros(x.shape, [("flag", "u1"), ("value", "f4")])
    record["value"] = x
    tensor = torch.tensor(x)
    forms = [
        *(x.astype(dtype) for dtype in ("f2", "f8", "i4", "u1", ">f4")),
        *(frozen, np.asfortranarray(x), x[::-1].copy()[::-1], x.repeat(2, 1)[:, ::2]),
        *(record["value"], np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(8, 4)),
        *(x.tolist(), list(x), memoryview(x), tensor, tensor.T.contiguous().T, tensor.bfloat16()),
        *(tensor.clone().requires_grad_() * 1, tensor.T.bfloat16().contiguous().T),
        *(Foreign(x), Foreign(tensor.bfloat16()), Foreign(tensor.T.contiguous().T)),
    ]
    trainer = Trainer(program)
    for form in forms:
        assert trainer.evaluate(form, labels).loss == pytest.approx(linear.loss(x, labels), 1e-5)
    for form in labels.astype("i4"), labels.astype("f4"), labels.tolist(), labels[:, None]:
        assert trainer.evaluate(x, form).loss == pytest.approx(linear.loss(x, labels), 1e-5)
    np.testing.assert_allclose(trainer.predict(x > 1), linear.logits(x > 1), rtol=1e-5)

    for form, complaint in [
        (x.astype("c8"), "booleans, integers or floats"),
        (["a"] * 8, "booleans, integers or floats"),
        ([[1], [2, 3]], "cannot be read as a tensor"),
        (tensor.to_sparse(), "not a dense tensor"),
        (tensor.to("meta"), "not a dense tensor"),
        (tensor.to(torch.float8_e5m2), "float8"),
        (Foreign(x, device=2), "another device"),
    ]:
        with pytest.raises(Error, match=f"array 'x' .*{complaint}"):
            trainer.predict(form)


def test_contiguous_tensors_are_not_copied():
    from demi._tensors import as_dense

    for value in X, Foreign(X), torch.from_numpy(X), torch.from_numpy(X).requires_grad_():
        assert np.shares_memory(as_dense("x", value), X)
    half = torch.ones(3, dtype=torch.bfloat16)
    assert as_dense("x", half).data_ptr() == half.data_ptr()


def test_scalars_go_in_and_several_outputs_come_out_by_name(tmp_path):
    nodes = [node("Mul", "x,gain", "y"), node("ArgMax", "y", "best", axis=1, keepdims=0)]
    inputs = {"x": ("float32", [None, 4]), "gain": ("float32", [])}
    outputs = {"y": ("float32", [None, 4]), "best": ("int64", [None])}
    trainer = Trainer(save_graph(tmp_path / "m.onnx", nodes, inputs, outputs), loss="none")
    results = [trainer.predict(X, gain) for gain in (2, 3.0, np.float32(4), torch.tensor(5.0))]
    with pytest.raises(UsageError, match="nothing to train on"):
        trainer.step(X, 2, LABELS)
    trainer.close()
    for gain, result in enumerate(results, 2):
        np.testing.assert_equal(result, {"y": X * gain, "best": X.argmax(1)})
        assert result["y"].flags.writeable


def test_bad_batches_are_refused_and_change_nothing(model):
    trainer = Trainer(model, **SGD)
    x, labels = X[:8], LABELS[:8]
    for _ in range(2):
        for arguments, complaint in [
            ({"x": x}, "'labels' is missing"),
            ({"labels": labels}, "'x' is missing"),
            ({"x": x[:, :3], "labels": labels}, r"shape \[8, 3\]"),
            ({"x": x, "labels": labels[:5]}, "'labels'"),
            ({"x": x, "labels": labels + 2}, "'labels'"),
        ]:
            with pytest.raises(Error, match=complaint):
                trainer.step(arguments)
        trainer.step(x, labels)
    with pytest.raises(UsageError, match="3 arrays were given"):
        trainer.step(x, labels, labels)
    with pytest.raises(UsageError, match="by position and by name"):
        trainer.step(x, x=x)
    with pytest.warns(DemiWarning, match="ignoring the extra array 'text'") as caught:
        trainer.step(x, labels, text=["a"] * 8)
    assert caught[0].filename == __file__
    with pytest.warns(DemiWarning, match="step 4 was skipped: array 'x' holds inf or NaN"):
        result = trainer.step(x * np.nan, labels, text=["a"] * 8)
    assert (result.skipped, result.overflow) == (True, Overflow("data", "x", "skipped"))
    assert_weights(trainer.state_dict(), linear.train(DATA, [slice(8)] * 3, lr=0.1)[1])


@pytest.mark.parametrize(
    "keywords",
    [
        {"precision": "fp8"},
        {"lr": -1},
        {"momentum": 0.9},
        {"freeze": "("},
        {"trainable": "absent"},
        {"policy": "bad.toml"},
        {"weights": "absent.safetensors"},
        {"log": "absent/log.jsonl"},
        {"checkpoint_every": 5},
        {"model": "bad.toml"},
        {"model": "absent.demi"},
    ],
    ids=lambda keywords: "-".join(map(str, *keywords.items())),
)
def test_a_trainer_is_refused_when_it_is_made_in_the_command_lines_words(demi, model, keywords):
    (demi.folder / "bad.toml").write_text("[ops\n")
    np.savez("data.npz", **DATA)
    for name in keywords.keys() & {"model", "policy", "weights", "log"}:
        keywords = {name: demi.folder / keywords[name]}
    keywords = {"model": model} | keywords
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()][1:]
    refusal = demi.run("train", keywords["model"], "--data", "data.npz", *flags)
    with pytest.raises(Error) as raised:
        Trainer(**keywords)
    assert f"error: {raised.value}\n" in refusal.stderr
    assert isinstance(raised.value, ValueError) == (refusal.returncode == 2)


def test_keywords_of_the_wrong_kind_are_refused(model):
    for keywords in {"log": 3}, {"cache": "no"}, {"dim": 8}, {"schedule": "linear"}, {"seed": 0.5}:
        with pytest.raises(UsageError, match=next(iter(keywords))):
            Trainer(model, **keywords)
    with pytest.raises(UsageError, match=r"a path or a torch\.nn\.Module, not int"):
        Trainer(3)


def test_the_rate_can_be_set_at_any_time(model, program):
    expected = linear.train(DATA, [slice(8)], lr=0.5)[1]
    for trainer in Trainer(model, optimizer="sgd", precision="fp32"), Trainer(program):
        assert trainer.lr == 0.001
        trainer.lr = 0.5
        assert trainer.step(X[:8], LABELS[:8]).lr == trainer.lr == 0.5
        trainer.lr *= 0
        trainer.step(X[:8], LABELS[:8])
        assert_weights(trainer.state_dict(), expected)
        with pytest.raises(ValueError, match="finite"):
            trainer.lr = float("nan")


def test_accumulated_batches_make_the_whole_batchs_update(model):
    losses, weights = linear.train(DATA, [slice(11)] * 2, lr=0.1)
    trainer = Trainer(model, **SGD)
    for loss in losses:
        reused = X[:6].copy()
        trainer.accumulate(reused, LABELS[:6])
        reused[:] = 9
        assert trainer.step(X[6:11], LABELS[6:11]).loss == pytest.approx(loss, 1e-5)
    assert_weights(trainer.state_dict(), weights)

    trainer = Trainer(model, **SGD, accumulate=2)
    results = [trainer.step(X[:11], labels=LABELS[:11].tolist()) for _ in losses]
    assert [result.loss for result in results] == pytest.approx(losses, 1e-5)
    assert_weights(trainer.state_dict(), weights)


def test_a_program_compiles_more_only_from_its_source(compiled):
    model, program = compiled
    with pytest.raises(Error, match="compiled with --precision fp32, not fp16"):
        Trainer(program, precision="fp16")
    alone = Trainer(program)
    with pytest.raises(Error, match=r"\[5, 4\]"):
        alone.step(X[:5], LABELS[:5])
    for needs_source in lambda: alone.save("t.onnx"), lambda: alone.report:
        with pytest.raises(UsageError, match="source="):
            needs_source()

    trainer = Trainer(program, source=model, lr=0.1)
    batches = [slice(8), slice(5), slice(3)]
    for rows in batches:
        trainer.step(X[rows], LABELS[rows])
    trainer.save("t.onnx")
    assert_weights(initializers("t.onnx"), linear.train(DATA, batches, lr=0.1)[1])
    assert trainer.report["run"]["step_count"] == 3


def test_weights_are_read_replaced_and_saved(model, program):
    trainer = Trainer(model, freeze="^b$", **SGD)
    state = trainer.state_dict()
    assert_weights(state, WEIGHTS)
    doubled = {name: 2 * value for name, value in state.items()}
    for bad, complaint in [
        ({"w": doubled["w"]}, "lacks 1 of the weights"),
        (doubled | {"c": 1.0}, "no weight named 'c'"),
        (doubled | {"b": np.ones(2)}, "shape"),
    ]:
        with pytest.raises(Error, match=complaint):
            trainer.load_state_dict(bad)
    assert_weights(trainer.state_dict(), WEIGHTS)
    assert trainer.load_state_dict({"w": torch.tensor(doubled["w"])}, strict=False) == ["b"]
    assert trainer.load_state_dict(doubled) == []
    assert trainer.step(DATA).loss == pytest.approx(linear.loss(X, LABELS, doubled), 1e-5)
    assert_weights(state, WEIGHTS)

    state = trainer.state_dict()
    np.testing.assert_equal(state["b"], doubled["b"])
    trainer.save("t.onnx", for_inference=True)
    trainer.save("t.safetensors")
    assert_weights(initializers("t.onnx"), state)
    assert_weights(Trainer(program, weights="t.safetensors").state_dict(), state)
    module = torch.nn.ParameterDict({name: torch.tensor(value) for name, value in WEIGHTS.items()})
    trainer.write_back(module)
    assert_weights(module.state_dict(), state)

    for path, complaint in (
        (model, "would overwrite"),
        ("t.pt", "must end in"),
        ("a/t.onnx", "exist"),
    ):
        with pytest.raises(Error, match=complaint):
            trainer.save(path)
    linear.save_model(model, weights=doubled)
    with pytest.raises(Error, match="the model has changed"):
        trainer.step(X[:2], LABELS[:2])


def test_a_resumed_run_is_the_uninterrupted_one(model, tmp_path):
    def train(trainer, steps):
        for step in range(trainer.steps, steps):
            trainer.step(X[step : step + 8], LABELS[step : step + 8])
        return trainer.state_dict()

    keywords = {"precision": "fp16", "lr": 0.1, "checkpoint": "run", "log": "log.jsonl"}
    expected = train(Trainer(model, precision="fp16", lr=0.1), 6)
    with Trainer(model, **keywords, checkpoint_every=2, resume=True) as first:
        halfway = train(first, 3)
    assert len(list((tmp_path / "run").iterdir())) == 2
    with pytest.raises(Error, match="earlier run's checkpoint, of step 3"):
        Trainer(model, **keywords)

    second = Trainer(model, **keywords, resume=True)
    assert second.steps == 3
    np.testing.assert_equal(second.state_dict(), halfway)
    np.testing.assert_equal(train(second, 6), expected)
    rows = (tmp_path / "log.jsonl").read_text().splitlines()
    assert [json.loads(row)["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert second.save_checkpoint("other").exists()
    assert second.resume("absent") == 0
    assert second.resume() == 3
    np.testing.assert_equal(train(second, 6), expected)


def test_a_node_that_overflows_is_widened(tmp_path):
    nodes = [node("MatMul", "x,up", "a"), constant("k", np.float32(1e-5)), node("Mul", "a,k", "h")]
    nodes += [node("MatMul", "h,w", "logits")]
    weights = {"up": np.eye(4, dtype=np.float32) * 100, "w": WEIGHTS["w"]}
    ports = {"x": ("float32", ["batch", 4])}, {"logits": ("float32", ["batch", 3])}
    trainer = Trainer(save_graph(tmp_path / "m.onnx", nodes, *ports, weights), precision="fp16")
    expected = linear.loss(X, LABELS, WEIGHTS | {"b": 0})
    with pytest.warns(DemiWarning, match="step 1: node 'a' overflowed"):
        result = trainer.step(X * 1000, LABELS)
    assert result.overflow == Overflow("precision", "a", "widened")
    assert result.loss == pytest.approx(expected, 1e-2)
    assert trainer.step(X[:5] * 1000, LABELS[:5]).overflow is None
    report = trainer.report
    assert (mlp.column(report, "precision")["a"], report["run"]["events"][0]["node"]) == (
        "fp32",
        "a",
    )


def test_a_training_graph_is_saved_with_its_optimizers_state(demi, tmp_path):
    from test_training_info import DATA, momentum

    onnx.save(momentum("standard")[0].model(), "m.onnx")
    np.savez("data.npz", **DATA)
    flags = ["--batch-size=46", "--steps=2", "--no-shuffle", "--precision=fp32"]
    demi("train", "m.onnx", "--data", "data.npz", *flags, "-o", "a.onnx")
    trainer = Trainer("m.onnx", precision="fp32")
    assert trainer.predict(DATA["x"]).shape == (46, 5)
    trainer.step(DATA)
    trainer.step(DATA)
    assert trainer.predict(DATA).shape == (46, 5)
    trainer.save("b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_labels_that_repeat_the_tokens_draw_a_warning(tmp_path):
    ports = {"ids": ("int64", [4, 8])}, {"logits": ("float32", [4, 8, 5])}
    table = {"table": np.eye(5, dtype=np.float32)}
    model = save_graph(tmp_path / "m.onnx", [node("Gather", "table,ids", "logits")], *ports, table)
    ids = np.random.default_rng(0).integers(5, size=(4, 8))
    with pytest.warns(DemiWarning, match="'labels' repeats 'ids'"):
        Trainer(model).step(ids, labels=ids)


class WithSideBranch(torch.nn.Module):
    """Only its graph for training reads `side`."""

    def __init__(self):
        super().__init__()
        self.main, self.side = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)

    def forward(self, x):
        return self.main(x) + self.side(x) if self.training else self.main(x)


def test_a_module_takes_weights_that_no_graph_has_read_yet():
    x, labels, other = torch.tensor(X), torch.tensor(LABELS), WithSideBranch()
    trainer = Trainer(WithSideBranch(), precision="fp32", lr=0)
    trainer.load_state_dict(other.state_dict())
    torch.testing.assert_close(trainer.predict(x), other.main(x))
    torch.testing.assert_close(trainer.state_dict(), other.state_dict())
    expected = torch.nn.functional.cross_entropy(other(x), labels).item()
    assert trainer.step(x, labels=labels).loss == pytest.approx(expected, 1e-5)


def test_many_shapes_draw_one_warning(model, monkeypatch):
    monkeypatch.setattr("demi._programs.MANY_SHAPES", 2)
    trainer = Trainer(model)
    trainer.predict(X[:1])
    with pytest.warns(DemiWarning, match="pad_to_multiple_of"):
        trainer.predict(X[:2])
    trainer.predict(X[:3])


def test_optimize_and_compile_write_what_the_commands_do(demi, tmp_path):
    mlp.save_mlp(tmp_path)
    np.savez("x.npz", x=mlp.X)
    expected = mlp.report_of(demi, *mlp.OPTIMIZE, "--calibrate", "x.npz", "--tolerance", "0.02")
    for given in {"x": mlp.X}, torch.tensor(mlp.X).double(), "x.npz":
        report = optimize("model.onnx", "-half.onnx", calibrate=given, tolerance=0.02)
        assert dict(report) == expected
        assert (tmp_path / "-half.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()
    with pytest.raises(Error, match="array 'x' is missing"):
        optimize("model.onnx", "half.onnx", calibrate={"y": mlp.X})

    expected = mlp.report_of(demi, *mlp.COMPILE)
    report = compile("model.onnx", "p.demi", dim={"batch": 4}, precision="fp16", report="r.html")
    assert dict(report) == expected
    assert (tmp_path / "p.demi").read_bytes() == (tmp_path / "out.demi").read_bytes()
    report.save("s.html")
    report.save("s.json")
    assert json.loads((tmp_path / "s.json").read_text()) == expected
    page = (tmp_path / "r.html").read_text()
    assert (tmp_path / "s.html").read_text() == page
    frame = re.fullmatch(r'<iframe ([^<>]*) srcdoc="([^"<>]*)"></iframe>', report._repr_html_())
    assert 'sandbox="allow-scripts"' in frame[1]
    assert html.unescape(frame[2]) == page
