"""Data as people save it trains as a clean file does; bad data is refused by name."""

import io
import os
import pickle
import struct
import subprocess
import zipfile

import linear
import numpy as np
import pytest
from conftest import Command
from numpy.lib import format as npy
from onnx import helper
from safetensors.numpy import save_file

DATA = linear.samples()
X, LABELS = DATA["x"], DATA["labels"]
EXPECTED, _ = linear.train(DATA, [np.s_[:16], np.s_[16:]], lr=0.1)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    model = linear.save_model(folder / "model.onnx")
    flags = ["--dim", "batch=16,11", "--loss", "cross-entropy", *linear.SGD]
    Command("demi", folder)("compile", model, "-o", "model.demi", *flags)
    return folder / "model.demi"


@pytest.fixture
def accepts(demi_run, program):
    def check(path):
        rows = linear.logged(demi_run, program, "--data", path, "--no-shuffle", "--lr", 0.1)
        np.testing.assert_allclose(linear.losses_of(rows), EXPECTED, rtol=1e-5)

    return check


@pytest.fixture
def refuses(demi_run, program, tmp_path):
    def check(path, *says):
        before = set(tmp_path.iterdir())
        outputs = ["-o", "out.safetensors", "--log", "log.jsonl"]
        message = demi_run.fails(
            "train", program, "--data", path, *outputs, says=[path.name, *says]
        )
        assert message.startswith("error: ") and message.count("error: ") == 1
        assert set(tmp_path.iterdir()) == before

    return check


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    npy.write_array(stream, array, version)
    return stream.getvalue()


def save_npz(path, arrays):
    with path.open("wb") as stream:
        np.savez(stream, **arrays)


def save_compressed(path, arrays):
    with path.open("wb") as stream:
        np.savez_compressed(stream, **arrays)


def save_zip64(path, arrays):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        save_npz(path, arrays)
    assert b"PK\x06\x06" in path.read_bytes()


def save_folder(path, arrays, version=None):
    path.mkdir()
    (path / "README.txt").write_text("not an array")
    for name, array in arrays.items():
        (path / f"{name}.npy").write_bytes(npy_bytes(array, version))


SAVERS = {
    "savez": save_npz,
    "compressed": save_compressed,
    "zip64": save_zip64,
    "npy1": save_folder,
    "npy2": lambda path, arrays: save_folder(path, arrays, (2, 0)),
    "npy3": lambda path, arrays: save_folder(path, arrays, (3, 0)),
    "safetensors": lambda path, arrays: save_file(arrays, path),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_every_format(accepts, tmp_path, saver):
    SAVERS[saver](tmp_path / "données 1", DATA)
    accepts(tmp_path / "données 1")


FORMS = {
    **{f"x-{t}": {"x": X.astype(t)} for t in ["f2", "f8", ">f2", ">f4", ">f8", "u1", "i8"]},
    **{
        f"labels-{t}": {"labels": LABELS.astype(t)}
        for t in ["i1", "i2", "i4", "u1", "u2", "u4", "u8", ">i2", ">i8", "f4"]
    },
    "fortran": {"x": np.asfortranarray(X)},
    "fortran-big-endian": {"x": np.asfortranarray(X.astype(">f8"))},
    "column-of-labels": {"labels": LABELS[:, None]},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_type_and_layout(accepts, tmp_path, form):
    save_npz(tmp_path / "data.npz", DATA | FORMS[form])
    accepts(tmp_path / "data.npz")


@pytest.mark.parametrize("saver", ["savez", "compressed"])
def test_a_large_array_arrives_whole(demi, tmp_path, saver):
    x = np.asfortranarray(np.random.default_rng(0).normal(size=(3, 7, 31, 601)))
    declared = ("float32", x.shape)
    node = helper.make_node("Neg", ["x"], ["y"])
    model = linear.save_graph(tmp_path / "neg.onnx", [node], {"x": declared}, {"y": declared})
    SAVERS[saver](tmp_path / "x.npz", {"x": x})
    demi("run", model, "--data", "x.npz", "-o", "y.npz", "--precision", "fp32")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], -x.astype(np.float32))


def test_extra_arrays_of_any_kind_get_a_note(demi_run, program, tmp_path):
    extras = {"classes": np.array(["a", "b"]), "meta": np.array({"a": 1}), "x_test": X[:2]}
    save_npz(tmp_path / "data.npz", DATA | extras)
    note = demi_run("train", program, "--data", "data.npz").stderr
    assert note.startswith("note: ") and all(f"'{name}'" in note for name in extras)


