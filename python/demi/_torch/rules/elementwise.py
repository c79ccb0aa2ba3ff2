"""Arithmetic, logic, casts, activations and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from demi._torch.rules.table import Context, rule
from demi._torch.values import (
    ONNX_TYPES,
    Operand,
    Value,
    cast,
    constant,
    convert,
    detach,
    equal,
    fill,
    op,
    uniform,
    where,
    widen,
)


def _promoting(names: str, formula: Callable[..., Value], count: int = 1) -> None:
    """For an op whose first `count` arguments are cast to the type of its result."""

    @rule(names)
    def _(c: Context, *arguments: Any) -> Value:
        return formula(*(cast(x, c.dtype) for x in arguments[:count]), *arguments[count:])


def _node(type: str) -> Callable[..., Value]:
    return lambda *inputs: op(type, *inputs)


def _truncate(x: Value) -> Value:
    return where(x < 0, op("Ceil", x), op("Floor", x)) if x.dtype.is_floating_point else x


def _near_zero(x: Value, series: Callable[[Value], Value], elsewhere: Value) -> Value:
    is_small = op("Abs", x) < 0.02
    return where(is_small, series(where(is_small, x, 0)), elsewhere)


def _log1p(x: Value) -> Value:
    return _near_zero(x, lambda y: y * (1 - y * (0.5 - y * (1 / 3 - y / 4))), op("Log", x + 1))


def _expm1(x: Value) -> Value:
    return _near_zero(x, lambda y: y * (y * (y * (y / 24 + 1 / 6) + 0.5) + 1), op("Exp", x) - 1)


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    return op("Softplus", x) if beta == 1 else op("Softplus", x * beta) / beta


def _elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return where(x > 0, x, (op("Exp", where(x > 0, 0, x) * input_scale) - 1) * alpha) * scale


def _find_share_at_bound(bound: Any) -> float:
    """How much of the gradient `clamp` passes at its bound, which depends on PyTorch's version."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros(1, device="cpu", requires_grad=True)
        return torch.autograd.grad(x.clamp(min=bound(x)).sum(), x)[0].item()


_SHARE_AT_NUMBER = _find_share_at_bound(lambda _: 0.0)
_SHARE_AT_TENSOR = _find_share_at_bound(torch.zeros_like)


def _bound(
    x: Value, low: Operand | None, high: Operand | None, share: float | None = None
) -> Value:
    if share is None:
        has_tensor = isinstance(low, Value) or isinstance(high, Value)
        share = _SHARE_AT_TENSOR if has_tensor else _SHARE_AT_NUMBER
    for bound, extreme, beyond in [(low, "Max", "Less"), (high, "Min", "Greater")]:
        if bound is None:
            continue
        bound = cast(bound, x.dtype)
        # `Max` and `Min` pass half, and tell the planner the result's range.
        if share == 0.5 or not x.trained:
            x = op(extreme, x, bound)
        else:
            x = where(op(beyond if share else f"{beyond}OrEqual", x, bound), bound, x)
    return x


def _same_as_onnx(types: str) -> None:
    for type in types.split():
        _promoting(type.lower(), _node(type))


