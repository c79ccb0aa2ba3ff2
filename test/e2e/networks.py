"""Small networks of awkward sizes, their ONNX exports, and PyTorch's account of their training."""

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional

# How far a loss may be from PyTorch's in FP32, as a share of the first loss.
BOUNDS = {"fp32": 3e-4, "fp16": 3e-3, "bf16": 1.5e-2}

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
}


def cross_entropy(logits, labels):
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


LOSSES = {
    "cross-entropy": cross_entropy,
    "mse": functional.mse_loss,
    "bce": functional.binary_cross_entropy_with_logits,
    "output:output": lambda output, labels: output,
}


@dataclass
class Run:
    """What a training run left behind."""

    log: list
    weights: dict
    report: dict = field(default_factory=dict)
    stderr: str = ""

    def column(self, key):
        return np.array([row[key] for row in self.log], dtype=float)

    @property
    def losses(self):
        return self.column("loss")

    @property
    def skipped(self):
        return [row["step"] for row in self.log if row["skipped"]]


def assert_follows(run, expected, precision):
    __tracebackhide__ = True
    bound = BOUNDS[precision] * expected.losses[0]
    np.testing.assert_allclose(run.losses, expected.losses, rtol=0, atol=bound, equal_nan=False)
    np.testing.assert_equal(run.skipped, [], "steps were skipped")


@dataclass
class Task:
    """A module, its data, and the settings under which both sides train it."""

    module: nn.Module
    inputs: dict
    labels: torch.Tensor | None
    settings: dict
    path: Path | None = None

    def export(self, folder, exporter="legacy", **options):
        """Uses the two recipes that keep every parameter under its name, with any changes."""
        self.path = folder / f"{exporter}.onnx"
        if exporter == "legacy":
            recipe = {
                "dynamo": False,
                "training": torch.onnx.TrainingMode.PRESERVE,
                "do_constant_folding": False,
                "dynamic_axes": {name: {0: "batch"} for name in self.inputs},
            }
        else:
            recipe = {
                "dynamo": True,
                "optimize": False,
                "verbose": False,
                "dynamic_shapes": [{0: "batch"} for _ in self.inputs],
            }
        # Tracing updates the running statistics, so the file and a copy of the module would differ.
        torch.onnx.export(
            self.module,
            tuple(tensor[:3] for tensor in self.inputs.values()),
            self.path,
            input_names=list(self.inputs),
            output_names=["output"],
            **recipe | options,
        )
        return self

    def save_data(self, path):
        arrays = self.inputs | ({} if self.labels is None else {"labels": self.labels})
        np.savez(path, **{name: tensor.numpy() for name, tensor in arrays.items()})
        return path

    def flags(self, **overrides):
        words = []
        for key, value in (self.settings | overrides).items():
            words += ["--" + key.replace("_", "-")] + ([] if value is True else [value])
        return words

    def train(self, demi, env=None, **overrides):
        """Runs `demi train`. Keywords are flags that replace the task's settings."""
        flags = self.flags(**overrides)
        log, report, weights = (
            demi.folder / name for name in ("log.jsonl", "report.json", "trained.safetensors")
        )
        log.unlink(missing_ok=True)
        data = self.save_data(demi.folder / "data.npz")
        outputs = ("--log", log, "--report", report, "-o", weights)
        result = demi("train", self.path, "--data", data, "--no-shuffle", *outputs, *flags, env=env)
        return Run(
            [json.loads(line) for line in log.read_text().splitlines()],
            load_file(weights),
            json.loads(report.read_text()),
            result.stderr,
        )

    def run(self, demi, *flags):
        """The output of `demi run`."""
        data, out = self.save_data(demi.folder / "data.npz"), demi.folder / "out.npz"
        demi("run", self.path, "--data", data, "-o", out, *flags)
        return np.load(out)["output"]

    def train_in_pytorch(self, **overrides):
        """The same run in FP32."""
        settings = self.settings | overrides
        module = copy.deepcopy(self.module)
        rates = {k: settings[k] for k in ("lr", "momentum", "weight_decay") if k in settings}
        optimizer = OPTIMIZERS[settings["optimizer"]](module.parameters(), **rates)
        batches = torch.arange(len(next(iter(self.inputs.values())))).split(settings["batch_size"])
        log = []
        for step in range(settings["steps"]):
            rows = batches[step % len(batches)]
            output = module(*(tensor[rows] for tensor in self.inputs.values()))
            labels = None if self.labels is None else self.labels[rows]
            if settings.get("shift_labels"):
                output, labels = output[:, :-1], labels[:, 1:]
            loss = LOSSES[settings["loss"]](output, labels)
            optimizer.zero_grad()
            loss.backward()
            gradients = [p.grad for p in module.parameters() if p.grad is not None]
            norm = nn.utils.get_total_norm(gradients)
            log.append({"loss": loss.item(), "grad_norm": norm.item()})
            optimizer.step()
        return Run(log, {name: tensor.numpy() for name, tensor in module.state_dict().items()})


