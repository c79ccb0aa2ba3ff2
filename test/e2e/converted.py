"""Independent checks of a model that `demi optimize` wrote."""

import onnx
import onnx.inliner
import onnxruntime
import rounding
from onnx import TensorProto

PRODUCTS = ("Conv", "Gemm", "MatMul")
MAX_ERROR = 0.02


def nodes_of(model):
    return [node for graph in rounding.graphs(model.graph) for node in graph.node]


def load_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same_interface(model, source):
    assert list(model.graph.input) == list(source.graph.input)
    assert list(model.graph.output) == list(source.graph.output)


def value_types(model):
    types = {}
    for graph in rounding.graphs(onnx.shape_inference.infer_shapes(model).graph):
        for value in [*graph.input, *graph.value_info, *graph.output]:
            types[value.name] = value.type.tensor_type.elem_type
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return types


def full_products(model):
    """The products whose operands are not of a half type."""
    model = onnx.inliner.inline_local_functions(model)
    types = value_types(model)
    products = [node for node in nodes_of(model) if node.op_type in PRODUCTS]
    assert products
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return [node for node in products if types[node.input[0]] not in halves]


def worst_error(model, feeds, expected):
    """With rounding after every node."""
    # An output that is a weight lives only as long as the evaluator.
    evaluator = rounding.Evaluator(model)
    actual = evaluator(feeds)
    return max(rounding.error(actual[name], array) for name, array in expected.items())
