"""The flags that steer the optimizations: `--disable`, and the sizes of `--memory-limit`."""

import json

import linear
import networks
import pytest
from networks import assert_follows


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    task = networks.bert().export(tmp_path_factory.mktemp("bert"))
    return task, task.train_in_pytorch()


def test_without_each_there_are_more_kernels_and_the_same_training(demi, bert):
    task, expected = bert
    usual = task.train(demi, precision="bf16").report
    runs = {
        names: task.train(demi, precision="bf16", disable=names)
        for names in ("cast-elimination,recomputation", "cast-fusion", "kernel-fusion")
    }
    for run in runs.values():
        assert_follows(run, expected, "bf16")
    uneliminated, apart, unfused = (run.report for run in runs.values())
    assert uneliminated["casts"]["eliminated"] == 0 < usual["casts"]["eliminated"]
    assert apart["casts"]["standalone"] > usual["casts"]["standalone"] + 10
    assert unfused["kernels"]["generated"] > usual["kernels"]["generated"] + 10


@pytest.fixture
def compile_linear(tmp_path):
    linear.save_model(tmp_path / "model.onnx")
    return ["compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4"]


@pytest.mark.parametrize(
    ("text", "size"),
    [("99999", 99999), ("64k", 64 << 10), ("1.5 GiB", 3 << 29), ("2MB", 2_000_000)],
)
def test_a_size_has_units(demi, compile_linear, text, size):
    demi(*compile_linear, "--memory-limit", text)
    setting = json.dumps({"memory_limit": size}, separators=(",", ":")).strip("{}")
    assert f"{setting},".encode() in (demi.folder / "p.demi").read_bytes()


@pytest.mark.parametrize(
    "flag",
    [
        *(f"--memory-limit={text}" for text in ("0", "-1G", "G", "1X", "1GiBs", "nan", "1e30")),
        "--disable=cast-fusion,everything",
        "--disable=cast-fusion,",
    ],
)
def test_a_bad_value_is_wrong_usage(demi, compile_linear, flag):
    demi.fails(*compile_linear, flag, status=2, says=flag.partition("=")[0])


@pytest.mark.parametrize(("flags", "version"), [([], 3), (["--target", "cuda:sm_80"], 2)])
def test_only_a_cpus_attention_needs_format_3(demi, bert, flags, version):
    demi("compile", bert[0].path, "-o", "p.demi", "--dim", "batch=4", *flags)
    assert (demi.folder / "p.demi").read_bytes()[8] == version
