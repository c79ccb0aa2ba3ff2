"""`--for-inference` writes a model that is ready to deploy."""

import linear
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from networks import Task
from onnx import helper
from onnx_graphs import constant, node
from safetensors.numpy import load_file
from torch import nn

FLAGS = ["--data", "data.npz", "--precision", "fp32"]


def all_nodes(model):
    def walk(nodes):
        for each in nodes:
            yield each
            for attribute in each.attribute:
                yield from walk(attribute.g.node)

    return [each for body in [model.graph, *model.functions] for each in walk(body.node)]


def deploy(demi, source, *flags):
    """Trains, checks the form of the result, and returns it."""
    path = demi.folder / "deployed.onnx"
    demi("train", source, *FLAGS, *flags, "-o", path, "--for-inference")
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    assert not model.training_info
    for each in all_nodes(model):
        assert each.op_type != "Dropout"
        if each.op_type == "BatchNormalization":
            assert len(each.output) == 1 and "training_mode" not in str(each.attribute)
    return model


def infer(model, **inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def test_it_is_pytorchs_eval(demi, tmp_path):
    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.Dropout(0.3), nn.Flatten()]
    module = nn.Sequential(*stem, nn.Linear(80, 7), nn.BatchNorm1d(7), nn.Dropout(0.2))
    x = 2 + torch.randn(24, 3, 6, 6)
    task = Task(module, {"x": x}, torch.randint(7, (24,)), {}).export(tmp_path)
    task.save_data(tmp_path / "data.npz")
    loop = ["--batch-size", 8, "--steps", 5, "--lr", 0.02]
    model = deploy(demi, task.path, *loop)
    assert "Constant" not in {each.op_type for each in all_nodes(model)}

    demi("train", task.path, *FLAGS, *loop, "-o", "trained.safetensors")
    weights = load_file(tmp_path / "trained.safetensors")
    names = {name for name in module.state_dict() if "num_batches" not in name}
    assert weights.keys() == names == {tensor.name for tensor in model.graph.initializer}
    assert not np.allclose(weights["1.running_mean"], module[1].running_mean, atol=0.05)
    module.load_state_dict({name: torch.tensor(w) for name, w in weights.items()}, strict=False)
    expected = module.eval()(x).detach()
    np.testing.assert_allclose(infer(model, x=x.numpy())[0], expected, atol=1e-5)

    demi("compile", "deployed.onnx", "-o", "p.demi", "--dim=batch=24", "--loss=none", *FLAGS[2:])
    trained = [task.path, "--eval", "--weights", "trained.safetensors"]
    for source in [trained, ["p.demi"]]:
        demi("run", *source, *FLAGS, "-o", "y.npz")
        np.testing.assert_allclose(np.load(tmp_path / "y.npz")["output"], expected, atol=1e-5)


DATA = linear.samples(8)
ROW = ("float32", ["n", 3])
DROPOUT = {"ratio": np.array(0.5, np.float32), "on": np.array(True)}


def make(folder, nodes, outputs, weights=None, inputs=None, opset=20, functions=()):
    """The nodes follow a layer whose result is `h`."""
    nodes = [node("Gemm", "x,w,b", "h"), *nodes]
    inputs = {"x": ("float32", ["n", 4])} | (inputs or {})
    weights = linear.WEIGHTS | (weights or {})
    path = linear.save_graph(folder / "model.onnx", nodes, inputs, outputs, weights)
    model = onnx.load(path)
    model.ir_version, model.opset_import[0].version = 10, opset
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.extend(functions)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    np.savez(folder / "data.npz", **DATA, flag=True)
    return path


