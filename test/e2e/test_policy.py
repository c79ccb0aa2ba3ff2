"""Policy files: what they override, how they may be saved, and what is refused."""

import re
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from linear import logged, losses_of
from mlp import (
    COMPILE,
    FC1,
    FC2,
    HEAD,
    IDENTITY,
    NAMES,
    OPTIMIZE,
    RELU,
    WEIGHTS,
    X,
    column,
    report_of,
    save_mlp,
)
from onnx import TensorProto, helper
from onnx_graphs import declare, make_model, node

both_planners = pytest.mark.parametrize("command", [OPTIMIZE, COMPILE], ids=["optimize", "compile"])
POLICY = ["--policy", "p.toml"]
ALL_FP32 = '[nodes]\n"*" = "fp32"\n'


@pytest.fixture(autouse=True)
def model(tmp_path):
    return save_mlp(tmp_path)


def write(demi, policy):
    (demi.folder / "p.toml").write_bytes(policy if isinstance(policy, bytes) else policy.encode())


def plan(demi, policy, command=OPTIMIZE):
    write(demi, policy)
    return report_of(demi, *command, *POLICY)


def pins(report):
    nodes = report["nodes"]
    return {entry["name"]: entry["precision"] for entry in nodes if entry["basis"] == "policy"}


def refuse(demi, policy, *says, command=OPTIMIZE):
    write(demi, policy)
    demi.fails(*command, *POLICY, says=["p.toml", *says])
    assert not list(demi.folder.glob("out.*"))


def save(folder, model):
    model.graph.output[0].CopyFrom(declare("y", X))
    onnx.save(model, folder / "model.onnx")


def stored_types(folder):
    return {w.name: w.data_type for w in onnx.load(folder / "out.onnx").graph.initializer}


@both_planners
def test_names_beat_ops_and_later_lines_beat_earlier_ones(demi, command):
    policy = """
        [nodes]
        "/body/fc?/*" = "half"
        "*/fc1/*" = "fp32"
        [ops]
        MatMul = "fp32"
        "Ge*" = "half"
        Gemm = "fp32"
    """
    report = plan(demi, policy, command)
    assert pins(report) == {FC1: "fp32", FC2: "fp16", HEAD: "fp32"}
    assert "line 4 of p.toml" in column(report, "reason")[FC1]
    # Training adds two gradients to each product, but none for the input.
    first = 128 if command is OPTIMIZE else 128 * 2 / 3
    assert report["half_flop_share"] == pytest.approx(256 / (first + 256 + 64))


def test_a_pinned_product_keeps_its_weights(demi, tmp_path):
    plan(demi, '[nodes]\n"/head/*" = "fp32"')
    types = stored_types(tmp_path)
    assert (types["w1"], types["w3"]) == (TensorProto.FLOAT16, TensorProto.FLOAT)


@both_planners
def test_half_overrides_the_analysis(demi, tmp_path, command):
    nodes = [node("MatMul", "x,w", "a"), node("Exp", "a", "b", name="exp"), node("MatMul", "b,w")]
    save(tmp_path, make_model(nodes, {"x": X}, {"w": WEIGHTS["w1"][:, :8]}))
    command = [word for word in command if word not in ("--dim", "batch=4")]
    assert column(plan(demi, "", command), "precision")["exp"] == "fp32"
    assert pins(plan(demi, '[ops]\nExp = "half"', command)) == {"exp": "fp16"}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_pinning_every_node_converts_nothing(demi, tmp_path, model, precision):
    report = plan(demi, ALL_FP32, [*OPTIMIZE, "--precision", precision])
    assert pins(report) == dict.fromkeys(NAMES, "fp32")
    assert onnx.load(tmp_path / "out.onnx").graph == model.graph


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_pinning_every_node_trains_as_fp32(demi, tmp_path, precision):
    def train(*flags):
        loop = ["--data", "data.npz", "--batch-size", 4, "--steps", 9, "--lr", 0.05]
        rows = logged(demi, "model.onnx", *loop, "-o", "w.safetensors", *flags)
        return losses_of(rows), (tmp_path / "w.safetensors").read_bytes()

    write(demi, ALL_FP32)
    full = train("--precision", "fp32")
    assert train("--precision", precision, *POLICY) == full
    assert train("--precision", precision)[0] != full[0]


def test_run_takes_a_policy(demi, tmp_path):
    def run(*flags):
        demi("run", "model.onnx", "--data", "data.npz", "-o", "y.safetensors", *flags)
        return (tmp_path / "y.safetensors").read_bytes()

    write(demi, ALL_FP32)
    half = ["--precision", "fp16"]
    assert run(*half, *POLICY) == run("--precision", "fp32") != run(*half)


def test_a_node_that_is_folded_away_still_matches(demi):
    report = plan(demi, f'[nodes]\n"{IDENTITY}" = "fp32"', COMPILE)
    assert "folded" in column(report, "reason")[IDENTITY]


