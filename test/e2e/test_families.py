"""A small model of each family trains as in PyTorch, and compiles for a GPU."""

import subprocess
from dataclasses import replace
from functools import cache

import families
import numpy as np
import pytest
from networks import BOUNDS, assert_follows
from torch import nn


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(family):
        task = families.build(family).export(tmp_path_factory.mktemp(family))
        return task, task.train_in_pytorch()

    return export


def assert_trains_alike(task, run, expected, precision):
    assert_follows(run, expected, precision)
    # Adam would hide a gradient that is off by a factor.
    np.testing.assert_allclose(
        run.column("grad_norm")[0], expected.column("grad_norm")[0], rtol=3 * BOUNDS[precision]
    )
    assert "warning" not in run.stderr
    # A tied weight has one of its names.
    parameters = dict(task.module.named_parameters(remove_duplicate=False))
    trained = [id(parameters[weight["name"]]) for weight in run.report["trained"]]
    assert sorted(trained) == sorted(map(id, task.module.parameters()))


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("family", families.FAMILIES)
def test_twelve_steps_follow_pytorch(demi, exported, family, precision):
    task, expected = exported(family)
    run = task.train(demi, precision=precision)
    assert_trains_alike(task, run, expected, precision)
    if precision != "fp32":
        assert run.report["half_flop_share"] >= 0.9


@pytest.mark.parametrize("family", families.FAMILIES)
def test_the_step_compiles_for_cuda(demi, cuda, exported, tmp_path, family):
    task, _ = exported(family)
    step = ["--target", "cuda:sm_90", "--dim", "batch=6", "--loss", task.settings["loss"]]
    demi("compile", task.path, "-o", "program.demi", "--dump", ".", *step)
    assemble = [cuda.need("ptxas"), "-O0", "-arch=sm_90", "kernels.ptx", "-o", "kernels.cubin"]
    subprocess.run(assemble, cwd=tmp_path, check=True, timeout=300)


def test_group_norm_takes_values_whose_squares_overflow_fp16(demi, exported):
    task, _ = exported("unet")
    task = replace(task, inputs={"images": 300 * task.inputs["images"]})
    assert_follows(task.train(demi, precision="fp16"), task.train_in_pytorch(), "fp16")


AS_FUNCTIONS = {"export_modules_as_functions": {nn.Linear, nn.Sequential}}


@pytest.mark.parametrize(
    ("family", "exporter", "precision", "options"),
    [
        ("roberta", "legacy", "fp16", {"opset_version": 14}),
        ("gpt2", "legacy", "bf16", {"opset_version": 17}),
        ("convnext", "legacy", "fp32", {"opset_version": 17, **AS_FUNCTIONS}),
        ("roberta", "dynamo", "fp32", {}),
        ("convnext", "dynamo", "fp32", {}),
        ("llama", "dynamo", "fp16", {"opset_version": 23}),
        ("t5", "dynamo", "fp16", {}),
        ("unet", "dynamo", "bf16", {"opset_version": 23}),
        ("experts", "dynamo", "fp32", {}),
    ],
)
def test_other_exports_follow_pytorch(demi, tmp_path, family, exporter, precision, options):
    task = families.build(family)
    expected = task.train_in_pytorch()
    run = task.export(tmp_path, exporter, **options).train(demi, precision=precision)
    assert_trains_alike(task, run, expected, precision)
