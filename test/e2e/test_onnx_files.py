"""The forms of ONNX file that are accepted, and the messages for those that are not."""

import os
import pickle
import random
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import constant, declare, make_model, node, prepare, refuse, run

X = {"x": np.arange(12, dtype=np.float32).reshape(3, 4) / 8}
W = np.arange(20, dtype=np.float32).reshape(4, 5) - 7
Y = X["x"] @ W


def linear(**options):
    return make_model([node("MatMul", "x,w", name="product")], X, {"w": W}, **options)


def assert_is_linear(demi, model):
    np.testing.assert_allclose(run(demi, model, X)["y"], Y, rtol=1e-6)


def write(path, model):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def external(location, **entries):
    model = linear()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def sparse(indices, dims=W.shape):
    values = numpy_helper.from_array(W[W != 0], "w")
    model = make_model([node("MatMul", "x,w")], X)
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dims)
    )
    return model


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def calling(name, functions):
    call = node(name, "x", domain="local")
    return make_model([call], X, domains=["local"], functions=functions)


def train(demi, model, output="trained.onnx"):
    """One step of SGD. Returns the weight that it should give, in the same type as `W`."""
    np.savez(demi.folder / "data.npz", **X, labels=np.zeros_like(Y))
    step = ("--optimizer", "sgd", "--lr", 0.5, "--steps", 1, "--batch-size", 3)
    data = ("--data", "data.npz", "--loss", "mse", "--precision", "fp32")
    demi("train", model, *data, *step, "-o", output)
    return W - 0.5 * X["x"].T @ (2 * Y / Y.size)


class TestTensors:
    @pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
    def test_typed_fields_are_read_and_trained_in_their_own_type(self, demi, dtype):
        model = make_model([node("Cast", "w", "v", to=1), node("MatMul", "x,v")], X)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        model.graph.initializer.append(helper.make_tensor("w", kind, W.shape, W.ravel()))
        expected = train(demi, write(demi.folder / "model.onnx", model))
        (saved,) = onnx.load(demi.folder / "trained.onnx").graph.initializer
        onnx.checker.check_tensor(saved)
        assert saved.data_type == kind
        np.testing.assert_allclose(numpy_helper.to_array(saved), expected, rtol=1e-3, atol=1e-6)

    @pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.bool_])
    def test_typed_integers(self, demi, dtype):
        values = W.astype(np.int64).astype(dtype)
        model = make_model([node("Cast", "w", "y", to=TensorProto.INT64)], X)
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        model.graph.initializer.append(helper.make_tensor("w", kind, W.shape, values.ravel()))
        np.testing.assert_array_equal(run(demi, model, X)["y"], values)

    def test_constant_node(self, demi):
        assert_is_linear(demi, make_model([constant("w", W), node("MatMul", "x,w")], X))

    @pytest.mark.parametrize("indices", [np.flatnonzero(W), np.argwhere(W)])
    def test_sparse_weight_is_trained_and_saved_dense(self, demi, indices):
        expected = train(demi, write(demi.folder / "model.onnx", sparse(indices)))
        graph = onnx.load(demi.folder / "trained.onnx").graph
        assert not graph.sparse_initializer
        np.testing.assert_allclose(numpy_helper.to_array(graph.initializer[0]), expected, atol=1e-5)

    def test_special_values_and_unused_tensors(self, demi):
        special = np.array([np.nan, np.inf, -np.inf, 1e-40], np.float32)
        weights = {"w": special, "empty": np.zeros((0, 3), np.float32), "text": np.array(["a"])}
        model = make_model([node("Identity", "w")], X, weights)
        np.testing.assert_array_equal(run(demi, model, X)["y"], special)

    @pytest.mark.parametrize(
        ("dims", "cause"),
        [
            ([4, -5], "negative"),
            ([2**40, 2**40], "overflows"),
            ([4, 6], "holds 80 bytes"),
            ([2**20, 2**20], "holds 80 bytes"),
        ],
    )
    def test_bad_shape(self, demi, dims, cause):
        model = linear()
        model.graph.initializer[0].dims[:] = dims
        refuse(demi, model, X, "model.onnx", "tensor 'w'", cause)

    def test_bad_sparse_tensor(self, demi):
        refuse(demi, sparse(np.flatnonzero(W) + 1), X, "tensor 'w'", "outside")
        refuse(demi, sparse(np.flatnonzero(W), [2**20, 2**20]), X, "tensor 'w'", "limit")


