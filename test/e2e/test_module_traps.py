"""A module trains as it does in PyTorch, wherever an exported file would not."""

import copy
import math
import random

import demi
import pytest
import torch
from modules import Custom, assert_same_state, make_trainer, regression, step, train_both
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::demi.DemiWarning")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_only_parameters_that_require_a_gradient_and_get_one_are_trained():
    def forward(m, x):
        return m.head(m.frozen(x) * m.scalar + m.single) * m.fixed * m.scale + m.shift

    module = Custom(
        forward,
        frozen=nn.Linear(4, 4).requires_grad_(False),
        head=nn.Linear(4, 4),
        unused=nn.Linear(4, 4),
        scalar=nn.Parameter(torch.tensor(1.5)),
        single=nn.Parameter(torch.ones(1)),
        fixed=nn.Parameter(torch.tensor(0.5), requires_grad=False),
        scale=torch.rand(4),
    )
    module.register_buffer("shift", torch.rand(4), persistent=False)
    train_both(module, regression(5, 4))


def test_equal_weights_stay_apart_and_tied_ones_together():
    module = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)), nn.LayerNorm(4), nn.LayerNorm(4))
    module[1].load_state_dict(module[0].state_dict())
    module[2].weight = module[0].weight
    trainer = train_both(module, regression(5, 4))
    assert module[2].weight is module[0].weight
    assert list(trainer.state_dict()) == list(module.state_dict())


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_padding_row_learns_only_from_a_tied_head(is_tied):
    module = nn.Sequential(nn.Embedding(5, 4, padding_idx=-2), nn.Linear(4, 5))
    if is_tied:
        module[1].weight = module[0].weight
    batches = [{"x": torch.randint(5, (9,)), "labels": torch.randn(9, 5)} for _ in range(3)]
    train_both(module, batches)
    assert module[0].weight[3].any() == is_tied


def test_detach_and_no_grad_stop_gradients():
    def forward(m, x):
        with torch.no_grad():
            target = m.teacher(x) + m.student(x)
            with torch.enable_grad():
                awake = m.student(x)
        y = m.student(x)
        return y + (y.round() - y).detach() + target * awake + y.data * m.detached(x).detach()

    members = {name: nn.Linear(4, 4) for name in ("teacher", "student", "detached")}
    train_both(Custom(forward, **members), regression(5, 4), lr=0.02)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_gradients_pass_through_a_checkpoint(is_reentrant):
    def forward(m, x):
        return checkpoint(m.second, m.first(x), use_reentrant=is_reentrant)

    train_both(Custom(forward, first=nn.Linear(4, 4), second=nn.Linear(4, 4)), regression(5, 4))


def test_each_norm_keeps_its_mode_momentum_and_statistics():
    shared = nn.BatchNorm1d(3, momentum=0.3)
    module = nn.Sequential(
        nn.Conv1d(3, 3, 1),
        shared,
        nn.Tanh(),
        nn.BatchNorm1d(3, momentum=None, affine=False),
        nn.Softplus(),
        nn.BatchNorm1d(3).eval(),
        shared,
        nn.Tanh(),
        nn.InstanceNorm1d(3, track_running_stats=True),
        nn.BatchNorm1d(3, track_running_stats=False),
    )
    module[5].running_mean += 0.5
    trainer = train_both(module, [*regression(2, 3, 4, steps=2), *regression(3, 3, 4, steps=2)])
    assert (shared.num_batches_tracked, module[5].num_batches_tracked) == (8, 0)
    x = torch.randn(2, 3, 4)
    torch.testing.assert_close(trainer.predict(x), module.eval()(x), atol=1e-4, rtol=1e-4)