def settings(**overrides):
    defaults = {"loss": "cross-entropy", "optimizer": "adamw", "lr": 1e-3}
    return defaults | {"batch_size": 13, "steps": 12} | overrides


def mlp():
    """In all three networks, 46 rows make three batches of 13 and one of 7."""
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(37, 67), nn.ReLU(), nn.Linear(67, 29), nn.Tanh(), nn.Linear(29, 11)
    )
    return Task(module, {"x": torch.randn(46, 37)}, torch.randint(11, (46,)), settings(lr=3e-3))


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 10, 3, padding=1, bias=False),
            nn.BatchNorm2d(10),
            nn.ReLU(),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.branch = nn.Sequential(nn.Conv2d(10, 19, 3, stride=2, padding=1), nn.BatchNorm2d(19))
        self.shortcut = nn.Conv2d(10, 19, 1, stride=2)
        self.head = nn.Sequential(
            nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(19, 7)
        )

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.branch(x) + self.shortcut(x))


def cnn():
    torch.manual_seed(0)
    return Task(
        Cnn(),
        {"x": torch.randn(46, 3, 17, 13)},
        torch.randint(7, (46,)),
        settings(optimizer="sgd", lr=0.05, momentum=0.9),
    )


class Bert(nn.Module):
    def __init__(self, attention, dropout):
        from transformers import AutoModelForSequenceClassification, BertConfig

        super().__init__()
        config = BertConfig(
            vocab_size=211,
            hidden_size=60,
            num_hidden_layers=2,
            num_attention_heads=3,
            intermediate_size=106,
            max_position_embeddings=32,
            num_labels=5,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
            # An export keeps no trace of `padding_idx`.
            pad_token_id=None,
            # At the usual 0.02 attention is so flat that a wrong gradient would not show.
            initializer_range=0.1,
        )
        self.model = AutoModelForSequenceClassification.from_config(
            config, attn_implementation=attention
        )

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask).logits


def bert(attention="sdpa", dropout=0.0):
    torch.manual_seed(0)
    inputs = {
        "input_ids": torch.randint(211, (46, 19)),
        "attention_mask": (torch.arange(19) < torch.randint(3, 20, (46, 1))).long(),
    }
    module = Bert(attention, dropout).train()
    return Task(module, inputs, torch.randint(5, (46,)), settings(lr=3e-4))


TABLE_ROWS = (90, 3, 200, 41, 150)


class Recommender(nn.Module):
    """Five large tables, four tiny ones, a bag, and a table that a product reads too."""

    def __init__(self):
        super().__init__()
        self.large = nn.ModuleList(nn.Embedding(rows, 12) for rows in TABLE_ROWS)
        self.tiny = nn.ModuleList(nn.Embedding(3, 2) for _ in range(4))
        self.history = nn.EmbeddingBag(700, 10, mode="mean")
        self.items = nn.Embedding(600, 16)
        self.top = nn.Linear(5 * 12 + 4 * 2 + 10 + 16, 16)

    def forward(self, sparse, flags, history, item):
        parts = [table(sparse[:, i]) for i, table in enumerate(self.large)]
        parts += [table(flags[:, i]) for i, table in enumerate(self.tiny)]
        hidden = self.top(torch.cat([*parts, self.history(history), self.items(item)], 1))
        return hidden.tanh() @ self.items.weight.T


def recommender():
    torch.manual_seed(0)
    inputs = {
        "sparse": torch.stack([torch.randint(rows, (24,)) for rows in TABLE_ROWS], 1),
        "flags": torch.randint(3, (24, 4)),
        "history": torch.randint(700, (24, 3)),
        "item": torch.randint(600, (24,)),
    }
    recipe = settings(batch_size=8, steps=7, lr=1e-2, weight_decay=0.1)
    return Task(Recommender(), inputs, torch.randint(600, (24,)), recipe)