_same_as_onnx("Abs Neg Exp Log Sqrt Reciprocal Sigmoid Tanh Erf Sign Relu Mish HardSwish")
_same_as_onnx("Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Floor Ceil Round")
_promoting("trunc", _truncate)
_promoting("rsqrt", lambda x: 1 / op("Sqrt", x))
_promoting("log2", lambda x: op("Log", x) / math.log(2))
_promoting("log10", lambda x: op("Log", x) / math.log(10))
_promoting("exp2", lambda x: op("Exp", x * math.log(2)))
_promoting("erfc", lambda x: 1 - op("Erf", x))
_promoting("log1p", _log1p)
_promoting("expm1", _expm1)
_promoting("silu", lambda x: x * op("Sigmoid", x))
_promoting("gelu", lambda x, approximate: op("Gelu", x, approximate=approximate))
_promoting("leaky_relu", lambda x, slope: where(x > 0, x, x * slope))
_promoting("hardsigmoid", lambda x: op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
_promoting("hardtanh", lambda x, low, high: _bound(x, low, high, share=0))
_promoting("softplus", _softplus)
_promoting("log_sigmoid", lambda x: -op("Softplus", -x))
_promoting("elu", _elu)
_promoting("clamp clamp.Tensor", _bound)
_promoting("clamp_min clamp_min.Tensor", lambda x, low: _bound(x, low, None))
_promoting("clamp_max clamp_max.Tensor", lambda x, high: _bound(x, None, high))
_promoting("clone", lambda x, _: x)

_promoting("sub.Tensor sub.Scalar", lambda x, y, alpha: x - y * alpha, 2)
_promoting("rsub.Tensor rsub.Scalar", lambda x, y, alpha: y - x * alpha, 2)
_promoting("div.Tensor div.Scalar", _node("Div"), 2)
_promoting("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", _node("Pow"), 2)
_promoting("fmod.Tensor fmod.Scalar", lambda x, y: op("Mod", x, y, fmod=1), 2)
_promoting("_prelu_kernel", lambda x, slope: where(x > 0, x, x * slope), 2)


def _arithmetic(type: str, on_bools: str) -> Callable[..., Value]:
    def formula(x: Value, y: Value, alpha: float = 1) -> Value:
        return op(on_bools, x, y) if x.dtype == torch.bool else op(type, x, y * alpha)

    return formula


_promoting("add.Tensor add.Scalar", _arithmetic("Add", "Or"), 2)
_promoting("mul.Tensor mul.Scalar", _arithmetic("Mul", "And"), 2)
_promoting("maximum", _arithmetic("Max", "Or"), 2)
_promoting("minimum", _arithmetic("Min", "And"), 2)


def _floor_divide(x: Value, y: Value) -> Value:
    return op("Floor", x / y) if x.dtype.is_floating_point else (x - op("Mod", x, y)) / y


def _divide(x: Value, y: Value, mode: str | None) -> Value:
    return _floor_divide(x, y) if mode == "floor" else _truncate(x / y) if mode else x / y


_promoting("floor_divide floor_divide.Scalar", _floor_divide, 2)
_promoting("div.Tensor_mode div.Scalar_mode", _divide, 2)
_promoting("remainder.Tensor remainder.Scalar", lambda x, y: x - _floor_divide(x, y) * y, 2)
_promoting("logical_not", _node("Not"))


def _takes_bools(*operands: Any) -> bool:
    return all(isinstance(x, bool) or getattr(x, "dtype", None) == torch.bool for x in operands)


rule("bitwise_not", when=_takes_bools)(lambda _, x: ~x)
for _type in ("And", "Or", "Xor"):
    _promoting(f"logical_{_type.lower()}", _node(_type), 2)
    rule(f"bitwise_{_type.lower()}.Tensor bitwise_{_type.lower()}.Scalar", when=_takes_bools)(
        lambda _, x, y, type=_type: op(type, x, y)
    )


def _comparison(name: str, formula: Callable[[Value, Value], Value]) -> None:
    @rule(f"{name}.Tensor {name}.Scalar")
    def _(c: Context, x: Value, y: Operand) -> Value:
        # Transformers' layer drop asks this in Python, even where the rate is 0.
        if name == "lt" and y == 0 and x.node and x.node.type == "RandomUniformLike":
            return fill(False, c.shape, torch.bool)
        dtype = widen(torch.result_type(*c.arguments))
        dtype = torch.int64 if dtype == torch.bool else dtype
        return formula(cast(x, dtype), cast(y, dtype))


_comparison("eq", equal)
_comparison("ne", lambda x, y: ~equal(x, y))
_comparison("lt", _node("Less"))
_comparison("le", _node("LessOrEqual"))
_comparison("gt", _node("Greater"))
_comparison("ge", _node("GreaterOrEqual"))
rule("isnan")(lambda _, x: op("IsNaN", cast(x, torch.float32)))
rule("isinf")(lambda _, x: op("IsInf", cast(x, torch.float32)))


@rule("where.self")
def _where(c: Context, condition: Value, x: Operand, y: Operand) -> Value:
    return where(cast(condition, torch.bool), cast(x, c.dtype), cast(y, c.dtype))


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(c: Context, x: Value, mask: Value, value: Operand) -> Value:
    return _where(c, mask, value, x)


@rule("fill.Tensor copy")
def _spread(c: Context, _: Value, value: Value, *rest: Any) -> Value:
    return op("Expand", value, list(c.shape))


@rule("_to_copy")
def _to(c: Context, x: Value, *_: Any) -> Value:
    is_narrow = c.out.dtype != c.dtype and c.out.dtype in ONNX_TYPES
    if is_narrow and c.out.dtype != c.arguments[0].dtype:
        return convert(convert(cast(x, c.dtype), c.out.dtype), c.dtype)
    return x


def _normal(c: Context) -> Value:
    return op("RandomNormalLike", fill(0, c.shape))


def _draw_integers(c: Context, low: int, high: int) -> Value:
    return cast(uniform(c.shape) * (high - low), torch.int64) + low


rule("rand rand.generator rand_like")(lambda c, *_: uniform(c.shape))
rule("randn randn.generator randn_like")(lambda c, *_: _normal(c))
rule("uniform")(lambda c, _, low, high, __: uniform(c.shape) * (high - low) + low)
rule("normal_functional")(lambda c, _, mean, std, __: _normal(c) * std + mean)
rule("normal.float_float normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")(
    lambda c, mean, std, *_: detach(_normal(c) * std + mean)
)
rule("exponential")(lambda c, _, rate, __: -op("Log", 1 - uniform(c.shape)) / rate)
rule("bernoulli")(lambda c, chances, _: uniform(c.shape) < chances)
rule("bernoulli.p bernoulli.Tensor")(lambda c, _, chance, __: uniform(c.shape) < chance)
rule("randint")(lambda c, high, *_: _draw_integers(c, 0, high))
rule("randint.low")(lambda c, low, high, *_: _draw_integers(c, low, high))
rule("randint_like")(lambda c, _, high, *__: _draw_integers(c, 0, high))


def drop_out(c: Context, x: Value, rate: float) -> Value:
    if rate in (0, 1):
        return x * (1 - rate)
    if not c.trains:
        return where(uniform(x.shape) < rate, 0, x / (1 - rate))
    return op("Dropout", x, rate, constant(True, torch.bool))


@rule("dropout")
def _dropout(c: Context, x: Value, rate: float, is_on: bool) -> Value:
    return drop_out(c, x, rate) if is_on else x


@rule("feature_dropout")
def _drop_channels(c: Context, x: Value, rate: float, is_on: bool) -> Value:
    shape = (*x.shape[:2], *[1] * (x.rank - 2))
    return x * drop_out(c, fill(1, shape).shaped(shape), rate) if is_on and rate else x
