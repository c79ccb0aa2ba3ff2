"""What `demi optimize` keeps of a model, and the form of what it writes."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import rounding
from onnx import TensorProto, helper, numpy_helper, parser
from onnx_graphs import declare, make_model, node

FLOAT, FP16, BF16 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
X = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)


def weight(seed, shape=(8, 8)):
    return np.random.default_rng(seed).normal(0, 0.3, shape).astype(np.float32)


def parse(text, opset=17, ir=8, domains="", **weights):
    """A model in ONNX's text syntax. It gets the weights W and V unless others are given."""
    model = parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{domains}]>{text}')
    for name, array in (weights or {"W": weight(1), "V": weight(2)}).items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def chain():
    return parse("g (float[N,8] x) => (float[N,8] y) { h = MatMul(x, W) y = MatMul(h, V) }")


def convert(demi, model, *options, check=True, again=()):
    """The converted model. It must be valid, and converting it again must change nothing."""
    (demi.folder / "in.onnx").write_bytes(model.SerializeToString())
    demi("optimize", "in.onnx", "-o", "out.onnx", "--report", "report.json", *options)
    demi("optimize", "out.onnx", "-o", "again.onnx", *again)
    written = (demi.folder / "out.onnx").read_bytes()
    assert (demi.folder / "again.onnx").read_bytes() == written
    result = onnx.load_from_string(written)
    if check:
        onnx.checker.check_model(result, full_check=True)
    return result


def report(demi):
    return json.loads((demi.folder / "report.json").read_text())


def policy(demi, text):
    (demi.folder / "policy.toml").write_text(text)
    return "--policy", "policy.toml"