def changed(array, index, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array[index] = value
    return array


FAULTS = {
    "missing": ({"input": X, "labels": LABELS}, ["'x' is missing", "holds 'input' and 'labels'"]),
    "no-labels": ({"x": X}, ["'labels' is missing", "wants 'x' and 'labels'"]),
    "pickled": (DATA | {"x": X.astype(object)}, ["'x'", "pickled"]),
    "text": (DATA | {"labels": LABELS.astype(str)}, ["'labels'", "text"]),
    "complex": (DATA | {"x": X.astype("c8")}, ["'x'", "<c8"]),
    "records": (DATA | {"x": np.zeros(27, "f4,f4")}, ["'x'", "records"]),
    "too-large": (DATA | {"x": changed(X, (20, 1), 1e300, "f8")}, ["'x'", "1e+300", "row 20"]),
    "fraction": (DATA | {"labels": changed(LABELS, 5, 1.5, "f4")}, ["'labels'", "1.5", "row 5"]),
    "high-label": (DATA | {"labels": changed(LABELS, 26, 3)}, ["'labels'", "row 26", "0 to 2"]),
    "low-label": (DATA | {"labels": changed(LABELS, 3, -1)}, ["'labels'", "-1 in row 3", "-100"]),
    "counts": (DATA | {"labels": LABELS[:-1]}, ["'labels' has 26", "'x' has 27"]),
    "rank": (DATA | {"x": X[:, :, None]}, ["'x'", "[27, 4, 1]", "[16, 4]"]),
    "width": (DATA | {"x": X[:, :3]}, ["'x'", "[27, 3]", "[16, 4]"]),
    "one-hot": (DATA | {"labels": np.eye(3)[LABELS]}, ["'labels'", "[27, 3]", "--loss"]),
    "no-samples": ({"x": X[:0], "labels": LABELS[:0]}, ["'x'", "empty"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_arrays(refuses, tmp_path, fault):
    arrays, says = FAULTS[fault]
    save_npz(tmp_path / "data.npz", arrays)
    refuses(tmp_path / "data.npz", *says)


def test_a_bad_value_in_fortran_order_has_its_own_row(refuses, tmp_path):
    x = np.asfortranarray(changed(X, (20, 1), 1e300, "f8"))
    save_npz(tmp_path / "data.npz", DATA | {"x": x})
    refuses(tmp_path / "data.npz", "row 20")


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return stream.getvalue()


def header_for(shape, dtype="<f4"):
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def with_x(contents, **options):
    return zipped({"x.npy": contents, "labels.npy": npy_bytes(LABELS)}, **options)


FILES = {
    "empty.npz": (b"", "is empty"),
    "no-arrays.npz": (zipped({}), "no arrays"),
    "cut.npz": (with_x(npy_bytes(X))[:400], "truncated"),
    "cut-array.npz": (with_x(npy_bytes(X)[:-1]), "'x' is truncated"),
    "flipped.npz": (with_x(npy_bytes(X)).replace(X.tobytes(), (X + 1).tobytes()), "'x' is corrupt"),
    "huge.npz": (with_x(header_for((2**40, 4)), compression=zipfile.ZIP_DEFLATED), "is truncated"),
    "overflowing.npz": (with_x(header_for((2**62, 4))), "impossible shape"),
    "negative.npz": (with_x(header_for((-27, 4))), "impossible shape"),
    "huge.safetensors": (struct.pack("<Q", 2**50) + b"{}", "corrupt"),
    "deep.safetensors": (struct.pack("<Q", 1005) + b'{"x":' + b"[" * 1000, "too deeply"),
    "cut.safetensors": (struct.pack("<Q", 80) + b'{"x":', "truncated"),
    "table.csv": (b"\xef\xbb\xbfa;b\r\n1;2\r\n", "np.savez"),
    "tensors.pt": (zipped({"tensors/data.pkl": pickle.dumps(1)}), "torch.load"),
    "old.pt": (pickle.dumps({"x": 1}, 2), "pickle"),
    "pointer.npz": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "page.npz": (b"\n<!DOCTYPE html>", "HTML"),
    "marked-page.npz": (b"\xef\xbb\xbf<html>", "HTML"),
    "keyed.csv": (b"PK,a\n1,2\n", "CSV"),
    "dos.csv": (b"a,b\r\n1,2\r\n\x1a", "CSV"),
    "wide.csv": ("a,b\n".encode("utf-16"), "CSV"),
    "blank.csv": (b"\r\n", "is empty"),
    "rows.jsonl": (b'{"text": "a", "label": 1}\n', "JSON"),
    "table.xlsx": (zipped({"xl/workbook.xml": ""}), "no .npy file"),
    "table.parquet": (b"PAR1\x15\0", "Parquet"),
    "stub.npy": (b"\x93NU", "truncated"),
}


@pytest.mark.parametrize("name", FILES)
def test_bad_files(refuses, tmp_path, name):
    contents, says = FILES[name]
    (tmp_path / name).write_bytes(contents)
    refuses(tmp_path / name, says)


@pytest.mark.parametrize("name", ["empty.npz", "pointer.npz", "table.csv", "tensors.pt"])
def test_a_bad_file_in_a_folder_is_named_for_what_it_is(refuses, tmp_path, name):
    contents, says = FILES[name]
    save_folder(tmp_path / "data", DATA)
    (tmp_path / "data/x.npy").write_bytes(contents)
    refuses(tmp_path / "data", "x.npy", says)


def test_paths_that_hold_no_data(refuses, tmp_path):
    refuses(tmp_path / "absent.npz", "does not exist")
    (tmp_path / "folder").mkdir()
    refuses(tmp_path / "folder", "no arrays")
    os.mkfifo(tmp_path / "pipe")
    refuses(tmp_path / "pipe", "not a plain file")


def test_a_bad_embedding_index_is_found_before_the_first_step(demi, tmp_path):
    model = linear.save_graph(
        tmp_path / "model.onnx",
        [helper.make_node("Gather", ["w", "ids"], ["logits"])],
        {"ids": ("int32", ["batch"])},
        {"logits": ("float32", ["batch", 3])},
        {"w": linear.WEIGHTS["w"]},
    )
    np.savez(tmp_path / "data.npz", ids=changed(LABELS, 25, 4), labels=LABELS)
    flags = ["--data", "data.npz", "--batch-size", 4, "--steps", 1, "--no-shuffle"]
    demi.fails("train", model, *flags, says=["'ids'", "4 in row 25"])


def test_a_label_for_bce_is_from_0_to_1(demi, tmp_path):
    model = linear.save_model(tmp_path / "model.onnx")
    labels = changed(np.full((27, 3), 0.25), (21, 2), 255)
    np.savez(tmp_path / "data.npz", x=X, labels=labels)
    flags = ["--data", "data.npz", "--loss", "bce"]
    demi.fails("train", model, *flags, says=["'labels'", "255 in row 21", "0 to 1"])


def test_large_data_is_mapped(program, tmp_path, demi_run):
    rows = 2**26
    for name, shape, dtype in [("x", (rows, 4), "<f4"), ("labels", (rows,), "<i1")]:
        # A file with a hole takes no room on the disk.
        np.lib.format.open_memmap(tmp_path / f"{name}.npy", "w+", dtype, shape)
    flags = ["--data", tmp_path, "--steps", "3", "--no-shuffle", "--threads", "1"]
    # The limit counts memory that is the process's own, and not mapped files.
    limited = ["sh", "-c", 'ulimit -d 300000 && exec "$@"', "sh", demi_run.path]
    result = subprocess.run(
        [*limited, "train", program, *flags], capture_output=True, text=True, check=True
    )
    assert f"{rows} samples" in result.stdout


def test_threads_share_a_batch_and_name_its_first_bad_row(demi, tmp_path):
    rows = 9001
    data = linear.samples(2 * rows)
    data["x"][[rows + 4000, rows + 8000], 0] = np.inf
    linear.save_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=data["x"].astype(np.float16), labels=data["labels"])
    flags = ["--data", "data.npz", "--no-shuffle", "--batch-size", rows, "--threads", 3]
    first, second = linear.logged(demi, "model.onnx", *flags, *linear.SGD)
    assert first["loss"] == pytest.approx(
        linear.loss(data["x"][:rows], data["labels"][:rows]), 1e-5
    )
    assert second["overflow"]["row"] == rows + 4000
