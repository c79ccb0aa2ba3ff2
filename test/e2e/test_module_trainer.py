"""A module's arguments, losses and weights pass through a trainer, and `verify` judges it."""

import copy
from dataclasses import dataclass

import demi
import numpy as np
import onnxruntime
import pytest
import torch
from modules import Custom, assert_same_state, make_trainer, regression, step, train_both
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("error::demi.DemiWarning")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def normed():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 4))


@dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


class Flexible(nn.Linear):
    def forward(self, pair, weight=None, *, power=1):
        y = super().forward(pair.first + pair.second) ** power
        return {"scores": y if weight is None else y * weight, "more": (y > 0, [power, y.sum()])}


def test_arguments_may_be_nested_and_each_plain_value_gets_its_own_trace():
    module, pair = Flexible(4, 3), Pair(*torch.randn(2, 5, 4))
    trainer = make_trainer(module)
    for keywords in [{}, {"power": 2}, {"power": 2, "weight": torch.rand(3)}, {}]:
        torch.testing.assert_close(trainer.predict(pair, **keywords), module(pair, **keywords))
    with pytest.raises(demi.UsageError, match="argument 'power' is a complex"):
        trainer.predict(pair, power=1j)
    with pytest.raises(demi.UsageError, match=r"Flexible\.forward cannot be called so.*'target'"):
        trainer.step(pair, target=pair.first)


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.tensor(2.0))

    def forward(self, output, labels):
        return functional.cross_entropy(output / self.temperature, labels)


def test_a_loss_may_be_a_module_whose_parameters_learn_too():
    module, loss = nn.Linear(4, 3), Tempered()
    both = copy.deepcopy(nn.ModuleList([module, loss]))
    optimizer = torch.optim.SGD(both.parameters(), lr=0.1, momentum=0.9, weight_decay=0.05)
    x, labels = torch.randn(5, 4), torch.randint(3, (5,))
    trainer = make_trainer(module, x, loss=loss)
    for _ in range(3):
        optimizer.zero_grad()
        both[1](both[0](x), labels).backward()
        optimizer.step()
        trainer.step(x.numpy().astype(np.float64), labels.tolist())
    trainer.write_back(module)
    assert_same_state(nn.ModuleList([module, loss]), both)
    with pytest.raises(demi.UsageError, match="the loss needs labels"):
        trainer.step(x)


def test_a_forward_may_take_the_whole_batch_and_return_its_loss():
    module = Custom(lambda m, x: (m.linear(x["a"]) - x["labels"]).abs().mean(), linear=normed())
    batches = [{"a": torch.randn(5, 4), "labels": torch.randn(5, 4)} for _ in range(2)]
    train_both(module, batches, lambda reference, batch: reference(batch))


def test_freezing_by_name():
    module, batch = normed(), regression(5, 4)[0]
    before = copy.deepcopy(module.state_dict())
    trainer = make_trainer(module, trainable=r"^[03]\.", freeze="bias")
    step(trainer, batch)
    after = trainer.state_dict()
    changed = [name for name, _ in module.named_parameters() if not after[name].equal(before[name])]
    assert changed == ["0.weight", "3.weight"]
    with pytest.raises(demi.Error, match="'head' matches no weight"):
        make_trainer(module, freeze="head")


