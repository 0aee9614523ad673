"""The table of op definitions, and how a node is applied to its operands."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeVar

import onnx

from graphcert.graph import dtypes
from graphcert.graph.dtypes import DType
from graphcert.graph.errors import ModelError, UnsupportedError
from graphcert.graph.ir import Node, schema
from graphcert.ops import elements
from graphcert.ops.tensor import Tensor, objects

F = TypeVar("F", bound=Callable[..., Any])

NEWEST_OPSET = 29
CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
"""Ops that run subgraphs. Each consumer of the primitives implements these itself."""
READINGS = "second reading"
"""An attribute that no schema has. It holds functions that wrap the node's definition; see `disputes.py`."""


@dataclass(frozen=True)
class Definition:
    """A traced op is a function of tensors. A direct one is a function of arrays, and may have a shape rule."""

    function: Callable[..., Any]
    keywords: frozenset[str]
    direct: bool
    shapes: Callable[..., Any] | None

    @property
    def draws(self) -> bool:
        return "rng" in self.keywords


_DEFINITIONS: dict[str, dict[int, Definition]] = {}


def op(
    name: str,
    since: int = 1,
    *,
    direct: bool = False,
    shapes: Callable[..., Any] | None = None,
    attributes: Iterable[str] = (),
) -> Callable[[F], F]:
    """Define an op from the opset `since` until its next definition. `name` is a node's `kind`, with any domain.

    Inputs arrive as positional arguments, None where left out, and attributes as keywords. An attribute that the
    function does not take is refused by name. A sequence is a tuple. Several outputs are returned as a list. A function
    that names the keyword `outputs` gets their number. `attributes` lists those that it takes as `**attrs`.

    A `direct` function takes and returns NumPy arrays, and gets a seeded generator if it names `rng`. It is for ops
    whose shapes depend on data. `shapes` takes tensors instead and returns `opaque` ones; without it, only types and
    ranks are inferred. An empty optional is None.
    """

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        for p in parameters:
            if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is not p.empty and p.default is not None:
                raise TypeError(
                    f"{name}: an input's only default is None; if {p.name!r} is an attribute, put it after *"
                )
        keywords = frozenset(p.name for p in parameters if p.kind == p.KEYWORD_ONLY).union(attributes)
        _DEFINITIONS.setdefault(name, {})[since] = Definition(function, keywords, direct, shapes)
        lookup.cache_clear()
        return function

    return register


@cache
def definitions() -> Mapping[str, Mapping[int, Definition]]:
    import_module("graphcert.ops.standard")
    import_module("graphcert.ops.microsoft")
    import_module("graphcert.ops.ml")
    return _DEFINITIONS


@cache
def lookup(kind: str, opset: int) -> Definition | None:
    """A standard op has no definition in an opset that is yet to come."""
    versions = definitions().get(kind, {})
    since = max((version for version in versions if version <= opset), default=None)
    return None if since is None or (opset > NEWEST_OPSET and "." not in kind) else versions[since]


def standard(kind: str, opset: int) -> Callable[..., Any]:
    """The function of a standard op at this opset, for an op that is built on it."""
    return definition(Node(kind, (), (), opset)).function


def definition(node: Node) -> Definition:
    defined = lookup(node.kind, node.opset)
    if defined is None:
        raise UnsupportedError(f"the op {node.kind} is not implemented at opset {node.opset}")
    if unknown := _unknown_attributes(node, defined):
        raise UnsupportedError(f"the attribute {min(unknown)!r} of {node.kind} is not implemented")
    return defined


def _unknown_attributes(node: Node, defined: Definition) -> list[str]:
    return [name for name in node.attrs if name not in defined.keywords and name != READINGS]


def is_implemented(node: Node) -> bool:
    if node.kind in CONTROL_FLOW:
        return True
    defined = lookup(node.kind, node.opset)
    return defined is not None and not _unknown_attributes(node, defined)


