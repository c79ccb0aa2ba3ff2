"""What the checks found. The files are rewritten after each finding, so a run may end any time."""

import json
import statistics
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from children import Failure

TARGETS = {"eager": 1.4, "compiled": 1.1}
SHOWN_FAILURES = 24


class Findings:
    def __init__(self, folder: Path, log: Callable[[str], None], is_rehearsal: bool) -> None:
        self.folder, self.log, self.is_rehearsal = folder, log, is_rehearsal
        self.began = time.monotonic()
        self.machine = "REHEARSAL through stand-ins: no GPU ran, and the times mean nothing"
        self.checks: list[dict[str, Any]] = []
        # By model and then by side: "demi", "eager" or "compiled".
        self.speeds: dict[str, dict[str, dict[str, Any]]] = {}
        self.remarks: list[str] = []
        self.lock = threading.RLock()

    def add(self, stage: str, name: str, passed: bool, details: str = "") -> None:
        with self.lock:
            self.checks.append({"stage": stage, "name": name, "passed": passed, "details": details})
            self.save()

    def attempt(self, stage: str, name: str, check: Callable[[], str]) -> bool:
        """Records the details that `check` returns, or whatever it raises."""
        try:
            self.add(stage, name, True, check())
            return True
        except Failure as failure:
            self.add(stage, name, False, str(failure))
        except Exception as error:
            self.log(traceback.format_exc())
            self.add(stage, name, False, f"{type(error).__name__}: {error}")
        return False

    def add_speed(self, model: str, side: str, step_ms: list[float], **facts: object) -> None:
        figures = {"median_ms": statistics.median(step_ms), "step_ms": step_ms}
        with self.lock:
            self.speeds.setdefault(model, {})[side] = figures | facts
            self.save()

    def speed_ups(self, model: str) -> dict[str, float]:
        times = {side: facts["median_ms"] for side, facts in self.speeds[model].items()}
        return {s: times[s] / times["demi"] for s in TARGETS if {s, "demi"} <= times.keys()}

    def missed_targets(self) -> list[str]:
        return [
            f"{model} against {side}"
            for model in self.speeds
            for side, speed_up in self.speed_ups(model).items()
            if speed_up < TARGETS[side] and not self.is_rehearsal
        ]

    def failures(self) -> list[dict[str, Any]]:
        return [check for check in self.checks if not check["passed"]]

    def speed_table(self) -> list[str]:
        sides = ["demi", *TARGETS]
        titles = [f"{side} ms" for side in sides] + [f"{s} >= {x}" for s, x in TARGETS.items()]
        rows = [["model", *titles, *(f"{side} GiB" for side in sides)]]
        for model, speeds in self.speeds.items():
            values = [speeds.get(side, {}).get("median_ms") for side in sides]
            values += [self.speed_ups(model).get(side) for side in TARGETS]
            values += [(speeds.get(side, {}).get("peak_bytes") or 0) / 2**30 for side in sides]
            rows.append([model, *(f"{value:.2f}" if value else "-" for value in values)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.rjust, row, widths)) for row in rows]

    def summary(self) -> str:
        with self.lock:
            failures = self.failures()
            # One cause often fails many checks, and must not crowd out the others.
            causes: dict[tuple[str, str], list[str]] = {}
            for check in failures:
                causes.setdefault((check["stage"], check["details"]), []).append(check["name"])
            lines = [
                f"FAILED {stage} {names[0]}"
                + (f" and {len(names) - 1} more" if names[1:] else "")
                + f": {details[:280]}"
                for (stage, details), names in causes.items()
            ]
            if lines[SHOWN_FAILURES:]:
                lines[SHOWN_FAILURES // 2 : -SHOWN_FAILURES // 2] = ["(more in figures.json)"]
            lines += ["", self.machine, *self.remarks]
            passed = Counter(check["stage"] for check in self.checks if check["passed"])
            for stage, count in Counter(check["stage"] for check in self.checks).items():
                lines.append(f"  {stage:<10}{passed[stage]:4} of {count} passed")
            if self.speeds:
                lines += ["", *self.speed_table()]
            if missed := self.missed_targets():
                lines.append(f"Missed the target: {', '.join(missed)}")
            lines.append(f"{len(failures)} failed, in {time.monotonic() - self.began:.0f} s")
            return "\n".join(lines)

    def save(self) -> None:
        figures = {"machine": self.machine, "rehearsal": self.is_rehearsal}
        with self.lock:
            figures |= {"speeds": self.speeds, "checks": self.checks}
            (self.folder / "figures.json").write_text(json.dumps(figures))
            (self.folder / "summary.txt").write_text(self.summary().lstrip() + "\n")
