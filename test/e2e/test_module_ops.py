"""Each traced op has PyTorch's values and gradients."""

import pytest
import torch
from module_ops import FAMILIES, SHAPE
from modules import Custom, make_trainer
from torch import nn


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients(family):
    """Each case has a parameter of its name, and the loss makes its gradient show the values."""
    torch.manual_seed(0)
    cases = FAMILIES[family]

    def forward(m, x):
        results = [cases[name[:-1]](weight + x).flatten() for name, weight in m.inputs.items()]
        return sum((y + torch.arange(len(y))).sin().sum() for y in results)

    inputs = nn.ParameterDict({f"{name}_": torch.randn(SHAPE) for name in cases})
    trainer = make_trainer(Custom(forward, inputs=inputs))
    # The second batch shows what the trace has wrongly taken for a constant.
    for x in torch.randn(2, *SHAPE) / 2:
        result = trainer.verify(x, tolerance=1e-3)
        assert result.ok, result