def test_any_node_of_a_spelled_out_gelu_pins_it(demi, tmp_path):
    steps = [("MatMul", "x,w", "a"), ("Div", "a,root", "b"), ("Erf", "b", "c")]
    steps += [("Add", "c,one", "d"), ("Mul", "a,d", "e"), ("Mul", "e,half", "f"), ("MatMul", "f,w")]
    weights = {"root": 2**0.5, "one": 1, "half": 0.5, "w": WEIGHTS["w1"][:, :8]}
    weights = {name: np.asarray(value, np.float32) for name, value in weights.items()}
    save(tmp_path, make_model([node(*step) for step in steps], {"x": X}, weights))
    command = ["compile", "model.onnx", "-o", "out.demi", "--precision", "fp16"]
    assert set(column(plan(demi, "", command), "precision").values()) == {"fp16"}
    assert pins(plan(demi, '[ops]\nErf = "fp32"', command)) == dict.fromkeys("bcdef", "fp32")


@both_planners
def test_a_flat_name_answers_to_its_module(demi, tmp_path, command):
    save_mlp(tmp_path, [f"node_{i}" for i in range(5)], {2: ["", "net.0", "net.0.fc", "linear"]})
    assert pins(plan(demi, '[nodes]\n"/net.0/fc/*" = "fp32"', command)) == {"node_2": "fp32"}


def test_a_half_pin_that_cannot_hold_is_a_warning(demi, tmp_path):
    save_custom_chain(tmp_path)
    write(demi, '[nodes]\nsecond = "half"')
    assert re.search("warning: .*'second'.*policy", demi(*OPTIMIZE, *POLICY).stderr)


def test_a_program_takes_no_policy(demi):
    demi(*COMPILE)
    demi.fails("train", "out.demi", "--data", "data.npz", *POLICY, status=2, says="--policy")


