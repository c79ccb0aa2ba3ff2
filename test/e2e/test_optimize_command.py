"""The command line of `demi optimize`: its summary, its data and its refusals."""

import numpy as np
import pytest
from linear import save_graph
from mlp import OPTIMIZE, X, report_of, save_mlp
from onnx_graphs import node


@pytest.fixture(autouse=True)
def model(tmp_path):
    return save_mlp(tmp_path)


def test_the_summary_agrees_with_the_report(demi):
    report = report_of(demi, *OPTIMIZE)
    result = demi(*OPTIMIZE)
    half = sum(entry["precision"] == "fp16" for entry in report["nodes"])
    assert f"{half} of 5 in fp16, with 100.0% of the FLOPs" in result.stdout
    assert f"{report['casts']['standalone']} added" in result.stdout
    assert "activations were assumed to fit" in result.stdout
    assert result.stderr == ""


def test_with_data_nothing_is_assumed(demi):
    result = demi(*OPTIMIZE, "--calibrate", "data.npz", "--tolerance", "0.05")
    assert "assumed" not in result.stdout
    assert "tolerance of 5%" in result.stdout
    assert "on 'y'" in result.stdout
    assert "ignoring the extra array 'labels'" in result.stderr


def test_nothing_to_convert(demi, tmp_path):
    ports = {"x": ("int64", [2])}, {"y": ("int64", [2])}
    save_graph(tmp_path / "model.onnx", [node("Neg", "x")], *ports)
    assert "nothing to convert" in demi(*OPTIMIZE).stdout
    assert (tmp_path / "out.onnx").exists()


FORMS = {
    "float64": X.astype(np.float64),
    "float16": X.astype(np.float16),
    "int8": X.astype(np.int8),
    "big-endian": X.astype(">f4"),
    "Fortran": np.asfortranarray(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_any_form_gives_the_same_report(demi, tmp_path, form):
    np.savez_compressed(tmp_path / "other.npz", x=FORMS[form])
    clean = report_of(demi, *OPTIMIZE, "--calibrate", "data.npz")
    assert report_of(demi, *OPTIMIZE, "--calibrate", "other.npz") == clean


BAD_DATA = {
    "missing": ({"z": X}, "'x'", "'z'"),
    "too large": ({"x": X.astype(np.float64) * 1e300}, "'x'", "does not fit"),
    "wrong size": ({"x": X[:, :5]}, "'x'"),
    "pickled": ({"x": np.array([{}], object)}, "'x'", "pickle"),
}


@pytest.mark.parametrize("fault", BAD_DATA)
def test_bad_data_is_refused(demi, tmp_path, fault):
    arrays, *says = BAD_DATA[fault]
    np.savez(tmp_path / "bad.npz", **arrays)
    demi.fails(*OPTIMIZE, "--calibrate", "bad.npz", "--report", "out.html", says=["bad.npz", *says])
    assert not list(tmp_path.glob("out.*"))


@pytest.mark.parametrize(
    "flags",
    [
        "--precision fp32",
        "--tolerance 0.1",
        "--calibrate data.npz --tolerance -1",
        "--calibrate data.npz --tolerance nan",
        "--calibrate data.npz --tolerance 1%",
    ],
)
def test_wrong_usage(demi, flags):
    demi.fails(*OPTIMIZE, *flags.split(), status=2, says=flags.split()[-2])


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("-o model.onnx", "same file"),
        ("--calibrate data.npz -o data.npz", "same file"),
        ("--report out.onnx", "same path"),
        ("--report absent/report.html", "absent"),
    ],
)
def test_outputs_are_checked_first(demi, tmp_path, flags, says):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    demi.fails(*OPTIMIZE, *flags.split(), says=says)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