def run(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(result, source, tolerance=0.01, **feeds):
    for have, want in zip(run(result, **feeds), run(source, **feeds), strict=True):
        assert rounding.error(have, want) < tolerance


def nodes(model, op):
    graphs = rounding.graphs(model.graph)
    return [each for graph in graphs for each in graph.node if each.op_type == op]


def stored(model):
    return {tensor.name: tensor.data_type for tensor in model.graph.initializer}


def test_everything_but_the_types_survives(demi):
    model = chain()
    graph = model.graph
    graph.value_info.append(helper.make_tensor_value_info("h", FLOAT, ["N", 8]))
    graph.node[0].name = "first"
    graph.quantization_annotation.add(tensor_name="h")
    model.producer_name, model.model_version = "a tool", 7

    def parts(m):
        g = m.graph
        product = nodes(m, "MatMul")[0]
        return [m, g, product, g.initializer[0], g.input[0], g.output[0], g.value_info[0]]

    # Field 1000, a number, which no version of ONNX has.
    unknown = b"\xc0\x3e\x2a"
    for index, part in enumerate(parts(model)):
        part.doc_string = f"doc {index}"
        part.metadata_props.add(key="level", value=str(index))
        part.MergeFromString(unknown)

    result = convert(demi, model)
    for before, after in zip(parts(model), parts(result), strict=True):
        assert (after.doc_string, after.metadata_props) == (
            before.doc_string,
            before.metadata_props,
        )
        assert after.SerializeToString().endswith(unknown)
    assert (result.producer_name, result.model_version) == ("a tool", 7)
    assert (result.graph.input, result.graph.output) == (graph.input, graph.output)
    assert result.graph.quantization_annotation == graph.quantization_annotation
    assert result.graph.value_info[0].type == helper.make_tensor_type_proto(FP16, ["N", 8])
    assert stored(result) == {"W": FP16, "V": FP16}


def test_the_report_accounts_for_casts_and_flops(demi):
    model = parse(
        "g (float[N,S,8] x) => (float[N,S,24] y) { [a] h = MatMul(x, W) [b] y = MatMul(h, V) }",
        W=weight(1),
        V=weight(2, (8, 24)),
    )
    assert len(nodes(convert(demi, model), "Cast")) == 2
    casts = {"naive": 6, "eliminated": 2, "fused": 2, "standalone": 2}
    assert report(demi)["casts"].items() >= casts.items()
    assert report(demi)["half_flop_share"] == 1
    convert(demi, model, *policy(demi, '[nodes]\na = "fp32"'))
    assert report(demi)["half_flop_share"] == pytest.approx(0.75)


@pytest.mark.parametrize(("precision", "kind"), [("fp16", FP16), ("bf16", BF16)])
def test_weights_round_to_nearest_even(demi, precision, kind):
    # Every upper half of the bits, with lower halves at and around each format's ties.
    lower = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    table = (np.arange(1 << 16)[:, None] << 16 | lower).astype(np.uint32).view(np.float32)
    model = parse("g (int64[2] i) => (float[2,10] y) { y = Gather(W, i) }", W=table)
    result = convert(demi, model, "--precision", precision, *policy(demi, '[ops]\nGather="half"'))
    have = numpy_helper.to_array(result.graph.initializer[0])
    with np.errstate(all="ignore"):
        want = table.astype(helper.tensor_dtype_to_np_dtype(kind))
        assert np.isnan(have[np.isnan(table)].astype(np.float32)).all()
    numbers = ~np.isnan(table)
    assert np.array_equal(have.view(np.uint16)[numbers], want.view(np.uint16)[numbers])


def test_every_form_of_constant_is_stored_half(demi):
    model = parse(
        """g (float[4,8] x) => (float[4,8] y) {
          bias = Constant<value_floats = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]>()
          a = Gemm(x, W, bias)  b = MatMul(a, typed)  c = MatMul(b, dense)  y = MatMul(c, sparse)
        }"""
    )
    model.graph.initializer.append(helper.make_tensor("typed", FLOAT, (8, 8), weight(3).flat))
    diagonal = helper.make_sparse_tensor(
        numpy_helper.from_array(weight(4, 8)), numpy_helper.from_array(np.arange(8) * 9), (8, 8)
    )
    model.graph.node.insert(0, node("Constant", "", "sparse", sparse_value=diagonal))
    dense = numpy_helper.from_array(weight(5))
    model.graph.node.insert(0, node("Constant", "", "dense", value=dense))
    result = convert(demi, model)
    assert len(nodes(result, "Cast")) == 2
    assert_close(result, model, x=X)


def test_a_sparse_initializer_stays_sparse(demi):
    model = parse("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, S) }")
    values, indices = numpy_helper.from_array(weight(4, 8), "S"), np.arange(8) * 9
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(indices), (8, 8))
    )
    result = convert(demi, model, check=False)
    onnx.checker.check_model(result)
    assert result.graph.sparse_initializer[0].values.data_type == FP16
    assert_close(result, model, x=X)


def test_outputs_keep_their_names_and_types(demi):
    model = parse(
        """g (float[4,8] x) => (float[4,8] h, float[4,8] x, float[8,8] W, float[4,8] y,
                                float[4,8] h) {
          h = MatMul(x, W)  h_fp16 = MatMul(h, V)  x_fp16 = Relu(h_fp16)  y = MatMul(x_fp16, W)
        }"""
    )
    result = convert(demi, model)
    assert result.graph.output == model.graph.output
    assert sorted(stored(result).values()) == [FLOAT, FP16, FP16]
    assert_close(result, model, x=X)
    assert np.array_equal(run(result, x=X)[2], weight(1))


def test_an_irregular_graph_comes_out_regular(demi):
    source = parse(
        """g (float[N,8] x) => (float[N,8] y) {
          [twin] a = MatMul(x, W)  [twin] b = Relu(a)  c = Relu(b)  [c] y = MatMul(c, V)
        }"""
    )
    model = onnx.ModelProto.FromString(source.SerializeToString())
    model.graph.node.reverse()
    model.opset_import[0].domain = model.graph.node[1].domain = "ai.onnx"
    stale = [("a", TensorProto.INT64, ["N", 8]), ("b", FLOAT, [3, 5]), ("c", FLOAT, [1, 8])]
    for name, kind, shape in [*stale, ("gone", FLOAT, [1])]:
        model.graph.value_info.append(helper.make_tensor_value_info(name, kind, shape))
    source.graph.node[0].name = "single"
    for options in [(), policy(demi, '[nodes]\n"*" = "fp32"')]:
        result = convert(demi, model, *options, again=options)
        names = [each.name for each in result.graph.node if each.name]
        assert len(set(names)) == len(names)
        assert [each.name for each in result.graph.value_info] == ["a", "b", "c"]
        assert_close(result, source, x=X)


