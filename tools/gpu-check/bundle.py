"""Writes a folder and a tarball with all that is needed to check demi on a machine with a GPU."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from check import MODELS, names_among
from children import Command, Failure
from correctness import last_eval_loss, read_log

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LIMIT_BYTES = 50 << 20
HEADERS = ["flatbuffers", "xxhash.h", "nlohmann", "CLI", "indicators"]
NETWORKS = ["mlp", "cnn", "bert", "fused-bert", "gpt2", "padded-gpt2", "tables"]
RUNS = [(name, precision) for name in NETWORKS for precision in ("fp32", "fp16", "bf16")]
RUNS += [("overflow", "fp16"), ("recipe", "fp16")]
# Two ranks must do as one process does, so these have no dropout or batch norm.
RANK_RUNS = {
    "overflow-fp16": [],
    "overflow-fp16-sharded": ["--shard-optimizer", "--ranks=2"],
    "bert-bf16": ["--wire-precision=bf16"],
    "bert-bf16-sharded": ["--shard-optimizer", "--ranks=2"],
}
CORES = len(os.sched_getaffinity(0))


def run(*command: str | Path) -> str:
    # The exports import the models that are defined here.
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        ending = result.stderr.strip()[-1500:]
        raise Failure(f"{Path(command[0]).name} ended with status {result.returncode}: {ending}")
    return result.stdout


def copy_into(folder: Path, paths: Iterable[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if path.is_dir():
            shutil.copytree(path, folder / path.name)
        else:
            shutil.copy(path, folder)


def export_once(script: Command, sources: list[Path], folder: Path, names: Iterable[str]) -> None:
    """An export is slow, so it is kept for as long as `sources` stay as they are."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamps = {name: folder / f"{name}.source" for name in names}
    stale = [
        name for name, path in stamps.items() if not path.exists() or path.read_text() != digest
    ]
    if not stale:
        return
    print(f"Exporting {', '.join(stale)}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    run(sys.executable, *script, folder, *stale)
    for name in stale:
        stamps[name].write_text(digest)


def add_shares(flag: str, ranks: int) -> str:
    """Adds to a list of batch sizes those that each rank has of them."""
    if not (given := flag.partition("--dim=batch=")[2]):
        return flag
    sizes = list(map(int, given.split(",")))
    sizes += [(size + rank) // ranks for size in sizes for rank in range(ranks)]
    return "--dim=batch=" + ",".join(map(str, dict.fromkeys(sizes)))


@dataclass
class Bundle:
    options: argparse.Namespace
    folder: Path
    cache: Path
    failures: list[str] = field(default_factory=list)

    def tool(self, name: str) -> Path:
        return Path(self.options.build, "bin", name)

    def wants(self, name: str) -> bool:
        return not self.options.only or bool(self.options.only.search(name))

    def make_all(self, jobs: dict[str, Callable[[], None]]) -> None:
        """A program that fails is left out, and reported at the end."""

        def make(name: str) -> None:
            try:
                jobs[name]()
            except Failure as failure:
                self.failures.append(f"{name}: {failure}")

        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(make, jobs))

    def copy_sources(self) -> None:
        source, others = self.folder / "source", self.folder / "third-party"
        for stale in source, others:
            shutil.rmtree(stale, ignore_errors=True)
        shutil.copytree(ROOT / "runtime", source / "runtime")
        copy_into(source / "test", [ROOT / "test/gpu", ROOT / "test/dnn"])
        scripts = set(HERE.glob("*.py")) - {HERE / "bundle.py", HERE / "export_models.py"}
        copy_into(self.folder, [*scripts, ROOT / "LICENSE"])

        cache = Path(self.options.build, "CMakeCache.txt").read_text()
        found = dict(re.findall(r"^(DEMI_\w+_INCLUDE_DIR):\w+=(.+)", cache, re.MULTILINE))
        frontend = Path(found.get("DEMI_CUDNN_FRONTEND_INCLUDE_DIR", ""))
        if not (frontend / "cudnn_frontend.h").exists():
            raise Failure("the build has no cudnn-frontend headers\nnote: set DEMI_CUDA=ON")
        headers = others / "include"
        shutil.copytree(self.options.build / "runtime/format/include", headers)
        copy_into(headers, [*frontend.glob("cudnn_frontend*"), frontend / "cudnn_backend_base.h"])
        # The other libraries come from one environment.
        copy_into(headers, (Path(found["DEMI_FLATBUFFERS_INCLUDE_DIR"], name) for name in HEADERS))

    def compile(self, model: Path, precision: str, program: Path, ranks: int = 1) -> None:
        program.parent.mkdir(exist_ok=True)
        program.unlink(missing_ok=True)
        flags = json.loads(model.with_suffix(".json").read_text())["compile"]
        if ranks > 1:
            flags = [add_shares(flag, ranks) for flag in flags] + RANK_RUNS[program.stem]
        flags += ["--target", self.options.target, "--precision", precision]
        if self.options.rehearsal:
            flags += ["--dump", self.folder / "dumps" / f"{program.parent.name}-{program.stem}"]
        run(self.tool("demi"), "compile", model, "-o", program, *flags)

    def add_model(self, model: Path, precision: str) -> None:
        program = self.folder / "models" / f"{model.stem}-{precision}.demi"
        self.compile(model, precision, program)
        program.with_suffix(".weights.txt").write_text(run(self.tool("strip-weights"), program))
        shutil.copy(model.with_suffix(".json"), program.with_suffix(".json"))

    def add_models(self) -> None:
        """The timed ones, whose weights are made where they run."""
        folder = self.cache / "models"
        pairs = [(name, precision) for name in MODELS for precision in self.options.precision]
        pairs = [pair for pair in pairs if self.wants("models/{}-{}".format(*pair))]
        script: Command = [HERE / "export_models.py", *["--tiny"] * self.options.rehearsal]
        sources = [HERE / "export_models.py", HERE / "timed_models.py"]
        export_once(script, sources, folder, dict(pairs))
        self.make_all(
            {f"{n}-{p}": partial(self.add_model, folder / f"{n}.onnx", p) for n, p in pairs}
        )

    def add_run(self, model: Path, precision: str, name: str) -> None:
        program = self.folder / f"{name}.demi"
        if not program.with_suffix(".json").exists():
            self.add_answer(model, precision, program)
        self.compile(model, precision, program, 2 if name.startswith("ranks/") else 1)

    def add_answer(self, model: Path, precision: str, program: Path) -> None:
        """Trains on the CPU."""
        flags = json.loads(model.with_suffix(".json").read_text())
        data = model.with_suffix(".safetensors")
        copy_into(program.parent, [data])
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "log.jsonl")
            step = [flag for flag in flags["compile"] if not flag.startswith("--dim")]
            step += ["--precision", precision, "--threads", "1", *flags["train"]]
            files: Command = ["--data", data, "--eval-data", data, "--log", log]
            output = run(self.tool("demi"), "train", model, *step, *files)
            answer = {"log": read_log(log), "eval_loss": last_eval_loss(output)}
        facts = {"data": data.name, "flags": flags["train"], "precision": precision}
        program.with_suffix(".json").write_text(json.dumps(facts | answer))

    def add_runs(self) -> None:
        folder, tests = self.cache / "training", ROOT / "test/e2e"
        runs = {f"training/{n}-{p}": (n, p) for n, p in RUNS}
        runs |= {f"ranks/{name}": (name.split("-")[0], name.split("-")[1]) for name in RANK_RUNS}
        runs = {name: pair for name, pair in runs.items() if self.wants(name)}
        sources = [tests / "cuda_runs.py", tests / "networks.py", HERE / "timed_models.py"]
        export_once([sources[0]], sources, folder, dict(runs.values()))
        self.make_all(
            {
                run: partial(self.add_run, folder / f"{n}.onnx", p, run)
                for run, (n, p) in runs.items()
            }
        )

    def add_kernels(self) -> None:
        folder, archive = self.cache / "kernels", self.folder / "kernels.tar.gz"
        if not archive.exists():
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        tool = self.tool("export-kernels")
        names = [name for name in run(tool).split() if self.wants(f"kernels/{name}")]
        if archive.exists() and not names:
            return
        for name in names:
            (folder / f"{name}.demi").unlink(missing_ok=True)

        def export(*names: str) -> None:
            dumps = self.folder / "dumps" if self.options.rehearsal else ""
            run(tool, self.options.target, folder, dumps, *names)

        known_failures = len(self.failures)
        shards = filter(None, (names[index::CORES] for index in range(CORES)))
        self.make_all({shard[0]: partial(export, *shard) for shard in shards})
        # One crash would otherwise take the rest of its shard with it.
        del self.failures[known_failures:]
        missing = [name for name in names if not (folder / f"{name}.demi").exists()]
        self.make_all({name: partial(export, name) for name in missing})
        pack(folder, archive, ".")

    def write(self) -> int:
        if not self.options.only and self.folder.exists():
            shutil.rmtree(self.folder)
        self.copy_sources()
        if self.options.rehearsal:
            (self.folder / "REHEARSAL").write_text("For the stand-ins: the models are tiny.\n")
        parts = {"kernels": self.add_kernels, "training": self.add_runs, "models": self.add_models}
        for part, add in parts.items():
            print(f"Making {part}", flush=True)
            self.make_all({part: add})
        archive = self.folder.with_name(self.folder.name + ".tar.gz")
        pack(self.folder, archive, self.folder.name)
        size = archive.stat().st_size
        if size >= LIMIT_BYTES:
            self.failures.append(f"the bundle is over {LIMIT_BYTES >> 20} MiB")
        print(f"Wrote {self.folder} and {archive.name} ({size / 2**20:.1f} MiB).")
        print(f"On a machine with a GPU, run: python3 {self.folder.name}/check.py")
        for failure in self.failures:
            print(f"error: {failure}", file=sys.stderr)
        return 1 if self.failures else 0


