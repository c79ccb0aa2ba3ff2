"""Whatever a node's shapes, types and attributes are, lowering gives valid IR or a refusal.

Mutants of ONNX's cases go through `demi-opt`, which verifies the IR after each pass.
"""

import json
import os
import random

import numpy as np
import onnx
from conftest import Command
from onnx_cases import find_cases, list_shape_operands

NUMBERS = [-(2**63), -(2**31), -100, -3, -2, -1, 0, 0, 1, 1, 2, 3, 5, 2**20, 2**33, 2**63 - 1]
TYPES = {"f": "f32", "i": "i64", "u": "i64", "b": "i1"}


def mutate_list(generator, values, choices):
    values = list(values)
    change = generator.random()
    if change < 0.15 or not values:
        values.insert(generator.randint(0, len(values)), generator.choice(choices))
    elif change < 0.3:
        values.pop(generator.randrange(len(values)))
    else:
        values[generator.randrange(len(values))] = generator.choice(choices)
    return values


def spell_input(generator, array, is_constant, is_mutated):
    shape, kind, values = array.shape, TYPES[array.dtype.kind], None
    if kind == "i64" and array.size <= 16:
        values = array.ravel().tolist()
    if is_mutated and generator.random() < 0.1:
        kind, values = generator.choice(["f32", "i64", "i1"]), None
    elif is_mutated and values is not None and generator.random() < 0.8:
        values = mutate_list(generator, values, NUMBERS)
        shape = shape if len(values) == array.size else [len(values)]
    elif is_mutated:
        shape, values = mutate_list(generator, shape, [0, 1, 1, 2, 3, 7, 2**16, 2**31]), None

    tensor = "tensor<" + "".join(f"{size}x" for size in shape) + kind + ">"
    if not is_constant and 0 not in shape:
        return f'onnx.input "x" : {tensor}'
    if 0 in shape:
        literal = ""
    elif values is None:
        literal = {"f32": generator.choice(["0.0", "0.5", "2.0"]), "i64": "1", "i1": "true"}[kind]
    else:
        literal = np.array(values).reshape(shape).tolist()
    return f'onnx.node "Constant"() {{value = dense<{literal}> : {tensor}}}'


def spell_attribute(value):
    if isinstance(value, bytes):
        return f'"{value.decode()}"'
    if isinstance(value, list):
        return "array<i64" + (": " if value else "") + ", ".join(map(str, value)) + ">"
    return f"{value:e} : f32" if isinstance(value, float) else f"{value} : i64"


def spell_mutant(generator, case):
    (node,) = case.model.graph.node
    (opset,) = (each.version for each in case.model.opset_import if not each.domain)
    names = [value.name for value in case.model.graph.input]
    arrays = dict(zip(names, case.read("input", len(names)), strict=True))
    kinds = onnx.AttributeProto
    settings = {
        attribute.name: onnx.helper.get_attribute_value(attribute)
        for attribute in node.attribute
        if attribute.type in (kinds.INT, kinds.INTS, kinds.FLOAT, kinds.STRING)
    }
    for name, attribute in onnx.defs.get_schema(node.op_type, opset).attributes.items():
        if generator.random() < 0.15 and attribute.type == kinds.INT:
            settings[name] = generator.choice(NUMBERS)
        elif generator.random() < 0.15 and attribute.type == kinds.INTS:
            settings[name] = mutate_list(generator, settings.get(name, [1, 1]), NUMBERS)

    static = list_shape_operands(node.op_type)
    folds = generator.random() < 0.4
    lines = []
    for i, name in enumerate(node.input):
        is_mutated = generator.random() < 0.6 / len(node.input)
        source = name and spell_input(generator, arrays[name], folds or i in static, is_mutated)
        lines.append(f"%x{i} = {source or 'onnx.omitted'}")
    operands = ", ".join(f"%x{i}" for i in range(len(node.input)))
    attributes = ", ".join(f"{name} = {spell_attribute(x)}" for name, x in settings.items())
    lines.append(f'%y:{len(node.output)} = onnx.node "{node.op_type}"({operands}) {{{attributes}}}')
    lines += [f'onnx.output "y", %y#{i}' for i in range(len(node.output))]
    return f"onnx.graph opset {opset} {{\n" + "\n".join(lines) + "\n}\n"


def is_one_plain_node(case):
    node, *others = case.model.graph.node
    has_body = any(attribute.HasField("g") for attribute in node.attribute)
    return not (others or has_body or node.domain or "_expanded" in case.name)


def test_mutants_are_lowered_or_refused(tmp_path):
    generator = random.Random(int(os.environ.get("DEMI_SEED", "0")))
    mutants = []
    rules = json.loads(Command("demi-opt", tmp_path)("--list-onnx-ops").stdout)
    plain = [case for case in find_cases() if is_one_plain_node(case)]
    for op in sorted({rule["type"] for rule in rules}):
        cases = [case for case in plain if case.op == op]
        count = min(10 * len(cases), 150)
        mutants += [spell_mutant(generator, generator.choice(cases)) for _ in range(count)]
    (tmp_path / "mutants.mlir").write_text("// -----\n".join(mutants))

    flags = ("--split-input-file", "--onnx-to-demi", "--mlir-elide-elementsattrs-if-larger=1")
    result = Command("demi-opt", tmp_path).run("mutants.mlir", "--mlir-disable-threading", *flags)
    assert result.returncode == 1, result.stderr[-2000:]
    errors = [line for line in result.stderr.splitlines() if "error: " in line]
    assert [error for error in errors if "'demi." in error or "'func." in error] == []
    lowered = result.stdout.count("func.func")
    assert lowered + len(errors) == len(mutants)
    assert min(lowered, len(errors)) > len(mutants) / 4
