"""The fine-tuning recipe follows PyTorch's and Transformers'."""

import copy
import re
from dataclasses import dataclass

import linear
import numpy as np
import pytest
import torch
from conftest import Command
from linear import logged
from networks import OPTIMIZERS, Run, Task, assert_follows
from onnx_graphs import node
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional
from transformers.optimization import get_scheduler

VOCABULARY = 23
STEP = ["--shift-labels", "--label-smoothing", 0.1, "--no-decay-on-biases-and-norms"]


def causal_loss(logits, labels):
    return functional.cross_entropy(
        logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), label_smoothing=0.1
    )


@dataclass
class Loop:
    """The settings of a run, which both sides can carry out."""

    optimizer: str = "adamw"
    lr: float = 0.02
    weight_decay: float = 0.5
    schedule: str = "constant"
    warmup: int = 0
    clip_norm: float = 0
    batch_size: int = 6
    accumulate: int = 1
    steps: int = 8

    def in_demi(self, command, model, *flags, **options):
        loop = [f"--{key.replace('_', '-')}={value}" for key, value in vars(self).items()]
        files = ["--data", "data.npz", "--no-shuffle", "-o", "trained.safetensors"]
        log = logged(command, model, *files, *loop, *flags, **options)
        return Run(log, load_file(command.folder / "trained.safetensors"))

    def in_pytorch(self, module, x, labels, loss_of=causal_loss, split=False):
        """Takes each step in one large batch. Only with `split` do the layers see its parts."""
        module = copy.deepcopy(module)
        groups = [
            {"params": [p for p in module.parameters() if p.dim() > 1]},
            {"params": [p for p in module.parameters() if p.dim() == 1], "weight_decay": 0},
        ]
        optimizer = OPTIMIZERS[self.optimizer](groups, lr=self.lr, weight_decay=self.weight_decay)
        name = self.schedule.replace("constant", "constant_with_warmup")
        schedule = get_scheduler(name, optimizer, self.warmup, self.steps)
        batches, log = torch.arange(len(x)).split(self.batch_size * self.accumulate), []
        for step in range(self.steps):
            rows = batches[step % len(batches)]
            row = {"step": step + 1, "lr": schedule.get_last_lr()[0]}
            log.append(row | {"loss": np.nan, "grad_norm": np.nan, "skipped": True})
            if not x[rows].isfinite().all():
                continue
            parts = rows.split(self.batch_size) if split else [rows]
            loss = loss_of(torch.cat([module(x[part]) for part in parts]), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(module.parameters(), self.clip_norm or np.inf)
            log[-1] = row | {"loss": loss.item(), "grad_norm": norm.item(), "skipped": False}
            optimizer.step()
            schedule.step()
        return Run(log, {name: tensor.numpy() for name, tensor in module.state_dict().items()})


def assert_same_run(run, expected, tolerance=1e-4):
    __tracebackhide__ = True
    assert run.skipped == expected.skipped
    np.testing.assert_allclose(run.column("lr"), expected.column("lr"), rtol=1e-5, atol=1e-8)
    for key in ("loss", "grad_norm"):
        np.testing.assert_allclose(run.column(key), expected.column(key), rtol=tolerance)
    # Adam magnifies the rounding of the odd gradient that is nearly 0, so tensors go as wholes.
    for name, weight in run.weights.items():
        assert np.sqrt(np.square(weight - expected.weights[name]).mean()) < tolerance, name


def text(length, count=28):
    """Token ids, and labels that ignore a tail of each row."""
    random = torch.Generator().manual_seed(length)
    ids = torch.randint(VOCABULARY, (count, length), generator=random)
    ends = torch.randint(2, length + 1, (count, 1), generator=random)
    return ids, ids.masked_fill(torch.arange(length) >= ends, -100)


def save(command, ids, labels, name="data.npz"):
    np.savez(command.folder / name, ids=ids, labels=labels)
    return ids, labels


@dataclass
class Language:
    module: nn.Module
    model: str
    program: str


def export(module, path):
    axes = {"ids": {0: "batch", 1: "seq"}}
    recipe = {"dynamo": False, "do_constant_folding": False, "dynamic_axes": axes}
    torch.onnx.export(module, (text(7)[0],), path, input_names=["ids"], **recipe)
    return path


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    torch.manual_seed(0)
    layers = [nn.Embedding(VOCABULARY, 12), nn.LayerNorm(12), nn.Linear(12, 17), nn.GELU()]
    module = nn.Sequential(*layers, nn.Linear(17, VOCABULARY))
    model = export(module, folder / "lm.onnx")
    flags = ["--dim", "batch=6,4", "--dim", "seq=7,9", "--precision", "fp32", *STEP]
    Command("demi", folder)("compile", model, "-o", "lm.demi", *flags)
    return Language(module, model, folder / "lm.demi")


@pytest.mark.parametrize(
    "loop",
    [
        Loop(),
        Loop(warmup=3),
        Loop(schedule="linear"),
        Loop(schedule="linear", warmup=3, clip_norm=0.3),
        Loop(schedule="cosine", warmup=2),
        Loop(schedule="cosine", warmup=20),
        Loop(accumulate=2),
        Loop(accumulate=3, schedule="cosine", warmup=2, clip_norm=0.3),
        Loop(accumulate=9, steps=3),
    ],
    ids=lambda loop: f"{loop.schedule}-{loop.warmup}-{loop.clip_norm}-{loop.accumulate}",
)
def test_one_program_serves_every_loop(demi_run, language, loop):
    ids, labels = text(7)
    if loop.accumulate > 1:
        labels[6:12] = -100
    save(demi_run, ids, labels)
    run = loop.in_demi(demi_run, language.program, *STEP)
    assert_same_run(run, loop.in_pytorch(language.module, ids, labels))


def test_random_loops(demi_run, language):
    random = np.random.default_rng(0)
    for _ in range(10):
        steps = int(random.integers(1, 9))
        loop = Loop(
            schedule=str(random.choice(["constant", "linear", "cosine"])),
            warmup=int(random.integers(0, steps + 2)),
            clip_norm=float(random.choice([0, 0.1, 0.5])),
            accumulate=int(random.integers(1, 5)),
            steps=steps,
        )
        data = save(demi_run, *text(int(random.choice([7, 9])), int(random.choice([4, 16, 30]))))
        run = loop.in_demi(demi_run, language.program)
        assert_same_run(run, loop.in_pytorch(language.module, *data))


# With SGD, the size of a clipped gradient shows in the weights.
CLIPPED = Loop("sgd", 2, 0.02, "cosine", warmup=2, clip_norm=0.1, accumulate=2)


def assert_clips_after_unscaling(run, expected):
    __tracebackhide__ = True
    assert run.column("loss_scale").min() > 1 and expected.column("grad_norm").min() > 0.2
    assert_follows(run, expected, "fp16")
    assert_same_run(run, expected, tolerance=3e-3)


def test_the_whole_recipe_in_fp16(demi, language):
    data = save(demi, *text(7))
    run = CLIPPED.in_demi(demi, language.model, *STEP, "--precision", "fp16")
    assert_clips_after_unscaling(run, CLIPPED.in_pytorch(language.module, *data))


def on_cuda(loop, cuda, demi, model):
    env = cuda.stand_ins() | {"DEMI_STAND_IN_KERNELS": str(demi.folder)}
    flags = ["--target", "cuda", "--no-autotune", "--dump", "stages"]
    return loop.in_demi(demi, model, *STEP, *flags, env=env)


def test_the_whole_recipe_on_cuda(cuda, demi, language):
    data = save(demi, *text(7))
    run = on_cuda(CLIPPED, cuda, demi, language.model)
    assert_clips_after_unscaling(run, CLIPPED.in_pytorch(language.module, *data))


def test_smoothing_leaves_out_the_classes_that_a_gpu_pads(cuda, demi):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(VOCABULARY, 256), nn.Linear(256, 4099))
    # Counting the padding, which is 0, would then move the loss by twice the tolerance.
    nn.init.constant_(module[1].bias, 12)
    data, loop = save(demi, *text(16, count=8)), Loop("sgd", 0.1, batch_size=8, steps=2)
    run = on_cuda(loop, cuda, demi, export(module, demi.folder / "wide.onnx"))
    assert any("128x4160" in path.read_text() for path in demi.folder.glob("stages/*.mlir"))
    assert_same_run(run, loop.in_pytorch(module, *data), tolerance=1e-3)


