"""The JSON and HTML reports."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from mlp import (
    COMPILE,
    FC1,
    FC2,
    HEAD,
    LABELS,
    NAMES,
    OPTIMIZE,
    WEIGHTS,
    X,
    column,
    report_of,
    save_mlp,
)
from onnx_graphs import declare, make_model, node

CALIBRATED = [*OPTIMIZE, "--calibrate", "data.npz"]
TRAIN = ["train", "model.onnx", "--data", "data.npz", "--batch-size", 4, "--no-shuffle"]
TRAIN += ["--precision", "fp16", "--threads", 1, "--log", "log.jsonl"]
HOSTILE = [
    "</script><script>alert(1)</script>",
    '/a"b/<img src=x onerror=alert(2)>/c',
    "<!--<script>&amp;\\",
    "{{report}}\u2028\x1b[31m\n",
    "__proto__/constructor/层",
]
BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)


@pytest.fixture(autouse=True)
def model(tmp_path):
    return save_mlp(tmp_path)


class Page(HTMLParser):
    """The start tags of a page, and the text in each element that has an id."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.tags:
            self.texts.setdefault(self.tags[-1][1].get("id"), data)


def page_of(demi, *arguments):
    demi(*arguments, "--report", "report.HTML")
    return (demi.folder / "report.HTML").read_text()


