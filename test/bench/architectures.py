"""The networks that the benchmark trains, written as their users write them.

`for_export` chooses between two spellings of one function: the one that ONNX can hold, and the one
that PyTorch runs fastest. Both draw the same weights from the same seed.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


def attention_for(for_export: bool) -> str:
    # The export of PyTorch's default attention has its dropout switched off, which would leave
    # demi with less to do.
    return "eager" if for_export else "sdpa"


def as_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class BertClassifier(nn.Module):
    def __init__(self, config: dict[str, Any], for_export: bool) -> None:
        from transformers import AutoModelForSequenceClassification, BertConfig

        super().__init__()
        make: Callable[..., nn.Module] = AutoModelForSequenceClassification.from_config
        self.model = make(BertConfig(**config), attn_implementation=attention_for(for_export))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids, attention_mask).logits
        return logits


class LanguageModel(nn.Module):
    def __init__(self, kind: str, config: dict[str, Any], for_export: bool) -> None:
        from transformers import AutoConfig, AutoModelForCausalLM

        super().__init__()
        self.for_export = for_export
        config = config | {"use_cache": False, "bos_token_id": 0, "eos_token_id": 0}
        if kind == "gpt2" and not for_export:
            # The default spells the same GELU out, which costs eager mode eight kernels.
            config["activation_function"] = "gelu_pytorch_tanh"
        make: Callable[..., nn.Module] = AutoModelForCausalLM.from_config
        attention = attention_for(for_export)
        self.model = make(AutoConfig.for_model(kind, **config), attn_implementation=attention)

    def forward(self, input_ids: Tensor) -> Tensor:
        mask = None
        # With no mask Transformers looks for packed sequences, which the exporter cannot follow.
        if self.for_export:
            length = input_ids.shape[1]
            mask = torch.full((1, 1, length, length), torch.finfo(torch.float32).min).triu(1)
        logits: Tensor = self.model(input_ids, attention_mask=mask).logits
        return logits


def make_resnet(blocks: int, for_export: bool) -> nn.Module:
    """Each of the four stages has `blocks` residual blocks, so 2 makes ResNet-18."""
    from torchvision.models.resnet import BasicBlock, ResNet

    model: nn.Module = ResNet(BasicBlock, [blocks] * 4)
    if not for_export:
        for weight in model.parameters():
            weight.data = as_channels_last(weight.data)
    return model


def perceptron(*widths: int) -> nn.Sequential:
    pairs = ((nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Dlrm(nn.Module):
    DENSE_FEATURES = 13

    def __init__(self, tables: int, rows: int, width: int, hidden: list[int]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(tables))
        for weight in self.tables.parameters():
            nn.init.uniform_(weight, -(rows**-0.5), rows**-0.5)
        self.bottom = perceptron(self.DENSE_FEATURES, *hidden, width)
        first, second = torch.tril_indices(tables + 1, tables + 1, -1)
        self.pairs: Tensor
        self.register_buffer("pairs", first * (tables + 1) + second, persistent=False)
        self.top = perceptron(width + len(self.pairs), *hidden)
        self.head = nn.Linear(hidden[-1], 1)

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense)
        looked_up = [table(sparse[:, i]) for i, table in enumerate(self.tables)]
        features = torch.stack([x, *looked_up], 1)
        dots = torch.bmm(features, features.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        logits: Tensor = self.head(self.top(torch.cat([x, dots], 1)))
        return logits