def test_buffers_that_forward_changes_are_carried_from_step_to_step():
    def forward(m, x):
        y = m.linear(x)
        if m.training:
            m.average = 0.5 * m.average + 0.5 * y.detach().mean(0)
            m.queue[m.calls % 2 + torch.arange(1)] = x[:1]
            m.calls += 1
        return (y - m.average + m.queue.sum(0)) / m.calls

    linear = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    state = {"average": torch.zeros(4), "queue": torch.zeros(2, 4), "calls": torch.tensor(1)}
    module = Custom(forward, linear=linear, **state)
    trainer = train_both(module, regression(5, 4))
    x = torch.randn(5, 4)
    torch.testing.assert_close(trainer.predict(x), module.eval()(x))


def test_evaluation_is_the_function_of_eval_and_training_keeps_its_first_modes():
    def forward(m, x):
        return m.linear(x) + m.auxiliary(x) if m.training else m.linear(x).tanh() * m.temperature

    members = {"linear": nn.Linear(4, 4), "auxiliary": nn.Linear(4, 4)}
    module = Custom(forward, **members, temperature=nn.Parameter(torch.tensor(2.0)))
    trainer = train_both(module, regression(5, 4))
    (batch,) = regression(3, 4, steps=1)
    x, labels = batch.values()
    in_training = functional.mse_loss(module(x), labels).item()
    expected = module.eval()(x)
    torch.testing.assert_close(trainer.predict(x), expected)
    loss = trainer.evaluate(x, labels=labels).loss
    assert loss == pytest.approx(functional.mse_loss(expected, labels).item(), rel=1e-5)
    assert step(trainer, batch).loss == pytest.approx(in_training, rel=1e-5)


def attend_functionally(m, x):
    return functional.scaled_dot_product_attention(
        x[:, :1], x, m.values, dropout_p=0.3 * m.training
    )


def attend_by_module(m, x):
    return m.attention(x[:, :1], x, m.values, need_weights=False)[0]


@pytest.mark.parametrize("forward", [attend_functionally, attend_by_module])
def test_attention_drops_in_training_alone(forward):
    """All scores are equal, so a value gets a gradient unless it is dropped."""
    attention = nn.MultiheadAttention(1, 1, 0.3, bias=False, batch_first=True)
    for weight in attention.requires_grad_(False).parameters():
        weight.fill_(1)
    module = Custom(forward, values=nn.Parameter(torch.ones(1, 2000, 1)), attention=attention)
    trainer = make_trainer(module, loss=lambda y: y.sum(), lr=1400, weight_decay=0)
    x = torch.zeros(1, 2000, 1)
    assert trainer.predict(x).item() == pytest.approx(1, rel=1e-4)
    trainer.step(x)
    values = trainer.state_dict()["values"]
    assert (values == 1).float().mean() == pytest.approx(0.3, abs=0.05)
    assert values[values != 1].abs().max() < 1e-4


def test_a_transformer_takes_no_fast_path_and_reads_each_mask():
    module = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)
    causal = nn.Transformer.generate_square_subsequent_mask(3)
    batches = [
        {
            "src": torch.randn(2, 4, 8),
            "tgt": torch.randn(2, 3, 8),
            "tgt_mask": mask,
            "src_key_padding_mask": torch.arange(4) >= torch.tensor([[length], [3]]),
        }
        for mask, length in [(causal, 4), (causal.T, 2)]
    ]
    labels = torch.randn(2, 3, 8)

    def find_loss(reference, batch):
        return functional.mse_loss(reference(**batches[batch["labels"] is not labels]), labels)

    given = [batches[0] | {"labels": labels}, batches[1] | {"labels": labels.clone()}]
    trainer = train_both(module, given, find_loss)
    with torch.no_grad():
        predicted = trainer.predict(**batches[1])
    torch.testing.assert_close(predicted, module.eval()(**batches[1]), atol=1e-4, rtol=1e-4)


def test_a_module_in_eval_mode_trains_so_with_a_warning_unless_it_is_frozen():
    backbone = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)).eval()
    module = nn.Sequential(backbone, nn.Linear(4, 4))
    with pytest.warns(demi.DemiWarning, match=r"(?s)'0' \(Sequential\) is in eval mode.*train\(\)"):
        train_both(module, regression(5, 4))
    backbone.requires_grad_(False)
    train_both(module, regression(5, 4))