def test_weights_go_to_a_fresh_copy_whole_or_not_at_all(tmp_path):
    module = normed()
    module[0].requires_grad_(False)
    batches = regression(5, 4)
    trainer = train_both(module, batches)
    fresh = normed()
    places = [x.data_ptr() for x in fresh.parameters()]
    trainer.write_back(fresh)
    assert_same_state(fresh, module, tolerance=0)
    assert places == [x.data_ptr() for x in fresh.parameters()]

    other = normed()
    other[3] = nn.Linear(6, 5)
    before = copy.deepcopy(other)
    with pytest.raises(demi.Error, match=r"'3.weight' is \[5, 6\] in the module, but \[4, 6\]"):
        trainer.write_back(other)
    assert_same_state(other, before, tolerance=0)

    x = batches[0]["x"]
    trainer.save(tmp_path / "trained.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(y, module.eval()(x).detach(), atol=1e-5)
    trainer.load_state_dict(state := normed().state_dict())
    torch.testing.assert_close(trainer.state_dict(), dict(state), atol=0, rtol=0)


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * 1

    @staticmethod
    def backward(_, gradient):
        return gradient / 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_verify_names_a_wrong_gradient_and_no_other(precision):
    """The bias before the norm has a gradient of zero, but for rounding."""
    module = Custom(
        lambda m, x: m.layers(x) * Halved.apply(m.gain),
        layers=normed(),
        gain=nn.Parameter(torch.ones(4)),
    )
    x, labels = torch.randn(2, 16, 4)
    with pytest.warns(demi.DemiWarning, match="Halved has a backward of its own"):
        result = make_trainer(module, precision=precision).verify(x, labels=labels)
    assert not result and result.worst == "gain" and result.error == pytest.approx(1, rel=0.05)
    assert [row.name for row in result.gradients if not row.ok] == ["gain"]
    assert str(result).splitlines()[3].split()[::3] == ["gain", "wrong"]


@pytest.mark.parametrize(
    ("loss", "shape", "labels"),
    [("bce", (5, 4), torch.rand(5, 4)), (None, (5, 3, 4), torch.randint(3, (5, 4)))],
)
def test_verify_uses_the_trainers_weights_and_loss(loss, shape, labels):
    module, x = nn.Linear(4, 4), torch.randn(shape)
    trainer = make_trainer(module, loss=loss)
    first = trainer.step(x, labels=labels).loss
    result = trainer.verify(x, labels=labels)
    assert result.ok and result.reference_loss < first
    assert trainer.step(x, labels=labels).loss == pytest.approx(result.loss, rel=1e-6)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *normed(), nn.Dropout(), nn.BatchNorm1d(4, track_running_stats=False)
        )

    def forward(self, x, shift, labels=None):
        logits = self.layers(x - shift)
        if labels is None:
            return {"logits": logits}
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


@pytest.mark.parametrize("loss", [None, "cross-entropy", nn.CrossEntropyLoss()], ids=str)
def test_a_compiled_program_evaluates_as_eval_does_with_inputs_in_forwards_order(loss, tmp_path):
    module, (x, shift), labels = Classifier(), torch.randn(2, 8, 4), torch.randint(4, (8,))
    example, path = {"labels": labels, "shift": shift, "x": x}, tmp_path / "module.demi"
    demi.compile(module, path, example_inputs=example, loss=loss, precision="fp32")
    trainer = demi.Trainer(path, threads=1)
    trainer.step(x, shift, labels=labels)
    trainer.write_back(module)
    expected = module.eval()(x, shift, labels)
    np.testing.assert_allclose(trainer.predict(x, shift), expected["logits"].detach(), atol=1e-4)
    assert trainer.evaluate(**example).loss == pytest.approx(expected["loss"].item(), rel=1e-4)


def test_compiling_warns_if_eval_changes_more_than_a_program_can(tmp_path):
    module = Custom(lambda m, x: m.linear(x) + m.training, linear=nn.Linear(4, 4))
    with pytest.warns(demi.DemiWarning, match="more than dropout and batch norm"):
        demi.compile(module, tmp_path / "m.demi", example_inputs=torch.randn(5, 4), loss="mse")


def test_the_class_axis_stays_where_the_first_batch_showed_it():
    def find_loss(reference, batch):
        return functional.cross_entropy(reference(batch["x"]), batch["labels"])

    batches = [{"x": torch.randn(2, 2, n), "labels": torch.randint(4, (2, n))} for n in (5, 4)]
    train_both(nn.Conv1d(2, 4, 1), batches, find_loss)
    with pytest.warns(demi.DemiWarning, match="class_axis=1"):
        step(make_trainer(nn.Conv1d(2, 4, 1)), batches[1])


def test_a_summed_loss_draws_a_warning_in_accumulation():
    trainer = make_trainer(nn.Linear(4, 4), loss=nn.MSELoss(reduction="sum"), accumulate=2)
    with pytest.warns(demi.DemiWarning, match="the loss is a sum"):
        step(trainer, regression(4, 4)[0])


def test_many_values_of_a_plain_argument_draw_a_warning(monkeypatch):
    monkeypatch.setattr("demi._torch.source._MANY_KEYS", 1)
    trainer, pair = make_trainer(Flexible(4, 3)), Pair(*torch.randn(2, 5, 4))
    trainer.predict(pair, power=1)
    with pytest.warns(demi.DemiWarning, match="each is compiled apart"):
        trainer.predict(pair, power=2)


def test_a_wrong_keyword_is_not_taken_for_a_whole_batch():
    with pytest.raises(demi.UsageError, match=r"(?s)Sequential\.forward.*it takes input"):
        make_trainer(normed()).step(**regression(5, 4)[0])