def with_listed_weights(model):
    for tensor in model.graph.initializer:
        model.graph.input.append(declare(tensor.name, numpy_helper.to_array(tensor)))
    return model


def test_an_old_file_lists_its_half_weights(demi):
    text = "g (float[4,8] x) => (float[4,8] y, float[8,8] e) { y = MatMul(x, W) e = Exp(W) }"
    model = with_listed_weights(parse(text, opset=8, ir=3, W=weight(1)))
    result = convert(demi, model)
    listed = {each.name: each.type.tensor_type.elem_type for each in result.graph.input}
    assert listed == {"x": FLOAT, "W": FLOAT, "W_fp16": FP16}
    assert_close(result, model, x=X)
    # A newer IR version would make the listed weights replaceable.
    raised = convert(demi, model, "--precision", "bf16")
    assert [each.name for each in raised.graph.input] == ["x"]


def test_weights_that_are_inputs_stay_replaceable(demi):
    model = with_listed_weights(chain())
    result = convert(demi, model)
    assert result.graph.input == model.graph.input
    assert stored(result) == {"W": FLOAT, "V": FLOAT}
    assert report(demi)["half_flop_share"] == 1
    assert_close(result, model, x=X, W=weight(9))


def test_training_info_finds_its_values_in_fp32(demi):
    model = chain()
    training = model.training_info.add()
    training.algorithm.CopyFrom(
        parser.parse_graph(
            "step () => (float[8,8] x_fp16) { g = Gemm<transA=1>(h, h) x_fp16 = Sub(W, g) }"
        )
    )
    training.update_binding.add(key="W", value="x_fp16")
    result = convert(demi, model)
    assert result.training_info == model.training_info
    assert stored(result) == {"W": FLOAT, "V": FP16}
    # ONNX defines a training step as the two graphs joined.
    for each in (model, result):
        each.graph.node.extend(training.algorithm.node)
        each.graph.output.extend(training.algorithm.output)
    assert_close(result, model, x=X)


def test_types_are_found_around_unknown_ops(demi):
    model = parse(
        """g (float[4,8] x) => (float[4,8] y) {
          a = MatMul(x, W)  b = vendor.MatMul<mode = "x", sizes = [1, 2]>(a, "", W)
          c = Transpose(b)  d = Transpose(c)  e = MatMul(d, V)  y = vendor.Relu(e)
        }""",
        domains=', "vendor": 1',
    )
    result = convert(demi, model)
    assert report(demi)["half_flop_share"] == 1
    assert stored(result)["V"] == FP16
    unknown = next(each for each in result.graph.node if each.domain)
    assert unknown.attribute == model.graph.node[1].attribute
    assert unknown.input == ["a_fp32", "", "W"]
    assert stored(result)["W"] == FLOAT


@pytest.mark.parametrize(
    "odd",
    [
        "z = Conv<strides = [0, 0]>(image, image)",
        "z = DepthToSpace<blocksize = 4294967296>(image)",
        "z = Conv(image, x)",
        "z = Expand(x, huge)",
    ],
)
def test_a_node_that_breaks_inference_spoils_no_other(demi, odd):
    inputs = "float[4,8] x, float[1,1,4,4] image, int64[4000000000000] huge"
    model = parse(f"g ({inputs}) => (float[4,8] y) {{ {odd} y = MatMul(x, W) }}")
    assert stored(convert(demi, model, check=False))["W"] == FP16


