"""The models that the benchmark trains, with their data and their optimizers."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

BATCHES = 8


@dataclass(frozen=True)
class Workload:
    # Its argument says whether the model is for export.
    make_model: Callable[[bool], nn.Module]
    inputs: dict[str, Tensor]
    labels: Tensor
    batch_size: int
    make_optimizer: Callable[..., torch.optim.Optimizer]
    # The same optimizer, for `demi compile` and for `demi train`.
    optimizer: str
    settings: list[str]
    # The dropouts that a step draws, on either side.
    dropouts: int


class BertClassifier(nn.Module):
    def __init__(self, for_export: bool) -> None:
        from transformers import AutoModelForSequenceClassification, BertConfig

        super().__init__()
        config = BertConfig(
            num_hidden_layers=6, hidden_size=384, num_attention_heads=12, intermediate_size=1536
        )
        # The export of PyTorch's default attention has its dropout switched off, which would
        # leave demi with less to do.
        make: Callable[..., nn.Module] = AutoModelForSequenceClassification.from_config
        self.model = make(config, attn_implementation="eager" if for_export else "sdpa")

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids, attention_mask).logits
        return logits


def bert() -> Workload:
    rows, length = 8 * BATCHES, 128
    lengths = torch.randint(length // 2, length + 1, (rows, 1))
    return Workload(
        make_model=BertClassifier,
        inputs={
            "input_ids": torch.randint(1, 30522, (rows, length)),
            "attention_mask": (torch.arange(length) < lengths).long(),
        },
        labels=torch.randint(2, (rows,)),
        batch_size=8,
        make_optimizer=partial(torch.optim.AdamW, lr=1e-4, fused=True),
        optimizer="adamw",
        settings=["--lr", "1e-4"],
        dropouts=1 + 6 * 3 + 1,
    )


def make_resnet(for_export: bool) -> nn.Module:
    from torchvision.models import resnet18

    model: nn.Module = resnet18()
    if not for_export:
        for weight in model.parameters():
            weight.data = as_channels_last(weight.data)
    return model


def resnet() -> Workload:
    rows = 16 * BATCHES
    return Workload(
        make_model=make_resnet,
        inputs={"image": torch.randn(rows, 3, 112, 112)},
        labels=torch.randint(1000, (rows,)),
        batch_size=16,
        make_optimizer=partial(torch.optim.SGD, lr=0.01, momentum=0.9, fused=True),
        optimizer="sgd",
        settings=["--lr", "0.01", "--momentum", "0.9"],
        dropouts=0,
    )


WORKLOADS = {"bert": bert, "resnet": resnet}


def load(name: str) -> Workload:
    """Every process that calls this gets the same data, and then the same weights."""
    torch.manual_seed(0)
    return WORKLOADS[name]()


def as_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def export(workload: Workload, model_path: Path, data_path: Path) -> None:
    # The exporter warns once for each batch norm, of a counter that nothing reads.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            workload.make_model(True).train(),
            tuple(tensor[: workload.batch_size] for tensor in workload.inputs.values()),
            model_path,
            input_names=list(workload.inputs),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch"} for name in workload.inputs},
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    nodes = onnx.load(model_path).graph.node
    # The third input is `training_mode`.
    dropouts = sum(node.op_type == "Dropout" and len(node.input) == 3 for node in nodes)
    if dropouts != workload.dropouts:
        raise RuntimeError(f"the export draws {dropouts} dropouts, and PyTorch {workload.dropouts}")
    arrays = workload.inputs | {"labels": workload.labels}
    np.savez(data_path, allow_pickle=False, **{k: v.numpy() for k, v in arrays.items()})
