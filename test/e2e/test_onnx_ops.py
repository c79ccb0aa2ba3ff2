"""ONNX's own node tests, and the edges of ops that they leave out.

docs/ops.md reports the share that `test_everyday_ops_pass_the_cases_of_onnx` prints.
"""

import json
import re

import numpy as np
import pytest
from conftest import Command
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_cases import find_cases, judge
from onnx_graphs import constant, make_model, node, refuse, run

# The everyday ops of neural networks are all but these, whether demi has them or not.
NOT_EVERYDAY = re.compile(
    "|".join(
        [
            ".*[Qq]uantize.*|QLinear.*|BitCast",
            "DFT|STFT|.*Window|MelWeightMatrix|Det",
            "ArrayFeatureExtractor|Binarizer|TreeEnsemble|TfIdfVectorizer",
            "Compress|NonZero|NonMaxSuppression|Unique",
            "Bernoulli|Random.*",
        ]
    )
)

# Cases whose expected values are wrong, or not the only right ones.
UNJUDGED = re.compile(
    "|".join(
        [
            # These expect the draws of NumPy's generator.
            "bernoulli|training_dropout(?!_zero_ratio)",
            # ONNX 1.22 corrected where softcap stands, and with it what these modes show.
            "attention.*qk_matmul_(bias|softcap)(?!.*expanded)",
            # Until ONNX 1.22, this node lacked the epsilon that its answer was made with.
            "adam_multiple",
        ]
    )
)

# What demi says of the cases that it refuses.
LIMITS = re.compile(
    "|".join(
        [
            "the model has . unsupported op",
            "cannot hold an empty tensor",
            "supports only the output shape that its window gives",
            "has the batch axis of opset 8",
            "needs booleans as input",
            r"window.*\(Range\) has an input 1 that depends on the data",
        ]
    )
)


@pytest.fixture(scope="module")
def cases():
    return find_cases()


@pytest.fixture(scope="module")
def verdicts(cases, tmp_path_factory):
    """Of the cases run in kernels, with their inputs as data."""
    demi = Command("demi", tmp_path_factory.mktemp("cases"))
    return judge(demi, [case for case in cases if not UNJUDGED.search(case.name)])


def assert_passed_or_refused(verdicts):
    __tracebackhide__ = True
    assert not {name: v for name, v in verdicts.items() if v != "passed" and not LIMITS.search(v)}


def test_no_case_of_onnx_is_wrong(verdicts):
    assert_passed_or_refused(verdicts)


def test_everyday_ops_pass_the_cases_of_onnx(cases, verdicts):
    everyday = [
        case.name
        for case in cases
        if TensorProto.FLOAT in case.types
        and TensorProto.DOUBLE not in case.types
        and not NOT_EVERYDAY.fullmatch(case.op)
    ]
    passed = sum(verdicts.get(name) == "passed" for name in everyday)
    unjudged = sum(name not in verdicts for name in everyday)
    print(f"{passed} of {len(everyday)} pass, and {unjudged} are not judged")
    assert len(everyday) > 1000 and passed >= 0.95 * len(everyday)


def test_every_listed_op_passes_its_cases(cases, verdicts, tmp_path):
    rules = json.loads(Command("demi-opt", tmp_path)("--list-onnx-ops").stdout)
    judged = [case for case in cases if case.name in verdicts]
    passing = {case.op for case in judged if verdicts[case.name] == "passed"}
    failing = {rule["type"] for rule in rules} & {case.op for case in judged} - passing
    # ONNX tests these only on integers.
    assert failing == {"BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"}


def test_constant_folder_passes_the_cases_of_onnx(demi, cases, verdicts):
    plain = [c for c in cases if verdicts.get(c.name) == "passed" and "expanded" not in c.name]
    assert judge(demi, plain, folds=True) == {case.name: "passed" for case in plain}


