"""The parts of the benchmark that need only demi."""

from statistics import median

from cases import Case, Program, Setup
from machine import is_native
from traces import Kernel, Trace
from turns import Series, Side
from verdicts import Findings, Table, format_range, judge_each

BOUND_BY_PRODUCTS = ("bert", "gpt2", "resnet")
LEAST_SHARE_OF_COPY = 0.8
DISABLED = "cast-elimination", "cast-fusion", "kernel-fusion", "recomputation", "sparse-gradients"
SWITCHES = [*(f"--disable={name}" for name in DISABLED), "--no-fused-attention"]


def time_compiling(*cases: Case) -> list[tuple[Program, float]]:
    """Each case's BF16 program, and its median seconds over alternating rounds."""
    rounds = [
        [case.compile("bf16") for case in cases] for _ in range(cases[0].setup.schedule.rounds)
    ]
    return [
        (programs[0], median(program.compile_seconds for program in programs))
        for programs in zip(*rounds, strict=True)
    ]


def measure_compiling(setup: Setup) -> Findings:
    """the time of a cold compile"""
    seconds = {str(program.case): time for program, time in time_compiling(*setup.cases())}
    table = Table(["Model", "Compile, s"], [[name, f"{x:.2f}"] for name, x in seconds.items()])
    targets = judge_each("Cold compile, s", "under", 5, seconds, setup.find_obstacle())
    return Findings("A cold compile, for BF16", [table], targets, seconds)


def measure_precisions(setup: Setup) -> Findings:
    """BF16 and FP16 against demi's own FP32"""
    precisions = "fp32", "bf16", "fp16"
    times = (f"{precision.upper()}, ms" for precision in precisions)
    table = Table(["Model", *times, "BF16's speed-up (range)", "FP16 over FP32 (range)"])
    gains, costs, measured = {}, {}, {}
    for case in setup.cases():
        series = setup.schedule.alternate({x: case.compile(x).train for x in precisions})
        gain, cost = series["fp32"].over(series["bf16"]), series["fp16"].over(series["fp32"])
        cells = (f"{each.ms:.1f}" for each in series.values())
        table.rows.append([str(case), *cells, format_range(gain), format_range(cost)])
        measured[str(case)], costs[str(case)] = series, median(cost)
        if case.name in BOUND_BY_PRODUCTS:
            gains[str(case)] = median(gain)
    obstacle = setup.find_obstacle(needs_native_bf16=True)
    targets = judge_each("BF16's speed-up over demi's FP32", "at least", 1.6, gains, obstacle)
    obstacle = "native FP16" if is_native("fp16") else setup.find_obstacle()
    targets += judge_each("Emulated FP16 over demi's FP32", "at most", 1.25, costs, obstacle)
    return Findings("Precisions", [table], targets, measured)


def share_of_copy(*kernels: Kernel) -> float:
    """One that the cache lets beat a copy does not make up for others."""
    return sum(min(kernel.copy_ms, kernel.ms) for kernel in kernels) / sum(
        kernel.ms for kernel in kernels
    )


def measure_kernels(setup: Setup) -> Findings:
    """large generated kernels against a plain copy"""
    slow = f"Under {LEAST_SHARE_OF_COPY:.0%}"
    table = Table(["Model", "Large kernels", "Their time, ms", "Share of a copy's bandwidth", slow])
    blame = Table(["Model", "Slowest kernel", "Its time, ms", "Share of a copy's bandwidth"])
    together, alone = {}, {}
    measured: dict[str, list[Kernel]] = {}
    for case in setup.cases():
        name = str(case)
        measured[name] = kernels = case.compile("bf16").profile().large_kernels
        if not kernels:
            continue
        slowest = min(kernels, key=share_of_copy)
        together[name], alone[name] = share_of_copy(*kernels), share_of_copy(slowest)
        ms = sum(kernel.ms for kernel in kernels)
        under = sum(share_of_copy(kernel) < LEAST_SHARE_OF_COPY for kernel in kernels)
        table.rows.append(
            [name, str(len(kernels)), f"{ms:.1f}", f"{together[name]:.0%}", str(under)]
        )
        blame.rows.append(
            [name, f"`{slowest.description}`", f"{slowest.ms:.2f}", f"{alone[name]:.0%}"]
        )
    targets, obstacle = [], setup.find_obstacle()
    for which, shares in ("all of a model's", together), ("the slowest", alone):
        measure = f"Large kernels' share of a copy's bandwidth: {which}"
        targets += judge_each(measure, "at least", LEAST_SHARE_OF_COPY, shares, obstacle)
    return Findings("Large generated kernels, in BF16", [table, blame], targets, measured)


def measure_scaling(setup: Setup) -> Findings:
    """ten times the layers, or the batch"""
    kinds = "compile time", "step time", "memory"
    table = Table(["Model", *(f"Growth of {kind}" for kind in kinds)])
    growth: dict[str, dict[str, float]] = {kind: {} for kind in kinds}
    measured: dict[str, Series] = {}
    for case in setup.cases():
        axes = [axis for axis in ("layers", "batch") if axis in case.all_sizes]
        cases = [case, *(case.resize({axis: 10 * case.all_sizes[axis]}) for axis in axes)]
        programs, seconds = zip(*time_compiling(*cases), strict=True)
        series = setup.schedule.alternate({str(x.case): x.train for x in programs})
        measured |= series
        (_, base), *larger = series.items()
        for (name, grown), time in zip(larger, seconds[1:], strict=True):
            factors = time / seconds[0], median(grown.over(base)), grown.peak_mib / base.peak_mib
            table.rows.append([name, *(f"{factor:.1f}" for factor in factors)])
            for kind, factor in zip(kinds, factors, strict=True):
                growth[kind][name] = factor
    targets = []
    for kind in kinds:
        measure = f"Ten times the layers or the batch: {kind}"
        targets += judge_each(measure, "at most", 12, growth[kind], setup.find_obstacle())
    return Findings("Scaling, in BF16", [table], targets, measured)


def measure_switches(setup: Setup) -> Findings:
    """what it costs to switch each optimization off"""
    times = "Step, ms", "Over the default (range)", "Outside products, ms"
    table, measured = Table(["Model", "Switch", *times, "Launches", "Moved, MiB", "Peak, MiB"]), {}
    for case in setup.cases():
        sides: dict[str, Side] = {}
        traces: dict[str, Trace] = {}
        for switch in "", *SWITCHES:
            program = case.compile("bf16", *switch.split())
            traces[switch] = program.profile()
            if not switch or traces[switch].launches != traces[""].launches:
                sides[switch] = program.train
        measured[str(case)] = series = setup.schedule.alternate(sides)
        for switch, each in series.items():
            trace = traces[switch]
            names = ["", f"`{switch}`"] if switch else [str(case), ""]
            ratio = format_range(each.over(series[""])) if switch else ""
            figures = (
                f"{trace.outside_products_ms:.1f}",
                str(len(trace.launches)),
                f"{trace.moved_mib:.0f}",
                f"{each.peak_mib:.0f}",
            )
            table.rows.append([*names, f"{each.ms:.1f}", ratio, *figures])
    return Findings("Optimizations switched off, in BF16", [table], [], measured)
