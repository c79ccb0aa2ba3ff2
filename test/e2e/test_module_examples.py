"""The examples run as they are, on pretrained models from the Hugging Face hub."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name):
        """In this process, which has imported Transformers already."""
        monkeypatch.setattr(sys, "argv", [name])
        variables = runpy.run_path(str(EXAMPLES / name))
        variables["trainer"].close()
        output = capsys.readouterr().out
        return variables, output, [float(loss) for loss in re.findall(r"loss (\S+)", output)]

    return run_example


def test_fine_tuning_gives_pytorch_the_same_predictions(run):
    variables, output, losses = run("fine_tune.py")
    assert losses[-1] < losses[0] / 2
    assert len({batch["input_ids"].shape for batch in variables["loader"]}) > 1
    assert re.search(r"demi: (.+) PyTorch: \1", output)
    # The precision is BF16 where the processor has it.
    assert (variables["ours"] - variables["theirs"]).abs().max() < 0.05
    assert len((EXAMPLES / "fine_tune.py").read_text().splitlines()) < 40


def test_lora_teaches_a_frozen_model(run):
    variables, _, losses = run("lora.py")
    assert losses[-1] < losses[0] / 4
    assert variables["model"](**variables["batch"]).loss < losses[0] / 4
