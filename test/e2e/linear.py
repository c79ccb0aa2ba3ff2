"""A linear classifier that compiles in no time, its data, and NumPy's account of it."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

WEIGHTS = {
    "w": np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32),
    "b": np.array([0.1, 0, -0.2], np.float32),
}
SGD = ["--precision", "fp32", "--optimizer", "sgd"]


def save_graph(path, nodes, inputs, outputs, weights=None, **options):
    """`inputs` and `outputs` map a name to a NumPy type and a shape."""

    def declare(values):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )
            for name, (dtype, shape) in values.items()
        ]

    initializers = [numpy_helper.from_array(v, name) for name, v in (weights or {}).items()]
    graph = helper.make_graph(nodes, "graph", declare(inputs), declare(outputs), initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    onnx.save(model, path, **options)
    return path


def save_model(path, batch="batch", weights=WEIGHTS, **options):
    return save_graph(
        path,
        [helper.make_node("Gemm", ["x", *weights], ["logits"])],
        {"x": ("float32", [batch, 4])},
        {"logits": ("float32", [batch, 3])},
        weights,
        **options,
    )


def samples(count=27, seed=1):
    """Small integers, which every type holds exactly."""
    random = np.random.default_rng(seed)
    return {
        "x": random.integers(0, 4, (count, 4)).astype(np.float32),
        "labels": random.integers(0, 3, count),
    }


def logits(x, weights=WEIGHTS):
    return x.astype(np.float64) @ weights["w"] + weights["b"]


def probabilities(x, weights=WEIGHTS):
    exponentials = np.exp(logits(x, weights))
    return exponentials / exponentials.sum(1, keepdims=True)


def loss(x, labels, weights=WEIGHTS):
    counted = labels != -100
    return -np.log(probabilities(x, weights)[counted, labels[counted]]).mean()


def train(data, batches, lr, momentum=0.0, decay=0.0):
    """Each step's loss under SGD, and the last weights. A batch is a slice of the rows."""
    weights = dict(WEIGHTS)
    velocity = dict.fromkeys(weights, 0)
    losses = []
    for rows in batches:
        x, labels = data["x"][rows], data["labels"][rows]
        losses.append(loss(x, labels, weights))
        error = (probabilities(x, weights) - np.eye(3)[labels]) / len(x)
        for name, gradient in {"w": x.T @ error, "b": error.sum(0)}.items():
            velocity[name] = momentum * velocity[name] + gradient + decay * weights[name]
            weights[name] = weights[name] - lr * velocity[name]
    return losses, weights


def logged(command, *arguments, **options):
    """Trains, and returns the log's rows."""
    command("train", *arguments, "--log", "log.jsonl", **options)
    return [json.loads(line) for line in (command.folder / "log.jsonl").read_text().splitlines()]


def losses_of(rows):
    return [row["loss"] for row in rows]
