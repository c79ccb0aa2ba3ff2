"""The ops that are spelled with many others have PyTorch's gradients."""

import numpy as np
import torch
from onnx import helper
from onnx_graphs import constant, make_model, node, prepare
from safetensors.numpy import load_file
from torch.nn import functional

PLACES = torch.tensor([[4, 0], [2, 3], [1, 4]])
ROWS = torch.randperm(50, generator=torch.Generator().manual_seed(0))[:40]


def lstm(x, weight, recurrence):
    def reorder(gates):
        """From ONNX's input, output, forget and cell gates."""
        return gates[0].unflatten(0, (4, -1))[[0, 2, 3, 1]].flatten(0, 1)

    state = [x.new_zeros(1, 2, 3)] * 2
    weights = [reorder(weight), reorder(recurrence)]
    return torch.lstm(x, state, weights, False, 1, 0, False, False, False)[0].unsqueeze(1)


# Each op's inputs, its attributes and PyTorch's function of its weights. An input is a weight if
# it is a shape, omitted if None, and otherwise a constant.
CASES = {
    "Asin": ([(9,)], {}, torch.asin),
    "Acos": ([(9,)], {}, torch.acos),
    "Atanh": ([(9,)], {}, torch.atanh),
    "Atan": ([(9,)], {}, torch.atan),
    "Asinh": ([(9,)], {}, torch.asinh),
    "Acosh": ([(9,)], {}, torch.acosh),
    "TopK.few": ([(3, 12), [2]], {}, lambda x: x.topk(2).values),
    "TopK.many": ([(12, 3), [10]], {"axis": 0}, lambda x: x.topk(10, 0).values),
    "CumProd": ([(2, 5), 1], {}, lambda x: x.cumprod(1)),
    "Einsum": ([(3, 2, 3)], {"equation": "iji->ji"}, lambda x: torch.einsum("iji->ji", x)),
    "ScatterElements": (
        [(3, 5), PLACES, (3, 2)],
        {"axis": 1},
        lambda x, u: x.scatter(1, PLACES, u),
    ),
    "ScatterElements.max": (
        [(3, 5), PLACES // 2, (3, 2)],
        {"axis": 1, "reduction": "max"},
        lambda x, u: x.scatter_reduce(1, PLACES // 2, u, "amax"),
    ),
    "ScatterElements.ties": (
        [(3, 5), PLACES // 2, (3, 2)],
        {"axis": 1, "reduction": "min"},
        lambda x, u: x.scatter_reduce(1, PLACES // 2, u, "amin"),
    ),
    "ScatterND": ([(50, 2), ROWS[:, None], (40, 2)], {}, lambda x, u: x.index_copy(0, ROWS, u)),
    "LRN": (
        [(2, 5, 2, 2)],
        {"size": 3, "alpha": 2.0},
        lambda x: functional.local_response_norm(x, 3, alpha=2),
    ),
    "LpPool": (
        [(1, 2, 4, 4)],
        {"kernel_shape": [2, 2]},
        lambda x: functional.lp_pool2d(x, 2, 2, 1),
    ),
    "Col2Im": (
        [(2, 8, 20), [3, 4], [2, 2]],
        {"pads": [1] * 4},
        lambda x: functional.fold(x, (3, 4), 2, padding=1),
    ),
    "Resize.cubic": (
        [(1, 2, 4, 5), None, None, [1, 2, 7, 3]],
        {"mode": "cubic"},
        lambda x: functional.interpolate(x, (7, 3), mode="bicubic"),
    ),
    "Resize.antialias": (
        [(1, 2, 12, 9), None, None, [1, 2, 3, 5]],
        {"mode": "linear", "antialias": 1, "exclude_outside": 1},
        lambda x: functional.interpolate(x, (3, 5), mode="bilinear", antialias=True),
    ),
    "GridSample": (
        [(2, 2, 4, 5), (2, 3, 3, 2)],
        {"mode": "cubic", "padding_mode": "reflection"},
        lambda x, grid: functional.grid_sample(x, grid, "bicubic", "reflection", False),
    ),
    "GridSample.border": (
        [(2, 2, 4, 5), (2, 3, 3, 2)],
        {"padding_mode": "border", "align_corners": 1},
        lambda x, grid: functional.grid_sample(x, grid, "bilinear", "border", True),
    ),
    "AffineGrid": (
        [(2, 2, 3), [2, 1, 3, 4]],
        {},
        lambda theta: functional.affine_grid(theta, [2, 1, 3, 4], False),
    ),
    "LSTM": ([(3, 2, 4), (1, 12, 4), (1, 12, 3)], {"hidden_size": 3}, lstm),
}

RANGES = {"Atan": (-4, 4), "Asinh": (-2, 2), "Acosh": (1.01, 4), "GridSample": (-2, 2)}
RANGES["ScatterElements.ties"] = (1, 1)


def test_gradients_are_pytorchs(demi):
    random = np.random.default_rng(0)
    nodes, weights, inputs = [], {}, {}
    for case, (arguments, attributes, function) in CASES.items():
        op, names = case.partition(".")[0], []
        for i, argument in enumerate(arguments):
            names.append("" if argument is None else f"{case}:{i}")
            if isinstance(argument, tuple):
                values = random.uniform(*RANGES.get(case, RANGES.get(op, (-0.95, 0.95))), argument)
                weights[names[-1]] = torch.tensor(np.float32(values)).double().requires_grad_()
            elif argument is not None:
                nodes.append(constant(names[-1], argument))
        y = function(*(weights[name] for name in names if name in weights))
        inputs[f"{case}:by"] = random.standard_normal((1, *y.shape), np.float32)
        y.backward(torch.tensor(inputs[f"{case}:by"][0]))
        outputs = [f"{case}:y", f"{case}:indices"] if op == "TopK" else [f"{case}:y"]
        nodes.append(helper.make_node(op, names, outputs, **attributes))
        nodes.append(node("Mul", f"{case}:y,{case}:by", f"{case}:terms"))
        nodes.append(node("ReduceSum", f"{case}:terms", case, keepdims=0))
    nodes.append(node("Sum", ",".join(CASES)))
    before = {name: weight.detach().float().numpy() for name, weight in weights.items()}

    _, *files, _ = prepare(demi, make_model(nodes, inputs, before, opset=26), inputs)
    step = ("--loss", "output:y", "--optimizer", "sgd", "--lr", 1, "--steps", 1)
    demi("train", *files, "after.safetensors", *step)
    after = load_file(demi.folder / "after.safetensors")
    for name, weight in weights.items():
        np.testing.assert_allclose(
            before[name] - after[name], weight.grad, rtol=1e-4, atol=2e-5, err_msg=name
        )
