"""A TrainingInfoProto trains by the specification's formulas, here written out in PyTorch."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from onnx_graphs import constant, declare, make_model, node, run
from safetensors.numpy import load_file
from torch.nn import functional
from training_graphs import BATCH, BOUNDS, STEPS, assert_follows, compile_for_cuda, train

DOMAIN = "ai.onnx.preview.training"
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


DATA = {"x": normal(46, 9), "classes": RANDOM.integers(5, size=46)}
WEIGHTS = {"w1": normal(9, 33) / 3, "gain": 1 + normal(33) / 9, "bias": normal(33) / 9}
WEIGHTS |= {"mean": normal(33), "variance": 1 + normal(33) ** 2, "w2": normal(33, 5) / 5}
TRAINED = ["w1", "bias", "w2"]
RATE = np.float32(0.02)


def training_op(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs, outputs, domain=DOMAIN, **attributes)


def each(pattern):
    return [pattern.format(name) for name in TRAINED]


def batched(name, array):
    value = declare(name, array)
    if array.ndim:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return value


@dataclass
class Algorithm:
    """What follows the gradients `dw1` and so on. Each state `s` is bound to `s'`."""

    nodes: list
    states: dict = field(default_factory=dict)
    constants: dict = field(default_factory=lambda: {"R": RATE})
    inputs: dict = field(default_factory=dict)

    def model(self):
        statistics = "h,gain,bias,mean,variance", "n,mean',variance'"
        forward = [
            node("MatMul", "x,w1", "h"),
            node("BatchNormalization", *statistics, training_mode=1, momentum=0.8),
            node("Tanh", "n", "a"),
            node("MatMul", "a,w2", "logits"),
        ]
        model = make_model(forward, {}, WEIGHTS, [], opset=17, domains=[DOMAIN])
        model.graph.input.append(batched("x", DATA["x"]))
        model.graph.output.append(batched("logits", normal(1, 5)))
        names = {"xs": TRAINED, "zs": ["x", "classes"], "y": "cost"}
        backward = [
            node("SoftmaxCrossEntropyLoss", "logits,classes", "cost"),
            training_op("Gradient", [*TRAINED, "x", "classes"], each("d{}"), **names),
        ]
        bound = [*TRAINED, "mean", *self.states]
        algorithm = helper.make_graph(
            backward + self.nodes,
            "algorithm",
            [batched(*item) for item in ({"classes": DATA["classes"]} | self.inputs).items()],
            [onnx.ValueInfoProto(name=f"{name}'") for name in bound],
            [numpy_helper.from_array(x, n) for n, x in (self.constants | self.states).items()],
        )
        bindings = [(name, f"{name}'") for name in bound]
        model.training_info.append(helper.make_training_info(algorithm, bindings, None, None))
        return model


def optimizer(op, moments, **attributes):
    states = [name for moment in moments for name in each(moment + "{}")]
    inputs = ["R", "T", *TRAINED, *each("d{}"), *states]
    outputs = [f"{name}'" for name in TRAINED + states]
    zeros = {moment + name: np.zeros_like(WEIGHTS[name]) for moment in moments for name in TRAINED}
    nodes = [training_op(op, inputs, outputs, **attributes), constant("one", np.int64(1))]
    return Algorithm([*nodes, node("Add", "T,one", "T'")], zeros | {"T": np.array(0)})


def momentum(mode):
    def update(x, g, t, state, rate):
        g = g + 0.01 * x
        v = state["v"] = 0.9 * state.get("v", 0) + (0.6 if t > 0 else 1) * g
        return x - rate * (g + 0.9 * v if mode == "nesterov" else v)

    return optimizer("Momentum", "v", alpha=0.9, beta=0.6, mode=mode, norm_coefficient=0.01), update


def adagrad():
    def update(x, g, t, state, rate):
        g = g + 0.01 * x
        h = state["h"] = state.get("h", 0) + g * g
        return x - rate / (1 + 0.2 * t) * g / (h.sqrt() + 1e-3)

    return optimizer("Adagrad", "h", decay_factor=0.2, epsilon=1e-3, norm_coefficient=0.01), update


def adam():
    def update(x, g, t, state, rate):
        g = g + 0.01 * x
        v = state["v"] = 0.9 * state.get("v", 0) + 0.1 * g
        h = state["h"] = 0.99 * state.get("h", 0) + 0.01 * g * g
        rate *= (1 - 0.99**t) ** 0.5 / (1 - 0.9**t) if t > 0 else 1
        return (1 - 0.005) * (x - rate * v / (h.sqrt() + 1e-4))

    decay = {"norm_coefficient": 0.01, "norm_coefficient_post": 0.005}
    return optimizer("Adam", "vh", beta=0.99, epsilon=1e-4, **decay), update


def descend(gradient="d{}", rate="R"):
    products = [node("Mul", f"{rate},{gradient.format(w)}", f"step_{w}") for w in TRAINED]
    return products + [node("Sub", f"{w},step_{w}", f"{w}'") for w in TRAINED]


def sgd():
    return Algorithm(descend()), lambda x, g, t, state, rate: x - rate * g


def clipped_and_decaying():
    limits = {"low": np.float32(-0.02), "high": np.float32(0.02), "shrink": np.float32(0.8)}
    nodes = [node("Clip", f"d{w},low,high", f"c{w}") for w in TRAINED]
    nodes += [*descend("c{}"), node("Mul", "R,shrink", "R'")]
    algorithm = Algorithm(nodes, {"R": np.array(100 * RATE)}, limits)
    return algorithm, lambda x, g, t, state, rate: x - 100 * rate * 0.8**t * g.clip(-0.02, 0.02)


ALGORITHMS = {
    "momentum": lambda: momentum("standard"),
    "nesterov": lambda: momentum("nesterov"),
    "adagrad": adagrad,
    "adam": adam,
    "sgd": sgd,
    "clipped": clipped_and_decaying,
}


def train_in_pytorch(update, rate=lambda t: float(RATE), trained=TRAINED, batch=BATCH, steps=STEPS):
    w = {name: torch.tensor(x, dtype=torch.float64) for name, x in WEIGHTS.items()}
    states, losses = {name: {} for name in trained}, []
    batches = torch.arange(46).split(batch)
    for t in range(steps):
        x, classes = (torch.tensor(array)[batches[t % len(batches)]] for array in DATA.values())
        leaves = [w[name].requires_grad_() for name in trained]
        h = x.double() @ w["w1"]
        a = functional.batch_norm(h, None, None, w["gain"], w["bias"], training=True).tanh()
        loss = functional.cross_entropy(a @ w["w2"], classes)
        for name, g in zip(trained, torch.autograd.grad(loss, leaves), strict=True):
            w[name] = update(w[name].detach(), g, t, states[name], rate(t))
        w["mean"] = 0.8 * w["mean"] + 0.2 * h.detach().mean(0)
        losses.append(loss.item())
    return losses, w


def save(demi, model, **extra):
    onnx.save(model, demi.folder / "model.onnx")
    np.savez(demi.folder / "data.npz", **DATA | extra)
    return "model.onnx", "data.npz"


def assert_same_weights(found, expected):
    __tracebackhide__ = True
    for name in WEIGHTS:
        np.testing.assert_allclose(found[name], expected[name].detach(), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("name", ALGORITHMS)
def test_fifteen_steps_follow_the_formulas(demi, name, precision):
    algorithm, update = ALGORITHMS[name]()
    result = train(demi, *save(demi, algorithm.model()), precision=precision)
    losses, weights = train_in_pytorch(update)
    assert_follows(result, losses, precision)
    rates = 100 * RATE * 0.8 ** np.arange(STEPS) if name == "clipped" else RATE
    np.testing.assert_allclose(result.column("lr"), rates, rtol=1e-5)
    # The gain and the variance are not bound, and so stay.
    if precision == "fp32":
        assert_same_weights(result.weights, weights)


def test_the_trained_model_goes_on_training(demi):
    algorithm, update = adam()
    model, data = save(demi, algorithm.model())
    train(demi, model, data, steps=8, output="half.onnx")
    saved = onnx.load(demi.folder / "half.onnx").training_info[0].algorithm.initializer
    assert {x.name: numpy_helper.to_array(x) for x in saved}["T"] == 8
    rest = train(demi, "half.onnx", data, steps=STEPS - 8)
    losses, weights = train_in_pytorch(update)
    assert_follows(rest, losses[8:])
    assert_same_weights(rest.weights, weights)


def test_the_recipes_flags_apply(demi):
    algorithm, update = adam()
    flags = ("--lr", 0.05, "--schedule", "linear", "--freeze", "w1")
    result = train(demi, *save(demi, algorithm.model()), *flags)
    losses, weights = train_in_pytorch(update, lambda t: 0.05 * (1 - t / STEPS), ["bias", "w2"])
    assert_follows(result, losses)
    assert_same_weights(result.weights, weights)


def test_another_optimizer_or_loss_replaces_the_graphs(demi):
    model, data = save(demi, adam()[0].model(), labels=DATA["classes"])
    result = train(demi, model, data, "--optimizer", "sgd", "--lr", RATE)
    assert_follows(result, train_in_pytorch(sgd()[1])[0])
    result = train(demi, model, data, "--loss", "cross-entropy", "--optimizer", "sgd", "--lr", RATE)
    assert_follows(result, train_in_pytorch(sgd()[1], trained=[*TRAINED, "gain"])[0])


def test_a_skipped_step_changes_no_state(demi):
    algorithm, update = adam()
    x = np.concatenate([np.full((BATCH, 9), np.inf, np.float32), DATA["x"]])
    classes = np.concatenate([DATA["classes"][:BATCH], DATA["classes"]])
    result = train(demi, *save(demi, algorithm.model(), x=x, classes=classes), steps=5)
    assert result.skipped == [1]
    assert_same_weights(result.weights, train_in_pytorch(update, steps=4)[1])


@pytest.mark.parametrize("flags", [[], ["--accumulate", 2]])
def test_the_rate_and_the_count_may_be_inputs(demi, flags):
    """Two equal batches accumulate to the gradient of one."""
    algorithm, update = adagrad()
    algorithm.inputs = {"R": np.array(RATE), "T": np.array(3)}
    algorithm.constants, algorithm.nodes = {}, algorithm.nodes[:1]
    del algorithm.states["T"]
    rows = np.repeat(np.arange(39).reshape(3, BATCH), 2 if flags else 1, axis=0).ravel()
    arrays = {name: x[rows] for name, x in DATA.items()} | algorithm.inputs
    files = save(demi, algorithm.model(), **arrays)
    result = train(demi, *files, *flags, steps=3)
    assert_follows(result, train_in_pytorch(lambda x, g, t, *r: update(x, g, 3, *r), steps=3)[0])
    np.testing.assert_allclose(result.column("lr"), RATE)
    demi.fails("train", files[0], "--data", files[1], "--lr", 1, says="--lr")


def test_an_update_may_read_the_batch(demi):
    size = [node("Size", "classes", "rows"), node("Cast", "rows", "n_rows", to=1)]
    scale = [node("Mul", "n_rows,cost", "total"), node("Div", "R,total", "r")]
    losses = []

    def update(x, g, t, state, rate):
        return x - 20 * rate / (losses[t] * (7 if t % 4 == 3 else BATCH)) * g

    algorithm = Algorithm(size + scale + descend(rate="r"), constants={"R": 20 * RATE})
    result = train(demi, *save(demi, algorithm.model()))
    losses += list(result.losses)
    assert_follows(result, train_in_pytorch(update)[0])


def test_gradient_may_be_given_other_values(demi):
    algorithm, update = sgd()
    model = algorithm.model()
    graph = model.training_info[0].algorithm
    graph.node[1].input[3] = "negated"
    graph.node.insert(0, node("Neg", "x", "negated"))
    result = train(demi, *save(demi, model, x=-DATA["x"]))
    assert_follows(result, train_in_pytorch(update)[0])


def test_initialization_sets_the_first_weights_once(demi):
    model = sgd()[0].model()
    nodes = [
        node("RandomNormal", "", "noise", shape=[9, 33], mean=1.0, scale=2.0, seed=5.0),
        node("Mul", "noise,half", "first"),
        node("RandomUniformLike", "w2", "second", low=3.0, high=4.0),
        constant("size", [33]),
        node("ConstantOfShape", "size", "third", value=numpy_helper.from_array(np.float32([7]))),
    ]
    training = model.training_info[0]
    outputs = {"w1": "first", "w2": "second", "gain": "third"}
    training.initialization.CopyFrom(
        make_model(nodes, {}, {"half": np.float32(0.5)}, outputs.values()).graph
    )
    for key, value in outputs.items():
        training.initialization_binding.add(key=key, value=value)
    train(demi, *save(demi, model), "--lr", 0, steps=1, output="trained.onnx")
    trained = onnx.load(demi.folder / "trained.onnx")
    assert not trained.training_info[0].initialization_binding
    w = {x.name: numpy_helper.to_array(x) for x in trained.graph.initializer}
    np.testing.assert_allclose([w["w1"].mean(), w["w1"].std()], [0.5, 1], atol=0.2)
    np.testing.assert_allclose([w["w2"].min(), w["w2"].max()], [3, 4], atol=0.05)
    assert (w["gain"] == 7).all()


def test_a_compiled_program_trains_and_runs_the_main_graph(demi, demi_run):
    algorithm, update = adam()
    model, data = save(demi, algorithm.model())
    demi("compile", model, "-o", "p.demi", "--dim", "batch=13,7,46", "--precision", "fp32")
    loop = ("--no-shuffle", "--batch-size", BATCH, "--steps", STEPS, "--eval-data", data)
    demi_run("train", "p.demi", "--data", data, *loop, "-o", "trained.safetensors")
    assert_same_weights(load_file(demi.folder / "trained.safetensors"), train_in_pytorch(update)[1])

    inputs = {"x": DATA["x"]}
    (expected,) = onnxruntime.InferenceSession(demi.folder / model).run(None, inputs)
    np.testing.assert_allclose(run(demi, model, inputs)["logits"], expected, atol=1e-5)
    demi_run("run", "p.demi", "--data", "data.npz", "-o", "again.npz")
    assert np.load(demi.folder / "again.npz").files == ["logits"]
    np.testing.assert_allclose(np.load(demi.folder / "again.npz")["logits"], expected, atol=1e-5)


def test_it_compiles_for_cuda(demi):
    assert compile_for_cuda(demi, save(demi, adam()[0].model())[0])["half_flop_share"] == 1


def set_names(training, attribute, *names):
    target = next(a for a in training.algorithm.node[1].attribute if a.name == attribute)
    target.CopyFrom(helper.make_attribute(attribute, names[0] if attribute == "y" else names))


def differentiate_by_an_input(training):
    set_names(training, "xs", "x", "bias", "w2")
    set_names(training, "zs", "w1", "classes")
    training.algorithm.node[1].input[:] = ["x", "bias", "w2", "w1", "classes"]


def hold_a_dependent_value(training):
    set_names(training, "zs", "h", "classes")
    training.algorithm.node[1].input[3] = "h"


FAULTS = {
    "not an initializer": lambda t: t.update_binding.add(key="x", value="x"),
    "'w1' twice": lambda t: t.update_binding.add(key="w1", value="w1'"),
    "the value 'nothing'": lambda t: t.update_binding.add(key="gain", value="nothing"),
    "[33, 5]": lambda t: t.update_binding.add(key="gain", value="w2'"),
    "names 'nowhere'": lambda t: set_names(t, "y", "nowhere"),
    "an input for each name": lambda t: set_names(t, "zs", "x"),
    "only gradients by initializers": differentiate_by_an_input,
    "depends on 'w1'": hold_a_dependent_value,
    "no loss": lambda t: setattr(t.algorithm.node[1], "op_type", "Other"),
    "never made": lambda t: t.initialization_binding.add(key="w1", value="nothing"),
}


@pytest.mark.parametrize("says", [*FAULTS, "take turns"])
def test_what_is_wrong_or_unsupported_is_refused(demi, says):
    model = sgd()[0].model()
    FAULTS.get(says, model.training_info.append)(model.training_info[0])
    path, data = save(demi, model)
    demi.fails("train", path, "--data", data, says=["model.onnx", says])


def test_run_computes_a_gradient_node(demi):
    """By an input and by an intermediate value, and at other values than the graph's own."""
    nodes = [
        node("Transpose", "x", "t"),
        node("Transpose", "t", "u"),
        node("MatMul", "u,w1", "h"),
        node("Tanh", "h", "y"),
        training_op("Gradient", ["t", "w1"], ["dt", "dw"], xs=["t", "w1"], y="y"),
        training_op("Gradient", ["other"], ["dx"], xs=["x"], y="y"),
    ]
    inputs = {"x": DATA["x"], "other": DATA["x"][:7] / 2}
    model = make_model(nodes, inputs, WEIGHTS, ["dt", "dw", "dx"], domains=[DOMAIN])
    outputs = run(demi, model, inputs)
    x, other, w = (torch.tensor(a, requires_grad=True) for a in [*inputs.values(), WEIGHTS["w1"]])
    dx, dw = torch.autograd.grad((x @ w).tanh().sum(), [x, w])
    np.testing.assert_allclose(outputs["dt"], dx.T, atol=1e-4)
    np.testing.assert_allclose(outputs["dw"], dw, atol=1e-4)
    expected = torch.autograd.grad((other @ w).tanh().sum(), other)[0]
    np.testing.assert_allclose(outputs["dx"], expected, atol=1e-4)