def pack(folder: Path, archive: Path, name: str) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=1) as file:
        file.add(folder, name, filter=lambda member: None if ".pyc" in member.name else member)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev gpu-check", description=__doc__)
    add = parser.add_argument
    add("--target", default="cuda:sm_90", help="default: %(default)s")
    add("--precision", type=names_among(["bf16", "fp16"]), default=["bf16"], metavar="bf16,fp16")
    add(
        "--only",
        type=re.compile,
        metavar="REGEX",
        help="compile only the programs that match, such as models/gpt2, training/ or "
        "kernels/mid; the bundle keeps its others, and the answers that it has",
    )
    add("--rehearsal", action="store_true", help="make tiny models, for the stand-ins")
    add("--out", type=Path, metavar="DIR", help="default: dist/gpu-check")
    add("--build", type=Path, default=ROOT / "build", help=argparse.SUPPRESS)
    add("--cache", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    name = "gpu-check-rehearsal" if options.rehearsal else "gpu-check"
    folder = (options.out or ROOT / "dist" / name).resolve()
    if any(folder.glob("*")) and not (folder / "source/runtime").exists():
        parser.error(f"{folder} is neither empty nor a bundle")
    try:
        return Bundle(options, folder, options.cache or options.build / name).write()
    except Failure as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    sys.exit(main())
