"""Compiles what a trainer's session lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from demi import _native
from demi._compiler import Compiler, read_reply
from demi._errors import Error
from demi._flags import merge
from demi._source import Arrays, Call, Graph, Purpose, Source
from demi._tensors import Arguments, all_dense

#: A name, a shape, and whether the elements are floats.
Layout = tuple[str, list[int], bool]

PURPOSES: dict[str, Purpose] = {
    "Train": "train",
    "Accumulate": "train",
    "Evaluate": "evaluate",
    "Predict": "predict",
}
#: Compiling for this many shapes draws a warning.
MANY_SHAPES = 20


@dataclass(slots=True)
class Batch:
    call: Call
    #: The call's, as the runtime reads them.
    tensors: dict[str, Any]

    #: What the call was bound from.
    arguments: Arguments

    @staticmethod
    def bind(source: Source, arguments: Arguments, purpose: Purpose) -> Batch:
        call = source.bind(*arguments, purpose)
        return Batch(call, all_dense(call.tensors), arguments)


def input_shapes(layouts: Sequence[Layout]) -> frozenset[tuple[str, tuple[int, ...]]]:
    return frozenset((name, tuple(shape)) for name, shape, _ in layouts if name != "labels")


class Programs:
    """The session calls this back, so it must not refer to the session."""

    def __init__(
        self,
        source: Source,
        compiler: Compiler,
        keywords: dict[str, Any],
        repeat: Mapping[str, Any],
    ) -> None:
        """`repeat` is the part of a "check" job's reply that each compilation needs."""
        self._source, self._compiler, self._keywords = source, compiler, keywords
        self._repeat = repeat
        self._plans: dict[Any, dict[str, Any]] = {}
        self._shapes: dict[Purpose, set[object]] = {}
        #: Those of the call under way.
        self.batches: Sequence[Batch] = ()
        #: The nodes that are kept in FP32.
        self.widened: list[str] = []
        #: The constants of graphs, which a program cannot tell from frozen weights.
        self.constants: set[str] = set()
        #: New values for weights that no program has read yet.
        self.loaded: Arrays = {}
        #: Those that the trainer has yet to give.
        self.warnings: list[str] = []

    def keywords_for(self, graph: Graph) -> dict[str, Any]:
        return merge(self._keywords, graph.keywords)

    def _run(
        self, kind: str, batch: Batch, running: _native.Description | None, reference: bool = False
    ) -> tuple[_native.Program, dict[str, Any]]:
        graph = self._source.export(batch.call, PURPOSES[kind])
        keywords = self.keywords_for(graph)
        if graph.is_sum and len(self.batches) > 1:
            self.warnings.append(
                "the loss is a sum, but a step takes the mean of its batches' losses\n"
                "note: make the loss a mean, or multiply it by the number of batches"
            )
        held = list(running.weights) if running else []
        with self._compiler.run(
            "compile",
            "train",
            graph.path,
            keywords,
            kind=kind,
            tensors=_native.layouts(batch.tensors),
            loss=running.loss if running and running.loss != "none" else "auto",
            held=[name for name in held if graph.weights is None or name in graph.weights],
            widened=self.widened,
            reference=reference,
            fingerprint=self._source.fingerprint,
            **self._repeat,
        ) as folder:
            program, plan = _native.Program.read(folder / "program.demi"), read_reply(folder)
        program.set_weights(self.loaded)
        if graph.weights is not None:
            self.constants |= program.description.weights.keys() - graph.weights
        return program, plan

    def _find(self, layouts: Sequence[Layout]) -> Batch:
        wanted = input_shapes(layouts)
        return next(
            (
                each
                for each in self.batches
                if input_shapes(_native.layouts(each.tensors)) >= wanted
            ),
            self.batches[0],
        )

    def build(
        self, kind: str, batch: Batch, running: _native.Description | None = None
    ) -> _native.Program:
        program, plan = self._run(kind, batch, running)
        purpose = PURPOSES[kind]
        if purpose == "train" or batch.call.key not in self._plans:
            self._plans[batch.call.key] = plan | {"trains": purpose == "train"}
        shapes = self._shapes.setdefault(purpose, set())
        if not shapes:
            self.warnings += plan["warnings"]
        shapes.add(input_shapes(_native.layouts(batch.tensors)))
        if len(shapes) == MANY_SHAPES:
            self.warnings.append(
                f"batches of {MANY_SHAPES} shapes have been compiled, and each new one costs "
                "seconds and memory\nnote: pad lengths to a multiple of 32 or so, as "
                "pad_to_multiple_of=32 does for a Hugging Face tokenizer or collator"
            )
        return program

    def plan(self, kind: str, batch: Batch, running: _native.Description | None) -> dict[str, Any]:
        """The report of the latest program for that kind of call."""
        known = self._plans.get(batch.call.key)
        if known is None or (PURPOSES[kind] == "train" and not known["trains"]):
            self.build(kind, batch, running)
        return self._plans[batch.call.key]

    # As in `SessionCompiler`.

    def compile(
        self, kind: str, layouts: Sequence[Layout], running: _native.Description | None
    ) -> _native.Program:
        batch = self._find(layouts)
        program = self.build(kind, batch, running)
        # The session would refuse it too, but keep a loss that was chosen with no labels to go by.
        if "labels" not in batch.tensors and any(
            name == "labels" for _, ports in program.description.entries for name, _, _ in ports
        ):
            raise Error("array 'labels' is missing\nnote: the loss needs it; give it as labels=")
        return program

    def compile_reference(
        self, layouts: Sequence[Layout], running: _native.Description
    ) -> _native.Program:
        return self._run("Train", self._find(layouts), running, reference=True)[0]

    def select_half(self, nodes: Sequence[str], running: _native.Description) -> list[str]:
        plan = self.plan("Train", self.batches[0], running)
        half = {node["name"] for node in plan["nodes"] if node["precision"] != "fp32"}
        return [name for name in nodes if name in half]
