"""Trains a model on the batches that the caller brings."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from demi import _native
from demi._compiler import Compiler, temporary_folder
from demi._engine import Engine
from demi._errors import Error, UsageError, warn
from demi._flags import Dimensions, PathLike, Patterns, absolute, collect
from demi._programs import Batch
from demi._report import Report, read_report
from demi._results import Evaluation, Overflow, StepResult, explain
from demi._source import Arrays, Call, Gradients
from demi._tensors import all_dense, copy_of, spread, spread_example
from demi._verification import Verification

#: Unless `checkpoint_every` counts steps, checkpoints are this many seconds apart, or as far as
#: keeps them to this share of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 60, 0.02


class Trainer:
    """Trains a `torch.nn.Module`, an ONNX file or a compiled .demi program.

    The keywords are the flags of `demi train`, and one that is None has the flag's default. Inputs
    go to each method by position, by name or as one mapping, with the targets as `labels`. A batch
    of a new shape is compiled when it is first seen.
    """

    __module__ = "demi"

    def __init__(
        self,
        model: PathLike | Any,
        example_inputs: Any = None,
        *,
        target: str | None = None,
        precision: str | None = None,
        loss: str | Callable[..., Any] | None = None,
        class_axis: int | None = None,
        shift_labels: bool = False,
        label_smoothing: float | None = None,
        optimizer: str | None = None,
        decay_on_biases_and_norms: bool = True,
        freeze: Patterns | None = None,
        trainable: Patterns | None = None,
        train_dropout: bool = False,
        train_batch_norm: bool = False,
        fused_attention: bool = True,
        deterministic: bool = False,
        memory_limit: int | str | None = None,
        disable: str | Sequence[str] | None = None,
        dim: Dimensions | None = None,
        lr: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        schedule: str | None = None,
        warmup: int | None = None,
        steps: int | None = None,
        clip_norm: float | None = None,
        accumulate: int | None = None,
        loss_scale: str | float | None = None,
        seed: int | None = None,
        threads: int | None = None,
        device: int | None = None,
        autotune: bool = True,
        cache: bool = True,
        source: PathLike | None = None,
        weights: PathLike | None = None,
        ort_checkpoint: PathLike | None = None,
        ort_optimizer: PathLike | None = None,
        log: PathLike | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        policy: PathLike | None = None,
        report: PathLike | None = None,
        dump: PathLike | None = None,
    ) -> None:
        self._keywords = keywords = collect(locals(), "self", "model", "example_inputs")
        self._lock, self._process = threading.RLock(), os.getpid()
        self._held: list[Batch] = []
        self._has_loaded = weights is not None
        self._saved_step, self._next_save = 0, time.monotonic() + CHECKPOINT_SECONDS
        folder = keywords.get("checkpoint")
        if folder and (saved := _native.list_checkpoints(folder)) and not resume:
            raise Error(
                f"{folder}: the folder holds an earlier run's checkpoint, of step {saved[0]}\n"
                "note: add resume=True to go on with that run, or choose another folder"
            )
        with ExitStack() as on_failure:
            compiler = on_failure.enter_context(closing(Compiler(model)))
            if folder:
                # Other outputs may lie inside it.
                folder.mkdir(parents=True, exist_ok=True)
            engine = Engine(model, keywords, compiler)
            self._open: Engine | None = engine
            engine.lr = None if lr is None else float(lr)
            if example_inputs is not None:
                engine.take_example(spread_example(example_inputs))
            if resume:
                self.resume()
            engine.give_warnings()
            on_failure.pop_all()

    def _turn(self) -> threading.RLock:
        """The lock that each method holds."""
        if os.getpid() != self._process:
            raise UsageError("a trainer works only in the process that made it, not in a fork")
        return self._lock

    @property
    def _engine(self) -> Engine:
        if self._open is None:
            raise UsageError("the trainer has been closed")
        return self._open

    def step(self, /, *args: Any, **kwargs: Any) -> StepResult:
        """Makes one update, from this batch and those that `accumulate` was given."""
        with self._turn():
            engine, batches, self._held = self._engine, self._held, []
            batches += engine.bind(spread(args, kwargs), "train")
            kind = "Train" if len(batches) == 1 else "Accumulate"
            if len(batches) > 1 and len({batch.call.key for batch in batches}) > 1:
                raise UsageError("the batches of one step may differ only in their tensors")
            session, variant = engine.prepare(kind, batches)
            fields, overflow = session.step(variant, [batch.tensors for batch in batches])
            result = StepResult(*fields, overflow and Overflow(*overflow))
            engine.latest = kind, batches[-1]
            if "checkpoint" in self._keywords and self._is_due(result.step):
                self.save_checkpoint()
            engine.give_warnings()
            if result.overflow:
                self._explain(result.step, result.overflow)
            return result

    def _explain(self, step: int, overflow: Overflow) -> None:
        # A steered scale overflows now and then by design.
        is_steered = self._keywords.get("loss_scale", "auto") == "auto"
        if not (overflow.cause == "loss-scale" and is_steered) and self._engine.is_news(overflow):
            warn(explain(step, overflow))

    def accumulate(self, /, *args: Any, **kwargs: Any) -> None:
        """Keeps a copy of a batch, whose gradients the next `step` adds to its own."""
        with self._turn():
            batches = self._engine.bind(spread(args, kwargs), "train")
            for batch in batches:
                batch.tensors = {name: copy_of(name, each) for name, each in batch.tensors.items()}
            self._held += batches

    def evaluate(self, /, *args: Any, **kwargs: Any) -> Evaluation:
        """The loss of a batch, with dropout off and running statistics."""
        with self._turn():
            engine = self._engine
            (batch,) = engine.bind(spread(args, kwargs), "evaluate")
            session, variant = engine.prepare("Evaluate", [batch])
            loss, count, correct = session.evaluate(variant, batch.tensors)
            engine.give_warnings()
            return Evaluation(loss, round(count), correct and correct / count)

    def predict(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs, with dropout off and running statistics.

        A module's are as it returns them. A file's are NumPy arrays: one alone, or several by name.
        """
        with self._turn():
            engine = self._engine
            (batch,) = engine.bind(spread(args, kwargs), "predict")
            session, variant = engine.prepare("Predict", [batch])
            outputs = session.predict(variant, batch.tensors)
            engine.give_warnings()
            return engine.source.shape_outputs(batch.call, outputs)

    def verify(self, /, *args: Any, tolerance: float | None = None, **kwargs: Any) -> Verification:
        """Compares the loss and every gradient on a batch with PyTorch's. It changes nothing."""

        def differentiate(call: Call) -> Gradients:
            batch = Batch(call, all_dense(call.tensors), arguments)
            session, variant = engine.prepare("Accumulate", [batch])
            found = session.find_gradients(variant, batch.tensors)
            return Gradients(*found, session.description.precision, session.description.loss)

        with self._turn():
            engine, arguments = self._engine, spread(args, kwargs)
            batch = Batch.bind(engine.source, arguments, "train")
            engine.latest = engine.latest or ("Train", batch)
            weights = {} if engine.module is None else self._copy_weights()
            options = {} if tolerance is None else {"tolerance": tolerance}
            outcome = engine.source.verify(batch.call, weights, differentiate, **options)
            engine.give_warnings()
            return outcome

    @property
    def lr(self) -> float:
        """The learning rate, before the schedule is applied. Setting it compiles nothing."""
        with self._turn():
            rate, session = self._engine.lr, self._engine.session
            if rate is not None:
                return rate
            if session and session.description.optimizer:
                return session.lr
            return 0.01 if self._keywords.get("optimizer") == "adagrad" else 0.001

    @lr.setter
    def lr(self, rate: float) -> None:
        rate = float(rate)
        if not 0 <= rate <= float(np.finfo(np.float32).max):
            raise UsageError(f"--lr: '{rate}' is not a finite number, 0 or more")
        with self._turn():
            if session := self._engine.session:
                session.lr = rate
            self._engine.lr = rate

    @property
    def steps(self) -> int:
        """The steps so far, with those that were skipped and those of a resumed checkpoint."""
        with self._turn():
            return self._engine.session.steps if self._engine.session else 0

    @property
    def precision(self) -> str:
        """What "auto" has come to: "fp32", "fp16" or "bf16"."""
        with self._turn():
            given = self._keywords.get("precision", "auto")
            return self._engine.need_session().description.precision if given == "auto" else given

    @property
    def loss(self) -> str | None:
        """The loss that was given or chosen. None until the labels of a batch have chosen it."""
        with self._turn():
            session, given = self._engine.session, self._keywords.get("loss")
            if session and session.description.loss != "none":
                return session.description.loss
            return given if isinstance(given, str) else None

    def _copy_weights(self) -> Arrays:
        return {name: array.copy() for name, array in self._engine.view_weights().items()}

    def state_dict(self) -> dict[str, Any]:
        """Copies of the FP32 weights and running statistics. Checkpoints have the optimizer's."""
        with self._turn():
            return dict(self._engine.source.state_dict(self._copy_weights()))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Replaces the weights, and returns the names of those that `state` lacks.

        If it is `strict`, it must have the names that `state_dict` has, and no others.
        """
        with self._turn():
            engine = self._engine
            names = dict.fromkeys(engine.source.state_dict(engine.view_weights()))
            missing = [name for name in names if name not in state]
            if strict and missing:
                raise Error(
                    f"the state lacks {len(missing)} of the weights, such as '{missing[0]}'\n"
                    "note: with strict=False they keep their values"
                )
            kept = {name: value for name, value in state.items() if strict or name in names}
            given, later = all_dense(engine.source.name_weights(kept)), {}
            if engine.module is not None:
                # No graph so far reads these.
                running = engine.session.description.weights if engine.session else {}
                later = {name: np.array(given.pop(name)) for name in given.keys() - running}
            if engine.session:
                engine.session.set_weights(given)
            engine.programs.loaded |= later
            self._has_loaded = True
            return missing

    def write_back(self, module: Any = None) -> None:
        """Puts the trained weights and running statistics into the module, or one like it."""
        with self._turn():
            engine = self._engine
            weights = engine.view_weights(frozen=engine.module is not None or self._has_loaded)
            engine.source.write_back(weights, engine.module if module is None else module)

    def save(self, path: PathLike, *, for_inference: bool = False) -> None:
        """Writes the trained model (.onnx) or its weights (.safetensors), as `-o` does."""
        more = collect({"output": path, "for_inference": for_inference})
        with self._turn():
            engine = self._engine
            if engine.parse(more).output_format() == ".onnx":
                self._save_onnx(more)
            elif for_inference:
                raise UsageError("--for-inference needs -o TRAINED.onnx")
            else:
                engine.need_session()
                _native.write_safetensors(engine.view_weights(), more["output"])

    def _save_onnx(self, more: Mapping[str, Any]) -> None:
        engine = self._engine
        if engine.request.names_program and "source" not in self._keywords:
            raise UsageError(
                "a program alone holds no ONNX graph, so it can only write .safetensors\n"
                "note: give Trainer the model as source="
            )
        graph = engine.source.export(engine.find_forward_batch().call, "predict")
        weights = {
            name: array
            for name, array in engine.view_weights(frozen=self._has_loaded).items()
            if array.dtype == np.float32 and (graph.weights is None or name in graph.weights)
        }
        weights |= engine.session.graph_state() if engine.session else {}
        keywords = engine.programs.keywords_for(graph) | dict(more)
        with temporary_folder() as folder:
            _native.write_safetensors(weights, file := folder / "weights")
            with engine.compiler.run("save", "train", graph.path, keywords, weights=str(file)):
                pass

    def _choose_folder(self, folder: PathLike | None) -> Path:
        if folder is None and "checkpoint" not in self._keywords:
            raise UsageError("no folder for checkpoints was given, here or as checkpoint=")
        return absolute("folder", self._keywords["checkpoint"] if folder is None else folder)

    def _is_due(self, step: int) -> bool:
        every = self._keywords.get("checkpoint_every")
        return step % int(every) == 0 if every else time.monotonic() >= self._next_save

    def save_checkpoint(self, folder: PathLike | None = None) -> Path:
        """Saves all that `resume` needs into a folder, which keeps the last two such files."""
        with self._turn():
            start, path = time.monotonic(), self._choose_folder(folder)
            file = self._engine.need_session().save_checkpoint(path)
            if path == self._keywords.get("checkpoint"):
                end = time.monotonic()
                self._saved_step = self.steps
                self._next_save = end + max(CHECKPOINT_SECONDS, (end - start) / CHECKPOINT_SHARE)
            return file

    def resume(self, folder: PathLike | None = None) -> int:
        """Goes on from the folder's newest checkpoint. Returns its step, or 0 if there is none."""
        with self._turn():
            engine, path = self._engine, self._choose_folder(folder)
            if not (_native.list_checkpoints(path) and engine.need_session().resume(path)):
                return 0
            self._held, self._saved_step = [], self.steps
            engine.give_warnings()
            return self.steps

    @property
    def report(self) -> Report:
        """The plan for the latest batch, and how the run has gone so far."""
        with self._turn():
            engine = self._engine
            if not engine.can_compile:
                raise UsageError(
                    f"{engine.path} is compiled already, and a report needs its model\n"
                    "note: give Trainer the model as source="
                )
            (kind, batch), session = engine.find_batch(), engine.session
            running = session.description if session else None
            order = {"plan": engine.programs.plan(kind, batch, running)}
            if session and session.record()["steps"]:
                # The caller may have reused the batch's memory for anything.
                with suppress(Error):
                    session.measure_ranges(engine.prepare(kind, [batch])[1], batch.tensors)
                order["run"] = session.record()
            with engine.compiler.run("report", "inspect", engine.path, {}, **order) as folder:
                return read_report(folder)

    def close(self) -> None:
        """Writes the last `checkpoint` and the `report`, if those were given, and frees all."""
        if os.getpid() != self._process:
            return
        with self._lock:
            if (engine := self._open) is None:
                return
            try:
                if "checkpoint" in self._keywords and self.steps != self._saved_step:
                    self.save_checkpoint()
                if "report" in self._keywords and engine.session:
                    self.report.save(self._keywords["report"])
            finally:
                self._open, self._held = None, []
                engine.compiler.close()

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a demi.Trainer cannot be pickled or copied; use save_checkpoint")

    def __repr__(self) -> str:
        return f"<demi.Trainer of {self._open.path.name if self._open else 'nothing: closed'}>"
