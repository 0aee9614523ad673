"""Rules, and the patterns that say where they apply."""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphcert.graph.dtypes import Array
from graphcert.ops.kinds import commutes_but_for_zeros
from graphcert.passes.growth import MAX_GROWTH
from graphcert.passes.value import Unknown, Value

Replacement: TypeAlias = Value | Array | Sequence[Value | Array | None] | None
Bindings: TypeAlias = dict[str, Value]


@dataclass(frozen=True)
class Rule:
    """What `rule` makes, to be passed to `optimize`. Its members are the engine's own, and may change in any release.

    `patterns` holds the pattern's alternatives by the op that they end in; under None, those for any op.
    """

    name: str
    summary: str
    example: str
    opset: int
    default: bool
    patterns: Mapping[str | None, Sequence[ast.expr]]
    function: Callable[..., Replacement]
    parameters: tuple[str, ...]
    target: str | None = None
    with_opset: bool = False
    guesses: int = 0

    def apply(self, root: Value, op: str, guess: int = 0) -> Replacement:
        """`op` is the root's. `guess` counts this rule's results for that root which the checker has refused."""
        for tree in (*self.patterns.get(op, ()), *self.patterns.get(None, ())):
            is_any = isinstance(tree, ast.Name) and tree.id == "_"  # Such rules are tried on every node.
            for bindings in ({"root": root},) if is_any else _match(tree, root, {"root": root}):
                known = {**bindings, "guess": guess} if self.guesses else bindings
                try:
                    result = self.function(**{name: known[name] for name in self.parameters if name in known})
                except Unknown:
                    continue
                if result is not None:
                    return result
        return None


@dataclass(frozen=True)
class Pass:
    """`growth` is how many bytes of constants one of its rewrites may add. Passes that agree on it share a total.

    One that `waits` runs only once those that do not, and those ahead of it, have nothing left to do.
    """

    name: str
    summary: str
    rules: tuple[Rule, ...]
    growth: float = MAX_GROWTH
    waits: bool = False


def rule(
    pattern: str,
    *,
    example: str = "",
    opset: int = 18,
    default: bool = True,
    target: str | None = None,
    with_opset: bool = False,
    guesses: int = 0,
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function that returns what may replace the matched value, or None to leave it.

    The pattern is an expression such as `Div(Mul(x, x) | Pow(x, 2), n)`. A name binds a value, and is passed to the
    parameter of that name; so is `root`, the whole match. `_` is any value, a number is a constant whose elements all
    equal it, `a | b` is either, `(m := Mul(a, b))` names an inner value, and a last `...` stands for any further
    operands. Commutative ops match both ways round. To replace a node of several outputs, return a list.

    `example` is a graph in ONNX text, at `opset`, on which the rule fires. A rule with `default=False` runs only when
    it is enabled by name. One with a `target` builds that runtime's own ops, and also runs when `optimize` is given it.
    One `with_opset` also runs when it is given an opset.

    A rule with `guesses` need not be right. A result is taken only if its meaning is proved, and is else no fault.
    It is asked up to so many times, and its parameter `guess` counts from 0.
    """
    patterns: dict[str | None, list[ast.expr]] = {}
    for op, tree in _alternatives(ast.parse(f"({pattern})", mode="eval").body):
        patterns.setdefault(op, []).append(tree)

    def make(function: Callable[..., Replacement]) -> Rule:
        summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
        parameters = tuple(inspect.signature(function).parameters)
        always = default and not target and not with_opset
        how = patterns, function, parameters
        return Rule(function.__name__, summary, example, opset, always, *how, target, with_opset, guesses)

    return make


def _alternatives(tree: ast.expr) -> list[tuple[str | None, ast.expr]]:
    match tree:
        case ast.Call(func=op):
            return [(_op_name(op), tree)]
        case ast.BinOp(left, ast.BitOr(), right):
            return _alternatives(left) + _alternatives(right)
        case ast.Name():
            return [(None, tree)]
    raise ValueError(f"a pattern must end in an op or a name, not {ast.unparse(tree)!r}")


def _op_name(called: ast.expr) -> str:
    """An op of another domain is written with it, as `com.microsoft.Gelu`."""
    return called.id if isinstance(called, ast.Name) else ast.unparse(called)


def _match(tree: ast.expr, value: Value, bound: Bindings) -> Iterator[Bindings]:
    match tree:
        case ast.Name(id=name):
            if name == "_" or bound.get(name, value) == value:
                yield bound if name == "_" else {**bound, name: value}
        case ast.Call(func=called, args=patterns):
            if value.op == (op := _op_name(called)):
                args = value.args
                if patterns and isinstance(patterns[-1], ast.Constant) and patterns[-1].value is ...:
                    patterns, args = patterns[:-1], args[: len(patterns) - 1]
                if len(args) == len(patterns):
                    yield from _match_all(patterns, args, bound)
                    if len(args) == 2 and commutes_but_for_zeros(op):
                        yield from _match_all(patterns, args[::-1], bound)
        case ast.BinOp(left, ast.BitOr(), right):
            yield from _match(left, value, bound)
            yield from _match(right, value, bound)
        case ast.NamedExpr(target, inner):
            yield from _match_all([target, inner], [value, value], bound)
        case _:
            if value.is_all(ast.literal_eval(tree)):
                yield bound


def _match_all(patterns: Sequence[ast.expr], values: Sequence[Value], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in _match(patterns[0], values[0], bound):
        yield from _match_all(patterns[1:], values[1:], extended)
