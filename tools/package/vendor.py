"""Makes an installed tree self-contained, and safe to load beside any other library.

Each library that the tree needs is copied into it under a private file name. That alone would not
do. The loader binds a symbol to the first library that has it, so a libstdc++ or a oneDNN that the
process already had would serve a part of our calls, and ours a part of those of a library that is
opened later. So the symbols get private names too.
"""

import argparse
import hashlib
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import elf
import licenses

# Every Linux has these, and a process must have only one of each: the C library and the unwinder.
SYSTEM = re.compile(r"(lib(c|dl|gcc_s|m|pthread|rt)|ld-linux-x86-64)\.so")
# Its symbols keep their names. Where PyTorch has loaded OpenMP for the whole process, all of demi
# then runs on those threads, and no second pool competes with them while they spin.
OPENMP = "libgomp.so.1"
# libzip wants it for random bytes, and for passwords, which demi never gives. The real one is
# large, and would read its settings from a path of the machine that built the package.
CRYPTO = "libcrypto.so.3"
RUNTIME = "libdemi-runtime.so"
# Demanglers take this for the mark of a clone, so profiles stay readable.
SYMBOL_SUFFIX = ".demi"
# auditwheel would take libstdc++'s own names of versions for demands on the system.
VERSIONS = {b"\0GLIBCXX_3.": b"\0DEMICXX_3.", b"\0CXXABI_1.": b"\0DEMABI_1."}


def write_crypto_substitute(path: Path, symbols: dict[str, str], scratch: Path) -> None:
    """Its random bytes are the kernel's. The other functions return 0, which reports a failure."""
    source, script = scratch / "crypto.c", scratch / "crypto.map"
    source.write_text(
        "#include <sys/random.h>\n"
        "int RAND_bytes(unsigned char *to, int size) { return getrandom(to, size, 0) == size; }\n"
        + "".join(
            f"long {name}(void) {{ return 0; }}\n" for name in symbols if name != "RAND_bytes"
        )
    )
    with script.open("w") as file:
        for version in sorted(set(symbols.values())):
            names = "".join(f"{name};" for name in symbols if symbols[name] == version)
            print(version, "{", names, "};", file=file)
    elf.run("clang", "-shared", "-fPIC", f"-Wl,--version-script={script}", source, "-o", path)


def rename_versions(binary: Path) -> None:
    """Their hashes may stay, since the loader only compares one file's with another's."""
    contents = binary.read_bytes()
    for public, private in VERSIONS.items():
        contents = contents.replace(public, private)
    binary.write_bytes(contents)


class Bundle:
    def __init__(self, root: Path, folder: Path, on_demand: list[str], scratch: Path) -> None:
        self.folder, self.on_demand, self.scratch = folder, on_demand, scratch
        self.binaries = elf.find_binaries(root)
        found: dict[str, Path] = {}
        for binary in self.binaries:
            found |= elf.locate_libraries(binary)
        self.system = [path for name, path in found.items() if SYSTEM.match(name)]
        self.originals = {
            name: path for name, path in found.items() if not SYSTEM.match(name) and name != CRYPTO
        }
        self.copies: dict[str, Path] = {}
        self.crypto = found.get(CRYPTO)

    def add(self, name: str, library: Path) -> None:
        """The digest keeps two releases of demi apart in one process."""
        digest = hashlib.sha256(library.read_bytes()).hexdigest()[:8]
        self.copies[name] = self.folder / name.replace(".so", f"-{digest}.so", 1)
        elf.run("strip", "--strip-all", library, "-o", self.copies[name])
        self.copies[name].chmod(0o755)

    def copy_libraries(self) -> None:
        self.folder.mkdir(parents=True)
        for name, path in self.originals.items():
            self.add(name, path)
        if self.crypto:
            offered = elf.defined_symbols(self.crypto)
            wanted = {
                name: version
                for library in self.copies.values()
                for name, version in elf.undefined_symbols(library).items()
                if name in offered
            }
            write_crypto_substitute(self.scratch / CRYPTO, wanted, self.scratch)
            self.add(CRYPTO, self.scratch / CRYPTO)

    def write_renamings(self) -> Path:
        private = set().union(
            *(elf.defined_symbols(path) for name, path in self.copies.items() if name != OPENMP)
        )
        # libstdc++ has old copies of some functions of the C library.
        private = private.difference(*map(elf.defined_symbols, self.system))
        path = self.scratch / "renamings"
        path.write_text("".join(f"{name} {name}{SYMBOL_SUFFIX}\n" for name in sorted(private)))
        return path

    def patch(self, binary: Path, renamings: Path) -> None:
        changes = ["--set-soname", binary.name] if binary.parent == self.folder else []
        for name in elf.needed(binary):
            if name in self.copies:
                changes += ["--replace-needed", name, self.copies[name].name]
        ways = [os.path.relpath(self.folder, binary.parent)]
        if binary == self.copies[RUNTIME]:
            ways += self.on_demand
        elf.run("patchelf", "--set-rpath", ":".join(f"$ORIGIN/{way}" for way in ways), binary)
        elf.run("patchelf", *changes, binary)
        elf.run("patchelf", "--rename-dynamic-symbols", renamings, binary)
        rename_versions(binary)

    def make(self) -> None:
        self.copy_libraries()
        renamings = self.write_renamings()
        binaries = [*self.binaries, *self.copies.values()]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(lambda binary: self.patch(binary, renamings), binaries))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a tree that holds nothing but demi")
    parser.add_argument("--libraries", required=True, help="their folder, within the tree")
    parser.add_argument(
        "--on-demand", nargs="*", help="where else the runtime opens libraries, from that folder"
    )
    parser.add_argument("--licenses", required=True, help="their folder, within the tree")
    parser.add_argument("--environment", type=Path, required=True, help="the one that built it")
    parser.add_argument("--nvtx", type=Path, required=True, help="the folder of its headers")
    parser.add_argument("--cudnn-frontend", type=Path, required=True, help="likewise")
    options = parser.parse_args()
    root = options.root.resolve()
    os.environ["PATH"] = f"{options.environment / 'bin'}:{os.environ['PATH']}"

    try:
        if (root / options.libraries).exists():
            raise elf.Failure(f"{root} is bundled already\nnote: install into an empty folder")
        with tempfile.TemporaryDirectory() as scratch:
            bundle = Bundle(root, root / options.libraries, options.on_demand, Path(scratch))
            bundle.make()
    except elf.Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    works = [
        *licenses.find_packages(options.environment, bundle.originals.values()),
        *licenses.find_nvidia_headers(options.nvtx, options.cudnn_frontend),
    ]
    licenses.write(works, root / options.licenses)
    return 0


if __name__ == "__main__":
    sys.exit(main())
