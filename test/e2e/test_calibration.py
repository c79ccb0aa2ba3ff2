"""`demi optimize --calibrate`, judged by an evaluator that rounds after every half node."""

import numpy as np
import onnx
import pytest
import rounding
from calibrating import (
    HALF,
    assert_claim_holds,
    calibrate,
    matrix,
    normal,
    parse,
    perceptron,
    true_error,
)

# Measuring


@pytest.mark.parametrize("precision", HALF)
def test_the_evaluator_rounds_as_numpy_does(precision):
    half = HALF[precision]
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(half))
    x, k = normal(64, scale=100), normal(64, scale=500, seed=1).astype(half)
    model = parse(
        f"""g (float[64] x) => (float[64] y) {{
            a = Cast<to = {kind}>(x)
            b = Mul(a, k)
            c = Div(b, k)
            y = Cast<to = 1>(c)
        }}""",
        k=k,
    )
    with np.errstate(over="ignore"):
        expected = (x.astype(half) * k / k).astype(np.float32)
    assert np.isinf(expected).any() == (precision == "fp16")
    np.testing.assert_array_equal(rounding.evaluate(model, {"x": x})["y"], expected)


@pytest.mark.parametrize("precision", HALF)
def test_the_reported_error_is_that_of_true_rounding(demi, precision):
    model, data = perceptron(), {"x": normal(16, 32)}
    result = calibrate(demi, model, data, "--precision", precision)
    assert_claim_holds(model, result, data)
    assert result.report["half_flop_share"] == 1
    assert result.report["calibration"]["runs"] == 1
    assert result.node("a")["basis"] == "observed"


@pytest.mark.parametrize("precision", HALF)
def test_rounding_is_exact_for_ties_and_subnormals(demi, precision):
    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8, 5 * 2.0**-25, 3e-6]
    x = np.diag(np.float32(ties))
    # Each output shows the rounding of one value, and the last row keeps the range usual.
    outputs = [f"y{i}" for i in range(len(ties))]
    model = parse(
        f"""g (float[6, 6] x) => ({", ".join(f"float[1, 6] {name}" for name in outputs)}) {{
            a = MatMul(x, w)
            {", ".join(outputs)} = Split<num_outputs = 6>(a)
        }}""",
        w=np.eye(6, dtype=np.float32),
    )
    result = calibrate(demi, model, {"x": x}, "--precision", precision, "--tolerance", 0.5)
    for name, value in zip(outputs, np.diag(x), strict=True):
        expected = abs(float(value.astype(HALF[precision])) - float(value)) / float(value)
        assert result.claimed(name) == pytest.approx(expected, rel=1e-5)


def test_a_range_near_the_limit_keeps_only_its_node_in_fp32(demi):
    model = parse(
        """g (float[N, 32] x) => (float[N, 32] y) {
            a = MatMul(x, w)
            big = MatMul(a, huge)
            small = Mul(big, scale)
            y = MatMul(small, v)
        }""",
        w=matrix(1),
        huge=matrix(2) * 12000,
        scale=np.float32(1e-4),
        v=matrix(3),
    )
    data = {"x": normal(16, 32)}
    result = calibrate(demi, model, data)
    assert 65504 / 2 < np.abs(data["x"] @ matrix(1) @ matrix(2) * 12000).max() < 65504
    assert [result.is_half(name) for name in ("a", "big", "y")] == [True, False, True]
    assert result.node("big")["basis"] == "observed"
    assert_claim_holds(model, result, data)


def test_inf_and_nan_of_the_fp32_model_are_no_fault(demi):
    model = parse(
        """g (float[N, 32] x, float[N, 32] mask) => (float[N, 32] y, float[N, 32] logs) {
            a = MatMul(x, w)
            masked = Add(a, mask)
            p = Softmax(masked)
            y = MatMul(p, v)
            logs = LogSoftmax(masked)
        }""",
        w=matrix(1),
        v=matrix(2),
    )
    data = {"x": normal(4, 32), "mask": np.zeros((4, 32), np.float32)}
    data["mask"][1, 20:] = data["mask"][2] = -np.inf
    result = calibrate(demi, model, data)
    assert result.report["half_flop_share"] == 1
    assert_claim_holds(model, result, data)


# Widening