@pytest.mark.parametrize("source", ["program", "model"])
def test_lengths_share_one_state(demi, language, source):
    """Evaluation reports the loss that training lowers, smoothed and shifted."""
    data, held = save(demi, *text(7)), save(demi, *text(9, count=11), "held.npz")
    loop = Loop(steps=5)
    flags = [*STEP, "--precision", "fp32", "--batch-size", 6, "--lr", loop.lr, "--no-shuffle"]
    flags += ["--weight-decay", loop.weight_decay, "--data", "data.npz", "--eval-data", "held.npz"]
    flags += ["--dim", "seq=7,9"] * (source == "model")
    output = demi("train", getattr(language, source), *flags).stdout

    module = copy.deepcopy(language.module)
    weights = loop.in_pytorch(module, *data).weights
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    logits, labels = module(held[0]), held[1]
    correct = (logits[:, :-1].argmax(-1) == labels[:, 1:]).sum()
    loss, counts = re.search(r"eval loss (\S+), accuracy \S+ \((.*)\)", output).groups()
    assert float(loss) == pytest.approx(causal_loss(logits, labels).item(), abs=2e-4)
    assert counts == f"{correct} of {(labels[:, 1:] >= 0).sum()}"


def test_a_source_supplies_a_missing_length(demi, language):
    data, loop = save(demi, *text(5)), Loop(steps=3)
    demi.fails("train", language.program, "--data", "data.npz", says="[28, 5]")
    run = loop.in_demi(demi, language.program, "--source", language.model)
    assert_same_run(run, loop.in_pytorch(language.module, *data))