@pytest.mark.parametrize(
    "awkward",
    [
        "y = EyeLike<dtype = 1>(i)",
        "y = RandomUniform<shape = [4, 8], low = 1.0, high = 1.001>()",
        'y = ScatterElements<reduction = "max">(h, i, x)',
        "y = MeanVarianceNormalization<axes = [1]>(h)",
    ],
)
def test_a_half_form_that_would_not_run_is_refused(demi, awkward):
    text = f"g (float[4,8] x, int64[4,8] i) => (float[4,8] y) {{ h = MatMul(x, W) {awkward} }}"
    model = parse(text, opset=18)
    result = convert(demi, model, *policy(demi, '[nodes]\n"*" = "half"'))
    assert [entry["precision"] for entry in report(demi)["nodes"]] == ["fp16", "fp32"]
    assert_close(result, model, x=X, i=np.ones((4, 8), np.int64))


def test_a_node_may_have_thousands_of_results(demi):
    parts = ", ".join(f"p{i}" for i in range(10_000))
    body = f"h = MatMul(x, W)  {parts} = Split(h)  c = Concat<axis = 0>({parts})  y = MatMul(c, V)"
    model = parse(f"g (float[10000,8] x) => (float[10000,8] y) {{ {body} }}")
    assert len(nodes(convert(demi, model), "Cast")) == 2


CONTROL_FLOW = """
g (float[4,8] x, bool flag, int64 n) => (float[4,8] y, float[4,8] z, float[4,8] rows) {
  h = MatMul(x, W)
  y = If(flag) <
    then_branch = a () => (float[4,8] out) { h_fp32 = MatMul(h, V)  out = Relu(h_fp32) },
    else_branch = b () => (float[4,8] out) { out = Exp(h) }>
  z = Loop(n, "", h) <body = c (int64 i, bool go, s) => (bool on, next) {
    on = Identity(go)  next = MatMul(s, V) }>
  rows = Scan(h) <num_scan_inputs = 1, body = d (row) => (float[8] r) { r = MatMul(row, W) }>
}"""


@pytest.mark.parametrize("flag", [True, False])
def test_subgraphs_are_converted(demi, flag):
    model = parse(CONTROL_FLOW)
    result = convert(demi, model)
    assert stored(result) == {"W": FP16, "V": FP16}
    assert_close(result, model, x=X, flag=np.array(flag), n=np.array(3))


FUNCTIONS = """
g (float[4,8] x) => (float[4,8] y, float[4,8] same, float[4,8] z) {
  h, same = local.Layer<slope = 0.5>(x, W)
  y, z = local.Layer(h, V)
}
<domain: "local", opset_import: ["": 17]>
Layer <slope: float = 0.1> (a, w) => (out, copy) {
  h = MatMul(a, w)  out = LeakyRelu<alpha: float = @slope>(h)  copy = Identity(a)
}"""


def test_functions_are_inlined(demi):
    model = parse(FUNCTIONS, domains=', "local": 1')
    result = convert(demi, model)
    assert not result.functions
    assert stored(result) == {"W": FP16, "V": FP16}
    assert_close(result, model, x=X)


def test_a_function_of_another_opset_keeps_its_meaning(demi):
    model = parse(
        """g (float[4,8] x) => (float[1,4,8] y) { h = MatMul(x, W)  y = local.Lift(h) }
        <domain: "local", opset_import: ["": 11]>
        Lift (a) => (out) { out = Unsqueeze<axes = [0]>(a) }""",
        domains=', "local": 1',
    )
    assert rounding.error(run(convert(demi, model), x=X)[0], (X @ weight(1))[None]) < 0.01


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("text", [CONTROL_FLOW, FUNCTIONS], ids=["subgraphs", "functions"])
def test_pinning_every_node_gives_the_model_back(demi, text, precision):
    model = parse(text, opset=11 if text is CONTROL_FLOW else 17, domains=', "local": 1')
    pins = policy(demi, '[nodes]\n"*" = "fp32"')
    demi.folder.joinpath("in.onnx").write_bytes(model.SerializeToString())
    done = demi("optimize", "in.onnx", "-o", "out.onnx", "--precision", precision, *pins)
    assert "nothing to convert" in done.stdout + done.stderr
    assert (demi.folder / "out.onnx").read_bytes() == model.SerializeToString()