def chain(guilty, layers=8):
    """Harmless products, with `guilty` in their midst. It makes `out` from `in`."""
    names = ["x", *(f"h{i}" for i in range(layers - 1)), "y"]
    lines = []
    for i in range(layers):
        source = names[i]
        if i == layers // 2:
            lines += [f"in = Identity({source})", guilty]
            source = "out"
        lines.append(f"{names[i + 1]} = MatMul({source}, w{i})")
    rotations = {f"w{i}": np.linalg.qr(matrix(i))[0] for i in range(layers)}
    return "g (float[N, 32] x) => (float[N, 32] y) {" + "\n".join(lines) + "}", rotations


@pytest.mark.parametrize(("precision", "gap"), [("fp16", 0.004), ("bf16", 0.05)])
def test_a_cancelling_difference_widens_only_its_products(demi, precision, gap):
    text, weights = chain(
        """left = MatMul(in, a)
        right = MatMul(in, b)
        difference = Sub(left, right)
        out = Mul(difference, gain)"""
    )
    a = matrix(20)
    model = parse(text, a=a, b=a + gap * matrix(21), gain=np.float32(1 / gap), **weights)
    data = {"x": normal(32, 32)}
    tolerance = {"fp16": 0.01, "bf16": 0.02}[precision]
    result = calibrate(demi, model, data, "--precision", precision, "--tolerance", tolerance)
    assert result.claimed(key="first_error") > 2 * tolerance
    assert_claim_holds(model, result, data, tolerance)
    assert result.report["half_flop_share"] == pytest.approx(0.8)
    for name in ("left", "right"):
        assert not result.is_half(name)
        assert result.node(name)["basis"] == "observed"
        assert "'y'" in result.node(name)["reason"]
    assert result.report["calibration"]["runs"] <= 5


def test_an_offset_that_drowns_a_value_is_widened_without_any_product(demi):
    text, weights = chain(
        """raised = Add(in, offset)
        moved = Transpose(raised)
        back = Transpose(moved)
        out = Sub(back, offset)"""
    )
    model, data = parse(text, offset=np.full(32, 900, np.float32), **weights), {"x": normal(8, 32)}
    result = calibrate(demi, model, data)
    assert result.report["half_flop_share"] == 1
    assert result.report["calibration"]["runs"] <= 2
    assert_claim_holds(model, result, data)


def test_nan_is_traced_to_its_cause_in_every_layer(demi):
    layers = "".join(
        f"""near{i} = Gemm(h{i}, faint, ones)
            gap{i} = Sub(near{i}, ones)
            size{i} = Abs(gap{i})
            sign{i} = Div(size{i}, size{i})
            kept{i} = Mul(h{i}, sign{i})
            h{i + 1} = MatMul(kept{i}, w)
        """
        for i in range(10)
    )
    model = parse(
        f"g (float[N, 32] h0) => (float[N, 32] y) {{ {layers} y = Identity(h10) }}",
        w=np.linalg.qr(matrix(1))[0],
        faint=matrix(2) / 50,
        ones=np.ones(32, np.float32),
    )
    data = {"h0": normal(16, 32)}
    result = calibrate(demi, model, data)
    assert result.claimed(key="first_error") == np.inf
    assert not any(result.is_half(f"near{i}") for i in range(10))
    assert result.report["half_flop_share"] == pytest.approx(0.5)
    assert result.report["calibration"]["runs"] <= 8
    assert_claim_holds(model, result, data)


@pytest.mark.parametrize("seed", range(6))
def test_any_tolerance_is_met_in_a_handful_of_runs(demi, seed):
    rng = np.random.default_rng(seed)
    values, lines, weights = ["x"], [], {}
    for i in range(24):
        a, b = values[-1], rng.choice(values)
        weights[f"w{i}"] = matrix(100 * seed + i) * np.float32(rng.uniform(0.5, 2))
        form = rng.choice(["Add({}, {})", "Sub({1}, {0})", "Tanh({})", "Relu({})", "Sin({})"])
        lines += [f"m{i} = MatMul({a}, w{i})", f"v{i} = " + form.format(f"m{i}", b)]
        values.append(f"v{i}")
    text = "g (float[N, 32] x) => (float[N, 32] y) {" + "\n".join(lines) + " y = Identity(v23) }"
    model, data = parse(text, **weights), {"x": normal(16, 32, seed=seed)}
    precision = list(HALF)[seed % 2]
    tolerance = (
        calibrate(demi, model, data, "--precision", precision, "--tolerance", 1).claimed() / 2
    )
    result = calibrate(demi, model, data, "--precision", precision, "--tolerance", tolerance)
    assert 0 < true_error(model, result, data) <= tolerance
    assert 0 < result.report["half_flop_share"] < 1
    assert result.report["calibration"]["runs"] <= 8