def is_pure(node: Node) -> bool:
    """Whether equal inputs are sure to give equal outputs. Nothing is assumed of an op that has no definition."""
    inner = (inner for graph in node.subgraphs for inner in graph.nodes)
    return is_implemented(node) and not may_draw(node) and all(map(is_pure, inner))


def may_draw(node: Node) -> bool:
    """Whether the node itself has a random stream. Dropout uses its own only if `training_mode` is true."""
    defined = lookup(node.kind, node.opset)
    return any(node.inputs[2:]) if node.kind == "Dropout" else defined is not None and defined.draws


def call(function: Callable[..., Any], node: Node, operands: Sequence[Any], **extras: Any) -> list[Any]:
    """Call a node's definition or its shape rule. There is one result for each of the node's outputs."""
    if "outputs" in definition(node).keywords:
        extras["outputs"] = len(node.outputs)
    attrs = dict(node.attrs)
    try:
        for reading in attrs.pop(READINGS, ()):
            function = partial(reading, function)
        result = function(*operands, **attrs, **extras)
    except (ArithmeticError, LookupError, ValueError, TypeError) as error:
        # Not a RunError: analysis concludes from those that a graph cannot run, and this may be our own gap.
        raise UnsupportedError(f"{node.kind} cannot be run with these operands and attributes: {error}") from error
    results = result if isinstance(result, list) else [result]
    if any(node.outputs[len(results) :]):
        raise UnsupportedError(f"output {len(results) + 1} of {node.kind} is not implemented")
    for x in results:  # Inside the node, followed values were float32.
        if isinstance(x, Tensor) and x.known is not None and x.dtype == dtypes.FLOAT16:
            x.known = objects(
                [elements.compute("cast", x.dtype, x.dtype, value) for value in x.values()], x.known.shape
            )
    return results[: len(node.outputs)]


def inside_another(node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
    """The results of a node that is one step in the definition of another op."""
    defined = definition(node)
    if defined.direct or may_draw(node):
        raise UnsupportedError(f"{node.kind} is not implemented inside another op")
    check_types(node, operands)
    return call(defined.function, node, operands)


def check_types(node: Node, operands: Sequence[Any]) -> None:
    """Hold the operands' element types to the op's schema."""
    operand_types = tuple(map(_operand_type, operands))
    problem = _type_problem(node.op, node.opset, node.domain, operand_types)
    if problem:
        raise ModelError(f"not valid ONNX: it {problem}")


def _operand_type(x: object) -> DType | str | None:
    """A tensor's element type, "seq" for a sequence, and None for an operand that is left out."""
    if isinstance(x, Tensor):
        return x.dtype
    return None if x is None else "seq"


def schema_type(dtype: DType) -> str:
    """A tensor of this type, as schemas spell it."""
    return f"tensor({onnx.TensorProto.DataType.Name(dtypes.to_onnx(dtype)).lower()})"


@cache
def _type_problem(name: str, opset: int, domain: str, operand_types: tuple[DType | str | None, ...]) -> str | None:
    rules = schema(name, opset, domain)
    if rules is None or not rules.inputs:
        return None
    if len(operand_types) < rules.min_input:
        return f"needs {rules.min_input} or more inputs"
    bound: dict[str, DType] = {}
    for i, dtype in enumerate(operand_types):
        formal = rules.inputs[min(i, len(rules.inputs) - 1)]
        # At run time, an optional is what it holds.
        types = {re.sub(r"^optional\((.*)\)$", r"\1", allowed) for allowed in formal.types}
        if isinstance(dtype, str):
            if not any(allowed.startswith("seq") for allowed in types):
                return f"does not take a sequence as {formal.name}"
        elif dtype is None:
            if formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
                return f"needs its input {formal.name}"
        elif schema_type(dtype) not in types:
            return f"does not take {dtype} as {formal.name} at opset {opset}"
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype:
            return f"takes operands of one type, not {bound[formal.type_str]} and {dtype}"
    return None
