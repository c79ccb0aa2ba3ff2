"""`demi optimize --calibrate` on unusual models and data, and without ONNX Runtime."""

import numpy as np
import onnx
import pytest
from calibrating import (
    HALF,
    assert_claim_holds,
    calibrate,
    matrix,
    normal,
    parse,
    perceptron,
    prepare,
)
from onnx import TensorProto, numpy_helper

# Any model

BODY = """big = MatMul({source}, huge)
    small = Mul(big, scale)
    {result} = MatMul(small, w)"""
CONTROL_FLOW = {
    "If": f"""y = If(yes) <
        then_branch = t () => (float[8, 32] r) {{ {BODY.format(source="x", result="r")} }},
        else_branch = e () => (float[8, 32] other) {{ other = MatMul(x, w) }}>""",
    "Loop": f"""y = Loop(three, yes, x) <
        body = b (int64 i, bool go, float[8, 32] s) => (bool more, float[8, 32] r) {{
            more = Identity(go)
            {BODY.format(source="s", result="r")}
        }}>""",
    "Scan": f"""y = Scan(x) <num_scan_inputs = 1,
        body = b (float[32] row) => (float[] r) {{ {BODY.format(source="row", result="r")} }}>""",
}


@pytest.mark.parametrize("op", CONTROL_FLOW)
def test_ranges_and_rounding_reach_into_subgraphs(demi, op):
    model = parse(
        f"g (float[8, 32] x) => (float[8, 32] y) {{ {CONTROL_FLOW[op]} }}",
        w=matrix(1),
        huge=matrix(2) * 40000,
        scale=np.float32(1 / 40000),
        yes=np.array(True),
        three=np.array(3),
    )
    data = {"x": normal(8, 32)}
    result = calibrate(demi, model, data)
    assert not result.is_half("big") and result.is_half("r")
    assert ("never reach node 'other'" in result.said) == (op == "If")
    assert_claim_holds(model, result, data)


def test_blame_reaches_into_a_loop(demi):
    model = parse(
        """g (float[8, 32] x) => (float[8, 32] y) {
            a = MatMul(x, w)
            last = Loop(three, yes, a) <
                body = b (int64 i, bool go, float[8, 32] s) => (bool more, float[8, 32] r) {
                    more = Identity(go)
                    raised = Gemm(s, w, offset)
                    lowered = Sub(raised, offset)
                    r = MatMul(lowered, w)
                }>
            y = MatMul(last, w)
        }""",
        w=matrix(1),
        offset=np.full(32, 900, np.float32),
        yes=np.array(True),
        three=np.array(3),
    )
    data = {"x": normal(8, 32)}
    result = calibrate(demi, model, data)
    assert [result.is_half(name) for name in ("a", "raised", "r", "y")] == [True, False, True, True]
    assert_claim_holds(model, result, data)


ODDITIES = {
    "sequence": "s = SplitToSequence(a) b = ConcatFromSequence<axis = 0>(s)",
    "empty tensor": "e = Slice(a, zero, zero) f = MatMul(e, w) b = Concat<axis = 0>(a, f)",
    "half part": "h = Cast<to = 10>(a) i = Exp(h) j = Log(i) b = Cast<to = 1>(j)",
    "double part": "h = Cast<to = 11>(a) i = Sqrt(h) j = Abs(h) b = Cast<to = 1>(j)",
    "contributed op": "b = com.microsoft.FastGelu(a)",
    "dropout": 'b, "" = Dropout(a)',
}


@pytest.mark.parametrize("kind", ODDITIES)
def test_unusual_graphs_are_measured(demi, kind):
    model = parse(
        f"""g (float[N, 32] x) => (float[N, 32] y) {{
            a = MatMul(x, w) {ODDITIES[kind]} y = MatMul(b, w)
        }}""",
        w=matrix(1),
        zero=np.array([0]),
    )
    data = {"x": normal(8, 32)}
    result = calibrate(demi, model, data)
    assert result.is_half("a")
    # The half part rounds in the source too, and the evaluator has to agree on that.
    assert_claim_holds(model, result, data)