@pytest.mark.parametrize("layout", [nn.Flatten(0, 1), "classes first"])
def test_labels_shift_within_each_sample(demi, language, layout):
    class ClassesFirst(nn.Module):
        def forward(self, logits):
            return logits.transpose(1, 2)

    last = ClassesFirst() if layout == "classes first" else layout
    model = export(nn.Sequential(*language.module, last), demi.folder / "other.onnx")
    data, loop = save(demi, *text(7)), Loop(steps=3)
    run = loop.in_demi(demi, model, *STEP, "--precision", "fp32")
    assert_same_run(run, loop.in_pytorch(language.module, *data))


def test_a_skipped_step_moves_neither_statistics_nor_schedule(demi, tmp_path):
    torch.manual_seed(0)
    layers = [nn.Linear(5, 9, bias=False), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 3)]
    task = Task(nn.Sequential(*layers), {"x": torch.randn(112, 5)}, torch.randint(3, (112,)), {})
    task.export(tmp_path)
    # The first batch of the second step is good, and must leave no trace.
    task.inputs["x"][70, 2] = torch.inf
    task.save_data(tmp_path / "data.npz")
    loop = Loop("sgd", 0.2, 0.1, "linear", warmup=2, batch_size=20, accumulate=2)
    run = loop.in_demi(demi, task.path, "--precision", "fp32", STEP[-1])
    x, labels = task.inputs["x"], task.labels
    expected = loop.in_pytorch(task.module, x, labels, functional.cross_entropy, split=True)
    assert expected.skipped == [2, 5, 8]
    # ONNX averages the biased variance, here of at least 12 values, and PyTorch the unbiased.
    variance = run.weights.pop("1.running_var")
    np.testing.assert_allclose(variance, expected.weights["1.running_var"], rtol=1 / 11)
    assert "1.running_mean" in run.weights
    assert_same_run(run, expected)


def linear_module():
    module = nn.Linear(4, 3)
    w, b = (torch.tensor(linear.WEIGHTS[name]) for name in "wb")
    module.load_state_dict({"weight": w.T, "bias": b})
    return module


# They add up to less than 1 in most batches.
CLASS_WEIGHTS = torch.tensor([0.02, 0.1, 0.05])
OWN_LOSSES = {
    "cross-entropy": (
        [node("SoftmaxCrossEntropyLoss", "logits,labels", "loss", ignore_index=-100)],
        functional.cross_entropy,
    ),
    "weighted-likelihood": (
        [
            node("LogSoftmax", "logits", "scores"),
            node("NegativeLogLikelihoodLoss", "scores,labels,classes", "loss", ignore_index=-100),
        ],
        lambda logits, labels: functional.cross_entropy(logits, labels, CLASS_WEIGHTS),
    ),
    "square": (
        [
            node("Mul", "logits,logits", "squares"),
            node("ReduceMean", "squares", "loss", keepdims=0),
        ],
        lambda logits, labels: logits.square().mean(),
    ),
}