def test_tracing_and_verifying_leave_the_module_as_it_was():
    def forward(m, x):
        m.calls = m.calls + 1
        return m.layers(x.relu_() + torch.randn_like(x))

    layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Tanh().eval())
    module = Custom(forward, layers=layers, calls=torch.zeros(()))
    layers[0].register_forward_hook(lambda _, __, y: 2 * y)
    gradient = layers[0].weight.grad = torch.ones(4, 4)
    x, labels = torch.randn(2, 5, 4)
    before, inputs, generator = copy.deepcopy(module), x.clone(), torch.get_rng_state()

    with torch.inference_mode(), torch.autocast("cpu"):
        trainer = make_trainer(module, x, loss="mse")
        trainer.step(x, labels=labels)
        trainer.predict(x)
        state = trainer.state_dict()
        assert trainer.verify(x, labels=labels).ok
    torch.testing.assert_close(trainer.state_dict(), state, atol=0, rtol=0)
    assert_same_state(module, before, tolerance=0)
    assert [x.training for x in module.modules()] == [x.training for x in before.modules()]
    assert [len(x._forward_hooks) for x in layers] == [1, 0, 0, 0]
    assert layers[0].weight.grad is gradient and layers[0].bias.grad is None
    assert x.equal(inputs) and torch.get_rng_state().equal(generator)
    assert not torch.compiler.is_compiling()


def test_a_half_precision_module_trains_from_fp32_copies():
    module = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)).bfloat16()
    wide, batches = copy.deepcopy(module).float(), regression(5, 4)
    trainer = make_trainer(module)
    for batch in batches:
        step(trainer, batch)
    train_both(wide, batches)
    trainer.write_back(module)
    assert_same_state(module, wide.bfloat16(), tolerance=0)


def test_wrappers_are_seen_through():
    inner = nn.Linear(4, 4)
    inner.compile(backend="eager")
    module = nn.DataParallel(torch.compile(nn.Sequential(inner), backend="eager"))
    plain = nn.Sequential(nn.Linear(4, 4))
    plain[0].load_state_dict(inner.state_dict())
    trainer, batches = make_trainer(module), regression(5, 4)
    for batch in batches:
        step(trainer, batch)
    train_both(plain, batches)
    trainer.write_back(module)
    assert_same_state(inner, plain[0])


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyTorch has dropped TorchScript")
def test_gradients_pass_through_torchscript_that_has_warmed_up():
    @torch.jit.script
    def gate(x, bias):
        return torch.tanh(x + bias) * x

    def forward(m, x):
        return gate(gate(gate(m.layers(x), m.bias), m.bias), m.bias) + m.bias

    layers = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.LayerNorm(4)))
    module, x = Custom(forward, layers=layers, bias=nn.Parameter(torch.rand(4))), torch.randn(5, 4)
    for _ in range(3):
        module(x).sum().backward()
    result = make_trainer(module).verify(x, labels=x)
    assert result.ok, result


def branch(m, x):
    return x if x.sum() > 0 else -x


def count_in_python(m, x):
    m.calls += 1
    return x / m.calls.item()


def remember(m, x):
    m.hidden = m.hidden + x.detach()
    return x + m.hidden


def clip_own_weight(m, x):
    m.weight.data.clamp_(-1, 1)
    return x * m.weight


