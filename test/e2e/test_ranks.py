"""Several ranks train what one process would, and agree on all that goes wrong."""

import re

import linear
import networks
import numpy as np
import pytest
from linear import logged, losses_of, save_graph
from onnx_graphs import constant, node
from ranks import Ranks
from safetensors.numpy import load_file, save_file
from test_checkpoints import RELEASED
from test_checkpoints import samples as stateful_samples
from test_checkpoints import save_network as save_stateful_network
from test_overflows import dense, events, faulty_model, write_model

SHARDED = ["--shard-optimizer"]
BOTH_WAYS = pytest.mark.parametrize("sharding", [[], SHARDED], ids=["whole", "sharded"])
IN_ORDER = ["--data", "data.npz", "--no-shuffle"]


def save_tagger(folder, rows=25):
    """Labels each token. Rows count unequal numbers of labels, and some count none."""
    random = np.random.default_rng(0)
    shapes = {"table": (23, 10), "gain": (10,), "w1": (10, 37), "b1": (37,), "w2": (37, 5)}
    weights = {k: (random.normal(size=shape) / 2).astype(np.float32) for k, shape in shapes.items()}
    nodes = [
        node("Gather", "table,ids", "embedded"),
        node("LayerNormalization", "embedded,gain", "normal"),
        node("MatMul", "normal,w1", "product"),
        node("Add", "product,b1", "sum"),
        node("Tanh", "sum", "hidden"),
        node("MatMul", "hidden,w2", "y"),
    ]
    ports = {"ids": ("int64", ["batch", 6])}, {"y": ("float32", ["batch", 6, 5])}
    save_graph(folder / "model.onnx", nodes, *ports, weights)
    ids = random.integers(0, 23, (rows, 6))
    labels = np.where(np.arange(6) < random.integers(0, 7, (rows, 1)), ids % 5, -100)
    labels[-1] = ids[-1] % 5
    np.savez(folder / "data.npz", ids=ids, labels=labels)
    return weights


def train(command, *flags, source="model.onnx"):
    """Returns the log's rows and the trained weights."""
    log = logged(command, source, "-o", "out.safetensors", *flags)
    return log, load_file(command.folder / "out.safetensors")


def assert_same_run(run, expected, tolerance=1e-4):
    __tracebackhide__ = True
    for key in ("step", "skipped", "lr", "loss", "grad_norm"):
        got, wanted = (np.array([row[key] for row in log], float) for log, _ in (run, expected))
        np.testing.assert_allclose(got, wanted, rtol=tolerance, err_msg=key)
    assert run[1].keys() == expected[1].keys()
    for name, weight in expected[1].items():
        np.testing.assert_allclose(run[1][name], weight, atol=10 * tolerance, err_msg=name)


def test_ranks_follow_numpy(demi):
    linear.save_model(demi.folder / "model.onnx")
    data = linear.samples(18)
    np.savez(demi.folder / "data.npz", **data)
    flags = [*IN_ORDER, *linear.SGD, "--batch-size", 8, "--lr", 0.1, "--momentum", 0.9]
    log, weights = train(Ranks(demi, 3), *flags, "--epochs", 2)
    batches = [slice(0, 8), slice(8, 16), slice(16, 18)] * 2
    losses, expected = linear.train(data, batches, lr=0.1, momentum=0.9)
    np.testing.assert_allclose(losses_of(log), losses, rtol=1e-5)
    for name, weight in expected.items():
        np.testing.assert_allclose(weights[name], weight, atol=1e-5)
    assert [(row["ranks"], row["local_rows"]) for row in log] == [(3, 3), (3, 3), (3, 1)] * 2


# 25 rows in batches of 7 end in one of 4, and in batches of 8 in one row for all ranks.
RECIPES = {
    2: ["--batch-size", 8, "--optimizer", "adagrad", "--lr", 0.05],
    3: ["--batch-size", 7, "--lr", 0.02, "--clip-norm", 0.5, "--no-decay-on-biases-and-norms"],
    4: ["--batch-size", 3, "--accumulate", 3, "--lr", 0.02, "--schedule", "cosine"],
}


