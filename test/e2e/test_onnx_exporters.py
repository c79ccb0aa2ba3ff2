"""What PyTorch's exporters write gives PyTorch's loss and gradients."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional

LEGACY = {
    "dynamo": False,
    "training": torch.onnx.TrainingMode.TRAINING,
    "do_constant_folding": False,
}
DYNAMO = {"dynamo": True, "optimize": False, "verbose": False}
SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


class LanguageModel(nn.Module):
    """Computes its own loss."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        mask = torch.ones(3, 7, dtype=torch.long)
        mask[1, 4:] = 0
        tokens = torch.randint(1, 50, (3, 7))
        self.inputs = {
            "tokens": tokens,
            "mask": mask,
            "targets": tokens.masked_fill(mask == 0, -100),
        }

    def forward(self, tokens, mask, targets):
        return self.model(input_ids=tokens, attention_mask=mask, labels=targets).loss


def bert(attention):
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(**SIZES, **rates, attn_implementation=attention)
    return LanguageModel(transformers.BertForMaskedLM(config))


def llama():
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=1, use_cache=False)
    return LanguageModel(transformers.LlamaForCausalLM(config))


class Vision(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(2, 8),
            nn.PReLU(8),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.ConvTranspose2d(8, 4, 3, 2, groups=2),
            nn.Hardswish(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.InstanceNorm2d(4, affine=True),
            nn.PixelShuffle(2),
        )
        self.inputs = {"x": torch.randn(3, 3, 10, 10)}

    def forward(self, x):
        return (super().forward(x) - 1).square().mean()


class Activations(nn.Module):
    """Each sees zero, where its branches meet, and values whose exponential overflows."""

    FUNCTIONS = (
        functional.leaky_relu,
        functional.elu,
        functional.selu,
        functional.celu,
        functional.softplus,
        functional.softsign,
        functional.mish,
        functional.hardsigmoid,
    )

    def __init__(self):
        super().__init__()
        self.points = nn.Parameter(
            torch.tensor([-200, -1.5, 0, 0.5, 200]).repeat(len(self.FUNCTIONS), 1)
        )
        self.inputs = {"x": torch.randn(3, 5)}

    def forward(self, x):
        return sum((f(self.points[i]) * x).sum() for i, f in enumerate(self.FUNCTIONS))


class Bags(nn.Module):
    """Exports as a `Loop` whose offsets follow from the input's shape."""

    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(9, 4, mode=mode) for mode in ("sum", "mean"))
        self.inputs = {"tokens": torch.randint(9, (3, 5))}

    def forward(self, tokens):
        return (self.bags[0](tokens) * self.bags[1](tokens)).sum()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(6, 2, batch_first=True)
        self.inputs = {"x": torch.randn(3, 5, 4)}

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[1].square().sum()


def take_step(demi, module, settings):
    """One step of SGD at rate 1. Returns its row of the log, the report and the warnings."""
    inputs = module.inputs
    torch.onnx.export(
        copy.deepcopy(module),
        tuple(inputs.values()),
        demi.folder / "model.onnx",
        input_names=list(inputs),
        output_names=["loss"],
        **settings,
    )
    np.savez(demi.folder / "data.npz", **{name: x.numpy() for name, x in inputs.items()})
    step = ("--loss", "output:loss", "--precision", "fp32", "--optimizer", "sgd", "--lr", 1)
    outputs = ("--log", "log.jsonl", "--report", "report.json", "-o", "trained.safetensors")
    result = demi("train", "model.onnx", "--data", "data.npz", "--steps", 1, *step, *outputs)
    row, report = (
        json.loads((demi.folder / name).read_text()) for name in ("log.jsonl", "report.json")
    )
    return row, report, result.stderr


@pytest.mark.parametrize(
    ("build", "settings"),
    [
        pytest.param(lambda: bert("eager"), LEGACY | {"opset_version": 13}, id="bert-spelled-out"),
        pytest.param(lambda: bert("sdpa"), DYNAMO | {"opset_version": 23}, id="bert-attention-op"),
        pytest.param(llama, LEGACY | {"opset_version": 17}, id="llama"),
        pytest.param(Vision, LEGACY | {"opset_version": 14}, id="vision-legacy"),
        pytest.param(Vision, DYNAMO | {"opset_version": 21}, id="vision-dynamo"),
        pytest.param(Activations, LEGACY, id="activations"),
        pytest.param(Bags, LEGACY, id="embedding-bags"),
        pytest.param(Recurrent, LEGACY, id="recurrent"),
    ],
)
def test_every_parameter_gets_its_gradient(demi, build, settings):
    torch.manual_seed(0)
    module = build()
    row, _, warnings = take_step(demi, module, settings)
    loss = module(*module.inputs.values())
    loss.backward()
    assert row["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert "merged" not in warnings

    # A tied weight has one of its names.
    parameters = dict(module.named_parameters(remove_duplicate=False))
    trained = load_file(demi.folder / "trained.safetensors")
    assert len(trained) == len(list(module.parameters()))
    for name, weight in trained.items():
        expected = (parameters[name] - parameters[name].grad).detach().numpy()
        np.testing.assert_allclose(weight, expected, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("dynamo", [False, True])
def test_default_export_warns_and_trains_no_table(demi, dynamo):
    torch.manual_seed(0)
    module = llama().eval()
    row, report, warnings = take_step(demi, module, {"dynamo": dynamo, "verbose": False})
    assert row["loss"] == pytest.approx(module(*module.inputs.values()).item(), rel=1e-5)
    assert "merged" in warnings
    # The gains of the three norms have become one.
    expected = sum(weight.numel() for weight in module.parameters()) - 2 * SIZES["hidden_size"]
    assert sum(weight["elements"] for weight in report["trained"]) == expected
