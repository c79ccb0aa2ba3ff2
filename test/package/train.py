"""Trains model.onnx from Python, and prints the losses and the files that the process has loaded.

The arguments name libraries, demi among them. Each is imported and used in turn, and then all are
used again.
"""

import json
import sys
from pathlib import Path

import numpy as np

data = dict(np.load("data.npz"))
results = {}


def use_demi():
    import demi

    trainer = demi.Trainer("model.onnx", loss="mse", optimizer="sgd", lr=0.5, precision="fp32")
    results["losses"] = [trainer.step(**data).loss for _ in range(5)]
    # C++ formats this message, and throws it.
    try:
        trainer.step(x=data["x"], labels=data["labels"][:, :3])
    except demi.Error as error:
        results["error"] = str(error)


def use_torch():
    import torch

    x = torch.from_numpy(data["x"])
    np.testing.assert_allclose(x @ x, data["x"] @ data["x"], atol=1e-3)
    # This one goes to PyTorch's own oneDNN.
    sums = torch.nn.functional.conv2d(torch.ones(16, 16, 32, 32), torch.ones(16, 16, 3, 3))
    assert (sums == 144).all()


def use_onnxruntime():
    import onnxruntime

    (y,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": data["x"]})
    results["first loss"] = float(np.mean((y - data["labels"]) ** 2))


for name in sys.argv[1:] * 2:
    globals()[f"use_{name}"]()

rows = map(str.split, Path("/proc/self/maps").read_text().splitlines())
results["files"] = sorted({row[5] for row in rows if len(row) > 5})
print(json.dumps(results))
