"""Writes a graph as an ONNX file. The few messages needed do not warrant Protobuf's library."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from demi._errors import Error
from demi._torch.values import DOMAIN, ONNX_TYPES, Node, Value

_IR_VERSION, _OPSET = 10, 21


@dataclass(frozen=True)
class Initializer:
    """A tensor in a side file."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    #: "TRAINED", "FROZEN", "STATISTIC", or "BUFFER" for one that the compiler may fold.
    kind: str
    file: str
    offset: int
    length: int


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _message(**fields: Any) -> bytes:
    """Each keyword ends in its field's number, as `name_1` does. A list is a repeated field."""
    parts = []
    for key, content in fields.items():
        tag = int(key.rpartition("_")[2]) << 3
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, int):
                parts += [_varint(tag), _varint(item)]
            elif isinstance(item, float):
                parts += [_varint(tag | 5), struct.pack("<f", item)]
            else:
                data = item.encode() if isinstance(item, str) else item
                parts += [_varint(tag | 2), _varint(len(data)), data]
    return b"".join(parts)


def _entries(**pairs: Any) -> list[bytes]:
    return [_message(key_1=key, value_2=str(value)) for key, value in pairs.items()]


def _tensor(dtype: torch.dtype, shape: Iterable[int], **fields: Any) -> bytes:
    return _message(dims_1=list(shape), data_type_2=ONNX_TYPES[dtype], **fields)


def _initializer(weight: Initializer) -> bytes:
    return _tensor(
        weight.dtype,
        weight.shape,
        name_8=weight.name,
        external_data_13=_entries(location=weight.file, offset=weight.offset, length=weight.length),
        data_location_14=1,
        metadata_props_16=_entries(**{"demi.kind": weight.kind}),
    )


def _declaration(name: str, value: Value) -> bytes:
    shape = _message(dim_1=[_message(dim_value_1=size) for size in value.shape])
    tensor = _message(elem_type_1=ONNX_TYPES[value.dtype], shape_2=shape)
    return _message(name_1=name, type_2=_message(tensor_type_1=tensor))


def _attribute(name: str, value: Any) -> bytes:
    if isinstance(value, float):
        return _message(name_1=name, f_2=value, type_20=1)
    if isinstance(value, int):
        return _message(name_1=name, i_3=int(value), type_20=2)
    if isinstance(value, str):
        return _message(name_1=name, s_4=value, type_20=3)
    if isinstance(value, bytes):
        return _message(name_1=name, t_5=value, type_20=4)
    return _message(name_1=name, ints_8=list(value), type_20=7)


def find_nodes(results: Iterable[Value]) -> list[Node]:
    """The nodes that the results need, in the order in which they were made."""
    nodes, pending = set(), list(results)
    while pending:
        value = pending.pop()
        if value.error:
            raise Error(value.error)
        if value.node and value.node not in nodes:
            nodes.add(value.node)
            pending += [x for x in value.node.inputs if x]
    return sorted(nodes, key=lambda node: node.serial)


class _Writer:
    def __init__(self) -> None:
        self.messages: list[bytes] = []
        self._names: dict[Node | bytes, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, node: Node, outputs: Sequence[str] | None = None) -> str:
        inputs = [self._refer(x) if x else "" for x in node.inputs]
        # As PyTorch's exporter spells it, which reports and policies go by.
        name = f"/{node.scope}/{node.type}" if node.scope else f"/{node.type}"
        count = self._counts[name]
        self._counts[name] += 1
        name = self._names[node] = f"{name}_{count}" if count else name
        if outputs is None:
            outputs = [f"{name}_output_{index}" for index in range(node.outputs)]
        message = _message(
            input_1=inputs,
            output_2=list(outputs),
            name_3=name,
            op_type_4=node.type,
            attribute_5=[_attribute(*pair) for pair in node.attributes.items()],
            domain_7=node.domain,
        )
        self.messages.append(message)
        return name

    def _refer(self, value: Value) -> str:
        if value.constant is None:
            return f"{self._names[value.node]}_output_{value.index}" if value.node else value.name
        data = value.constant
        tensor = _tensor(data.dtype, data.shape, raw_data_9=data.numpy(force=True).tobytes())
        if tensor not in self._names:
            self._names[tensor] = self.add(Node("Constant", [], {"value": tensor}))
        return f"{self._names[tensor]}_output_0"


def serialize(
    inputs: Mapping[str, Value],
    weights: Iterable[Initializer],
    outputs: Mapping[str, Value],
    updates: Mapping[str, Value],
) -> bytes:
    """`updates` has the next value of each statistic that changes."""
    writer = _Writer()
    nodes = find_nodes([*outputs.values(), *updates.values()])
    for node in nodes:
        writer.add(node)
    for name, value in outputs.items():
        writer.add(Node("Identity", [value], {}), [name])
    for name, value in updates.items():
        writer.add(Node("Update", [Value(value.dtype, name=name), value], {}, domain=DOMAIN), [])
    graph = _message(
        node_1=writer.messages,
        name_2="forward",
        initializer_5=[_initializer(weight) for weight in weights],
        input_11=[_declaration(*pair) for pair in inputs.items()],
        output_12=[_declaration(*pair) for pair in outputs.items()],
    )
    opsets = [_message(version_2=_OPSET)]
    if updates or any(node.domain for node in nodes):
        opsets.append(_message(domain_1=DOMAIN, version_2=1))
    return _message(
        ir_version_1=_IR_VERSION, producer_name_2="demi", graph_7=graph, opset_import_8=opsets
    )