def hide_failure(m, x):
    try:
        return x * max(x.flatten().tolist())
    except Exception:
        return x


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (branch, r"submodule '1' \(Custom\) reads in Python.*if x.sum\(\) > 0.*torch.where"),
        (count_in_python, "submodule '1' .* reads in Python"),
        (hide_failure, "submodule '1' .* reads in Python"),
        (lambda m, x: x * x.detach().numpy().max(), "submodule '1' .* reads in Python"),
        (lambda m, x: x * torch.tensor([x.sum()]), "submodule '1' .* reads in Python"),
        (lambda m, x: x * torch.Tensor([x.sum()]), "submodule '1' .* reads in Python"),
        (lambda m, x: x[:, [x[0].argmax()] * 4], "submodule '1' .* reads in Python"),
        (lambda m, x: x * x[x > 0].mean(), "submodule '1' .* shape that depends on the data"),
        (lambda m, x: x.lgamma(), "submodule '1' .* calls aten.lgamma.*x.lgamma"),
        (lambda m, x: torch.fft.fft(x).real, "submodule '1' .* complex"),
        (lambda m, x: x.view(7), r"submodule '1' \(Custom\) fails on this batch: RuntimeError"),
        (lambda m, x: torch.autograd.grad(x.sum(), x)[0], "submodule '1' .* calls autograd itself"),
        (remember, "state in the attribute '1.hidden'.*register_buffer"),
        (clip_own_weight, "changes the trained parameter '1.weight'"),
    ],
)
def test_what_cannot_be_traced_is_refused(forward, message):
    part = Custom(forward, calls=torch.tensor(0), weight=nn.Parameter(torch.full([4], 2.0)))
    part.hidden = torch.zeros(5, 4)
    module = nn.Sequential(nn.Linear(4, 4), part)
    with pytest.raises(demi.Error, match=f"(?s){message}"):
        make_trainer(module, torch.randn(5, 4), loss="mse")
    assert part.calls == 0 and not part.hidden.any() and (part.weight == 2).all()


def test_assertions_and_what_follows_from_constants_are_no_control_flow():
    def forward(m, x):
        assert x.isfinite().all()
        if (x[x > 0] > 1e3).any():
            raise ValueError("too large")
        x.lgamma()
        if torch.rand([]) < m.layer_drop or not m.is_enabled:
            return x
        return m.linear(x)[:, m.chosen] * math.sqrt(m.is_enabled.item())

    buffers = {"is_enabled": torch.tensor(4.0), "chosen": torch.tensor([True, False, True, True])}
    module = Custom(forward, linear=nn.Linear(4, 4), layer_drop=0.0, **buffers)
    trainer = train_both(module, regression(5, 4, outputs=(5, 3)))
    with pytest.raises(demi.Error, match="'is_enabled' is a constant of the compiled step"):
        trainer.load_state_dict(module.state_dict() | {"is_enabled": torch.tensor(0.0)})


def test_state_that_python_keeps_draws_a_warning():
    def forward(m, x):
        m.calls += 1
        m.history.append(x)
        return m.linear(x) * random.random() / m.calls

    module = Custom(forward, linear=nn.Linear(4, 4), calls=0, history=[])
    with pytest.warns(demi.DemiWarning) as caught:
        make_trainer(module, torch.randn(5, 4), loss="mse")
    first, second = (str(warning.message) for warning in caught)
    assert "random numbers" in first and "attribute 'calls' and 1 more" in second
    assert (module.calls, module.history) == (0, [])


def test_a_hook_that_forward_registers_draws_a_warning():
    def forward(m, x):
        y = m.linear(x)
        if y.requires_grad:
            y.register_hook(torch.neg)
        return y

    with pytest.warns(demi.DemiWarning, match="hooks on its gradients"):
        make_trainer(Custom(forward, linear=nn.Linear(4, 4)), torch.randn(5, 4), loss="mse")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "scale", 5.0), "the attribute 'scale'"),
        (lambda m: m.train(), "the attribute 'training'"),
        (lambda m: m.requires_grad_(False), "requires_grad of 'linear.weight'"),
        (lambda m: nn.init.zeros_(m.linear.bias), "the values of 'linear.bias'"),
    ],
)
def test_later_changes_to_the_module_draw_a_warning_and_reach_no_shape(change, message):
    module = Custom(lambda m, x: m.linear(x) * m.scale, linear=nn.Linear(4, 4), scale=2.0).eval()
    x = torch.randn(5, 4)
    trainer, expected = make_trainer(module), functional.mse_loss(module(x), x).item()
    change(module)
    with pytest.warns(demi.DemiWarning, match=f"has changed .* in {message}"):
        assert trainer.step(x, labels=x).loss == pytest.approx(expected, rel=1e-5)