def save_own_loss(folder, kind):
    nodes = [node("Gemm", "x,w,b", "logits"), *OWN_LOSSES[kind][0]]
    inputs = {"x": ("float32", ["n", 4]), "labels": ("int64", ["n"])}
    weights = linear.WEIGHTS | {"classes": CLASS_WEIGHTS.numpy()}
    data = linear.samples(28)
    data["labels"][[0, 1, 2, 6, 7, 8, 9, 10, 11, 26]] = -100
    np.savez(folder / "data.npz", **data)
    outputs = {"loss": ("float32", [])}
    return linear.save_graph(folder / "own.onnx", nodes, inputs, outputs, weights), data


@pytest.mark.parametrize("kind", OWN_LOSSES)
def test_a_loss_in_the_graph_accumulates_as_one_batch(demi, tmp_path, kind):
    model, data = save_own_loss(tmp_path, kind)
    x, labels = (torch.tensor(array) for array in data.values())
    loop, loss_of = Loop("sgd", 0.02, 0, accumulate=3, steps=4), OWN_LOSSES[kind][1]
    run = loop.in_demi(demi, model, "--precision", "fp32")
    expected = loop.in_pytorch(linear_module(), x, labels, loss_of)
    np.testing.assert_allclose(run.losses, expected.losses, rtol=1e-5)

    flags = ["--data", "data.npz", "--eval-data", "data.npz", "--batch-size", 6, "--lr", 0]
    output = demi("train", model, *flags, *linear.SGD).stdout
    loss = float(re.search(r"eval loss ([\d.]+)", output)[1])
    assert loss == pytest.approx(loss_of(linear_module()(x), labels).item(), rel=2e-4)


def test_a_loss_in_the_graph_with_no_counted_label_makes_no_update(demi, tmp_path):
    model, _ = save_own_loss(tmp_path, "cross-entropy")
    one, two = (Loop(steps=n).in_demi(demi, model, "--precision", "fp16") for n in (1, 2))
    assert two.log[1]["loss"] == 0 and "overflow" not in two.log[1]
    np.testing.assert_equal(two.weights, one.weights)


def test_labels_that_are_shifted_never_or_twice_get_a_warning(demi, demi_run, language):
    ids, labels = text(7)
    next_ids = ids.roll(-1, 1)
    unshifted = [demi, language.model, "--precision", "fp32"]
    for (command, *model), given, says in [
        (unshifted, labels, "needs --shift-labels"),
        (unshifted, next_ids, None),
        ([demi_run, language.program], labels, None),
        ([demi_run, language.program], next_ids, "without --shift-labels"),
    ]:
        save(demi, ids, given)
        warning = command("train", *model, "--data", "data.npz", "--steps", 1).stderr
        assert says in warning if says else "--shift-labels" not in warning


def test_flags_that_fit_no_loss_are_refused(demi, tmp_path):
    own, _ = save_own_loss(tmp_path, "cross-entropy")
    classifier = linear.save_model(tmp_path / "model.onnx")
    for model, flags, says in [
        (own, ["--shift-labels"], "output:loss"),
        (classifier, ["--label-smoothing", 0.1, "--loss", "mse"], "mse"),
        (classifier, ["--shift-labels"], "no sequence"),
    ]:
        demi.fails("train", model, "--data", "data.npz", *flags, says=[flags[0], says])


@pytest.mark.parametrize(
    "flags",
    [
        "--label-smoothing 0.2",
        "--label-smoothing 0",
        "--freeze bias",
        "--trainable bias",
        "--train-dropout",
        "--train-batch-norm",
    ],
)
def test_a_program_refuses_another_recipe(demi_run, language, flags):
    flags = flags.split()
    demi_run.fails("train", language.program, "--data", "data.npz", *flags, says=flags[0])


def test_inspect_shows_the_recipe(demi_run, language):
    output = demi_run("inspect", language.program).stdout
    for fact in ["--shift-labels", "--label-smoothing 0.1", "accumulators", "schedule = constant"]:
        assert fact in output
    assert (output.count("Accumulate entry"), output.count("Update entry")) == (4, 1)
