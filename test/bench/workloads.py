"""The models that the benchmark trains, with their sizes, their data and their optimizers."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from architectures import BertClassifier, Dlrm, LanguageModel, make_resnet
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

BATCHES = 8
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}


@dataclass(frozen=True)
class Workload:
    # Its argument says whether the model is for export.
    make_model: Callable[[bool], nn.Module]
    inputs: dict[str, Tensor]
    labels: Tensor
    batch_size: int
    # The dropouts that a step draws, on either side.
    dropouts: int = 0
    # As demi names them.
    loss: str = "cross-entropy"
    optimizer: str = "adamw"
    rates: tuple[tuple[str, float], ...] = (("lr", 1e-4),)

    @property
    def first_batch(self) -> dict[str, Tensor]:
        return {name: rows[: self.batch_size] for name, rows in self.inputs.items()}

    def compile_flags(self, training: bool = True) -> list[str]:
        step = [f"--loss={self.loss}", f"--optimizer={self.optimizer}"]
        return [*(step if training else ["--loss=none"]), f"--dim=batch={self.batch_size}"]

    @property
    def settings(self) -> list[str]:
        """The flags of `demi train`, each followed by its value."""
        return [word for name, rate in self.rates for word in (f"--{name}", str(rate))]

    def make_optimizer(self, weights: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return OPTIMIZERS[self.optimizer](weights, fused=True, **dict(self.rates))

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.loss == "bce":
            return binary_cross_entropy_with_logits(logits, labels)
        return cross_entropy(logits.flatten(0, -2), labels.flatten())


def bert(
    layers: int = 6,
    width: int = 384,
    heads: int = 12,
    vocabulary: int = 30522,
    batch: int = 8,
    length: int = 128,
) -> Workload:
    config = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": 4 * width,
        "vocab_size": vocabulary,
    }
    rows = batch * BATCHES
    lengths = torch.randint(length // 2, length + 1, (rows, 1))
    inputs = {
        "input_ids": torch.randint(1, vocabulary, (rows, length)),
        "attention_mask": (torch.arange(length) < lengths).long(),
    }
    labels = torch.randint(2, (rows,))
    return Workload(partial(BertClassifier, config), inputs, labels, batch, 3 * layers + 2)


def predict_tokens(
    kind: str, config: dict[str, int], batch: int, length: int, dropouts: int
) -> Workload:
    text = torch.randint(config["vocab_size"], (batch * BATCHES, length + 1))
    inputs, labels = {"input_ids": text[:, :-1].contiguous()}, text[:, 1:].contiguous()
    config = config | {"max_position_embeddings": length}
    return Workload(partial(LanguageModel, kind, config), inputs, labels, batch, dropouts)


def gpt2(
    layers: int = 4,
    width: int = 256,
    heads: int = 4,
    vocabulary: int = 8192,
    batch: int = 8,
    length: int = 128,
) -> Workload:
    config = {"n_layer": layers, "n_embd": width, "n_head": heads, "vocab_size": vocabulary}
    return predict_tokens("gpt2", config, batch, length, dropouts=3 * layers + 1)


def llama(
    layers: int = 4,
    width: int = 256,
    heads: int = 4,
    vocabulary: int = 8192,
    batch: int = 8,
    length: int = 128,
) -> Workload:
    config = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 2,
        "intermediate_size": 11 * width // 4,
        "vocab_size": vocabulary,
    }
    return predict_tokens("llama", config, batch, length, dropouts=0)


def resnet(layers: int = 2, batch: int = 16, side: int = 112) -> Workload:
    """`layers` counts the residual blocks of each stage."""
    rows = batch * BATCHES
    return Workload(
        partial(make_resnet, layers),
        {"image": torch.randn(rows, 3, side, side)},
        torch.randint(1000, (rows,)),
        batch,
        optimizer="sgd",
        rates=(("lr", 0.01), ("momentum", 0.9)),
    )


def dlrm(
    tables: int = 26, rows: int = 20000, width: int = 32, hidden: int = 512, batch: int = 2048
) -> Workload:
    samples = batch * BATCHES
    inputs = {
        "dense": torch.randn(samples, Dlrm.DENSE_FEATURES),
        "sparse": torch.randint(rows, (samples, tables)),
    }
    return Workload(
        lambda _: Dlrm(tables, rows, width, [hidden, hidden // 2]),
        inputs,
        torch.randint(2, (samples, 1)).float(),
        batch,
        loss="bce",
    )


WORKLOADS: dict[str, Callable[..., Workload]] = {
    "bert": bert,
    "gpt2": gpt2,
    "resnet": resnet,
    "dlrm": dlrm,
    "llama": llama,
}


def list_sizes(name: str) -> dict[str, int]:
    return {key: x.default for key, x in inspect.signature(WORKLOADS[name]).parameters.items()}


def load(name: str, **sizes: int) -> Workload:
    """Every process that calls this gets the same data, and then the same weights."""
    torch.manual_seed(0)
    return WORKLOADS[name](**sizes)


def count_work(workload: Workload) -> tuple[int, int]:
    """The FLOPs of a step's products as PyTorch counts them, and the bytes of its update."""
    # A process that only trains is spared the memory of the imports from here on.
    from torch.utils.flop_counter import FlopCounterMode

    model = workload.make_model(True)
    with FlopCounterMode(display=False) as counter:
        torch.autograd.backward(model(*workload.first_batch.values()).sum())
    moments = 1 if workload.optimizer == "sgd" else 2
    # It reads the gradient, and reads and writes the weight and each moment.
    passes = 1 + 2 * (1 + moments)
    return counter.get_total_flops(), passes * sum(weight.nbytes for weight in model.parameters())


def count_dropouts(model_path: Path) -> int:
    """Those that are switched on and drop something."""
    import onnx

    nodes = onnx.load(model_path).graph.node
    constants = {
        node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"
    }
    # The inputs after the first are `ratio` and `training_mode`.
    return sum(
        all(onnx.numpy_helper.to_array(constants[name]) for name in node.input[1:])
        for node in nodes
        if node.op_type == "Dropout" and len(node.input) == 3
    )


def export(workload: Workload, model_path: Path, data_path: Path, training: bool = True) -> None:
    """For inference, batch norm is folded and the data is one batch with no labels."""
    modes = torch.onnx.TrainingMode
    # The exporter warns once for each batch norm, of a counter that nothing reads.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            workload.make_model(True).train(training),
            tuple(workload.first_batch.values()),
            model_path,
            input_names=list(workload.inputs),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch"} for name in workload.inputs},
            dynamo=False,
            training=modes.TRAINING if training else modes.EVAL,
            do_constant_folding=not training,
        )
    dropouts = count_dropouts(model_path)
    if training and dropouts != workload.dropouts:
        raise RuntimeError(f"the export draws {dropouts} dropouts, and PyTorch {workload.dropouts}")
    arrays = workload.inputs | {"labels": workload.labels} if training else workload.first_batch
    np.savez(data_path, allow_pickle=False, **{k: v.numpy() for k, v in arrays.items()})