def test_outputs_of_every_kind_are_compared(demi):
    model = parse(
        """g (float[N, 32] x) => (float[N, 32] x, float[N, 32] y, seq(float[1, 32]) rows,
                                  float[32, 32] w, float[0, 32] none, string[2] text) {
            y = MatMul(x, w)
            rows = SplitToSequence(y)
            none = Slice(y, zero, zero)
            size = Shape(y)
            text = Cast<to = 8>(size)
        }""",
        w=matrix(1),
        zero=np.array([0]),
    )
    result = calibrate(demi, model, {"x": normal(8, 32)})
    assert result.claimed("rows") == result.claimed("y") > 0
    assert [result.claimed(name) for name in ("x", "w", "none", "text")] == [0, 0, 0, 0]


@pytest.mark.parametrize("precision", HALF)
@pytest.mark.parametrize(
    "draw",
    [
        "n = RandomNormalLike(a) b = Add(a, n)",
        "n = RandomUniform<shape = [8, 32], seed = 3.0>() b = Mul(a, n)",
        "b = Dropout(a, ratio, yes)",
    ],
)
def test_random_ops_draw_alike_in_every_run(demi, draw, precision):
    model = parse(
        f"g (float[8, 32] x) => (float[8, 32] y) {{ a = MatMul(x, w) {draw} y = MatMul(b, w) }}",
        w=matrix(1),
        ratio=np.float32(0.5),
        yes=np.array(True),
    )
    result = calibrate(demi, model, {"x": normal(16, 32)}, "--precision", precision)
    assert 0 < result.claimed() < 0.01
    assert result.report["half_flop_share"] == 1


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 7), (4, 9), (13, 21), (14, 21)])
def test_old_and_new_files(demi, ir_version, opset):
    model, data = perceptron(opset=opset, ir_version=ir_version), {"x": normal(8, 32)}
    if ir_version == 3:
        for name in "wv":
            entry = onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, [32, 32])
            model.graph.input.append(entry)
    result = calibrate(demi, model, data)
    assert result.model.ir_version >= ir_version
    model.ir_version = result.model.ir_version = 9
    assert_claim_holds(model, result, data)


def test_weights_in_a_side_file(demi):
    model, data = perceptron(), {"x": normal(8, 32)}
    inline = calibrate(demi, model, data)
    onnx.save(model, demi.folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert calibrate(demi, model, data).claimed() == inline.claimed() > 0


@pytest.mark.parametrize("place", ["initializer", "listed", "constant", "subgraph"])
def test_large_weights_are_read_wherever_they_stand(demi, place):
    model = parse(
        """g (int64[8] i) => (float[8, 256] y) {
            j = Gather(order, i)
            x = Gather(table, j)
            y = If(yes) <then_branch = t () => (float[8, 256] r) { r = MatMul(x, w) },
                         else_branch = e () => (float[8, 256] other) { other = Neg(x) }>
        }""",
        order=np.arange(20000) % 256,
        table=matrix(1, 256),
        yes=np.array(True),
    )
    graph, weight = model.graph, numpy_helper.from_array(matrix(2, 256), "w")
    if place == "constant":
        graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weight))
    else:
        (graph.node[-1].attribute[0].g if place == "subgraph" else graph).initializer.append(weight)
    if place == "listed":
        graph.input.append(onnx.helper.make_tensor_value_info("w", TensorProto.FLOAT, [256, 256]))
    data = {"i": np.arange(8) * 2000}
    assert_claim_holds(model, calibrate(demi, model, data), data)


def test_an_op_without_a_kernel_at_the_raised_opset(demi):
    model = parse(
        """g (float[1, 4, 8, 8] x) => (float[1, 4, 2, 2] y) {
            a = Conv(x, w)
            y = RoiAlign<output_height = 2, output_width = 2>(a, box, image)
        }""",
        w=normal(4, 4, 1, 1),
        box=np.float32([[1, 1, 6, 6]]),
        image=np.array([0]),
    )
    result = calibrate(demi, model, {"x": normal(1, 4, 8, 8)}, "--precision", "bf16")
    assert result.is_half("a") and 0 < result.claimed() < 0.01


