"""The small training runs that CUDA has to repeat as the CPU does them.

The tests put them through the stand-ins. As a program, this exports them for `tools/dev gpu-check`.
"""

import argparse
import json
from pathlib import Path

import networks
import torch
from networks import Task, settings
from safetensors.torch import save_file
from timed_models import Bert, Gpt2
from torch import nn


def fused_bert():
    """Unlike `networks.bert`, it has heads of a size that cuDNN's attention takes."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 211, "max_position_embeddings": 24, "num_labels": 5}
    sizes |= {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 72}
    sizes |= {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0}
    module = Bert(sizes | {"num_hidden_layers": 1, "initializer_range": 0.1}, for_export=True)
    inputs = {
        "input_ids": torch.randint(211, (16, 24)),
        "attention_mask": (torch.arange(24) < torch.randint(3, 25, (16, 1))).long(),
    }
    return Task(module.train(), inputs, torch.randint(5, (16,)), settings(batch_size=8, lr=3e-4))


def gpt2(vocabulary=211, width=32, length=16, layers=1):
    torch.manual_seed(0)
    sizes = {"vocab_size": vocabulary, "n_embd": width, "n_positions": length, "n_layer": layers}
    sizes |= {"n_head": 2, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    module = Gpt2(sizes | {"initializer_range": 0.1}, for_export=True)
    text = torch.randint(vocabulary, (16, length + 1))
    return Task(module.train(), {"input_ids": text[:, :-1]}, text[:, 1:], settings(batch_size=8))


def overflow():
    """The second batch's gradients overflow at the first's scale, and the third holds an inf."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(9, 33), nn.ReLU(), nn.Linear(33, 5))
    x, labels = torch.randn(52, 9), torch.randn(52, 5)
    labels[13:26] *= 1e4
    x[30, 4] = torch.inf
    return Task(module, {"x": x}, labels, settings(loss="mse", lr=0.01))


def recipe():
    task = networks.mlp()
    task.settings |= {"accumulate": 3, "schedule": "cosine", "warmup": 2, "clip_norm": 0.5}
    return task


TASKS = {
    "mlp": networks.mlp,
    "cnn": networks.cnn,
    "bert": networks.bert,
    "fused-bert": fused_bert,
    "gpt2": gpt2,
    # Its vocabulary is large enough to be padded, and too large for the stand-ins to be quick.
    "padded-gpt2": lambda: gpt2(vocabulary=4099, width=64, length=64, layers=2),
    "tables": networks.recommender,
    "overflow": overflow,
    "recipe": recipe,
}


def export(name, folder):
    """Writes NAME.onnx and NAME.safetensors. Returns the flags to compile and to train with."""
    task = TASKS[name]().export(folder)
    task.path.replace(folder / f"{name}.onnx")
    arrays = task.inputs | {"labels": task.labels}
    save_file({key: x.contiguous() for key, x in arrays.items()}, folder / f"{name}.safetensors")
    flags = {key: f"--{key.replace('_', '-')}={value}" for key, value in task.settings.items()}
    batches = {len(rows): None for rows in task.labels.split(task.settings["batch_size"])}
    step = [flags.pop("loss"), flags.pop("optimizer")]
    return {
        "compile": [*step, f"--dim=batch={','.join(map(str, batches))}"],
        "train": [*flags.values(), "--no-shuffle"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    options = parser.parse_args()
    for name in options.tasks:
        (options.folder / f"{name}.json").write_text(json.dumps(export(name, options.folder)))