def test_bitwise_ops_take_booleans(demi):
    a, b = np.array([[False, False, True, True], [False, True, False, True]])
    expected = {"And": a & b, "Or": a | b, "Xor": a ^ b, "Not": ~a}
    nodes = [node(f"Bitwise{op}", "a" if op == "Not" else "a,b", op) for op in expected]
    inputs = {"a": a, "b": b}
    np.testing.assert_equal(run(demi, make_model(nodes, inputs, None, expected), inputs), expected)


def test_inverse_functions_keep_their_digits(demi):
    tiny_to_one = np.concatenate([np.geomspace(1e-20, 1, 300), np.linspace(0, 1, 300)])
    wide = np.concatenate([tiny_to_one, np.geomspace(1, 1e37, 300), [np.inf, np.nan]])
    x = np.concatenate([wide, -wide, 1 + tiny_to_one]).astype(np.float32)
    ops = ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]
    outputs = run(
        demi, make_model([node(op, "x", op) for op in ops], {"x": x}, None, ops), {"x": x}
    )
    for op in ops:
        with np.errstate(all="ignore"):
            expected = getattr(np, "arc" + op[1:])(x.astype(np.float64))
        np.testing.assert_allclose(outputs[op], expected, rtol=1e-6, err_msg=op)


@pytest.mark.parametrize("k", [6, 12])
def test_top_k_orders_infinities_and_nans(demi, k):
    x = np.array([[-np.inf] * 5 + [np.nan, 2, np.inf, 2, np.nan, -np.inf, 1]], np.float32)
    nodes = [
        constant("k", [k]),
        node("TopK", "x,k", "values,largest"),
        node("TopK", "x,k", "least,smallest", largest=0),
    ]
    model = make_model(nodes, {"x": x}, outputs=["values", "largest", "smallest"])
    outputs = run(demi, model, {"x": x})
    order = [5, 9, 7, 6, 8, 11, 0, 1, 2, 3, 4, 10][:k]
    np.testing.assert_array_equal(outputs["largest"], [order])
    np.testing.assert_array_equal(outputs["values"], x[:, order])
    np.testing.assert_array_equal(outputs["smallest"], np.argsort(x, kind="stable")[:, :k])


@pytest.mark.parametrize("count", [2, 40])
def test_scatter_refuses_an_index_outside_its_axis(demi, count):
    inputs = {"x": np.zeros((3, 5), np.float32), "at": np.zeros((3, count), np.int64)}
    inputs["updates"] = np.ones((3, count), np.float32)
    inputs["at"][1, 1] = 5
    scatter = node("ScatterElements", "x,at,updates", axis=1, name="route")
    refuse(demi, make_model([scatter], inputs), inputs, "'at'" if count == 2 else "'route'")


