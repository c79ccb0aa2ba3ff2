"""Runs a forward for real, and records each ATen op that it dispatches.

Autograd is switched off below the gradient mode. So the trace sees `no_grad`, and it sees ops such
as attention before PyTorch takes them apart. An op with no rule is taken apart here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from demi._errors import Error
from demi._torch import eager, frames
from demi._torch.memory import Memory
from demi._torch.python_calls import PythonCalls
from demi._torch.rules import DECOMPOSITIONS, RULES, SPLITS, Context, Rule
from demi._torch.rules.layers import averages_all_batches
from demi._torch.values import Value, cast, detach, op, widen
from demi._torch.views import VIEWS

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_PRIMITIVE = torch._C.DispatchKey.CompositeExplicitAutograd
#: Their results do not depend on their arguments' values.
_FILLS = {"ones_like", "full_like", "new_ones", "new_full", "zero", "fill.Scalar", "lift_fresh"}
_DRAWS = ("rand", "bernoulli", "uniform", "normal", "exponential", "multinomial")

OF_HOOKS = (
    "the module has hooks on its gradients, which a compiled step does not call\n"
    "note: trainer.verify(batch) tells whether they change the gradients"
)
_ON_VALUES = (
    "note: a compiled step takes one path; choose with torch.where, or put code that only observes "
    "under `if not torch.compiler.is_compiling():`"
)
_ON_SHAPES = (
    "note: keep every element, and mask with torch.where or with labels of -100; if this is a "
    'model\'s own loss, name another, as in loss="cross-entropy"'
)


def name_module(module: nn.Module | None, paths: Mapping[nn.Module, str]) -> str:
    """For a message. All that runs outside of any module is the loss."""
    if module is None:
        return "the loss"
    path = paths.get(module)
    return f"{f'submodule {path!r}' if path else 'the module'} ({type(module).__name__})"


def _name(func: OpOverload) -> str:
    return str(func).removeprefix("aten.").removesuffix(".default")


def _find_tensors(*trees: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _list_arguments(func: OpOverload, args: Arguments, kwargs: Keywords) -> list[Any]:
    rest = func._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]


def _has_kernel(func: OpOverload, key: torch._C.DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)  # type: ignore[no-untyped-call]


class Tracer(TorchDispatchMode):
    def __init__(self, paths: Mapping[nn.Module, str], trains: bool, freezes_noise: bool) -> None:
        """With `freezes_noise`, random numbers are the constants that this run draws."""
        super().__init__()
        self.memory = Memory(self._fail)
        #: The weights whose present values the trace relies on.
        self.assumptions: set[str] = set()
        self.warnings: set[str] = set()
        self._paths, self._trains, self._freezes_noise = paths, trains, freezes_noise
        self._open: list[OpOverload] = []
        self._caller_has_gradient = True
        self._refusal: Error | None = None
        self._functions = frames.list_functions()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping it would import it, which takes seconds.
        return False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        below_autograd = torch._C._AutoDispatchBelowADInplaceOrView
        with eager.run_op_by_op(self._paths), below_autograd(), PythonCalls(self), self:
            yield
        if self._refusal:
            raise self._refusal

    def _describe(self, problem: str, *notes: str) -> str:
        subject = name_module(frames.current_module(), self._paths)
        return "\n".join([f"{subject} {problem}", frames.current_line(), *notes])

    def _fail(self, tensor: Tensor, problem: str) -> Value:
        note = "note: write it with other ops; docs/pytorch.md lists what is refused"
        return Value(widen(tensor.dtype), error=self._describe(problem, note), varies=True)

    def refuse(self, problem: str, *notes: str) -> Error:
        """It is raised again at the end, in case the forward catches it."""
        self._refusal = self._refusal or Error(self._describe(problem, *notes))
        return self._refusal

    def _assume_fixed(self, tensors: list[Tensor], problem: str, note: str) -> bool:
        """Notes that the trace relies on these values. False if they vary, but harmlessly."""
        values = [self.memory.read(x) for x in tensors if self.memory.is_traced(x)]
        if not values:
            return True
        if frames.is_reporting():
            return False
        if any(value.varies for value in values):
            raise self.refuse(problem, note)
        self.assumptions.update(*(value.weights for value in values))
        return True

    def note_reading(self, tensors: list[Tensor]) -> None:
        # Batch norm's rule follows the count that a momentum of None reads.
        if not averages_all_batches(frames.current_module()):
            self._assume_fixed(tensors, "reads in Python a value that changes by step", _ON_VALUES)

    def note_gradient_mode(self) -> None:
        # Of all that turns gradients off, only an `autograd.Function` does so for forward mode too.
        if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
            self._caller_has_gradient = torch.is_grad_enabled()

    def note_hook(self) -> None:
        self.warnings.add(OF_HOOKS)

    def requires_gradient(self, tensor: Tensor) -> bool:
        is_traced = self.memory.is_known(tensor) and self.memory.is_traced(tensor)
        return is_traced and self.memory.read(tensor).trained

    def _has_gradient(self) -> bool:
        self.note_gradient_mode()
        if self._caller_has_gradient and not torch.is_grad_enabled():
            function = frames.current_function(self._functions)
            # A forward may define one as it runs.
            function = function or frames.current_function(frames.list_functions())
            if function and not function.__module__.startswith("torch."):
                self.warnings.add(
                    f"{function.__name__} has a backward of its own, but demi differentiates its "
                    "forward\nnote: trainer.verify(batch) tells whether that is the same; a "
                    "straight-through estimator can be written as x + (f(x) - x).detach()"
                )
        return self._caller_has_gradient or torch.is_grad_enabled()

    def _read(self, tensor: Tensor) -> Value:
        value = self.memory.read(tensor)
        return value if not value.trained or self._has_gradient() else detach(value)

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        name, kwargs = _name(func), kwargs or {}
        if name in VIEWS:
            out = func(*args, **kwargs)
            view = VIEWS[name](out, *_list_arguments(func, args, kwargs))
            is_detached = name == "detach" or not self._has_gradient()
            self.memory.add_view(out, args[0], view, is_detached)
            return out
        if name in SPLITS:
            return self._take_apart(func, SPLITS[name], _list_arguments(func, args, kwargs), {})
        if func._schema.is_mutable:
            return self._mutate(func, args, kwargs)
        if name.startswith(("empty", "new_empty", "zeros", "new_zeros")):
            out = func(*args, **kwargs).zero_()
            self.memory.define(out, is_blank=True)
            return out
        return self._compute(func, args, kwargs)

    def _is_traced(self, func: OpOverload, args: Arguments, kwargs: Keywords) -> bool:
        draws = torch.Tag.nondeterministic_seeded in func.tags and not self._freezes_noise
        return draws or any(map(self.memory.is_traced, _find_tensors(args, kwargs)))

    def _run(self, func: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        """Runs an op whose results are constants."""
        out = func(*args, **kwargs)
        for tensor in _find_tensors(out):
            if not self.memory.is_known(tensor):
                self.memory.define(tensor)
        return out

    def _take_apart(
        self, func: OpOverload, parts: Callable[..., Any], args: Any, kwargs: Keywords
    ) -> Any:
        self._open.append(func)
        try:
            with self:
                return parts(*args, **kwargs)
        finally:
            self._open.pop()

    def _compute(self, func: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        name = _name(func)
        if name in _FILLS or (self._freezes_noise and name.startswith(_DRAWS)):
            return self._run(func, args, kwargs)
        is_traced = self._is_traced(func, args, kwargs)
        arguments = _list_arguments(func, args, kwargs)
        # TorchScript's dropout cannot be turned off, so it draws as PyTorch's run will.
        rule = None if self._freezes_noise and name.endswith("dropout") else RULES.get(name)
        if rule and rule.applies(*arguments):
            if is_traced or rule.writes:
                return self._apply(rule, func, args, kwargs)
            return self._run(func, args, kwargs)
        if is_traced and name in DECOMPOSITIONS:
            return self._replace(func, DECOMPOSITIONS[name], args, kwargs, arguments)
        if _has_kernel(func, _COMPOSITE):
            return self._take_apart(func, func._op_dk, (_COMPOSITE, *args), kwargs)
        if not is_traced:
            return self._run(func, args, kwargs)

        tensors = _find_tensors(args, kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            if frames.calling_function() == "_detect_is_causal_mask":
                # Then `nn.Transformer` uses the mask as it is.
                return False
            self.note_reading(tensors)
            return func(*args, **kwargs)
        if torch.Tag.dynamic_output_shape in func.tags:
            problem = f"calls {name}, whose result has a shape that depends on the data"
            if self._assume_fixed(tensors, problem, _ON_SHAPES):
                return self._run(func, args, kwargs)
        elif func.namespace == "prims" and _has_kernel(func, _PRIMITIVE):
            return self._take_apart(func, func._op_dk, (_PRIMITIVE, *args), kwargs)
        elif func in decomposition_table and func not in self._open:
            return self._replace(func, decomposition_table[func], args, kwargs)
        out = func(*args, **kwargs)
        self._bind(func, out, ())
        return out

    def _bind(self, func: OpOverload, out: Any, values: Any) -> None:
        """A result with no value is an error, once something needs it."""
        values = _as_list(values)
        for index, tensor in enumerate(_as_list(out)):
            if not isinstance(tensor, Tensor):
                continue
            if index < len(values) and values[index] is not None and not tensor.is_complex():
                value = cast(values[index], tensor.dtype)
                self._sign(value)
            else:
                # What a decomposition calls may mean nothing to the user.
                known = next((x for x in self._open if not _has_kernel(x, _COMPOSITE)), func)
                value = self._fail(tensor, f"calls {known}, which demi cannot compile")
            self.memory.define(tensor, value if tensor.numel() else None)

    def _sign(self, value: Value) -> None:
        """Names the new nodes after the submodule that is running."""
        module = frames.current_module()
        scope = "" if module is None else self._paths.get(module, "").replace(".", "/")
        pending = [value.node]
        while pending:
            if (node := pending.pop()) and node.scope is None:
                node.scope = scope
                pending += [x.node for x in node.inputs if x]

    def _apply(self, rule: Rule, func: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        arguments = _list_arguments(func, args, kwargs)
        values = tree_map_only(Tensor, self._read, arguments)
        for tensor in _find_tensors([arguments[position] for position in rule.writes]):
            self.memory.protect(tensor)
        out = func(*args, **kwargs)
        first = _find_tensors(out)[0]
        if first.numel() == 0 or first.is_complex():
            self._bind(func, out, ())
            return out
        context = Context(first, arguments, self._trains, self._read)
        results = rule.convert(context, *values)
        if any(out is argument for argument in arguments):
            if results is values[0]:
                return out
            out = out.clone()
        self._bind(func, out, results)
        for position, value in context.updates.items():
            self._sign(value)
            self.memory.write(arguments[position], value, has_gradient=False)
        return out

    def _replace(
        self,
        func: OpOverload,
        parts: Callable[..., Any],
        args: Arguments,
        kwargs: Keywords,
        arguments: list[Any] | None = None,
    ) -> Any:
        """The op itself runs too, since later views rely on the strides that it gives."""
        call = (args, kwargs) if arguments is None else (arguments, {})
        results = self._take_apart(func, parts, *call)
        out = func(*args, **kwargs)
        self._bind(func, out, tree_map_only(Tensor, self.memory.read, _as_list(results)))
        return out

    def _mutate(self, func: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        """Turns an op that writes into one that does not, and a copy."""
        name, schema = _name(func), func._schema
        if torch.Tag.inplace_view in func.tags:
            return self._change_view(func, args, kwargs)
        pairs = zip(schema.arguments, _list_arguments(func, args, kwargs), strict=True)
        targets = _find_tensors([x for formal, x in pairs if formal.is_write])
        if name == "copy_" and self._is_traced(func, args, kwargs):
            self._copy(args[0], args[1])
            return func(*args, **kwargs)
        if not self._is_traced(func, args, kwargs):
            for target in targets:
                self.memory.protect(target)
            return func(*args, **kwargs)

        outs = {formal.name for formal in schema.arguments if formal.is_out}
        pure = _find_pure_form(func, bool(outs))
        if pure is None and _has_kernel(func, _COMPOSITE):
            return self._take_apart(func, func._op_dk, (_COMPOSITE, *args), kwargs)
        if pure is None:
            raise self.refuse(f"calls {func}, which demi cannot compile")
        kwargs = {key: value for key, value in kwargs.items() if key not in outs}
        with self:
            results = _find_tensors(pure(*args, **kwargs))
            for target, result in zip(targets, results, strict=True):
                if target.shape != result.shape:
                    target.resize_(result.shape)
                target.copy_(result)
        return tuple(targets) if len(schema.returns) > 1 else targets[0]

    def _copy(self, target: Tensor, source: Tensor | float) -> None:
        if target.numel() == 0:
            return
        value = cast(self._read(source) if isinstance(source, Tensor) else source, target.dtype)
        if value.shape != target.shape:
            value = op("Expand", value, list(target.shape))
        self._sign(value)
        self.memory.write(target, value, self._has_gradient())

    def _change_view(self, func: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        tensor, pure = args[0], _find_pure_form(func, has_outs=False)
        if _name(func).startswith(("resize", "set_")):
            if tensor.numel() and self._is_traced(func, args, kwargs):
                raise self.refuse(f"calls {func}, which demi cannot compile")
            self.memory.define(func(*args, **kwargs))
            return tensor
        former = tensor.view(tensor.shape)
        self.memory.rename(tensor, former)
        with self:
            view = pure(former, *args[1:], **kwargs)
        self.memory.rename(view, tensor)
        return tensor if _name(func) == "detach_" else func(*args, **kwargs)


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _find_pure_form(func: OpOverload, has_outs: bool) -> Any:
    name = func.overloadpacket.__name__
    if func.namespace != "aten" or has_outs == name.endswith("_") or name.startswith("__"):
        return None
    name = "normal_functional" if name == "normal_" else name.removesuffix("_")
    return getattr(torch.ops.aten, name, None)
