"""The machine that the bundle runs on: where its CUDA is, and the runtime built for it."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from children import Children, Command, Failure

BUNDLE = Path(__file__).resolve().parent


def find_toolkits() -> list[Path]:
    places = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    if nvcc := shutil.which("nvcc"):
        places.append(str(Path(nvcc).resolve().parents[1]))
    roots = [Path(place) for place in places if place]
    return [f for root in roots for f in (root, root / "targets/x86_64-linux") if f.is_dir()]


def find_wheels() -> list[Path]:
    """pip's nvidia-* packages. Those of CUDA 13 share a folder, but for cuDNN and NCCL."""
    names = ("cudnn", "nccl", "cu13")
    places = [Path(entry, "nvidia", name) for entry in sys.path for name in names]
    return [place for place in places if place.is_dir()]


def find_program(name: str) -> str:
    folders = [os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    folders += [str(root / folder) for root in find_toolkits() for folder in ("bin", name)]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise Failure(f"{name} is not on the PATH")


def library_environment() -> dict[str, str]:
    """The wheels come first, so that demi is timed with the libraries that PyTorch has."""
    folders = [root / "lib" for root in find_wheels()]
    folders += [root / name for root in find_toolkits() for name in ("lib64", "lib")]
    path = os.pathsep.join(str(folder) for folder in folders if folder.is_dir())
    # cuDNN opens its own parts, and NVRTC, by name.
    loader_path = os.pathsep.join(filter(None, [path, os.environ.get("LD_LIBRARY_PATH")]))
    return {"DEMI_CUDA_LIBRARY_PATH": path, "LD_LIBRARY_PATH": loader_path}


def stand_in_environment(libraries: Path, kernels: Path) -> dict[str, str]:
    return {"DEMI_CUDA_LIBRARY_PATH": str(libraries), "DEMI_STAND_IN_KERNELS": str(kernels)}


def gather_headers(folder: Path) -> None:
    """Links them into one folder: a toolkit may lack the libraries', and wheels the compiler's."""
    sources = [root / "include" for root in find_wheels() if root.name == "cudnn"]
    for root in find_toolkits() + find_wheels():
        sources += [root / "include", root / "include/cccl"]
    headers = [header for source in sources for header in source.glob("*")]
    for system in ("/usr/include", "/usr/include/x86_64-linux-gnu"):
        headers += Path(system).glob("cudnn*.h")
    folder.mkdir(exist_ok=True)
    for header in headers:
        if not (folder / header.name).is_symlink():
            (folder / header.name).symlink_to(header)
    if missing := [h for h in ("cuda.h", "cublasLt.h", "cudnn.h") if not (folder / h).exists()]:
        raise Failure(f"no {' or '.join(missing)} in CUDA_HOME or in pip's nvidia-* packages")


@dataclass
class Host:
    children: Children
    # For what the checks make, which may be large.
    work: Path
    demi_run: Path
    # For that program and the checkers beside it.
    environment: dict[str, str]
    is_rehearsal: bool

    @property
    def check_kernels(self) -> Path:
        return self.demi_run.with_name("check-kernels")

    def describe_gpu(self) -> str:
        query = "--query-gpu=name,driver_version,memory.total"
        output = self.children.run(["nvidia-smi", query, "--format=csv,noheader"], {}, 20)
        return output.splitlines()[0]

    def configure(self) -> None:
        headers, source, others = self.work / "include", BUNDLE / "source", BUNDLE / "third-party"
        gather_headers(headers)
        settings = {
            "CMAKE_PREFIX_PATH": others,
            "CMAKE_PROJECT_demi-runtime_INCLUDE": source / "test/gpu/Bundle.cmake",
            "CMAKE_DISABLE_FIND_PACKAGE_dnnl": "ON",
            "CMAKE_DISABLE_FIND_PACKAGE_libzip": "ON",
            "DEMI_CUDA": "ON",
            "DEMI_CUDA_INCLUDE_DIR": headers,
            "DEMI_CUDNN_FRONTEND_INCLUDE_DIR": others / "include",
            "DEMI_GENERATED_INCLUDE_DIR": others / "include",
        }
        cmake, build = find_program("cmake"), self.work / "build"
        flags = [f"-D{name}={value}" for name, value in settings.items()]
        flags += ["-GNinja"] if shutil.which("ninja") else []
        self.children.run([cmake, "-S", source / "runtime", "-B", build, *flags], {}, 120)

    def build(self) -> str:
        """Leaves `demi-run` and the checkers in `work/build/bin`."""
        self.configure()
        # A checker that does not compile must not keep the others from being built.
        flags = ["-k0" if shutil.which("ninja") else "-k", f"-j{len(os.sched_getaffinity(0))}"]
        command: Command = [find_program("cmake"), "--build", self.work / "build", "--", *flags]
        self.children.run(command, {}, 3600)
        return ""
