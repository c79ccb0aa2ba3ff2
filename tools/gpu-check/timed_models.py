"""The models whose steps are timed, with their data and their optimizers.

Each comes in its full size, and in a tiny one for rehearsals with no GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

BATCHES = 8


@dataclass(frozen=True)
class Workload:
    # Its argument says whether the model is for export.
    make_model: Callable[[bool], nn.Module]
    # Its argument is the number of rows. The last array is the labels.
    make_data: Callable[[int], dict[str, Tensor]]
    # Sizes for the first axes of each input.
    dimensions: dict[str, int]
    optimizer: str
    rates: dict[str, float]
    # The dropouts that a step draws, on either side.
    dropouts: int


def attention_for(for_export: bool) -> str:
    """The name of an attention function, as Transformers knows it."""
    # The export of `scaled_dot_product_attention` has its dropout switched off, which would leave
    # demi with less to do.
    if for_export:
        return "eager"
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    # Under its own name Transformers builds a mask for it. That waits for the device in eager mode,
    # and keeps a compiled causal model from the fastest kernels.
    AttentionInterface.register("bare_sdpa", sdpa_attention_forward)
    return "bare_sdpa"


class Bert(nn.Module):
    def __init__(self, sizes: dict[str, int], for_export: bool) -> None:
        from transformers import AutoModelForSequenceClassification, BertConfig

        super().__init__()
        self.for_export = for_export
        make: Callable[..., nn.Module] = AutoModelForSequenceClassification.from_config
        config = BertConfig.from_dict(sizes)
        self.model = make(config, attn_implementation=attention_for(for_export))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask if self.for_export else attention_mask[:, None, None, :].bool()
        logits: Tensor = self.model(input_ids, mask).logits
        return logits


class Gpt2(nn.Module):
    def __init__(self, sizes: dict[str, int], for_export: bool) -> None:
        from transformers import AutoModelForCausalLM, GPT2Config

        super().__init__()
        self.for_export = for_export
        make: Callable[..., nn.Module] = AutoModelForCausalLM.from_config
        # The default spells the same GELU out, which costs eager mode eight kernels.
        choices = {"activation_function": "gelu_pytorch_tanh", "use_cache": False}
        config = GPT2Config.from_dict(sizes | choices)
        self.model = make(config, attn_implementation=attention_for(for_export))

    def forward(self, input_ids: Tensor) -> Tensor:
        mask = None
        # With no mask Transformers looks for packed sequences, which the exporter cannot follow.
        if self.for_export:
            length = input_ids.shape[1]
            mask = torch.full((1, 1, length, length), torch.finfo(torch.float32).min).triu(1)
        logits: Tensor = self.model(input_ids, attention_mask=mask).logits
        return logits


# The data has something to learn at once, so that the first losses depend on the updates.
def draw_tokens(rows: int, length: int, vocabulary: int) -> Tensor:
    """Zipf's law, as in text. Token 0 is left out, since PyTorch does not train BERT's padding."""
    return (vocabulary ** torch.rand(rows, length)).long().clamp(1, vocabulary - 1)


def bert(is_tiny: bool) -> Workload:
    batch, length, vocabulary, layers = (4, 16, 211, 1) if is_tiny else (64, 128, 30522, 12)
    sizes = {"vocab_size": vocabulary, "num_hidden_layers": layers}
    if is_tiny:
        sizes |= {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}

    def make_data(rows: int) -> dict[str, Tensor]:
        lengths = torch.randint(length // 2, length + 1, (rows, 1))
        return {
            "input_ids": draw_tokens(rows, length, vocabulary),
            "attention_mask": (torch.arange(length) < lengths).long(),
            "labels": (torch.rand(rows) < 0.9).long(),
        }

    dimensions = {"batch": batch, "seq": length}
    return Workload(
        partial(Bert, sizes), make_data, dimensions, "adamw", {"lr": 1e-5}, 3 * layers + 2
    )


def gpt2(is_tiny: bool) -> Workload:
    batch, length, vocabulary, layers = (2, 16, 211, 1) if is_tiny else (8, 1024, 50257, 12)
    sizes = {"vocab_size": vocabulary, "n_layer": layers}
    if is_tiny:
        sizes |= {"n_embd": 32, "n_head": 2, "n_positions": 16}
        sizes |= {"bos_token_id": 0, "eos_token_id": 0}

    def make_data(rows: int) -> dict[str, Tensor]:
        text = draw_tokens(rows, length + 1, vocabulary)
        return {"input_ids": text[:, :-1].contiguous(), "labels": text[:, 1:].contiguous()}

    dimensions = {"batch": batch, "seq": length}
    return Workload(
        partial(Gpt2, sizes), make_data, dimensions, "adamw", {"lr": 1e-4}, 3 * layers + 1
    )


def resnet50(is_tiny: bool) -> Workload:
    batch, side = (4, 16) if is_tiny else (128, 224)

    def make_model(for_export: bool) -> nn.Module:
        if is_tiny:
            stem = nn.Conv2d(3, 8, 3, stride=2, bias=False), nn.BatchNorm2d(8), nn.ReLU()
            return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))
        from torchvision import models

        model: nn.Module = models.resnet50()
        return model

    def make_data(rows: int) -> dict[str, Tensor]:
        return {"image": torch.randn(rows, 3, side, side), "labels": torch.randint(10, (rows,))}

    rates = {"lr": 1e-3, "momentum": 0.9}
    return Workload(make_model, make_data, {"batch": batch}, "sgd", rates, 0)


WORKLOADS = {"bert": bert, "gpt2": gpt2, "resnet50": resnet50}
