"""Small breaks of a module, each of which can be switched on in a process that has imported it.

A *site* is an expression with one way to break it. An import hook wraps each chosen site in a call that gives the right
value, unless that site is the `State.broken` one. The call also notes if a break would have changed that value.
"""

import ast
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

import numpy as np

_BOUNDARIES = {ast.Lt: ("lt", "le"), ast.LtE: ("le", "lt"), ast.Gt: ("gt", "ge"), ast.GtE: ("ge", "gt")}
_REFUSALS = (
    "None",
    "False",
    "Level.NOTHING",
    "Level.INTERFACE",
    "Proof(Level.NOTHING",
    "Evidence('unchecked'",
    "Finding(",
)


@dataclass(frozen=True, order=True)
class Site:
    """`change` is "true" or "false" for a condition that is dropped, "boundary" for `<` as `<=` or back, or "+1"."""

    module: str
    line: int
    column: int
    change: str
    text: str

    def __str__(self) -> str:
        return f"{self.module}.py:{self.line}:{self.column} [{self.change}] {self.text}"


class State:
    broken: Site | None = None
    sensitive: set[Site] = set()  # noqa: RUF012  # The sites at which a break would have changed a value.


def sites(module: str, tree: ast.Module) -> dict[Site, ast.expr]:
    """A condition is dropped in the way that lets more through: a refusal is never made, and a demand always met."""
    bodies = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    breaks = (one for body in bodies for statement in body.body for one in _breaks(statement))
    return {Site(module, x.lineno, x.col_offset, change, ast.unparse(x)): x for x, change in breaks}


def _breaks(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    tests: list[ast.expr] = []
    match node:
        case ast.Assert() | ast.Raise() | ast.JoinedStr() | ast.pattern() | ast.arguments():
            return
        case ast.If(test=test, body=body):
            yield from _dropped(test, not _refuses(body[-1]))
            tests = [test]
        case ast.IfExp(test=test, body=body):
            yield from _dropped(test, not ast.unparse(body).startswith(_REFUSALS))
            tests = [test]
        case ast.Call(func=ast.Name(id="require"), args=[demand, *_]):
            yield from _dropped(demand, True)
        case ast.Return(value=ast.BoolOp(op=ast.And()) | ast.Compare() | ast.Call(func=ast.Name(id="all")) as demand):
            yield from _dropped(demand, True)
        case ast.BoolOp(op=ast.And()):
            yield from _dropped(node, True)
        case ast.BinOp(left=left, right=right):
            yield from ((x, "+1") for x in (left, right) if _is_integer(x))
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        yield from [(node, "boundary")] * (type(node.ops[0]) in _BOUNDARIES)
        yield from ((x, "+1") for x in (node.left, *node.comparators) if _is_integer(x))
    for child in ast.iter_child_nodes(node):
        inner = _breaks(child)
        yield from (one for one in inner if one[1] in ("boundary", "+1")) if child in tests else inner


def _dropped(test: ast.expr, value: bool) -> Iterator[tuple[ast.expr, str]]:
    """The parts of a test, each with the constant that pushes the whole towards `value`."""
    match test:
        case ast.BoolOp(op=op, values=parts) if isinstance(op, ast.And) == value:
            yield from (one for part in parts for one in _dropped(part, value))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield from _dropped(operand, not value)
        case _ if not _narrows(test):
            yield test, str(value).lower()


def _narrows(test: ast.expr) -> bool:
    """Whether it tests a type. To drop that gives a crash, which says nothing of the tests."""
    return any(word in ast.unparse(test) for word in ("isinstance(", "is None", "is not None", ":="))


def _refuses(last: ast.stmt) -> bool:
    if isinstance(last, ast.Return):
        return last.value is None or ast.unparse(last.value).startswith(_REFUSALS)
    return isinstance(last, ast.Raise | ast.Continue)


def _is_integer(x: ast.expr) -> bool:
    return isinstance(x, ast.Constant) and type(x.value) is int


def _switch(site: Site, *operands: Any) -> Any:
    if site.change == "boundary":
        right, wrong = (getattr(operator, name)(*operands[1:]) for name in operands[0])
        differs = not isinstance(right, bool | np.generic | np.ndarray) or bool(np.any(right != wrong))
    elif site.change == "+1":
        right, wrong, differs = operands[0], operands[0] + 1, True
    else:
        right, wrong = operands[0], site.change == "true"
        differs = not (right is wrong or (_has_truth(right) and bool(right) is wrong))
    if differs:
        State.sensitive.add(site)
    return wrong if differs and site is State.broken else right


def _has_truth(x: object) -> bool:
    return x is None or isinstance(x, bool | int | np.generic | str | tuple | list | set | frozenset | dict)


class _Wrapper(ast.NodeTransformer):
    def __init__(self, chosen: Sequence[Site], expressions: Mapping[Site, ast.expr]) -> None:
        self._numbered = [(i, site, expressions[site]) for i, site in enumerate(chosen)]

    def visit(self, node: ast.AST) -> Any:
        result: Any = self.generic_visit(node)
        own = [(i, site) for i, site, expression in self._numbered if expression is node]
        for i, site in sorted(own, key=lambda pair: pair[1].change != "boundary"):
            args = [result]
            if site.change == "boundary":
                args = [ast.Constant(_BOUNDARIES[type(result.ops[0])]), result.left, *result.comparators]
            listed = ast.Subscript(ast.Name("_SITES_", ast.Load()), ast.Constant(i), ast.Load())
            result = ast.copy_location(ast.Call(ast.Name("_switch_", ast.Load()), [listed, *args], []), node)
        return result


class _Loader(SourceFileLoader):
    chosen: Sequence[Site]

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path))
        wrapped = _Wrapper(self.chosen, sites(self.chosen[0].module, tree)).visit(tree)
        return compile(ast.fix_missing_locations(wrapped), self.path, "exec")

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_SITES_=self.chosen, _switch_=_switch)
        super().exec_module(module)


def install(chosen: Sequence[Site]) -> None:
    """Wrap these sites in the modules that are imported from now on."""

    class Finder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
            own = [site for site in chosen if name == "graphcert." + site.module.replace("/", ".")]
            spec = PathFinder.find_spec(name, path) if own else None
            if spec:
                spec.loader = _Loader(name, spec.origin)
                spec.loader.chosen = own
            return spec

    sys.meta_path.insert(0, Finder)