class TestSideFiles:
    def test_unaligned_in_a_subfolder_with_no_length(self, demi):
        folder = demi.folder / "my modèle"
        path = write(folder / "model.onnx", external("sub/weights", offset=3))
        (folder / "sub").mkdir()
        (folder / "sub" / "weights").write_bytes(b"abc" + W.tobytes() + b"more")
        assert_is_linear(demi, path)

    def test_past_four_gigabytes(self, demi):
        with (demi.folder / "weights").open("wb") as file:
            file.seek(5 << 30)
            file.write(W.tobytes())
        assert_is_linear(demi, external("weights", offset=5 << 30, length=W.nbytes))

    def test_links_into_a_download_cache(self, demi):
        write(demi.folder / "blobs" / "1", external("weights"))
        (demi.folder / "blobs" / "2").write_bytes(W.tobytes())
        (demi.folder / "snapshot").mkdir()
        (demi.folder / "snapshot" / "model.onnx").symlink_to("../blobs/1")
        (demi.folder / "snapshot" / "weights").symlink_to("../blobs/2")
        assert_is_linear(demi, "snapshot/model.onnx")

    def test_trained_model_stands_alone(self, demi):
        path = write(demi.folder / "source" / "model.onnx", external("weights"))
        (path.parent / "weights").write_bytes(W.tobytes())
        expected = train(demi, path)
        assert (path.parent / "weights").read_bytes() == W.tobytes()
        (saved,) = onnx.load(demi.folder / "trained.onnx").graph.initializer
        np.testing.assert_allclose(numpy_helper.to_array(saved), expected, atol=1e-5)

    @pytest.mark.parametrize(
        ("location", "entries", "cause"),
        [
            ("{root}/secret", {}, "absolute"),
            ("../secret", {}, "outside"),
            ("sub/../../secret", {}, "outside"),
            ("link", {}, "outside"),
            ("absent", {}, "missing"),
            ("sub", {}, "not a plain file"),
            ("pipe", {}, "not a plain file"),
            ("weights", {"offset": 4}, "too short"),
            ("weights", {"offset": 2**64 - 1}, "too short"),
            ("weights", {"length": 40}, "needs 80"),
        ],
    )
    def test_refused(self, demi, location, entries, cause):
        location = location.format(root=demi.folder)
        path = write(demi.folder / "model" / "model.onnx", external(location, **entries))
        (demi.folder / "secret").write_bytes(W.tobytes())
        (path.parent / "weights").write_bytes(W.tobytes())
        (path.parent / "link").symlink_to("../secret")
        (path.parent / "sub").mkdir()
        os.mkfifo(path.parent / "pipe")
        refuse(demi, path, X, "model.onnx", "tensor 'w'", location, cause)


class TestGraphs:
    def test_old_and_irregular(self, demi):
        nodes = [
            node("Neg", "b", "y", name="same"),
            node("MatMul", "x,w", "a"),
            node("Neg", "a", "b", name="same", domain="ai.onnx"),
        ]
        model = make_model(nodes, X, {"w": W}, opset=7, domains=["unused"])
        model.ir_version = 3
        model.opset_import[0].domain = "ai.onnx"
        model.graph.input.append(declare("w", W))
        model.graph.value_info.append(declare("a", np.zeros((9, 9, 9), np.int8)))
        assert_is_linear(demi, model)

    def test_opset_from_the_future(self, demi):
        assert_is_linear(demi, linear(opset=99))

    def test_long_unsorted_chain(self, demi):
        count = 100_000
        ops = ["Identity", "Transpose", "Transpose", "Identity"]
        chain = [node(ops[i % 4], f"w{i}", f"w{i + 1}") for i in reversed(range(count))]
        assert_is_linear(demi, make_model([node("MatMul", f"x,w{count}"), *chain], X, {"w0": W}))

    def test_value_with_many_readers(self, demi):
        names = [f"part{i}" for i in range(10_000)]
        nodes = [constant("w", W), *(node("Abs", "w", name) for name in names)]
        model = make_model([*nodes, node("Max", ",".join(names), "y")], X)
        np.testing.assert_array_equal(run(demi, model, X)["y"], abs(W))

    def test_nested_functions_with_attributes(self, demi):
        def forwarding(op, inputs, outputs, **options):
            made = node(op, inputs, outputs, **options)
            made.attribute.add(name="alpha", ref_attr_name="alpha", type=onnx.AttributeProto.FLOAT)
            return made

        inner = function(
            "Inner",
            [forwarding("LeakyRelu", "a", "b")],
            attribute_protos=[helper.make_attribute("alpha", 0.5)],
        )
        body = [
            forwarding("Inner", "a", "t", domain="local"),
            node("Inner", "t", "b", domain="local"),
        ]
        nodes = [node("Neg", "x", "n"), node("Outer", "n", domain="local", alpha=0.25)]
        functions = [function("Outer", body, attributes=["alpha"]), inner]
        model = make_model(nodes, X, domains=["local"], functions=functions)
        np.testing.assert_array_equal(run(demi, model, X)["y"], -X["x"] / 8)

    @pytest.mark.parametrize(
        ("nodes", "says"),
        [
            (
                [
                    node("Relu", "b"),
                    node("Add", "x,b", "a", name="p"),
                    node("Neg", "a", "b", name="q"),
                ],
                ["cycle", "'p'", "'q'"],
            ),
            (
                [node("Relu", "x", name="p"), node("Neg", "x", name="q")],
                ["'y'", "twice", "'p'", "'q'"],
            ),
            ([node("Relu", "x", "x")], ["'x'", "twice"]),
            ([node("Add", "x,ghost", name="p")], ["'p'", "'ghost'", "never made"]),
            ([node("Relu", "x", "z")], ["output 'y'", "never made"]),
            ([node("Add", "x", name="p")], ["'p'", "1 input", "takes 2"]),
            ([node("Concat", "x,x", name="p")], ["'p'", "axis"]),
            ([node("Softmax", "x", name="p", axis="last")], ["'p'", "axis"]),
            ([node("Softmax", "x", name="p", axis=2)], ["'p'", "axis 2"]),
            ([node("Mystery", "x", name="p", domain="acme")], ["'p'", "'acme'", "no opset"]),
            (
                [node("Det", "x", "a", name="p"), node("BlackmanWindow", "a")],
                ["Det at node 'p'", "BlackmanWindow at node 'y'"],
            ),
            ([node("Add", "x", name="\x1b[31m")], ["\\x1"]),
        ],
    )
    def test_refused(self, demi, nodes, says):
        assert "\x1b" not in refuse(demi, make_model(nodes, X), X, "model.onnx", *says)

    def test_opset_too_old(self, demi):
        refuse(
            demi, make_model([node("Add", "x,x")], X, opset=6), X, "opset 6", "version_converter"
        )

    def test_recursive_function(self, demi):
        functions = [function(a, [node(b, "a", "b", domain="local")]) for a, b in ("FG", "GF")]
        refuse(demi, calling("F", functions), X, "'F'", "recursive")

    @pytest.mark.parametrize(("levels", "calls", "limit"), [(2000, 1, "64"), (40, 2, "1000000")])
    def test_inlining_past_a_limit(self, demi, levels, calls, limit):
        names = ["a", *["t"] * (calls - 1), "b"]
        functions = [function("F0", [node("Relu", "a", "b")])]
        for i in range(levels):
            body = [node(f"F{i}", *names[k : k + 2], domain="local") for k in range(calls)]
            functions.append(function(f"F{i + 1}", body))
        refuse(demi, calling(f"F{levels}", functions), X, f"limit of {limit}")


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


