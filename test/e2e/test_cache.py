"""A missing shape is compiled once, and kept where it can do no harm."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import linear
import numpy as np
import onnx
import pytest
from conftest import Command
from linear import SGD, logged, losses_of
from onnx_graphs import make_model, node
from safetensors.numpy import load_file

DATA = linear.samples()
RUN = ["run", "model.onnx", "--data", "data.npz", "-o", "y.npz", "--precision", "fp32"]


@pytest.fixture(autouse=True)
def files(tmp_path):
    linear.save_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **DATA)


def hits(demi, *flags, weights=linear.WEIGHTS, **options):
    """Whether a run comes from the cache. Its answer must be right either way."""
    output = demi(*RUN, *flags, **options).stdout
    actual = np.load(demi.folder / "y.npz")["logits"]
    np.testing.assert_allclose(actual, linear.logits(DATA["x"], weights), atol=0.02)
    return "from the cache" in output


def test_a_hit_is_as_good_as_a_compilation(demi, tmp_path, cache_folder):
    """The softmax earns a warning."""
    weights = {"w": np.random.default_rng(0).normal(size=(4, 50_000)).astype(np.float32)}
    nodes = [node("MatMul", "x,w", "logits"), node("Softmax", "logits")]
    ports = {"x": ("float32", ["n", 4])}, {"y": ("float32", ["n", 50_000])}
    linear.save_graph(tmp_path / "model.onnx", nodes, *ports, weights)

    def train():
        flags = ["--data", "data.npz", "--steps", 2, "--precision", "fp16", "--report", "r.json"]
        result = demi("train", "model.onnx", *flags, "-o", "w.safetensors")
        summary = result.stdout.split("Training on")[0].splitlines()
        report = json.loads((tmp_path / "r.json").read_text())
        trained = (tmp_path / "w.safetensors").read_bytes()
        return "from the cache" in summary[0], summary[1:], result.stderr, report, trained

    (first_hit, *first), (second_hit, *second) = train(), train()
    assert (first_hit, second_hit) == (False, True)
    assert first == second and "probabilities" in first[1]
    (entry,) = cache_folder.iterdir()
    assert entry.stat().st_size < weights["w"].nbytes / 4
    assert cache_folder.stat().st_mode & 0o077 == 0


def test_whatever_matters_is_in_the_key(demi, tmp_path):
    assert not hits(demi) and hits(demi, "--threads", 1, "--seed", 3)
    assert not hits(demi, "--eval")
    half = ["--precision", "fp16", "--policy", "policy.toml"]
    for choice in ["fp32", "half"]:
        (tmp_path / "policy.toml").write_text(f'[ops]\nGemm = "{choice}"\n')
        assert not hits(demi, *half) and hits(demi, *half)

    weights = linear.WEIGHTS | {"b": linear.WEIGHTS["b"] + 1}
    linear.save_model(tmp_path / "model.onnx", weights=weights)
    assert not hits(demi, weights=weights)


def test_another_build_compiles_for_itself(demi, tmp_path):
    other = Command("demi", tmp_path)
    other.path = tmp_path / "demi"
    other.path.write_bytes(demi.path.read_bytes())
    other.path.chmod(0o700)
    assert not hits(demi) and not hits(other) and hits(other)


def test_it_can_be_turned_off_or_moved(demi, tmp_path, cache_folder):
    assert not hits(demi, "--no-cache") and not hits(demi, env={"DEMI_CACHE_MIB": "0"})
    assert not cache_folder.exists()
    assert not hits(demi) and not hits(demi, "--dump", "ir")
    assert any((tmp_path / "ir").iterdir())
    hits(demi, env={"DEMI_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "xdg")})
    assert len(list((tmp_path / "xdg" / "demi").iterdir())) == 1
    demi.fails(*RUN, env={"DEMI_CACHE_MIB": "1G"}, status=2, says="DEMI_CACHE_MIB")


def test_damage_and_an_unusable_folder_cost_only_time(demi, tmp_path, cache_folder):
    hits(demi)
    (entry,) = cache_folder.iterdir()
    good = entry.read_bytes()
    for damaged in [b"", good[:-1], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]]:
        entry.write_bytes(damaged)
        assert not hits(demi) and hits(demi)
    assert not hits(demi, env={"DEMI_CACHE_DIR": str(tmp_path / "data.npz" / "cache")})


def test_the_entries_used_longest_ago_make_room(demi, cache_folder):
    hits(demi)
    strangers = [cache_folder / name for name in ["notes.txt", "old.demi-cache", "new.demi-cache"]]
    for path in strangers:
        path.write_bytes(bytes(600_000))
    assert hits(demi) and not hits(demi, "--eval", env={"DEMI_CACHE_MIB": "1"})
    assert [path.exists() for path in strangers] == [True, False, True]
    assert hits(demi) and hits(demi, "--eval")


def test_runs_may_race(demi, tmp_path, cache_folder):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda i: demi(*RUN, "-o", f"{i}.npz"), range(4)))
    for i in range(4):
        actual = np.load(tmp_path / f"{i}.npz")["logits"]
        np.testing.assert_allclose(actual, linear.logits(DATA["x"]), atol=1e-5)
    assert len(list(cache_folder.iterdir())) == 1 and hits(demi)


# --source


def test_a_source_supplies_the_variants_that_a_program_lacks(demi, tmp_path):
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=16", *SGD)
    program = (tmp_path / "p.demi").read_bytes()
    flags = ["p.demi", "--data", "data.npz", "--no-shuffle", "--lr", 0.1, "--source", "model.onnx"]
    for extra, batches in [
        ([], [np.s_[:16], np.s_[16:]]),
        (["--batch-size", 20], [np.s_[:20], np.s_[20:]]),
    ]:
        losses, weights = linear.train(DATA, batches, lr=0.1)
        rows = logged(demi, *flags, *extra, "-o", "w.safetensors")
        np.testing.assert_allclose(losses_of(rows), losses, rtol=1e-5)
        np.testing.assert_allclose(load_file(tmp_path / "w.safetensors")["w"], weights["w"], 1e-4)
        assert "from the cache" in demi("train", *flags, *extra).stdout
    assert "Compiled" not in demi("train", *flags, "--drop-last", "--eval-data", "data.npz").stdout

    for is_cached in [False, True]:
        output = demi("run", "p.demi", *RUN[2:], "--source", "model.onnx").stdout
        assert ("from the cache" in output) == is_cached
        actual = np.load(tmp_path / "y.npz")["logits"]
        np.testing.assert_allclose(actual, linear.logits(DATA["x"]), atol=1e-5)
    assert (tmp_path / "p.demi").read_bytes() == program


def test_a_new_variant_has_the_programs_flags(demi, tmp_path):
    (tmp_path / "policy.toml").write_text('[ops]\nGemm = "fp32"\n')
    step = ["--precision", "bf16", "--policy", "policy.toml", "--label-smoothing", 0.2]
    step += ["--optimizer", "adagrad", "--freeze", "^b$"]
    loop = ["--data", "data.npz", "--batch-size", 16, "--report", "r.json"]
    expected = logged(demi, "model.onnx", *step, *loop)
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=4", *step)
    for name in ["policy.toml", "r.json"]:
        (tmp_path / name).unlink()
    assert losses_of(logged(demi, "p.demi", "--source", "model.onnx", *loop)) == losses_of(expected)
    (gemm,) = json.loads((tmp_path / "r.json").read_text())["nodes"]
    assert (gemm["precision"], gemm["basis"]) == ("fp32", "policy")


def test_a_fingerprint_follows_the_contents_and_not_the_storage(demi, tmp_path):
    demi("compile", "model.onnx", "-o", "p.demi", "--dim", "batch=27", *SGD)
    side_file = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    linear.save_model(tmp_path / "split.onnx", **side_file)
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.initializer[1].ClearField("raw_data")
    model.graph.initializer[1].float_data.extend(linear.WEIGHTS["b"])
    onnx.save(model, tmp_path / "fields.onnx")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("alpha", 2.0))
    onnx.save(model, tmp_path / "graph.onnx")
    weights = linear.WEIGHTS | {"b": np.nextafter(linear.WEIGHTS["b"], np.float32(1))}
    linear.save_model(tmp_path / "weights.onnx", weights=weights)

    for command in [["train"], ["run", "-o", "y.npz"]]:
        flags = [*command, "p.demi", "--data", "data.npz", "--source"]
        for name in ["split.onnx", "fields.onnx"]:
            assert "not the model" not in demi(*flags, name).stderr
        for name in ["graph.onnx", "weights.onnx"]:
            demi.fails(*flags, name, "--report", "r.json", says=[name, "not the model", "p.demi"])

    # Nothing is compiled from another model, but it can receive the weights.
    flags = ["train", "p.demi", "--data", "data.npz", "--source", "weights.onnx", "-o", "t.onnx"]
    assert "warning: weights.onnx: this is not the model" in demi(*flags).stderr
    demi.fails(*flags, "--batch-size", 9, says="no variant")


def test_fingerprints_are_those_that_programs_and_checkpoints_already_hold(demi, tmp_path):
    arrays = {"x": np.ones(2, np.float32)}, {"w": np.array([1, 2], np.float32)}
    onnx.save(make_model([node("Mul", "x,w")], *arrays), tmp_path / "model.onnx")
    demi("compile", "model.onnx", "-o", "p.demi", "--loss", "none")
    assert "d92cd0ec138d2bf1a0d20b387fefb2ad" in demi("inspect", "p.demi").stdout


def test_a_program_with_no_fingerprint_takes_any_source_that_fits(demi, tmp_path):
    program = Path(__file__).parent / "released" / "linear.demi"
    flags = ["train", program, "--data", "data.npz", "--no-shuffle", "--lr", 0.1, "--source"]
    linear.save_model(tmp_path / "other.onnx", weights={"kernel": linear.WEIGHTS["w"]})
    demi.fails(*flags, "other.onnx", "--drop-last", says="not the model")
    demi.fails(*flags, "model.onnx", says="--drop-last")
    demi.fails(*flags, "model.onnx", "--report", "r.json", says="compile it again")
    demi(*flags, "model.onnx", "--drop-last", "-o", "trained.onnx")
    trained = onnx.numpy_helper.to_array(onnx.load(tmp_path / "trained.onnx").graph.initializer[0])
    np.testing.assert_allclose(trained, linear.train(DATA, [np.s_[:16]], 0.1)[1]["w"], atol=1e-5)
