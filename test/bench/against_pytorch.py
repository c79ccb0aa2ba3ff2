"""The parts of the benchmark that compare demi's training with PyTorch's."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

import chart
import workloads
from cases import Case, Program, PyTorch, Setup
from machine import LEAN_MALLOC, TUNED_MALLOC, is_native
from turns import Series, Side
from verdicts import Findings, Table, format_range, judge_each, judge_speed_ups

# The targets for speed are set on these.
JUDGED = ("bert", "gpt2", "resnet", "dlrm")
OTHER_SIZES: dict[str, list[dict[str, int]]] = {
    "bert": [
        {"layers": 3, "width": 512, "heads": 8, "batch": 4, "length": 256},
        {"layers": 12, "width": 192, "heads": 6, "batch": 16, "length": 64},
    ],
    "gpt2": [
        {"layers": 2, "width": 512, "heads": 8, "batch": 2, "length": 512},
        {"layers": 8, "width": 128, "batch": 20, "length": 100},
    ],
    "resnet": [{"layers": 1, "batch": 48, "side": 80}, {"layers": 3, "batch": 4, "side": 160}],
    "dlrm": [
        {"tables": 12, "width": 64, "hidden": 1024, "batch": 512},
        {"tables": 40, "rows": 10000, "width": 16, "hidden": 256, "batch": 4096},
    ],
}
LOSS_TOLERANCE = 0.01
MEMORY_STEPS = 3


@dataclass
class Race:
    case: Case
    program: Program
    workers: dict[str, PyTorch]
    series: dict[str, Series]

    @property
    def faster_mode(self) -> str:
        return min(self.workers, key=lambda mode: self.series[mode].ms)

    @property
    def speed_ups(self) -> list[float]:
        return self.series[self.faster_mode].over(self.series["demi"])

    @property
    def cells(self) -> list[str]:
        times = (f"{series.ms:.1f}" for series in self.series.values())
        return [str(self.case), *times, format_range(self.speed_ups)]


def name_columns(setup: Setup) -> list[str]:
    modes = (f"{mode.title()}, ms" for mode in setup.modes)
    return ["Model", "demi, ms", *modes, "Speed-up (range)"]


def choose_precision(setup: Setup) -> str:
    """Where BF16 is emulated, PyTorch's is many times slower than its FP32."""
    return setup.precision or ("bf16" if is_native("bf16") else "fp32")


@contextmanager
def race(case: Case) -> Iterator[Race]:
    setup, precision = case.setup, choose_precision(case.setup)
    program = case.compile(precision)
    with ExitStack() as stack:
        workers = {
            mode: stack.enter_context(case.start_pytorch(mode, precision, TUNED_MALLOC))
            for mode in setup.modes
        }
        sides: dict[str, Side] = {"demi": program.train}
        sides |= {mode: worker.train for mode, worker in workers.items()}
        series = setup.schedule.alternate(sides)
        losses = {side: each.turns[0].first_loss for side, each in series.items()}
        agree = math.isclose(min(losses.values()), max(losses.values()), rel_tol=LOSS_TOLERANCE)
        # The two sides draw different dropout masks.
        if not agree and not case.workload.dropouts:
            sys.exit(f"error: the first losses of {case} differ: {losses}")
        yield Race(case, program, workers, series)