TEXT = '# für den Kopf\nversion = 1\n\n[ops]  # by type\nGemm = "FP32"\nRelu = "Bf16"\n'
SAVED = {
    "plain": TEXT.encode(),
    "byte-order mark and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "inline": b"ops = {'ai.onnx::Gemm' = 'fp32', Relu = 'HALF'}",
    "a standard op that the model lacks": (TEXT + 'LSTM = "fp32"').encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_toml_as_people_save_it(demi, form):
    assert pins(plan(demi, SAVED[form])) == {HEAD: "fp32", RELU: "fp16"}


CUSTOM = '[custom."com.example::Fused"]\n'
REFUSED = {
    "key": ('\n[opz]\nGemm = "fp32"', "line 2", "unknown key 'opz'"),
    "rule outside a table": ('Gemm = "fp32"', "line 1", "unknown key 'Gemm'"),
    "op": ('[ops]\r\n\r\nMatmul = "fp32"', "line 3", "unknown op 'Matmul'", "'MatMul'?"),
    "precision": ('[ops]\nGemm = "int8"', "line 2", "'int8'"),
    "list": ('[ops]\nfp32 = ["Gemm"]', "line 2", "needs a precision"),
    "no table": ('nodes = "fp32"', "line 1", "must be a table"),
    "pattern": ('[nodes]\n"*" = "half"\n"/tail/*" = "fp32"', "line 3", "'/tail/*'", "no node"),
    "part of a name": ('[nodes]\nhead = "fp32"', "line 2", "'*head*'"),
    "regular expression": ('[nodes]\n".*Gemm$" = "fp32"', "line 2", "regular expression"),
    "broken glob": ('[nodes]\n"[*" = "fp32"', "line 2", "no node"),
    "dots": ('[nodes]\nbody.fc1 = "fp32"', "line 2", "quotes"),
    "syntax": ("[ops]\nGemm = fp32", "line 2", "TOML"),
    "twice": ('[ops]\nGemm = "fp32"\nGemm = "half"', "line 3", "Gemm"),
    "newer": ("later = 1\nversion = 2", "line 2", "version 2"),
    "version": ('version = "1"', "line 1", "'version'"),
    "absent custom op": (CUSTOM + "inputs = [0]", "line 1", "'com.example::Fused'"),
    "custom key": (CUSTOM + "input = [0]", "line 2", "unknown key 'input'"),
    "position": (CUSTOM + "inputs = [-1]", "line 2", "positions"),
    "no domain": ("[custom.Fused]\ninputs = [0]", "line 1", "domain"),
    "deep keys": ("a." * 100_000 + "a = 1", "line 1", "limit"),
    "deep arrays": ("a = " + "[\n" * 100_000, "TOML"),
    "not UTF-8": (b'[nodes]\n"\xff" = "fp32"', "TOML"),
    "binary": (b"\x08\x0a\x00\x12", "binary"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_fault_is_named_with_its_line(demi, fault):
    refuse(demi, *REFUSED[fault])


def test_a_policy_is_checked_in_fp32_too(demi):
    refuse(demi, *REFUSED["pattern"], command=[*COMPILE, "--precision", "fp32"])


def test_the_file_must_exist_and_is_never_replaced(demi, tmp_path):
    demi.fails(*OPTIMIZE, *POLICY, says=["p.toml", "No such file"])
    demi.fails(*OPTIMIZE, "--policy", ".", says="directory")
    write(demi, ALL_FP32)
    demi.fails(*OPTIMIZE, *POLICY, "--report", "p.toml", says="same file")
    assert (tmp_path / "p.toml").read_text() == ALL_FP32


def test_patterns_on_long_and_odd_names(demi, tmp_path):
    names = ["a" * 200_000, "act[0]{x}", "层.1", "层.7", "层.10"]
    save_mlp(tmp_path, names)
    refuse(demi, f'[nodes]\n"{"*a" * 40}b" = "fp32"', "no node")
    rules = ["*a" * 40, "act[0]{x}", "{层,none}.[0-5]"]
    report = plan(demi, "[nodes]\n" + "".join(f'"{rule}" = "fp32"\n' for rule in rules))
    assert list(pins(report)) == names[:3]


@pytest.mark.parametrize("policy", ['[ops]\nBlock = "fp32"', '[nodes]\ncall = "fp32"'])
def test_a_rule_for_a_function_holds_inside_it(demi, tmp_path, policy):
    body = [node("MatMul", "p,q", "r", name="inner")]
    opsets = [helper.make_opsetid("", 20)]
    block = helper.make_function("local", "Block", ["p", "q"], ["r"], body, opsets)
    nodes = [node("Block", "x,w", "a", name="call", domain="local"), node("MatMul", "a,w")]
    weights = {"w": WEIGHTS["w1"][:, :8]}
    save(tmp_path, make_model(nodes, {"x": X}, weights, domains=["local"], functions=[block]))
    report = plan(demi, policy)
    assert pins(report) == {"call/inner": "fp32"}
    assert column(report, "precision")["y"] == "fp16"


def save_custom_chain(folder, op="Fused", domain="com.example", opset=20):
    """Two custom ops in a row, whose third input is a scale."""
    nodes = [
        node(op, "x,w,scale", "a", name="/head/fc1/Gemm", domain=domain),
        node(op, "a,w,scale", "b", name="second", domain=domain),
        node("MatMul", "b,w"),
    ]
    weights = {"w": WEIGHTS["w1"][:, :8], "scale": np.ones(8, np.float32)}
    save(folder, make_model(nodes, {"x": X}, weights, domains=[domain], opset=opset))


@pytest.mark.parametrize(
    ("precision", "half"), [("fp16", TensorProto.FLOAT16), ("bf16", TensorProto.BFLOAT16)]
)
def test_a_declared_op_takes_half_types(demi, tmp_path, precision, half):
    save_custom_chain(tmp_path, opset=11)
    command = [*OPTIMIZE, "--precision", precision]
    assert column(plan(demi, "", command), "precision")["second"] == "fp32"
    report = plan(demi, CUSTOM + "inputs = [0, 1]\noutputs = [0]\nproduct = true", command)
    assert set(column(report, "precision").values()) == {precision}
    assert report["casts"]["standalone"] == 2
    assert stored_types(tmp_path) == {"w": half, "scale": TensorProto.FLOAT}


def test_a_declared_position_must_exist(demi, tmp_path):
    save_custom_chain(tmp_path)
    refuse(demi, CUSTOM + "inputs = [0]\noutputs = [1]", "line 1", "output 1")


def test_a_declared_op_of_onnx_runtime_still_runs(demi, tmp_path):
    nodes = [
        node("MatMul", "x,w", "a"),
        node("QuickGelu", "a", "b", domain="com.microsoft"),
        node("MatMul", "b,w"),
    ]
    weights = {"w": WEIGHTS["w1"][:, :8]}
    save(tmp_path, make_model(nodes, {"x": X}, weights, domains=["com.microsoft"]))
    report = plan(demi, '[custom."com.microsoft::QuickGelu"]\ninputs = [0]\noutputs = [0]')
    assert column(report, "precision")["b"] == "fp16"
    full, mixed = (
        onnxruntime.InferenceSession(tmp_path / name).run(None, {"x": X})[0]
        for name in ("model.onnx", "out.onnx")
    )
    assert 0 < abs(mixed - full).max() < 0.01 * abs(full).max()


def test_the_examples_in_the_help_and_the_manual_work(demi, tmp_path):
    save_custom_chain(tmp_path, op="FusedLinear")
    help_text = demi("optimize", "--help").stdout
    manual = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
    for example in (
        textwrap.dedent(help_text[help_text.index("  version = 1") :]),
        re.search("```toml\n(.*?)```", manual, re.DOTALL)[1],
    ):
        assert pins(plan(demi, example)) == {"/head/fc1/Gemm": "fp16"}
