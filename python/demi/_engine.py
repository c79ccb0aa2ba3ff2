"""A trainer's source, compiler and session, and the way from a call's arguments to the session."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from demi import _native
from demi._compiler import Compiler, read_reply
from demi._errors import Error, UsageError, warn
from demi._files import FileSource
from demi._flags import absolute, is_path, spell
from demi._programs import PURPOSES, Batch, Programs
from demi._source import Arrays, Purpose, Source, open_module
from demi._tensors import Arguments, split

#: Those that can be compiled before any labels have been seen.
PLAIN_LOSSES = "cross-entropy", "mse", "bce", "none"


class Engine:
    """It has no session until a first program has been compiled or read."""

    def __init__(self, model: Any, keywords: dict[str, Any], compiler: Compiler) -> None:
        self.keywords, self.compiler = keywords, compiler
        self.module = None if is_path(model) else model
        self.path = absolute("model", model) if is_path(model) else Path(type(model).__name__)
        self.request = self.parse({})
        self.session: _native.Session | None = None
        #: A rate that the session is to start with.
        self.lr: float | None = None
        #: The latest batch that was trained on, or else the first of any kind, and that kind.
        self.latest: tuple[str, Batch] | None = None
        self._example: Arguments | None = None
        self._parts = int(keywords.get("accumulate", 1))
        self._variants: dict[Hashable, int] = {None: 0}
        self._said: set[Hashable] = set()
        self._check_keywords()

        program, facts = None, {}
        self.source: Source
        if self.module is not None:
            self.source = open_module(model, compiler.folder, keywords)
        elif self.request.names_program:
            program = _native.Program.read_checked(self.request)
            facts = self._check_model() if "source" in keywords else {}
            ports = max((ports for _, ports in program.description.entries), key=len)
            inputs = {name: list[int | str](shape) for name, shape, _ in ports}
            self.source = FileSource(self.path, inputs, facts.get("fingerprint", ""))
        else:
            facts = self._check_model()
            self.source = FileSource(self.path, dict(facts["inputs"]), facts["fingerprint"])
        self.can_compile = self.module is not None or bool(facts.get("can_compile"))
        self.programs = Programs(self.source, compiler, keywords, facts.get("repeat", {}))
        self._is_forward = keywords.get("loss") == "none"
        if program:
            self._is_forward = program.description.loss == "none"
            self._start(program, 0)

    def parse(self, more: Mapping[str, Any]) -> _native.Request:
        """The trainer's keywords and these, with the files that they name checked."""
        request = _native.Request(spell("train", self.path, {**self.keywords, **more}))
        request.check_files()
        return request

    def _check_keywords(self) -> None:
        given, is_program = self.keywords.get, self.request.names_program
        if given("schedule", "constant") != "constant" and not given("steps"):
            raise UsageError(f"--schedule {given('schedule')} needs --steps, the length of the run")
        if given("momentum") and given("optimizer") != "sgd" and not is_program:
            raise UsageError("--momentum needs --optimizer sgd")
        if given("source") and not is_program:
            raise UsageError("--source goes with a .demi program; a model is its own source")
        if self.module is not None:
            # A file's "check" job sees to these.
            self.request.check_gpu()
            if (policy := given("policy")) and not policy.is_file():
                raise Error(f"{policy}: cannot read the policy: there is no such file")

    def _check_model(self) -> dict[str, Any]:
        with self.compiler.run("check", "train", self.path, self.keywords) as folder:
            return read_reply(folder)

    def _choose_kind(self) -> str:
        return "Predict" if self._is_forward else "Accumulate" if self._parts > 1 else "Train"

    def take_example(self, example: Arguments) -> None:
        kind = self._choose_kind()
        batch = self.bind(example, PURPOSES[kind])[0]
        self._example, self.latest = example, (kind, batch)
        # Otherwise the labels of the first step will choose the loss, or be traced with it.
        is_whole = "labels" in batch.tensors or self.keywords.get("loss") in PLAIN_LOSSES
        if is_whole and not self.session:
            self._start(self.programs.build(kind, batch), self._variant_of(batch))

    def _start(self, program: _native.Program, variant: int) -> _native.Session:
        programs = self.programs if self.can_compile else None
        session = _native.Session(program, self.request, self.path, variant, programs)
        if self.lr is not None:
            session.lr = self.lr
        self.session = session
        return session

    def _variant_of(self, batch: Batch) -> int:
        return self._variants.setdefault(batch.call.key, len(self._variants))

    def bind(self, arguments: Arguments, purpose: Purpose) -> list[Batch]:
        if self._parts == 1 or purpose != "train":
            return [Batch.bind(self.source, arguments, purpose)]
        return [Batch.bind(self.source, part, purpose) for part in split(*arguments, self._parts)]

    def prepare(self, kind: str, batches: Sequence[Batch]) -> tuple[_native.Session, int]:
        """The session for a call, and the call's variant."""
        if self._is_forward and kind != "Predict":
            raise UsageError("--loss none leaves nothing to train on")
        self.programs.batches = batches
        variant = self._variant_of(batches[0])
        session = self.session or self._start(
            self.programs.compile(kind, _native.layouts(batches[0].tensors), None), variant
        )
        self.latest = self.latest or (kind, batches[0])
        return session, variant

    def find_batch(self) -> tuple[str, Batch]:
        """`latest`, or a stand-in for it."""
        if self.latest:
            return self.latest
        if not isinstance(self.source, FileSource):
            raise UsageError("the module has not been traced yet: give Trainer example_inputs")
        tensors = self.source.stand_in(self.keywords.get("dim", {}))
        return self._choose_kind(), Batch.bind(self.source, ((), tensors), "predict")

    def find_forward_batch(self) -> Batch:
        return Batch.bind(self.source, self._example or self.find_batch()[1].arguments, "predict")

    def need_session(self) -> _native.Session:
        """The session, even if no call has been made yet."""
        if self.session:
            return self.session
        batch = self.find_forward_batch()
        try:
            program = self.programs.build("Predict", batch)
        except Error as error:
            if self.latest:
                raise
            raise Error(
                f"{error}\nnote: no batch has been seen yet, so the shapes are guesses; "
                "give Trainer example_inputs"
            ) from None
        return self._start(program, self._variant_of(batch))

    def view_weights(self, frozen: bool = True) -> Arrays:
        """They last until the next call. A module's source knows those that are left out."""
        weights = dict(self.programs.loaded)
        if self.session or self.module is None or "weights" in self.keywords:
            session = self.need_session()
            roles = session.description.weights
            for name, array in session.weights().items():
                if name not in self.programs.constants and (frozen or roles[name] != "Frozen"):
                    weights[name] = array
        return weights

    def is_news(self, subject: Hashable) -> bool:
        is_new = subject not in self._said
        self._said.add(subject)
        return is_new

    def give_warnings(self) -> None:
        messages = self.session.take_warnings() if self.session else []
        if self.programs.warnings:
            messages[:0] = filter(self.is_news, self.programs.warnings)
            self.programs.warnings = []
        for message in messages:
            warn(message)
