"""Makes ONNX Runtime's training artifacts, and trains them with it.

It runs in the environment of test/ort-training.yml. Each folder that it is given has forward.onnx,
data.npz and job.json, and gets the artifacts and reference.npz.
"""

import json
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# The package's own `__init__` imports PyTorch, for parts that are not needed here.
package = onnxruntime.training = types.ModuleType("onnxruntime.training")
package.__path__ = [str(Path(onnxruntime.__file__).with_name("training"))]
sys.modules[package.__name__] = package

from onnxruntime.training import api, artifacts, onnxblock  # noqa: E402


def generate(folder, job):
    model = onnx.load(folder / "forward.onnx")
    # This version fails to differentiate a layer norm that does not give its statistics.
    for node in model.graph.node:
        if node.op_type == "LayerNormalization":
            node.output.extend([f"{node.output[0]}.mean", f"{node.output[0]}.factor"])
        if job.get("unnamed"):
            node.name = ""
    if job.get("fixed"):
        for value in [*model.graph.input, *model.graph.output]:
            value.type.tensor_type.shape.dim[0].dim_value = job["batch_size"]
    names = [tensor.name for tensor in model.graph.initializer]
    frozen = [name for name in names if "running_" in name or name in job.get("frozen", [])]
    clip = onnxblock.optim.ClipGradNorm(job["clip"]) if "clip" in job else None
    optimizer = onnxblock.optim.SGD(clip)
    if "adamw" in job:
        optimizer = onnxblock.optim.AdamW(**job["adamw"], clip_grad=clip)
    trained = [name for name in names if name not in frozen]
    loss = artifacts.LossType[job.get("loss", "CrossEntropyLoss")]
    artifacts.generate_artifacts(
        model, trained, frozen, loss, optimizer, folder, nominal_checkpoint=True
    )


def set_mode(path, mode):
    model = onnx.load(path)
    next(a for a in model.graph.node[-1].attribute if a.name == "adam_mode").i = mode
    onnx.save(model, path)


def edit_gradient(path, value, op, operand):
    """Passes a value of the backward graph through one more node."""
    model = onnx.load(path)
    nodes = model.graph.node
    position = next(i for i, node in enumerate(nodes) if value in node.output)
    nodes[position].output[list(nodes[position].output).index(value)] = "unedited"
    nodes.insert(position + 1, helper.make_node(op, ["unedited", "operand"], [value]))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(operand), "operand"))
    onnx.save(model, path)


def train(folder, job):
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state)
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(job.get("lr", 1e-3))
    data = np.load(folder / "data.npz")
    arrays = [data[name] for name in module.input_names()]
    starts = range(0, len(arrays[0]), job["batch_size"])
    losses = []
    for step in range(job["steps"]):
        if step == len(starts):
            api.CheckpointState.save_checkpoint(state, folder / "after_one_epoch", True)
        start = starts[step % len(starts)]
        losses.append(module(*(x[start : start + job["batch_size"]] for x in arrays)))
        optimizer.step()
        module.lazy_reset_grad()
    weights = {name: parameter.data for name, parameter in state.parameters}
    np.savez(folder / "reference.npz", losses=losses, **weights)


for folder in map(Path, sys.argv[1:]):
    job = json.loads((folder / "job.json").read_text())
    generate(folder, job)
    if "mode" in job:
        set_mode(folder / "optimizer_model.onnx", job["mode"])
    if "edit" in job:
        edit_gradient(folder / "training_model.onnx", *job["edit"])
    train(folder, job)