def measure_steps(setup: Setup) -> Findings:
    """the step's time, its floor, and the time outside products"""
    races, traces, outside_ms = [], [], []
    for case in setup.cases():
        with race(case) as result:
            races.append(result)
            traces.append(result.program.profile())
            worker = result.workers[result.faster_mode]
            outside_ms.append(median(worker.time_outside_products() for _ in range(3)))
    flops_per_second = max(trace.flops_per_second for trace in traces)
    bytes_per_second = max(trace.bytes_per_second for trace in traces)

    outside = ["Outside products: demi, ms", "PyTorch, ms"]
    table, bars = Table([*name_columns(setup), "Floor, ms", *outside]), {}
    for result, trace, theirs in zip(races, traces, outside_ms, strict=True):
        flops, optimizer_bytes = workloads.count_work(result.case.workload)
        floor_ms = 1000 * (flops / flops_per_second + optimizer_bytes / bytes_per_second)
        figures = floor_ms, trace.outside_products_ms, theirs
        table.rows.append([*result.cells, *(f"{ms:.1f}" for ms in figures)])
        times = {side: series.ms for side, series in result.series.items()}
        bars[result.case.name] = times | {"floor": floor_ms}
    precision = choose_precision(setup).upper()
    chart.plot(bars, f"A training step in {precision}, ms", setup.folder / "steps.svg")

    rates = f"{flops_per_second / 1e9:.0f} GFLOP/s and {bytes_per_second / 1e9:.1f} GB/s"
    judged = {x.case.name: median(x.speed_ups) for x in races if x.case.name in JUDGED}
    obstacle = setup.find_obstacle_for_pytorch(needs_native_bf16=True)
    return Findings(
        f"A step in {precision}, with the floor at {rates}",
        [table],
        judge_speed_ups(f"{precision} speed-up over PyTorch", 2.0, 1.3, judged, obstacle),
        {str(result.case): result.series for result in races},
    )


def measure_sizes(setup: Setup) -> Findings:
    """the step's time at other widths, depths and batch sizes"""
    races = []
    for case in setup.cases(among=JUDGED):
        for sizes in OTHER_SIZES[case.name]:
            with race(case.resize(sizes | setup.sizes)) as result:
                races.append(result)
    precision = choose_precision(setup).upper()
    speed_ups = {str(result.case): median(result.speed_ups) for result in races}
    obstacle = setup.find_obstacle_for_pytorch(needs_native_bf16=True)
    return Findings(
        f"Other sizes, in {precision}",
        [Table(name_columns(setup), [result.cells for result in races])],
        judge_speed_ups(f"{precision} speed-up at other sizes", 1.6, 1.25, speed_ups, obstacle),
        {str(result.case): result.series for result in races},
    )


def find_pytorch_peak(case: Case, mode: str, precision: str) -> dict[str, float]:
    """It is kept, since it does not drift as times do, and takes minutes where BF16 is emulated."""
    path = case.keep(f",{mode},{precision},{case.setup.threads}.json")
    for is_last_try in False, True:
        if path.exists():
            break
        with case.start_pytorch(mode, precision, LEAN_MALLOC) as worker:
            # Generating code takes memory, which the next process is spared.
            if is_last_try or not worker.has_generated_code:
                # Its second step is the first that holds the optimizer's state throughout.
                peak = {"peak": worker.train(1).peak_mib, "imports": worker.imports_mib}
                path.write_text(json.dumps(peak))
    return dict(json.loads(path.read_text()))


def measure_memory(setup: Setup) -> Findings:
    """the peak resident memory"""
    precision = setup.precision or "bf16"
    modes = (f"{mode.title()}, MiB" for mode in setup.modes)
    table = Table(["Model", "demi-run, MiB", *modes, "Of that, `import torch`", "Share"])
    shares, measured = {}, {}
    for case in setup.cases():
        ours = case.compile(precision).train(MEMORY_STEPS).peak_mib
        found = {mode: find_pytorch_peak(case, mode, precision) for mode in setup.modes}
        theirs = {mode: mib["peak"] for mode, mib in found.items()}
        shares[str(case)] = ours / min(theirs.values())
        measured[str(case)] = {"demi": ours} | theirs
        peaks = (f"{mib:.0f}" for mib in (ours, *theirs.values(), found[setup.modes[0]]["imports"]))
        table.rows.append([str(case), *peaks, f"{shares[str(case)]:.0%}"])
    obstacle = setup.find_obstacle_for_pytorch()
    targets = judge_each("Peak memory over PyTorch's", "at most", 0.6, shares, obstacle)
    return Findings(f"Peak resident memory, in {precision.upper()}", [table], targets, measured)