def test_no_tolerance_gives_fp32_exactly(demi):
    model, data = perceptron(), {"x": normal(4, 32)}
    result = calibrate(demi, model, data, "--tolerance", 0)
    assert result.report["half_flop_share"] == result.claimed() == 0
    assert true_error(model, result, data) == 0


@pytest.mark.parametrize(
    ("declared", "decision"),
    [("int64[N]", "ArgMax<axis = 1, keepdims = 0>(close)"), ("bool[N, 32]", "Less(close, one)")],
)
def test_integer_and_boolean_outputs_must_not_change(demi, declared, decision):
    model = parse(
        f"""g (float[N, 32] x) => (float[N, 32] y, {declared} choice) {{
            a = MatMul(x, w)
            y = MatMul(a, w)
            close = Gemm(x, faint, ones)
            choice = {decision}
        }}""",
        w=matrix(1),
        faint=matrix(2) * np.float32(2e-3),
        ones=np.ones(32, np.float32),
        one=np.float32(1),
    )
    data = {"x": normal(32, 32)}
    result = calibrate(demi, model, data)
    assert result.claimed("choice", "first_error") > 0
    assert result.claimed("choice") == true_error(model, result, data, "choice") == 0
    assert result.is_half("a") and result.is_half("y")


def test_rare_ties_in_a_large_integer_output_do_not_cost_every_product(demi):
    model = parse(
        """g (float[N, 32] x) => (int64[N] y) {
            a = MatMul(x, w)
            y = ArgMax<axis = 1, keepdims = 0>(a)
        }""",
        w=matrix(1),
    )
    data = {"x": normal(20000, 32)}
    result = calibrate(demi, model, data)
    assert result.is_half("a")
    assert "'y' differs in" in result.said
    assert 0 < true_error(model, result, data) < 0.01


def test_a_plan_that_moves_an_index_out_of_range_is_only_a_failed_plan(demi):
    model = parse(
        """g (float[N, 32] x) => (float[N, 32] y, float[N, 32] picked) {
            y = MatMul(x, w)
            near = Gemm(x, faint, almost)
            index = Cast<to = 7>(near)
            picked = Gather(table, index)
        }""",
        w=matrix(1),
        faint=matrix(2) / 100,
        almost=np.full(32, 999.9, np.float32),
        table=normal(1000),
    )
    data = {"x": normal(8, 32)}
    result = calibrate(demi, model, data)
    assert result.claimed("picked", "first_error") == np.inf
    assert result.is_half("y") and not result.is_half("near")
    assert true_error(model, result, data, "picked") < 0.01


def test_a_loop_that_never_converges_in_half_is_stopped(demi):
    model = parse(
        """g (float[1, 32] x) => (float[1, 32] y) {
            solved = Loop("", yes, x) <
                body = b (int64 i, bool go, float[1, 32] s) => (bool more, float[1, 32] next) {
                    image = MatMul(s, nearly)
                    residual = Sub(x, image)
                    next = Add(s, residual)
                    size = ReduceL1<keepdims = 0>(residual)
                    more = Greater(size, small)
                }>
            y = MatMul(solved, w)
        }""",
        nearly=np.eye(32, dtype=np.float32) + matrix(2) / 5,
        w=matrix(1),
        small=np.float32(1e-4),
        yes=np.array(True),
    )
    data = {"x": normal(1, 32)}
    result = calibrate(demi, model, data)
    assert result.claimed(key="first_error") == np.inf
    assert result.is_half("y") and not result.is_half("image")
    assert_claim_holds(model, result, data)


def test_samples_that_give_only_nan_are_not_taken_for_proof(demi):
    result = calibrate(demi, perceptron(), {"x": np.full((2, 32), np.nan, np.float32)})
    assert "'y' is NaN on every sample" in result.said


def test_a_policy_that_rules_out_the_tolerance_is_named_and_obeyed(demi):
    text, weights = chain("raised = Add(in, offset) out = Sub(raised, offset)")
    model = parse(text, offset=np.full(32, 900, np.float32), **weights)
    (demi.folder / "policy.toml").write_text('[ops]\nAdd = "half"\n')
    result = calibrate(demi, model, {"x": normal(8, 32)}, "--policy", "policy.toml")
    assert result.claimed() > 0.01
    assert "over the tolerance" in result.said and "policy pins node 'raised'" in result.said
    assert result.is_half("raised") and result.node("raised")["basis"] == "policy"
    assert result.report["half_flop_share"] == 1
