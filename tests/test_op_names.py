"""Whatever reasons about values works on primitives, so most of the source may not name an op.

Outside the places that define, generate or rewrite ops, or read them from a file, a string that names ops must be
control flow, or the op of a node being built. To learn something else of a node, ask `ops/summary.py` or
`ops/kinds.py`.
"""

import ast
from pathlib import Path

import onnx
import pytest

from graphcert.ops import registry

ROOT = Path(__file__).parents[1]
FOLDERS = ("api", "fuzz", "graph", "interp", "kernels", "passes", "verify")
MAY_NAME_OPS = (
    "passes/rules/",
    "passes/analysis/",
    "passes/attention/",
    "passes/edits/",
    "fuzz/generate/",
    "fuzz/seeds/",
    "fuzz/variation/",
    "graph/read.py",
    "graph/runtimes.py",
)
BUILDERS = {"Node", "build", "_build", "build_many", "make_node"}
"""Each takes the op of a new node as its first argument."""

OPS = {schema.name for schema in onnx.defs.get_all_schemas_with_history()}
OPS |= {kind.rpartition(".")[2] for kind in registry.definitions()}


def named_ops(text):
    """The ops in a string that is mostly a list of them. A sentence that mentions one has none."""
    words = [word.rpartition(".")[2] for word in text.replace(",", " ").split()]
    ops = [word for word in words if word in OPS]
    return [op for op in ops if op not in registry.CONTROL_FLOW] if 2 * len(ops) > len(words) else []


def last_name(expression):
    return ast.unparse(expression).rpartition(".")[2]


def choices(expression):
    """What a conditional expression may give."""
    if isinstance(expression, ast.IfExp):
        return [*choices(expression.body), *choices(expression.orelse)]
    return [expression]


def offences(source):
    """Each is a line's number, and an op that it should not name."""
    parts = list(ast.walk(ast.parse(source)))
    calls = [part for part in parts if isinstance(part, ast.Call) and part.args]
    allowed = {part.value for part in parts if isinstance(part, ast.Expr)}  # Docstrings.
    allowed |= {op for call in calls if last_name(call.func) in BUILDERS for op in choices(call.args[0])}
    strings = [part for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    named = [(string.lineno, op) for string in strings if string not in allowed for op in named_ops(string.value)]
    by_prefix = [call for call in calls if ast.unparse(call.func).endswith((".op.startswith", ".kind.startswith"))]
    return sorted(named + [(call.lineno, ast.unparse(call.args[0])) for call in by_prefix])


def test_no_op_is_named_outside_its_places():
    paths = [path.relative_to(ROOT).as_posix() for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    held = [path for path in paths if not path.startswith(MAY_NAME_OPS)]
    assert "interp/interpreter.py" in held
    by_file = {path: offences((ROOT / path).read_text(encoding="utf-8")) for path in held}
    assert {path: lines for path, lines in by_file.items() if lines} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('node.kind == "Identity"', ["Identity"]),
        ('MOVES = "Slice Concat".split()', ["Concat", "Slice"]),
        ('node.kind in ("If", "com.microsoft.FusedConv")', ["FusedConv"]),
        ('node.op.startswith("Reduce")', ["'Reduce'"]),
        ('build("Add", x, made_by("Mul"))', ["Mul"]),
        ('Node("Min" if low else "Max", inputs, outputs, opset)', []),
        ('raise ModelError("a Cast needs a type")', []),
        ('"""Softmax"""', []),
    ],
)
def test_what_counts_as_naming_an_op(source, expected):
    assert [op for _, op in offences(source)] == expected