def test_only_a_program_has_kernels_and_memory(demi):
    converted, compiled = report_of(demi, *OPTIMIZE), report_of(demi, *COMPILE)
    of_programs = {"kernels", "peak_bytes", "recomputation", "trained", "untrained"}
    assert compiled.keys() - converted.keys() == of_programs
    assert converted.keys() - compiled.keys() == {"weight_bytes"}
    size = sum(weight.nbytes for weight in WEIGHTS.values())
    assert converted["weight_bytes"] == {"before": size, "after": size // 2}
    for report in converted, compiled:
        casts = report["casts"]
        assert casts["naive"] == casts["eliminated"] + casts["fused"] + casts["standalone"] > 0
        assert list(column(report, "inputs").items()) == list(
            zip(NAMES, [[], [0], [1], [2], [3]], strict=True)
        )
        assert set(column(report, "basis").values()) <= {"proved", "assumed"}
        assert all(column(report, "reason").values())


def test_calibration_adds_ranges_and_errors(demi):
    report = report_of(demi, *CALIBRATED)
    magnitudes = abs(X @ WEIGHTS["w1"])
    assert column(report, "largest")[FC1] == pytest.approx(magnitudes.max())
    assert column(report, "smallest")[FC1] == pytest.approx(magnitudes.min(), rel=1e-3)
    (output,) = report["calibration"]["outputs"]
    assert output["name"] == "y"
    assert 0 < output["error"] <= report["calibration"]["tolerance"] == 0.01


def test_edges_survive_subgraphs_and_a_raised_opset(demi, tmp_path):
    def branch(name):
        return onnx.helper.make_graph([node("Neg", "b", name)], name, [], [declare(name, X[None])])

    nodes = [
        node("MatMul", "x,w", "a"),
        node("Unsqueeze", "a", "cube", axes=[0]),
        node("Softmax", "cube", "b", axis=1),
        node("If", "flag", then_branch=branch("t"), else_branch=branch("e")),
    ]
    inputs, weights = {"x": X, "flag": np.array(True)}, {"w": WEIGHTS["w1"][:, :8]}
    onnx.save(make_model(nodes, inputs, weights, opset=11), tmp_path / "model.onnx")
    report = report_of(demi, *OPTIMIZE, "--precision", "bf16")
    assert "raised the opset from 11 to 13" in report["notes"]
    assert column(report, "inputs") == {
        "a": [],
        "cube": [0],
        "b": [1],
        "y": [2],
        "t": [2],
        "e": [2],
    }


def modules_of(demi):
    return [entry["module"] for entry in report_of(demi, *OPTIMIZE)["nodes"]]


def test_modules_come_from_names(demi, tmp_path):
    assert modules_of(demi) == ["body/fc1", "body", "body/fc2", "body", "head"]
    save_mlp(tmp_path, ["net.0.fc.mm", "/Relu", "input.1", "//", "a/" * 100 + "Gemm"])
    assert modules_of(demi) == ["net.0/fc", "", "", "", "/".join("a" * 16)]


def test_modules_come_from_the_exporter_where_names_are_flat(demi, tmp_path):
    scopes = {
        0: ["", "blocks.0", "blocks.0.fc", "linear"],
        1: ["", "relu"],
        4: ["", "head", "linear_1"],
    }
    save_mlp(tmp_path, [f"node_{i}" for i in range(5)], scopes)
    assert modules_of(demi) == ["blocks.0/fc", "", "head", "head", "head"]


@pytest.mark.parametrize("command", [CALIBRATED, COMPILE], ids=["optimize", "compile"])
def test_the_page_holds_the_report_and_nothing_foreign(demi, tmp_path, command):
    clean = Page(page_of(demi, *command))
    save_mlp(tmp_path, HOSTILE)
    text = page_of(demi, *command)
    page = Page(text)
    assert page.tags == clean.tags
    assert json.loads(page.texts["report"]) == report_of(demi, *command)
    assert list(column(json.loads(page.texts["report"]), "op")) == HOSTILE
    assert not re.search(r"https?:|url\(|@import|innerHTML", text)
    assert not any("src" in attributes for _, attributes in page.tags)
    assert page_of(demi, *command) == text


def test_a_name_that_is_not_utf8(demi, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(path.read_bytes().replace(b"/head/", b"/he\xffd/"))
    assert "/he\ufffdd/Gemm" in column(report_of(demi, *OPTIMIZE), "op")


def spoil_data(folder):
    """The first product overflows FP16 in step 1, and step 3 holds a NaN."""
    x = X * 20_000
    x[9, 0] = np.nan
    np.savez(folder / "data.npz", x=x, labels=LABELS)


def read_log(demi):
    return [json.loads(line) for line in (demi.folder / "log.jsonl").read_text().splitlines()]


def assert_agrees_with_log(run, log):
    assert run["step_count"] == len(log)
    overflows = [{"step": row["step"]} | row["overflow"] for row in log if "overflow" in row]
    for event, overflow in zip(run["events"], overflows, strict=True):
        assert event == {key: overflow[key] for key in ("step", "cause", "node", "action")}
    for step in run["steps"]:
        assert step.keys() == {"step", "loss", "lr", "loss_scale", "grad_norm"}
        assert step.items() <= log[step["step"] - 1].items()


def test_a_run_has_its_steps_and_the_ranges_of_its_last_batch(demi):
    run = report_of(demi, *TRAIN, "--lr", 0)["run"]
    assert_agrees_with_log(run, read_log(demi))
    assert [step["step"] for step in run["steps"]] == [1, 2, 3]
    assert run["events"] == run["widened"] == []

    logits = np.maximum(X[8:] @ WEIGHTS["w1"], 0) @ WEIGHTS["w2"] @ WEIGHTS["w3"] + WEIGHTS["b3"]
    layers = {layer["node"]: layer for layer in run["layers"]}
    assert layers[HEAD]["values"]["largest"] == pytest.approx(abs(logits).max(), rel=0.2)
    assert layers[FC2]["values"]["half"] and layers[FC2]["gradients"]["largest"] > 1


def test_a_run_has_its_events_and_a_policy_for_what_it_widened(demi, tmp_path):
    spoil_data(tmp_path)
    report = report_of(demi, *TRAIN)
    run = report["run"]
    assert_agrees_with_log(run, read_log(demi))
    assert {"step": 1, "cause": "precision", "node": FC1, "action": "widened"} in run["events"]
    assert {"step": 3, "cause": "data", "node": "x", "action": "skipped"} in run["events"]
    assert FC1 in run["widened"] and column(report, "precision")[FC1] == "fp32"

    (tmp_path / "policy.toml").write_text(run["policy"])
    assert report_of(demi, *TRAIN, "--policy", "policy.toml")["run"]["widened"] == []


def test_a_long_run_is_thinned_but_keeps_its_spikes_and_events(demi, tmp_path):
    steps, spikes, gaps = 20_000, [777, 12_345], [4321, 4322, 19_998]
    rows = np.random.default_rng(0).integers(len(X), size=(steps, 4))
    x, labels = X[rows], LABELS[rows]
    x[spikes] *= 20
    x[gaps] = np.inf
    np.savez(tmp_path / "data.npz", x=x.reshape(-1, 8), labels=labels.ravel())
    run, log = report_of(demi, *TRAIN, "--lr", 1e-6)["run"], read_log(demi)
    assert_agrees_with_log(run, log)
    kept = [step["step"] for step in run["steps"]]
    assert kept == sorted(set(kept)) and len(kept) < steps / 3
    assert {1, steps} | {index + 1 for index in spikes + gaps} <= set(kept)
    for key in "loss", "grad_norm", "loss_scale":
        whole, thin = ([r[key] for r in rows if r[key] is not None] for rows in (log, run["steps"]))
        assert (min(thin), max(thin)) == (min(whole), max(whole))


def browse(demi, *command):
    """Opens the page, and returns what browse.js finds as it uses it."""
    script = Path(__file__).with_name("browse.js").read_text()
    listener = "<script>errors = []; onerror = (text) => errors.push(text)</script>"
    path = demi.folder / "driven.html"
    text = page_of(demi, *command).replace("<body>", "<body>" + listener)
    path.write_text(text.replace("</body>", f"<script>{script}</script></body>"))
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={demi.folder / 'profile'}"]
    flags += ["--disable-background-networking", "--virtual-time-budget=2000", "--dump-dom"]
    dom = subprocess.check_output(
        [BROWSER, *flags, path.as_uri()], stderr=subprocess.DEVNULL, text=True, timeout=120
    )
    found = json.loads(Page(dom).texts["found"])
    assert found["errors"] == found["badPaths"] == []
    return found


needs_browser = pytest.mark.skipif(not BROWSER, reason="needs Chromium")


@needs_browser
def test_the_page_in_a_browser(demi, tmp_path):
    save_mlp(tmp_path, HOSTILE)
    found = browse(demi, *CALIBRATED)
    assert found["rows"] == HOSTILE
    assert found["searched"] == [HOSTILE[1]]
    assert found["inspected"] == HOSTILE[1]
    assert (found["boxes"], found["overlaps"], found["images"]) == (5, 0, 0)


@needs_browser
def test_a_run_in_a_browser(demi, tmp_path):
    save_mlp(tmp_path, HOSTILE)
    spoil_data(tmp_path)
    found = browse(demi, *TRAIN, "--steps", 5)
    assert [title.split()[0].strip(",") for title in found["titles"]] == [
        *("Loss", "Loss", "Gradient", "Overflows"),
        *("Values", "Gradients"),
    ]
    events, widened, policy = found["runLists"]
    assert HOSTILE[0] in events and HOSTILE[0] in widened and "[nodes]" in policy
    assert found["firstStep"].startswith("Step 1 ") and found["firstStep"].endswith("widened")
    assert (found["gaps"], found["images"]) == (1, 0)


@needs_browser
def test_a_large_flat_graph_stays_small_on_the_page(demi, tmp_path):
    random = np.random.default_rng(0)
    nodes = [node("Neg", "x", "v0")]
    for i in range(1, 6000):
        nodes.append(node("Add", f"v{i - 1},v{random.integers(max(i - 9, 0), i)}", f"v{i}"))
    onnx.save(make_model([*nodes, node("Relu", "v5999")], {"x": X}), tmp_path / "model.onnx")
    found = browse(demi, *OPTIMIZE)
    assert len(found["rows"]) == 50
    assert (found["searched"], found["inspected"]) == (["y"], "y")
    assert 1 < found["boxes"] < 200
    assert found["overlaps"] == 0
