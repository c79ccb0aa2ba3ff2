"""What the benchmarks need of this machine: its processor, and processes to measure."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

type Command = Sequence[str | Path]

# Without these, PyTorch spends part of each step faulting in memory that it has just freed.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
# With these it is slower, and keeps no freed tensor resident.
LEAN_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(64 << 10), "MALLOC_TRIM_THRESHOLD_": str(64 << 10)}
# A child starts with its parent's peak, so it needs a parent that is small.
PRINT_PEAK = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
if status:
    sys.exit(f"error: {sys.argv[1]} ended with status {status}")
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


def run(command: Command, environment: dict[str, str]) -> str:
    """Returns what the command printed on standard error."""
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr or f"error: {command[0]} ended with status {result.returncode}")
    return result.stderr


def run_for_peak_mib(command: Command) -> float:
    """The largest resident size of any of the command's processes, mapped files included."""
    return int(run([sys.executable, "-Sc", PRINT_PEAK, *command], {}).split()[-1]) / 1024


def read_own_peak_mib() -> float:
    """Unlike `ru_maxrss`, this does not start from the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def read_processor() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}


def is_native(precision: str) -> bool:
    """Whether the processor multiplies matrices in `bf16` or `fp16`."""
    return not {f"avx512_{precision}", f"amx_{precision}"}.isdisjoint(
        read_processor()["flags"].split()
    )


def describe_processor() -> str:
    bf16 = "native" if is_native("bf16") else "no native"
    return f"{read_processor()['model name']}, {bf16} BF16"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
