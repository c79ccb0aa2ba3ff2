"""Trains a model on the batches that the caller brings."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from demi import _native
from demi._compiler import Compiler, read_reply, temporary_folder
from demi._errors import Error, UsageError, warn
from demi._files import FileSource
from demi._flags import Dimensions, PathLike, Patterns, absolute, collect, is_path, spell
from demi._programs import PURPOSES, Batch, Programs
from demi._report import Report, read_report
from demi._results import Evaluation, Overflow, StepResult, explain
from demi._source import Arrays, Call, Gradients, Purpose, Source, open_module
from demi._tensors import Arguments, all_dense, copy_of, split, spread, spread_example

#: Unless `checkpoint_every` counts steps, checkpoints are this many seconds apart, or as far as
#: keeps them to this share of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 60, 0.02
#: Those that can be compiled before any labels have been seen.
PLAIN_LOSSES = "cross-entropy", "mse", "bce", "none"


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
        loss: str | None = None,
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
        self._keywords = collect(locals(), "self", "model", "example_inputs")
        self._module = None if is_path(model) else model
        self._path = absolute("model", model) if is_path(model) else Path(type(model).__name__)
        self._request = _native.Request(spell("train", self._path, self._keywords))
        if schedule not in (None, "constant") and steps is None:
            raise UsageError(f"--schedule {schedule} needs --steps, the length of the run")
        if momentum and optimizer != "sgd" and not self._request.names_program:
            raise UsageError("--momentum needs --optimizer sgd")
        if source is not None and not self._request.names_program:
            raise UsageError("--source goes with a .demi program; a model is its own source")

        self._lock, self._process, self._is_closed = threading.RLock(), os.getpid(), False
        self._session: _native.Session | None = None
        self._variants: dict[Hashable, int] = {None: 0}
        self._parts = int(accumulate or 1)
        self._lr = None if lr is None else float(lr)
        self._held: list[Batch] = []
        #: The example, or the latest batch that was trained on, and the kind of its entry.
        self._latest: tuple[str, Batch] | None = None
        self._batches_trained = 0
        self._has_loaded = weights is not None
        self._said: set[Hashable] = set()
        self._saved_step, self._next_save = 0, time.monotonic() + CHECKPOINT_SECONDS
        self._compiler = Compiler()
        try:
            self._open(example_inputs)
        except BaseException:
            self._release()
            raise

    def _open(self, example: Any) -> None:
        keywords = self._keywords
        folder = keywords.get("checkpoint")
        if folder and not keywords.get("resume") and (saved := _native.list_checkpoints(folder)):
            raise Error(
                f"{folder}: the folder holds an earlier run's checkpoint, of step {saved[0]}\n"
                "note: add resume=True to go on with that run, or choose another folder"
            )
        self._request.check_files()
        program = None
        self._source: Source
        if self._module is not None:
            self._source = open_module(self._module, self._compiler.folder, keywords)
            # Each trace is another model, so none of them can identify the module.
            facts = {"fingerprint": getattr(self._source, "fingerprint", ""), "can_compile": True}
        elif self._request.names_program:
            program = _native.Program.read_checked(self._request)
            facts = self._check(self._path, keywords) if "source" in keywords else {}
            self._source = self._read_inputs(program.description)
        else:
            facts = self._check(self._path, keywords)
            self._source = FileSource(self._path, dict(facts["inputs"]))
        self._can_compile = bool(facts.get("can_compile"))
        self._programs = Programs(self._source, self._compiler, keywords, facts)
        if program:
            self._start(program, 0)
        if example is not None:
            self._take_example(spread_example(example))
        if keywords.get("resume"):
            self.resume(folder)
        self._give_warnings()

    def _check(self, path: Path, keywords: Mapping[str, Any]) -> dict[str, Any]:
        with self._compiler.run("check", "train", path, keywords) as folder:
            return read_reply(folder)

    def _read_inputs(self, description: _native.Description) -> FileSource:
        inputs = max((ports for _, ports in description.entries), key=len)
        return FileSource(self._path, {name: list(shape) for name, shape, _ in inputs})

    def _take_example(self, example: Arguments) -> None:
        kind = self._choose_kind()
        batch = self._bind(example, PURPOSES[kind])[0]
        self._latest = kind, batch
        # Otherwise the labels of the first step will choose the loss, or be traced with it.
        loss = self._keywords.get("loss")
        if not self._session and ("labels" in batch.tensors or loss in PLAIN_LOSSES):
            self._start(self._programs.build(kind, batch), self._variant_of(batch))

    def _choose_kind(self) -> str:
        if self._keywords.get("loss") == "none":
            return "Predict"
        if self._session and self._request.names_program and self.loss is None:
            return "Predict"
        return "Accumulate" if self._parts > 1 else "Train"

    def _start(self, program: _native.Program, variant: int) -> _native.Session:
        programs = self._programs if self._can_compile else None
        session = _native.Session(program, self._request, self._path, variant, programs)
        if self._lr is not None:
            session.lr = self._lr
        self._session = session
        return session

    def _guard(self) -> threading.RLock:
        """The lock that each public method holds."""
        if os.getpid() != self._process:
            raise UsageError("a trainer works only in the process that made it, not in a fork")
        if self._is_closed:
            raise UsageError("the trainer has been closed")
        return self._lock

    def _variant_of(self, batch: Batch) -> int:
        return self._variants.setdefault(batch.call.key, len(self._variants))

    def _bind(self, arguments: Arguments, purpose: Purpose) -> list[Batch]:
        if self._parts == 1 or purpose != "train":
            return [Batch.bind(self._source, arguments, purpose)]
        return [Batch.bind(self._source, part, purpose) for part in split(*arguments, self._parts)]

    def _prepare(self, kind: str, batches: Sequence[Batch]) -> tuple[_native.Session, int]:
        """The session for a call, and the call's variant."""
        self._guard()
        if kind != "Predict" and self._keywords.get("loss") == "none":
            raise UsageError("--loss none leaves nothing to train on")
        self._programs.batches = batches
        variant = self._variant_of(batches[0])
        if self._session:
            return self._session, variant
        layouts = _native.layouts(batches[0].tensors)
        return self._start(self._programs.compile(kind, layouts, None), variant), variant

    def _find_batch(self) -> tuple[str, Batch]:
        if self._latest:
            return self._latest
        if not isinstance(self._source, FileSource):
            raise UsageError("the module has not been traced yet: give Trainer example_inputs")
        tensors = self._source.stand_in(self._keywords.get("dim", {}))
        return self._choose_kind(), Batch.bind(self._source, ((), tensors), "predict")

    def _find_forward_batch(self) -> Batch:
        return Batch.bind(self._source, self._find_batch()[1].arguments, "predict")

    def _need_session(self) -> _native.Session:
        """The session, even if no call has been made yet."""
        self._guard()
        if self._session:
            return self._session
        batch = self._find_forward_batch()
        try:
            program = self._programs.build("Predict", batch)
        except Error as error:
            if self._latest:
                raise
            raise Error(
                f"{error}\nnote: no batch has been seen yet, so the shapes are guesses; "
                "give Trainer example_inputs"
            ) from None
        return self._start(program, self._variant_of(batch))

    def _give_warnings(self) -> None:
        messages = self._session.take_warnings() if self._session else []
        if self._programs.warnings:
            messages = [text for text in self._programs.warnings if self._is_news(text)] + messages
            self._programs.warnings = []
        for message in messages:
            warn(message)

    def _is_news(self, subject: Hashable) -> bool:
        is_new = subject not in self._said
        self._said.add(subject)
        return is_new

    def step(self, /, *args: Any, **kwargs: Any) -> StepResult:
        """Makes one update, from this batch and those that `accumulate` was given."""
        with self._guard():
            batches, self._held = self._held, []
            batches += self._bind(spread(args, kwargs), "train")
            kind = "Train" if len(batches) == 1 else "Accumulate"
            if len(batches) > 1 and len({batch.call.key for batch in batches}) > 1:
                raise UsageError("the batches of one step may differ only in their tensors")
            session, variant = self._prepare(kind, batches)
            fields, overflow = session.step(variant, [batch.tensors for batch in batches])
            result = StepResult(*fields, overflow and Overflow(*overflow))
            self._latest = kind, batches[-1]
            self._batches_trained += 0 if result.skipped else len(batches)
            if "checkpoint" in self._keywords and self._is_due(result.step):
                self.save_checkpoint()
            self._give_warnings()
            if result.overflow:
                self._explain(result.step, result.overflow)
            return result

    def _explain(self, step: int, overflow: Overflow) -> None:
        # A steered scale overflows now and then by design.
        is_steered = self._keywords.get("loss_scale", "auto") == "auto"
        if not (overflow.cause == "loss-scale" and is_steered) and self._is_news(overflow):
            warn(explain(step, overflow))

    def accumulate(self, /, *args: Any, **kwargs: Any) -> None:
        """Keeps a copy of a batch, whose gradients the next `step` adds to its own."""
        with self._guard():
            batches = self._bind(spread(args, kwargs), "train")
            for batch in batches:
                batch.tensors = {name: copy_of(name, each) for name, each in batch.tensors.items()}
            self._held += batches

    def evaluate(self, /, *args: Any, **kwargs: Any) -> Evaluation:
        """The loss of a batch, with dropout off and running statistics."""
        with self._guard():
            batches = self._bind(spread(args, kwargs), "evaluate")
            session, variant = self._prepare("Evaluate", batches)
            loss, count, correct = session.evaluate(variant, batches[0].tensors)
            self._give_warnings()
            return Evaluation(loss, round(count), correct and correct / count)

    def predict(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs, with dropout off and running statistics.

        A module's are as it returns them. A file's are NumPy arrays: one alone, or several by name.
        """
        with self._guard():
            batches = self._bind(spread(args, kwargs), "predict")
            session, variant = self._prepare("Predict", batches)
            outputs = session.predict(variant, batches[0].tensors)
            self._give_warnings()
            return self._source.shape_outputs(batches[0].call, outputs)

    def verify(self, /, *args: Any, tolerance: float | None = None, **kwargs: Any) -> Any:
        """Compares the loss and every gradient on a batch with PyTorch's. It changes nothing."""

        def differentiate(call: Call) -> Gradients:
            batch = Batch(call, all_dense(call.tensors), arguments)
            session, variant = self._prepare("Accumulate", [batch])
            found = session.find_gradients(variant, batch.tensors)
            return Gradients(*found, session.description.precision, session.description.loss)

        arguments = spread(args, kwargs)
        with self._guard():
            batch = Batch.bind(self._source, arguments, "train")
            self._latest = self._latest or ("Train", batch)
            call, weights = batch.call, {} if self._module is None else self._copy_weights()
            options = {} if tolerance is None else {"tolerance": tolerance}
            outcome = self._source.verify(call, weights, differentiate, **options)
            self._give_warnings()
            return outcome

    @property
    def lr(self) -> float:
        """The learning rate, before the schedule is applied. Setting it compiles nothing."""
        with self._guard():
            if self._lr is not None:
                return self._lr
            if self._session and self._session.description.optimizer:
                return float(str(np.float32(self._session.lr)))
            return 0.01 if self._keywords.get("optimizer") == "adagrad" else 0.001

    @lr.setter
    def lr(self, rate: float) -> None:
        rate = float(rate)
        if not 0 <= rate <= float(np.finfo(np.float32).max):
            raise UsageError(f"--lr: '{rate}' is not a finite number, 0 or more")
        with self._guard():
            if self._session:
                self._session.lr = rate
            self._lr = rate

    @property
    def steps(self) -> int:
        """The steps so far, with those that were skipped and those of a resumed checkpoint."""
        with self._guard():
            return self._session.steps if self._session else 0

    @property
    def precision(self) -> str:
        """What "auto" has come to: "fp32", "fp16" or "bf16"."""
        with self._guard():
            return self._need_session().description.precision

    @property
    def loss(self) -> str | None:
        """The loss that was given or chosen. None until the labels of a batch have chosen it."""
        with self._guard():
            chosen = self._session.description.loss if self._session else "none"
            given = self._keywords.get("loss")
            return chosen if chosen != "none" else given if isinstance(given, str) else None

    def _view_weights(self, changed_only: bool = False) -> Arrays:
        session = self._need_session()
        roles = session.description.weights
        return {
            name: array
            for name, array in session.weights().items()
            if name not in self._programs.constants
            and not (changed_only and roles[name] == "Frozen" and not self._has_loaded)
        }

    def _copy_weights(self) -> Arrays:
        return {name: array.copy() for name, array in self._view_weights().items()}

    def state_dict(self) -> dict[str, Any]:
        """Copies of the FP32 weights and running statistics. Checkpoints have the optimizer's."""
        with self._guard():
            return dict(self._source.state_dict(self._copy_weights()))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Replaces the weights. Unless it is `strict`, some may be missing, and are returned."""
        with self._guard():
            given, known = dict(self._source.name_weights(state)), self._view_weights()
            missing = [name for name in known if name not in given]
            if strict and missing:
                raise Error(
                    f"the state lacks {len(missing)} of the weights, such as '{missing[0]}'\n"
                    "note: with strict=False they keep their values"
                )
            # A module may have weights that no graph reads.
            if not strict or self._module is not None:
                given = {name: value for name, value in given.items() if name in known}
            self._need_session().set_weights(all_dense(given))
            self._has_loaded = True
            return missing

    def write_back(self, module: Any = None) -> None:
        """Puts the trained weights and running statistics into the module, or one like it."""
        with self._guard():
            weights = self._view_weights(changed_only=self._module is None)
            module = self._module if module is None else module
            self._source.write_back(weights, module, self._batches_trained)

    def save(self, path: PathLike, *, for_inference: bool = False) -> None:
        """Writes the trained model (.onnx) or its weights (.safetensors), as `-o` does."""
        extra = collect({"output": path, "for_inference": for_inference})
        with self._guard():
            request = _native.Request(spell("train", self._path, self._keywords | extra))
            request.check_files()
            if request.output_format() == ".onnx":
                self._save_onnx(extra)
            elif for_inference:
                raise UsageError("--for-inference needs -o TRAINED.onnx")
            else:
                _native.write_safetensors(self._view_weights(), extra["output"])

    def _save_onnx(self, extra: Mapping[str, Any]) -> None:
        if self._request.names_program and "source" not in self._keywords:
            raise UsageError(
                "a program alone holds no ONNX graph, so it can only write .safetensors\n"
                "note: give Trainer the model as source="
            )
        weights = self._view_weights(changed_only=True)
        graph = self._source.export(self._find_forward_batch().call, "predict")
        floats = {
            name: array
            for name, array in weights.items()
            if array.dtype == np.float32 and (graph.weights is None or name in graph.weights)
        }
        keywords = self._programs.keywords_for(graph) | dict(extra)
        with temporary_folder() as folder:
            _native.write_safetensors(floats, file := folder / "weights")
            with self._compiler.run("save", "train", graph.path, keywords, weights=str(file)):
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
        with self._guard():
            start, folder = time.monotonic(), self._choose_folder(folder)
            file = self._need_session().save_checkpoint(folder)
            if folder == self._keywords.get("checkpoint"):
                end = time.monotonic()
                self._saved_step = self.steps
                self._next_save = end + max(CHECKPOINT_SECONDS, (end - start) / CHECKPOINT_SHARE)
            return file

    def resume(self, folder: PathLike | None = None) -> int:
        """Goes on from the folder's newest checkpoint. Returns its step, or 0 if there is none."""
        with self._guard():
            folder = self._choose_folder(folder)
            if not (self._session or _native.list_checkpoints(folder)):
                return 0
            if not self._need_session().resume(folder):
                return 0
            self._held = []
            self._saved_step = self.steps
            self._batches_trained = self.steps * self._parts
            self._give_warnings()
            return self.steps

    @property
    def report(self) -> Report:
        """The plan for the latest batch, and how the run has gone so far."""
        with self._guard():
            if not self._can_compile:
                raise UsageError(
                    f"{self._path} is compiled already, and a report needs its model\n"
                    "note: give Trainer the model as source="
                )
            session = self._need_session()
            kind, batch = self._find_batch()
            order = {"plan": self._programs.plan(kind, batch, session.description)}
            if self._batches_trained and self._latest:
                variant = self._prepare(kind, [batch])[1]
                # The caller may have reused the batch's memory for anything.
                with suppress(Error):
                    session.measure_ranges(variant, batch.tensors)
            if session.steps:
                order["run"] = session.record()
            with self._compiler.run("report", "inspect", self._path, {}, **order) as folder:
                return read_report(folder)

    def close(self) -> None:
        """Writes the last `checkpoint` and the `report`, if those were given, and frees all."""
        if self._is_closed or os.getpid() != self._process:
            return
        with self._lock:
            try:
                if "checkpoint" in self._keywords and self.steps != self._saved_step:
                    self.save_checkpoint()
                if "report" in self._keywords and self._session:
                    self.report.save(self._keywords["report"])
            finally:
                self._release()

    def _release(self) -> None:
        self._is_closed, self._session, self._latest, self._held = True, None, None, []
        self._compiler.close()

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a demi.Trainer cannot be pickled or copied; use save_checkpoint")

    def __repr__(self) -> str:
        state = "closed" if self._is_closed else f"at step {self.steps}"
        return f"<demi.Trainer of {self._path.name}, {state}>"
