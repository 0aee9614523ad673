"""Ops that users define, with the same one function as the built-in ones.

What they add to `registry.op` is what a stranger's code needs: it cannot replace a built-in definition, its results are
checked to be tensors, and every verdict that rests on it says so.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import DType
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.ir import PLUGIN, Graph, Node, plain_attribute, standard_domain
from graphcert.graph.runtimes import ONNXRUNTIME_OPS
from graphcert.ops import registry
from graphcert.ops.tensor import Tensor, constant, literal, vector

F = TypeVar("F", bound=Callable[..., Any])

_own_kinds: set[str] = set()
_own_functions: list[object] = []


def op(name: str, since: int = 1) -> Callable[[F], F]:
    """Define the op `domain.Name` as a function of tensors, from the version `since` of its domain on.

    Inputs are positional, and None where a node leaves them out. Attributes are keywords, after a `*`. Several outputs
    are a list. A name without a domain is that of a plugin in the default domain.
    """
    if not isinstance(name, str) or not name.rpartition(".")[2] or not isinstance(since, int):
        raise InputError('op takes the name of an op and a version, as in @op("com.example.Swish", since=1)')
    domain, _, plain = name.rpartition(".")
    kind = name if domain else f"{name} {PLUGIN}"
    is_standard = not standard_domain(domain) and (domain or onnx.defs.has(plain) or plain in ONNXRUNTIME_OPS)
    if is_standard or (kind in registry.definitions() and kind not in _own_kinds):
        raise InputError(f"{name} is built in, and cannot be defined anew")

    def register(function: F) -> F:
        inputs = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in inspect.signature(function).parameters.values())

        @wraps(function)
        def checked(*operands: Any, **attrs: Any) -> list[Tensor]:
            try:
                result = function(*operands, *[None] * (inputs - len(operands)), **attrs)
            except (TypeError, ValueError, LookupError, ModelError) as error:
                raise InputError(f"the definition of {name} fails on these operands: {error}") from error
            results = list(result) if isinstance(result, list | tuple) else [result]
            if not all(isinstance(x, Tensor) for x in results):
                raise InputError(f"the definition of {name} must return tensors that are built from its operands")
            return results

        registry.op(kind, since)(checked)
        _own_kinds.add(kind)
        _own_functions.append(function)
        return function

    return register


def is_definition(function: object) -> bool:
    """Whether `op` has decorated it."""
    return any(function is own for own in _own_functions)


def apply(name: str, /, *operands: Any, outputs: int = 1, **attrs: Any) -> Any:
    """The result of another op inside a definition, or a list of its results if `outputs` is over 1.

    A standard op has the meaning of the newest opset. An operand is a tensor, None, or becomes a constant: an array as
    it is, a float in the type of the first float tensor, and an int, a dim or a list of them in int64.
    """
    floats = (x.dtype for x in operands if isinstance(x, Tensor) and dtypes.is_float(x.dtype))
    float_type = next(floats, dtypes.FLOAT32)
    tensors = [_as_operand(x, float_type) for x in operands]
    domain, _, plain = name.rpartition(".")
    inputs = tuple("" if x is None else f"in{i}" for i, x in enumerate(tensors))
    results = tuple(f"out{i}" for i in range(outputs))
    given = {key: dtypes.to_onnx(x) if isinstance(x, np.dtype) else plain_attribute(x) for key, x in attrs.items()}
    node = Node(plain, inputs, results, registry.NEWEST_OPSET, given, domain=domain)
    computed = registry.inside_another(node, tensors)
    return computed[0] if outputs == 1 else computed


def _as_operand(x: Any, float_type: DType) -> Tensor | None:
    if x is None or isinstance(x, Tensor):
        return x
    if isinstance(x, np.ndarray | np.generic):
        return constant(np.array(x))
    if isinstance(x, float):
        return literal(x, float_type)
    if _is_dim(x):
        return literal(x, dtypes.INT64)
    if isinstance(x, list | tuple) and all(map(_is_dim, x)):
        return vector(x)
    raise InputError(f"apply cannot take {x!r} as an operand; to compare tensors for equality, apply 'Equal'")


def _is_dim(x: object) -> bool:
    return isinstance(x, int | dims.Expr) and not isinstance(x, bool)


def reliance(*graphs: Graph) -> tuple[str, ...]:
    """A warning for a verdict on these graphs, if it rests on a user's definition."""
    used = {node.kind for graph in graphs if _own_kinds for node in graph.all_nodes()} & _own_kinds
    return (f"this rests on your own definition of {', '.join(sorted(used))}",) if used else ()