@BOTH_WAYS
@pytest.mark.parametrize("count", RECIPES)
def test_ranks_follow_one_process(demi, count, sharding):
    save_tagger(demi.folder)
    flags = ["--data", "data.npz", "--precision", "fp32", "--epochs", 4, *RECIPES[count]]
    expected = train(demi, *flags)
    assert "ranks" not in expected[0][0]
    assert_same_run(train(Ranks(demi, count), *flags, *sharding), expected)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return networks.bert().export(tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize(
    ("precision", "flags"),
    [
        ("fp32", {"shard_optimizer": True}),
        ("fp16", {"shard_optimizer": True}),
        ("bf16", {"wire_precision": "bf16"}),
    ],
)
def test_bert_follows_pytorch(demi, bert, precision, flags):
    run = bert.train(Ranks(demi, 2), precision=precision, **flags)
    networks.assert_follows(run, bert.train_in_pytorch(), precision)
    assert len(run.report["run"]["steps"]) == 12


def test_bf16_on_the_wire_rounds_the_gradients(demi):
    save_tagger(demi.folder)
    flags = [*IN_ORDER, "--precision", "fp32", "--batch-size", 8, "--optimizer", "sgd", "--lr", 0.1]
    exact = train(demi, *flags)
    rounded = train(Ranks(demi, 2), *flags, *SHARDED, "--wire-precision", "bf16")
    assert_same_run(rounded, exact, tolerance=4e-3)
    assert np.abs(rounded[1]["w2"] - exact[1]["w2"]).max() > 1e-6


@BOTH_WAYS
def test_one_program_runs_on_any_number_of_ranks(demi, demi_run, sharding):
    save_tagger(demi.folder, rows=16)
    step = ["--precision", "fp32", *sharding]
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4", *step)
    loop = [*IN_ORDER, "--epochs", 2, "--lr", 0.02]
    # The batch is 4 for each rank, and the last one leaves two of the three with nothing.
    expected = train(demi, *loop, *step, "--batch-size", 12)
    assert_same_run(train(Ranks(demi_run, 3), *loop, source="p.demi"), expected)
    assert_same_run(train(demi_run, *loop, "--accumulate", 3, source="p.demi"), expected)
    Ranks(demi_run, 2).fails(
        "train", "p.demi", *loop, "--batch-size", 4, says=["on 2 ranks", "--dim batch=2"]
    )


def test_a_program_says_how_many_ranks_it_is_sharded_for(demi):
    save_tagger(demi.folder, rows=16)
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4", *SHARDED, "--ranks", 4)
    Ranks(demi, 2).fails("train", "p.demi", *IN_ORDER, says=["1, 4 ranks", "--ranks 2", "--source"])
    log = logged(Ranks(demi, 2), "p.demi", *IN_ORDER, "--source", "model.onnx")
    assert [row["local_rows"] for row in log] == [4, 4]


def test_a_program_of_format_1_trains_alone_or_with_its_source(demi, demi_run):
    linear.save_model(demi.folder / "model.onnx")
    data = linear.samples(32)
    np.savez(demi.folder / "data.npz", **data)
    losses, _ = linear.train(data, [slice(0, 32)] * 3, lr=0.1)
    flags = [RELEASED / "accumulating.demi", *IN_ORDER, "--steps", 3, "--lr", 0.1]
    Ranks(demi_run, 2).fails("train", *flags, says=["one process only", "--source"])
    for log in (
        logged(demi_run, *flags, "--accumulate", 2),
        logged(Ranks(demi, 2), *flags, "--source", "model.onnx"),
    ):
        np.testing.assert_allclose(losses_of(log), losses, rtol=1e-5)


def test_a_program_of_format_2_trains_alone_and_on_ranks(demi_run):
    data = linear.samples(32)
    np.savez(demi_run.folder / "data.npz", **data)
    losses, _ = linear.train(data, [slice(0, 32)] * 3, lr=0.1)
    flags = [RELEASED / "sharded.demi", *IN_ORDER, "--steps", 3, "--lr", 0.1, "--batch-size", 32]
    for command in demi_run, Ranks(demi_run, 2):
        np.testing.assert_allclose(losses_of(logged(command, *flags)), losses, rtol=1e-5)


@pytest.mark.parametrize(("loss", "version"), [("none", 1), ("mse", 2)])
def test_only_collectives_need_format_2(demi, loss, version):
    linear.save_model(demi.folder / "model.onnx")
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4", "--loss", loss)
    assert (demi.folder / "p.demi").read_bytes()[8] == version


def test_rank_0_alone_speaks_and_evaluation_counts_each_sample_once(demi):
    save_tagger(demi.folder)
    flags = ["train", "model.onnx", *IN_ORDER, "--eval-data", "data.npz", "--precision", "fp32"]
    flags += ["--batch-size", 6, "--lr", 0.05, "-o", "trained.onnx"]
    alone, shared = demi(*flags).stdout, Ranks(demi, 3)(*flags, *SHARDED).stdout
    assert shared.count("Compiled") == shared.count("Wrote") == shared.count("3 ranks") == 1
    scores = [re.findall(r"eval.*%", text) for text in (alone, shared)]
    assert scores[0] and scores[0] == scores[1]


def test_dropout_differs_by_rank(demi):
    nodes = [
        constant("ratio", np.float32(0.5)),
        constant("training", True),
        node("Dropout", "x,ratio,training", "dropped"),
        node("Mul", "dropped,w", "y"),
    ]
    ports = ({name: ("float32", ["batch", 256])} for name in "xy")
    save_graph(demi.folder / "model.onnx", nodes, *ports, {"w": np.zeros(256, np.float32)})
    np.savez(demi.folder / "data.npz", x=np.ones((2, 256), "f"), labels=np.ones((2, 256), "f"))
    _, weights = train(Ranks(demi, 2), *IN_ORDER, *linear.SGD, "--loss", "mse", "--lr", 128)
    # Each weight counts the ranks that kept its element.
    np.testing.assert_allclose(np.bincount(weights["w"].astype(int)), [64, 128, 64], atol=25)


def test_rank_0_s_running_statistics_are_saved(demi):
    save_stateful_network(demi.folder / "model.onnx")
    data = stateful_samples(8)
    flags = [*IN_ORDER, "--precision", "fp32", "--eval-data", "data.npz"]
    np.savez(demi.folder / "data.npz", **data)
    _, shared = train(Ranks(demi, 2), *flags, "--batch-size", 8)
    _, alone = train(demi, *flags, "--batch-size", 4, "--steps", 1)
    for name in ("mean", "variance"):
        np.testing.assert_allclose(shared[name], alone[name], rtol=1e-6)


@BOTH_WAYS
def test_an_infinity_in_one_rank_s_rows_skips_the_step_on_all(demi, sharding):
    arrays = write_model(demi.folder, [node("Relu", "a", "h")])
    arrays["x"][14, 2] = np.inf
    np.savez(demi.folder / "data.npz", **arrays)
    flags = [*IN_ORDER, "--precision", "fp32", "--batch-size", 4, "--accumulate", 2, "--lr", 0.05]
    run = train(Ranks(demi, 2), *flags, *sharding)
    assert events(run[0]) == {2: {"cause": "data", "node": "x", "row": 14, "action": "skipped"}}
    assert_same_run(run, train(demi, *flags))


@pytest.mark.parametrize(("fault", "sharding"), [("log", []), ("root", SHARDED)])
def test_a_fault_on_another_rank_is_laid_to_its_node(demi, fault, sharding):
    np.savez(demi.folder / "data.npz", **faulty_model(demi.folder, fault))
    # Row 9 is the last rank's.
    flags = [*IN_ORDER, "--precision", "fp16", "--batch-size", 5]
    log, _ = train(Ranks(demi, 3), *flags, *sharding)
    assert events(log) == {2: {"cause": "model", "node": "bad", "action": "skipped"}}


def save_spiking_model(folder, spike):
    """The product `b` is `spike` times as large in row 11, and `h` only if it is divided back."""
    z = np.ones((32, 1), np.float32)
    z[11] = spike
    nodes = [node("Mul", "a,z", "m"), dense("b", "m"), node("Div", "b,z", "h")]
    np.savez(folder / "data.npz", **write_model(folder, nodes, z=z))


@BOTH_WAYS
def test_all_ranks_widen_when_one_overflows(demi, sharding):
    save_spiking_model(demi.folder, 1e6)
    flags = [*IN_ORDER, "--batch-size", 4, "--lr", 0.01]
    run = train(Ranks(demi, 2), *flags, *sharding, "--precision", "fp16")
    assert [(step, event["action"]) for step, event in events(run[0]).items()] == [(3, "widened")]
    assert_same_run(run, train(demi, *flags, "--precision", "fp32"), tolerance=5e-3)


@BOTH_WAYS
def test_all_ranks_lower_the_scale_when_one_overflows(demi, sharding):
    arrays = write_model(demi.folder, [dense("b", "a"), node("Identity", "b", "h")])
    arrays["labels"] = np.ones((32, 8), np.float32)
    arrays["labels"][11] = 3000
    np.savez(demi.folder / "data.npz", **arrays)
    flags = [*IN_ORDER, "--batch-size", 4, "--loss", "mse", "--precision", "fp16"]
    run = train(Ranks(demi, 2), *flags, *sharding)
    assert [(step, event["cause"]) for step, event in events(run[0]).items()] == [(3, "loss-scale")]
    assert run[0][3]["loss_scale"] < run[0][2]["loss_scale"]
    assert_same_run(run, train(demi, *flags), tolerance=5e-3)


def test_a_run_that_cannot_go_on_says_so_once_and_is_saved(demi):
    arrays = faulty_model(demi.folder, "log")
    arrays["z"][1::2] = 0
    np.savez(demi.folder / "data.npz", **arrays)
    flags = ["train", "model.onnx", *IN_ORDER, "--batch-size", 2, "--epochs", 9, *SHARDED]
    message = Ranks(demi, 2).fails(*flags, says=["20 steps in a row", "'bad'", "--resume"])
    assert message.count("error:") == 1
    assert len(list((demi.folder / "model-checkpoint").iterdir())) == 1


def test_a_checkpoint_resumes_on_any_number_of_ranks(demi):
    save_tagger(demi.folder)
    flags = ["--data", "data.npz", "--precision", "fp32", "--batch-size", 7, "--lr", 0.02]
    expected = train(demi, *flags, "--steps", 12)
    flags += ["--checkpoint", "kept", "--resume"]
    train(Ranks(demi, 2), *flags, "--steps", 3, *SHARDED)
    train(Ranks(demi, 3), *flags, "--steps", 6, *SHARDED)
    train(demi, *flags, "--steps", 9)
    assert_same_run(train(Ranks(demi, 4), *flags, "--steps", 12), expected)


def test_fewer_ranks_resume_a_fixed_batch_by_accumulating(demi):
    linear.save_model(demi.folder / "model.onnx", batch=4)
    data = linear.samples(16)
    np.savez(demi.folder / "data.npz", **data)
    flags = ["model.onnx", *IN_ORDER, *linear.SGD, "--lr", 0.1, "--checkpoint", "kept", "--resume"]
    logged(Ranks(demi, 2), *flags, "--steps", 1)
    demi.fails("train", *flags, "--accumulate", 3, says="--batch-size was 8, and is now 4")
    log = logged(demi, *flags, "--accumulate", 2, "--steps", 4)
    losses, _ = linear.train(data, [slice(0, 8), slice(8, 16)] * 2, lr=0.1)
    np.testing.assert_allclose(losses_of(log), losses, rtol=1e-5)


def test_no_output_is_written_if_another_rank_fails_in_the_last_step(demi):
    nodes = [node("Add", "ids,ids", "twice"), node("Gather", "table,twice", "y")]
    ports = {"ids": ("int64", ["batch"])}, {"y": ("float32", ["batch", 3])}
    save_graph(demi.folder / "model.onnx", nodes, *ports, {"table": np.ones((4, 3), np.float32)})
    np.savez(demi.folder / "data.npz", ids=np.array([0, 1, 1, 3]), labels=np.zeros(4, int))
    flags = ["train", "model.onnx", *IN_ORDER, "--batch-size", 2, "-o", "out.safetensors"]
    Ranks(demi, 2).fails(*flags, says=["rank 1", "row 3 of the data"])
    assert not (demi.folder / "out.safetensors").exists()


def test_a_resumed_run_repeats_each_rank_s_dropout(demi):
    save_stateful_network(demi.folder / "model.onnx")
    # Rank 2 has no rows in every other step.
    np.savez(demi.folder / "data.npz", **stateful_samples(11))
    flags = ["--data", "data.npz", "--precision", "fp16", "--batch-size", 9, *SHARDED]
    ranks = Ranks(demi, 3)
    log, weights = train(ranks, *flags, "--steps", 6)
    flags += ["--checkpoint", "kept", "--resume"]
    train(ranks, *flags, "--steps", 4)
    resumed_log, resumed_weights = train(ranks, *flags, "--steps", 6)
    assert losses_of(resumed_log) == losses_of(log)
    np.testing.assert_equal(resumed_weights, weights)


def test_first_weights_reach_each_shard(demi):
    weights = save_tagger(demi.folder)
    save_file({name: -value for name, value in weights.items()}, demi.folder / "first.safetensors")
    flags = [*IN_ORDER, "--precision", "bf16", "--batch-size", 8, "--weights", "first.safetensors"]
    _, kept = train(Ranks(demi, 3), *flags, *SHARDED, "--lr", 0)
    np.testing.assert_equal(kept, {name: -value for name, value in weights.items()})


def save_two_models(folder):
    linear.save_model(folder / "model.onnx")
    other = {name: 2 * value for name, value in linear.WEIGHTS.items()}
    linear.save_model(folder / "other.onnx", weights=other)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"model.onnx": "other.onnx"}, "fingerprint"),
        ({"data.npz": "fewer.npz"}, "[27, 4], and rank 1 has [26, 4]"),
        ({"fp32": "bf16"}, "--precision"),
        ({0.5: 0.25}, "--lr: rank 0 has 0.5, and rank 1 has 0.25"),
    ],
)
def test_ranks_that_differ_are_refused(demi, change, says):
    save_two_models(demi.folder)
    np.savez(demi.folder / "data.npz", **linear.samples(27))
    np.savez(demi.folder / "fewer.npz", **linear.samples(26))
    flags = ["train", "model.onnx", *IN_ORDER, "--precision", "fp32", "--lr", 0.5, "--log", "log"]
    last = [change.get(word, word) for word in flags]
    message = Ranks(demi, 2).fails(*flags, last=last, says=["the ranks differ", says])
    assert message.count("error:") == 1
    assert not (demi.folder / "log").exists()


def test_programs_that_would_share_a_batch_differently_are_refused(demi):
    save_two_models(demi.folder)
    np.savez(demi.folder / "data.npz", **linear.samples(12))
    for name, sizes in {"p.demi": "4,2", "q.demi": "4"}.items():
        demi("compile", "model.onnx", "-o", name, "--dim", f"batch={sizes}")
    first, ranks = ["train", "p.demi", *IN_ORDER], Ranks(demi, 2)
    ranks.fails(*first, last=["train", "q.demi", *IN_ORDER], says="--dim batch: rank 0 has 4,2")
    first.append("--source")
    ranks.fails(*first, "model.onnx", last=[*first, "other.onnx"], says="rank 1 has no source")