@pytest.mark.parametrize("step", [1, 7, 5000])
def test_optimizers_follow_their_step(demi, step):
    """ONNX's own cases all have the step 0."""
    random = np.random.default_rng(step)
    inputs = {name: random.uniform(0.1, 1, 5).astype(np.float32) for name in "xgvh"}
    inputs |= {"r": np.array(0.1, np.float32), "t": np.array(step)}
    shared = {"domain": "ai.onnx.preview.training", "norm_coefficient": 0.1}
    nodes = [
        node("Momentum", "r,t,x,g,v", "a,b", alpha=0.9, beta=0.5, mode="nesterov", **shared),
        node("Adagrad", "r,t,x,g,h", "c,d", decay_factor=0.3, epsilon=0.01, **shared),
        node("Adam", "r,t,x,g,v,h", "e,f,i", epsilon=0.01, norm_coefficient_post=0.2, **shared),
    ]
    model = make_model(nodes, inputs, outputs="abcdefi", domains=[shared["domain"]])
    outputs = run(demi, model, inputs)
    for name, y in zip("abcdefi", ReferenceEvaluator(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(outputs[name], y, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("label", [4, -2])
@pytest.mark.parametrize("op", ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
def test_label_of_a_loss_must_name_a_class(demi, op, label):
    inputs = {"x": np.zeros((3, 4), np.float32), "targets": np.array([-1, 3, label])}
    direct = [node(op, "x,targets", ignore_index=-1)]
    refuse(demi, make_model(direct, inputs), inputs, "'targets'", "row 2")
    computed = [
        node("Max", "targets,targets", "same"),
        node(op, "x,same", ignore_index=-1, name="loss"),
    ]
    refuse(demi, make_model(computed, inputs), inputs, "'loss'", "row 2")


@pytest.mark.parametrize("training", [False, True])
def test_dropout_takes_its_mode_from_the_data(demi, training):
    inputs = {"x": np.ones(1000, np.float32), "mode": np.array(training)}
    model = make_model([node("Dropout", "x,,mode", "y,mask")], inputs, outputs=["y", "mask"])
    outputs = run(demi, model, inputs)
    assert outputs["mask"].mean() == pytest.approx(0.5 if training else 1, abs=0.06)
    np.testing.assert_array_equal(outputs["y"], outputs["mask"] * (2 if training else 1))


def test_dropout_takes_its_ratio_from_the_data(demi):
    inputs = {"x": np.ones(4000, np.float32), "ratio": np.array(0.75, np.float32)}
    nodes = [constant("on", True), node("Dropout", "x,ratio,on", "y,mask")]
    outputs = run(demi, make_model(nodes, inputs, outputs=["y", "mask"]), inputs)
    assert outputs["mask"].mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_array_equal(outputs["y"], outputs["mask"] * 4)
    demi("run", "model.onnx", "--data", "data.npz", "--eval", "-o", "eval.npz")
    np.testing.assert_array_equal(np.load(demi.folder / "eval.npz")["y"], inputs["x"])


def test_random_ops_have_their_distributions(demi):
    inputs = {"x": np.full(20000, 0.2, np.float32)}
    nodes = [
        node("Bernoulli", "x", "coin"),
        node("RandomUniformLike", "x", "flat", low=-1.0, high=3.0),
        node("RandomUniform", "", "unit", shape=[20000]),
        node("RandomNormalLike", "x", "bell", mean=2.0, scale=3.0),
        node("RandomNormal", "", "standard", shape=[20000]),
    ]
    moments = {
        "coin": (0.2, 0.4),
        "flat": (1, 4 / 12**0.5),
        "unit": (0.5, 1 / 12**0.5),
        "bell": (2, 3),
        "standard": (0, 1),
    }
    outputs = run(demi, make_model(nodes, inputs, outputs=moments), inputs)
    for name, (mean, deviation) in moments.items():
        assert outputs[name].mean() == pytest.approx(mean, abs=0.03 * deviation), name
        assert outputs[name].std() == pytest.approx(deviation, rel=0.03), name
    assert np.mean(np.abs(outputs["standard"]) > 2) == pytest.approx(0.0455, abs=0.005)
    np.testing.assert_allclose(np.corrcoef(list(outputs.values())), np.eye(5), atol=0.03)


def test_random_ops_draw_again_in_each_step(demi):
    inputs = {"x": np.ones((1, 50), np.float32)}
    nodes = [node("RandomUniformLike", "x", "u"), node("Mul", "u,w", "v"), node("ReduceSum", "v")]
    run(demi, make_model(nodes, inputs, {"w": np.arange(50, dtype=np.float32)}), inputs)
    flags = ("--loss", "output:y", "--optimizer", "sgd", "--lr", 1e-12, "--steps", 3)
    demi("train", "model.onnx", "--data", "data.npz", *flags, "--log", "log.jsonl")
    log = (demi.folder / "log.jsonl").read_text().splitlines()
    assert len({round(json.loads(line)["loss"], 2) for line in log}) == 3


def test_old_batch_norm_with_unnamed_outputs_is_not_training(demi):
    inputs = {"x": np.array([[1], [3]], np.float32)}
    weights = {"one": np.ones(1, np.float32), "zero": np.zeros(1, np.float32)}
    norm = node("BatchNormalization", "x,one,zero,zero,one", "y,,,,", epsilon=0.0)
    outputs = run(demi, make_model([norm], inputs, weights, opset=9), inputs)
    np.testing.assert_allclose(outputs["y"], inputs["x"], rtol=1e-6)