class TestOtherFiles:
    @pytest.mark.parametrize(
        ("contents", "says"),
        [
            (lambda path: None, "missing"),
            (lambda path: path.mkdir(), "folder"),
            (b"", "empty"),
            (linear().SerializeToString()[:100], "truncated"),
            (b"\x08\x0a\x3a\xff\xff\xff\xff\x07", "truncated"),
            (b"\xff" * 100, "corrupt"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
            (b"\n<!DOCTYPE html><html></html>", "HTML"),
            (zipped, "torch.onnx.export"),
            (pickle.dumps({}, 2), "PyTorch"),
            (safetensors.numpy.save({"w": W}), "safetensors"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_refused(self, demi, contents, says):
        path = demi.folder / "model.onnx"
        if callable(contents):
            contents(path)
        else:
            path.write_bytes(contents)
        refuse(demi, "model.onnx", X, "model.onnx", says)

    def test_damage_never_crashes(self, demi):
        nodes = [
            node("Reshape", "x,shape", "image"),
            node("Conv", "image,w", "a", pads=[1, 1, 1, 1], strides=[1, 2]),
            node("MaxPool", "a", "b", kernel_shape=[2, 2]),
            node("Softmax", "b", axis=1),
        ]
        weights = {"shape": [1, 1, 3, 4], "w": np.ones((2, 1, 1, 1), np.float32)}
        whole = make_model(nodes, X, weights).SerializeToString()
        generator = random.Random(0)
        for _ in range(40):
            damaged = bytearray(whole)
            damaged[generator.randrange(len(whole))] = generator.choice([0, 1, 2, 3, 127, 255])
            (demi.folder / "model.onnx").write_bytes(damaged)
            result = demi.run(*prepare(demi, "model.onnx", X))
            assert result.returncode in (0, 1), result.stderr
            assert result.returncode == 0 or ".onnx" in result.stderr or ".npz" in result.stderr


def test_branches_may_have_initializers_of_one_name(demi):
    def branch(value):
        k = onnx.numpy_helper.from_array(np.full(3, value, np.float32), "k")
        result = onnx.ValueInfoProto(name="sum")
        return onnx.helper.make_graph([node("Add", "x,k", "sum")], "branch", [], [result], [k])

    choice = node("If", "c", then_branch=branch(1), else_branch=branch(2))
    inputs = {"x": np.zeros(3, np.float32)}
    model = make_model([constant("c", False), choice], inputs)
    np.testing.assert_equal(run(demi, model, inputs)["y"], [2, 2, 2])
