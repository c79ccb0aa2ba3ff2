"""Writes the wheel and the tarball, from a build folder in which `packaged` has been built."""

import argparse
import contextlib
import shutil
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import elf
from scikit_build_core.build import prepare_metadata_for_build_wheel

ROOT = Path(__file__).resolve().parents[2]


def install(build: Path, component: str, prefix: Path) -> None:
    elf.run("cmake", "--install", build, "--component", component, "--prefix", prefix)


def find_tag(tree: Path) -> str:
    """It claims the Pythons that there are extensions for, and the oldest C library that serves."""
    oldest = 12
    while any(tree.glob(f"demi/_native.cpython-3{oldest - 1}-*.so")):
        oldest -= 1
    glibc = max(map(elf.needed_glibc, elf.find_binaries(tree)))
    return f"cp3{oldest}-abi3-manylinux_2_{glibc}_x86_64"


def write_wheel(build: Path, tree: Path, metadata: Path, out: Path) -> None:
    install(build, "wheel", tree)
    litter = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(ROOT / "python/demi", tree / "demi", ignore=litter, dirs_exist_ok=True)
    (metadata / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: demi\nRoot-Is-Purelib: false\nTag: {find_tag(tree)}\n"
    )
    elf.run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", out)


def write_tarball(build: Path, tree: Path, out: Path) -> None:
    def disown(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    install(build, "tarball", tree)
    with tarfile.open(out / f"{tree.name}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(tree, tree.name, filter=disown)


def write_packages(build: Path, scratch: Path, out: Path) -> None:
    wheel = scratch / "wheel"
    wheel.mkdir()
    # pip's own build reads the same lines of pyproject.toml.
    with contextlib.chdir(ROOT):
        metadata = wheel / prepare_metadata_for_build_wheel(str(wheel))
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(write_wheel, build, wheel, metadata, out),
            pool.submit(write_tarball, build, scratch / f"{metadata.stem}-linux-x86_64", out),
        ]
    for job in jobs:
        job.result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("dist", type=Path, help="where the packages replace earlier ones")
    options = parser.parse_args()

    options.dist.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        out.mkdir()
        try:
            write_packages(options.build.resolve(), Path(scratch), out)
        except elf.Failure as failure:
            print(f"error: {failure}", file=sys.stderr)
            return 1
        for earlier in [*options.dist.glob("demi-*.whl"), *options.dist.glob("demi-*.tar.gz")]:
            earlier.unlink()
        for package in sorted(out.iterdir()):
            written = Path(shutil.move(package, options.dist))
            print(f"{written}: {written.stat().st_size / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