def test_functions_and_subgraphs_lose_their_dropout(demi, tmp_path):
    body = [
        constant("ratio", np.float32(0.5)),
        constant("on", True),
        node("Dropout", "in,ratio,on", "once"),
        node("Dropout", "once,ratio,on", "out"),
    ]
    function = helper.make_function(
        "local", "Drop", ["in"], ["out"], body, [helper.make_opsetid("", 20)]
    )

    broken = [node("Dropout", "", "a"), node("Dropout", "b", "b")]
    unused = helper.make_function("local", "Unused", [], ["b"], broken, function.opset_import)

    def branch(name, *nodes):
        result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ROW[1])
        return helper.make_graph(nodes, name, [], [result])

    branches = {
        "then_branch": branch(
            "a",
            node("Dropout", "d,ratio,on", "e"),
            node("Neg", "e", "g"),
            node("Identity", "g", "a"),
        ),
        "else_branch": branch("c", node("Dropout", "d,ratio,on", "c")),
    }
    nodes = [
        node("Drop", "h", "f", domain="local"),
        node("Dropout", "f,ratio,on", "d"),
        constant("yes", True),
        node("If", "yes", "chosen", **branches),
        # The branch has a value of this name too.
        node("Dropout", "chosen,ratio,on", "g"),
        node("Identity", "g"),
    ]
    path = make(tmp_path, nodes, {"y": ROW}, DROPOUT, functions=[unused, function])
    model = deploy(demi, path, "--lr", 0)
    assert [each.op_type for each in model.functions[0].node] == ["Identity"]
    assert [tensor.name for tensor in model.graph.initializer] == ["w", "b"]
    assert "d" not in {value.name for value in model.graph.value_info}
    np.testing.assert_allclose(infer(model, x=DATA["x"])[0], -linear.logits(DATA["x"]), atol=1e-5)


def test_a_mask_keeps_everything_and_a_mode_is_no_input(demi, tmp_path):
    nodes = [node("Not", "flag", "off"), node("Dropout", "h,ratio,off", "y,mask")]
    outputs = {"y": ROW, "mask": ("bool", ROW[1])}
    path = make(tmp_path, nodes, outputs, {"ratio": DROPOUT["ratio"]}, {"flag": ("bool", [])})
    y, mask = infer(deploy(demi, path, "--lr", 0), x=DATA["x"])
    np.testing.assert_allclose(y, linear.logits(DATA["x"]), atol=1e-5)
    np.testing.assert_array_equal(mask, np.ones((8, 3), bool), strict=True)


@pytest.mark.parametrize("opset", [11, 15])
def test_batch_norm_has_the_trained_statistics(demi, tmp_path, opset):
    """Before opset 14, its extra outputs were what made it train."""
    weights = {name: np.ones(3, np.float32) for name in ["gain", "shift", "mean", "variance"]}
    extra, mode = (",m,v", {"training_mode": 1}) if opset > 13 else (",m,v,sm,sv", {})
    norm = node("BatchNormalization", "h," + ",".join(weights), "y" + extra, momentum=0.0, **mode)
    path = make(tmp_path, [norm], {"y": ROW, "m": ("float32", [3])}, weights, opset=opset)
    y, mean = infer(deploy(demi, path, "--lr", 0), x=DATA["x"])
    h = linear.logits(DATA["x"])
    np.testing.assert_allclose(mean, h.mean(0), atol=1e-5)
    np.testing.assert_allclose(y, (h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5) + 1, atol=1e-4)


def test_a_program_needs_its_source(demi, tmp_path):
    path = make(tmp_path, [node("Dropout", "h,ratio,on")], {"y": ROW}, DROPOUT)
    demi("compile", path, "-o", "p.demi", "--dim", "n=8", *FLAGS[2:])
    flags = ["p.demi", *FLAGS, "-o", "w.safetensors", "--for-inference"]
    demi.fails("train", *flags, status=2, says="--source")
    assert len(deploy(demi, "p.demi", "--source", path).graph.node) == 2


def test_other_randomness_stays_with_a_warning(demi, tmp_path):
    nodes = [node("RandomUniformLike", "h", "noise"), node("Mul", "h,noise")]
    flags = ["train", make(tmp_path, nodes, {"y": ROW}), *FLAGS, "-o", "trained.onnx"]
    assert "keeps it" not in demi(*flags).stderr
    assert "'noise' draws random numbers, and --for" in demi(*flags, "--for-inference").stderr