# Data


@pytest.mark.parametrize("shape", [(12, 32), (10, 32), (3, 4, 32)])
def test_arrays_that_do_not_fit_are_split_and_no_row_is_lost(demi, shape):
    x = normal(*shape)
    x.reshape(-1, 32)[-1] *= 1e5
    result = calibrate(demi, perceptron(batch=4), {"x": x})
    assert "3 batches" in result.said
    assert not result.is_half("a") and result.is_half("y")


def test_arrays_that_fit_are_fed_whole(demi):
    model = parse(
        """g (float[N, 32] x) => (float[32, 32] y) { t = Transpose(x) y = MatMul(t, x) }""",
    )
    assert calibrate(demi, model, {"x": np.full((2, 32), 50, np.float32)}).is_half("y")
    assert not calibrate(demi, model, {"x": np.full((40, 32), 50, np.float32)}).is_half("y")


def test_other_inputs_go_with_a_split_one(demi):
    model = parse(
        """g (float[2, 32] x, float[N, 32] z, float[32] bias, float gain) => (float[2, 32] y) {
            a = Sum(x, z, bias, gain)
            y = MatMul(a, w)
        }""",
        w=matrix(1),
    )
    data = {"x": normal(6, 32), "z": normal(6, 32), "bias": normal(32), "gain": np.float32(2)}
    assert 0 < calibrate(demi, model, data).claimed() < 0.01


@pytest.mark.parametrize(
    ("shapes", "says"),
    [
        ([(4, 31), (4, 32)], ["'x'", "[4, 31]", "[4, 32]"]),
        ([(32,), (4, 32)], ["'x'", "[32]"]),
        ([(3, 32), (3, 32)], ["'x'", "[3, 32]"]),
        ([(8, 32), (16, 32)], ["'x'", "'z'", "8 and 16"]),
        ([(8, 32), (7, 32)], ["'x'", "'z'", "8 and 7"]),
        ([(8, 32)], ["'z'"]),
    ],
)
def test_data_that_fits_no_way_is_refused(demi, shapes, says):
    model = parse("g (float[4, 32] x, float[4, 32] z) => (float[4, 32] y) { y = Add(x, z) }")
    data = {name: normal(*shape) for name, shape in zip("xz", shapes, strict=False)}
    demi.fails(*prepare(demi, model, data), says=["data.npz", *says])
    assert not (demi.folder / "out.onnx").exists()


def test_no_samples_are_refused(demi):
    demi.fails(*prepare(demi, perceptron(), {"x": normal(0, 32)}), says=["'x'", "empty"])


# ONNX Runtime


def test_an_op_that_onnx_runtime_lacks_is_named(demi):
    model = parse(
        "g (float[N, 32] x) => (float[N, 32] y) { a = MatMul(x, w) y = vendor.Magic(a) }",
        w=matrix(1),
    )
    arguments = prepare(demi, model, {"x": normal(2, 32)})
    demi.fails(*arguments, says=["model.onnx", "ONNX Runtime", "Magic", "without --calibrate"])
    assert not (demi.folder / "out.onnx").exists()


def test_an_index_out_of_range_is_named(demi):
    model = parse("g (int64[N] i) => (float[N, 32] y) { y = Gather(w, i) }", w=matrix(1))
    demi.fails(*prepare(demi, model, {"i": np.array([1, 77])}), says=["'y'", "77"])


@pytest.mark.parametrize("library", ["absent.so", "libm.so.6"])
def test_only_calibration_needs_onnx_runtime(demi, library):
    arguments = prepare(demi, perceptron(), {"x": normal(2, 32)})
    env = {"DEMI_ONNXRUNTIME": library}
    demi.fails(*arguments, env=env, says=["ONNX Runtime", library, "DEMI_ONNXRUNTIME"])
    demi(*arguments[:4], env=env)