def test_a_model_that_needs_no_cast_is_known_again(demi):
    model = parse(
        """g (int64[4] i) => (bool[4,8] y) {
          e = Gather(W, i)  [a] h = MatMul(e, V)  y = Less(h, e)  [b] z = MatMul(V, V)
        }"""
    )
    pins = policy(demi, '[nodes]\n"*" = "half"\nb = "fp32"')
    assert not nodes(convert(demi, model, *pins), "Cast")


def test_the_models_own_rounding_stays(demi):
    model = parse(
        """g (float[4,8] x) => (float[4,8] y, float[4,8] rounded) {
          whole = Cast<to = 6>(x)  back = Cast<to = 1>(whole)  h = MatMul(back, W)
          narrow = Cast<to = 10>(h)  rounded = Cast<to = 1>(narrow)  y = MatMul(rounded, V)
        }"""
    )
    result = convert(demi, model)
    assert_close(result, model, x=X * 3)
    made_by_casts = {each.output[0] for each in nodes(result, "Cast")}
    assert all(
        cast.input[0] not in made_by_casts or cast.input[0] == "back"
        for cast in nodes(result, "Cast")
        if cast.doc_string
    )


OLD_NODES = [
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(c)"),
    (9, 's = Constant<value = float[4] {1, 1, 2, 3}>()  y = Upsample<mode = "linear">(c, s)'),
    (10, "s = Constant<value = float[4] {1, 1, 1.7, 2}>()  y = Resize(c, s)"),
    (10, 's = Constant<value = float[4] {1, 1, 0.6, 2}>()  y = Resize<mode = "linear">(c, s)'),
    (
        11,
        "e = Constant<value = float[0] {}>()  s = Constant<value = int64[4] {1, 2, 9, 4}>() "
        "y = Resize(c, e, e, s)",
    ),
    (8, "y = Clip<max = 0.2>(c)"),
    (8, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 0.5>(c)"),
    (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(c)"),
    (9, "y, i = TopK<k = 2>(c)"),
    (9, "y, mask = Dropout<ratio = 0.3>(c)"),
    (9, "t, i = TopK<k = 2>(c)  n = Neg(t)  y = Scatter<axis = 3>(c, i, n)"),
    (7, "p = Constant<value = float[2] {1, 2}>() y = BatchNormalization<spatial=1>(c, p, p, p, p)"),
    (11, "y = Softmax(c)"),
    (11, "y = LogSoftmax<axis = 2>(c)"),
    (11, "y = Softmax<axis = 3>(c)"),
    (11, "a, y = Split<axis = 2, split = [1, 5]>(c)"),
    (13, "a, y = Split<axis = 2>(c)"),
    (11, "s = Squeeze<axes = [0]>(c)  y = Unsqueeze<axes = [2]>(s)"),
    (11, "s = ReduceSum<axes = [1]>(c)  y = ReduceMax<axes = [-1]>(s)"),
    (17, "y = ReduceMean(c)"),
    (17, "y = DFT(c2)"),
    (16, 'y = GridSample<mode = "bilinear">(c, c2)'),
    (
        10,
        "r = Constant<value = float[1,4] {0, 1, 4, 5}>()  b = Constant<value = int64[1] {0}>() "
        "y = RoiAlign<output_height = 2, output_width = 2>(c, r, b)",
    ),
]


def convolution(opset, rest):
    start = "c = Conv(x, K)  c2 = Transpose<perm = [0, 2, 3, 1]>(c)"
    text = f"g (float[1,2,6,6] x) => (float[?,?,?,?] y) {{ {start} {rest} }}"
    return parse(text, opset=opset, ir=4, K=weight(1, (2, 2, 1, 1)))


@pytest.mark.parametrize(("opset", "rest"), OLD_NODES)
def test_bf16_raises_the_opset_and_keeps_the_meaning(demi, opset, rest):
    model, x = convolution(opset, rest), weight(3, (1, 2, 6, 6))
    result = convert(demi, model, "--precision", "bf16")
    assert (result.opset_import[0].version, result.ir_version) == (22, 10)
    assert stored(result) == {"K": BF16}
    # Opset 22 only adds types, and ONNX Runtime lacks some of its kernels.
    result.opset_import[0].version = 21
    assert rounding.error(rounding.evaluate(result, {"x": x})["y"], run(model, x=x)[0]) < 0.02


def test_bf16_raises_the_opset_no_further_than_needed(demi):
    for opset, raised in [(9, 13), (17, 17)]:
        model = chain()
        model.opset_import[0].version = opset
        assert convert(demi, model, "--precision", "bf16").opset_import[0].version == raised


def test_bf16_never_asks_for_an_opset_that_runtimes_lack(demi):
    body = "r = Range(a, a, a)  y = MatMul(x, W)"
    model = parse(f"g (float[4,8] x, float a) => (float[4,8] y, float[?] r) {{ {body} }}")
    result = convert(demi, model, "--precision", "bf16", *policy(demi, '[ops]\nRange = "half"'))
    assert (result.opset_import[0].version, stored(result)["W"]) == (17, BF16)


def test_bf16_says_why_the_opset_cannot_be_raised(demi):
    rest = "s = Constant<value = float[4] {1, 1, 0.6, 2}>()  [shrink] y = Resize(c, s)"
    model = convolution(10, rest)
    (demi.folder / "in.onnx").write_bytes(model.SerializeToString())
    done = demi("optimize", "in.onnx", "-o", "out.onnx", "--precision", "bf16")
    assert all(text in done.stderr for text in ["'shrink'", "opset 22", "Conv"])
    assert onnx.load(demi.folder / "out.onnx") == model


def test_external_data_is_written_anew(demi):
    x = weight(3, (4, 64))
    weights = {"W": weight(1, (64, 64)), "shape": np.array([2, 128])}
    model = make_model(
        [node("MatMul", "x,W", "h"), node("Reshape", "h,shape")], {"x": x}, weights, outputs=()
    )
    model.graph.output.append(helper.make_tensor_value_info("y", FLOAT, [2, 128]))
    source, output = demi.folder / "in.onnx", demi.folder / "other" / "out.onnx"
    onnx.save(model, source, save_as_external_data=True, location="weights", size_threshold=0)
    output.parent.mkdir()
    for _ in range(2):
        demi("optimize", source, "-o", output)
    assert output.with_suffix(".onnx.data").stat().st_size == 64 * 64 * 2
    assert len(list(output.parent.iterdir())) == 2
    onnx.checker.check_model(output, full_check=True)
    want = (x @ weights["W"]).reshape(2, 128)
    assert rounding.error(run(onnx.load(output), x=x)[0], want) < 0.01


def test_the_side_file_never_replaces_the_sources(demi):
    options = {"location": "out.onnx.data", "size_threshold": 0}
    onnx.save(chain(), demi.folder / "in.onnx", save_as_external_data=True, **options)
    before = (demi.folder / "out.onnx.data").read_bytes()
    demi.fails("optimize", "in.onnx", "-o", "out.onnx", says="would replace")
    assert (demi.folder / "out.onnx.data").read_bytes() == before
    assert not (demi.folder / "out.onnx").exists()


def test_dump_has_each_stage(demi):
    convert(demi, chain(), "--dump", "stages")
    stages = [path.stem[3:] for path in sorted((demi.folder / "stages").iterdir())]
    assert stages == ["import", "annotate", "onnx-plan-precision", "onnx-place-casts"]
