"""The part of the benchmark that compares `demi run` with ONNX Runtime."""

import sys
import time
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from cases import SETTLING_SECONDS, Case, Program, Setup
from machine import run
from traces import read_trace
from turns import Side, Turn
from verdicts import Findings, Table, format_range, judge_each

JUDGED = ("bert", "resnet")
# Of demi's logits from ONNX Runtime's, over the norm of those.
TOLERANCE = 0.05


class OnnxRuntime:
    def __init__(self, case: Case) -> None:
        model, data = case.export(training=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = case.setup.threads
        # It gets to know the shapes, as demi does.
        options.add_free_dimension_override_by_name("batch", case.workload.batch_size)
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = dict(np.load(data))

    def compute_logits(self) -> Any:
        return self.session.run(None, self.inputs)[0]

    def take_turn(self, calls: int) -> Turn:
        times = []
        for _ in range(calls):
            start = time.perf_counter()
            self.compute_logits()
            times.append(1000 * (time.perf_counter() - start))
        time.sleep(SETTLING_SECONDS)
        return Turn(times)


def run_demi(program: Program, expected: Any, calls: int) -> Turn:
    """Under `--profile`, `run` repeats its call as often as it sees fit, and gives the median."""
    trace, outputs = (program.path.with_suffix(suffix) for suffix in (".json", ".npz"))
    run([*program.command("run"), "-o", outputs, f"--profile={trace}"], {})
    distance = np.linalg.norm(np.load(outputs)["logits"] - expected) / np.linalg.norm(expected)
    if not distance <= TOLERANCE:
        sys.exit(f"error: the logits of {program.case} are {distance:.1%} from ONNX Runtime's")
    return Turn([read_trace(trace).step_ms])


def measure_inference(setup: Setup) -> Findings:
    """`demi run` against ONNX Runtime's FP32"""
    precisions = "bf16", "fp32"
    times = (f"demi {precision.upper()}, ms" for precision in precisions)
    gains = (f"{precision.upper()}'s speed-up (range)" for precision in precisions)
    table = Table(["Model", "ONNX Runtime FP32, ms", *times, *gains])
    speed_ups, measured = {}, {}
    for case in setup.cases(among=JUDGED):
        peer = OnnxRuntime(case)
        sides: dict[str, Side] = {"ort": peer.take_turn}
        for precision in precisions:
            program = case.compile(precision, training=False)
            sides[precision] = partial(run_demi, program, peer.compute_logits())
        measured[str(case)] = series = setup.schedule.alternate(sides)
        ratios = [series["ort"].over(series[precision]) for precision in precisions]
        cells = (f"{each.ms:.1f}" for each in series.values())
        table.rows.append([str(case), *cells, *map(format_range, ratios)])
        speed_ups[str(case)] = median(ratios[0])
    obstacle = setup.find_obstacle(needs_native_bf16=True)
    targets = judge_each(
        "BF16 `run` over ONNX Runtime's FP32", "at least", 1.5, speed_ups, obstacle
    )
    return Findings("Inference", [table], targets, measured)
