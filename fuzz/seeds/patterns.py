"""Examples for a rule that has none, made from its pattern.

A pattern names ops and their wiring, but no attribute, shape or type. So each op is first added by its move of the
generator, which supplies all that a valid node needs, and is then given the operands that the pattern asks for.
"""

import ast
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from graphcert.fuzz.generate import subgraphs
from graphcert.fuzz.generate.builder import Builder, Val
from graphcert.fuzz.generate.draws import SYMBOLS, Rejected
from graphcert.fuzz.generate.moves.table import moves, play
from graphcert.graph import dims
from graphcert.graph.dtypes import BOOL, FLOAT16, FLOAT32, INT64
from graphcert.graph.ir import Model, Node, schema
from graphcert.passes.rule import Rule
from graphcert.verify.hashing import hashes

_EXAMPLES = 300
_ATTEMPTS = 4 * _EXAMPLES
_TRIES = 6
"""To fit one op to its operands."""
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
_PRODUCERS = "Conv Conv Gemm MatMul MatMul Transpose Transpose Reshape Expand Expand Concat ReduceSum Relu Cast"
_OPSETS = (13, 18, 23, 20, 11)
_TYPES = (FLOAT32, FLOAT32, FLOAT32, FLOAT32, FLOAT32, FLOAT16, INT64, BOOL)


def pattern_examples(rule: Rule) -> list[Model]:
    """Different valid models that match the pattern. The rule is not run, so its guards may decline most of them.

    A pattern that matches any op gives none.
    """
    trees = [tree for op, alternatives in rule.patterns.items() if op for tree in alternatives]
    examples: dict[Hashable, Model] = {}
    for seed, tree in zip(range(_ATTEMPTS), cycle(trees)):
        sketch = _Sketch(seed, rule.opset)
        try:
            model = sketch.model(tree)
        except Rejected:
            continue
        examples.setdefault(_content(model), model)
        if len(examples) == _EXAMPLES:
            break
    return list(examples.values())


def _content(model: Model) -> Hashable:
    graph = model.graph
    digests = hashes(graph, {port.name: f"{i} {port.type}".encode() for i, port in enumerate(graph.inputs)})
    return model.opset, digests[graph.outputs[0].name]


class _Sketch:
    """One example. A *usual* one is written as models are, which is what most guards ask for.

    Its reductions keep the last axis, its constants are scalars or vectors, and an op that recurs has one setting.
    """

    def __init__(self, seed: int, opset: int) -> None:
        self._g = g = Builder(opset, FLOAT32)
        g.rng.seed(seed)
        g.opset = opset if g.chance(0.6) else g.choice(*_OPSETS)
        self._dtype = g.choice(*_TYPES)
        g.dtype = FLOAT16 if self._dtype == FLOAT16 else FLOAT32
        self._usual = g.chance(0.5)
        self._bound: dict[str, Val] = {}
        self._earlier: dict[str, Node] = {}

    def model(self, tree: ast.expr) -> Model:
        g = self._g
        root = self._value(tree)
        g.expose(root)
        model = g.finish()
        ports = tuple(port for port in model.graph.outputs if port.name == root.name)
        graph = subgraphs.trimmed(replace(model.graph.computing([root.name]), outputs=ports))
        g.need(ports and not graph.defaults)
        return replace(model, graph=graph)

    def _value(self, tree: ast.expr, offered: Val | None = None) -> Val:
        """`offered` is what a move gave its op in this place."""
        g = self._g
        match tree:
            case ast.Name(id=name):
                value = self._bound.get(name) or offered or self._free()
                return value if name == "_" else self._bound.setdefault(name, value)
            case ast.NamedExpr(target, inner):
                return self._bound.setdefault(target.id, self._value(inner, offered))
            case ast.Call(func=called, args=args):
                return self._call(ast.unparse(called), args)
            case ast.BinOp(left, ast.BitOr(), right):
                return self._value(g.choice(left, right), offered)
        like = offered or self._free()
        shape = dims.static(like.shape) if like.maker == "Constant" else ()
        return g.constant(np.full(shape or (), g.array(like.dtype, ast.literal_eval(tree))))

    def _free(self) -> Val:
        """An input, or the result of an op that the rule's function may look for behind a name."""
        g = self._g
        sizes = g.choice((4,), (4,), (SYMBOLS[1], 4), (2, 3, 4), (4, 4, 4))
        x = g.input(self._dtype, (g.choice(2, SYMBOLS[0]), *sizes) if self._usual else g.shape())
        return play(g, _PRODUCERS, x) if g.chance(0.3) else x

    def _call(self, op: str, args: Sequence[ast.expr]) -> Val:
        g = self._g
        is_open = bool(args) and isinstance(args[-1], ast.Constant) and args[-1].value is ...
        slots = [self._chosen(arg) for arg in args[: len(args) - is_open]]
        fixed: dict[int, Val] = {}
        for i, slot in enumerate(slots):
            if isinstance(slot, ast.Call | ast.NamedExpr) or (isinstance(slot, ast.Name) and slot.id in self._bound):
                fixed[i] = self._value(slot)
        # What is built may have bound a name that stands ahead of it, as in `Mul(x, Sigmoid(x))`.
        fixed |= {i: self._bound[s.id] for i, s in enumerate(slots) if isinstance(s, ast.Name) and s.id in self._bound}
        for _ in range(_TRIES):
            bound = dict(self._bound)
            with g.attempt():
                template = self._template(op, fixed.get(0) or next(iter(fixed.values()), None) or self._free(), slots)
                return self._fitted(template, slots, fixed, is_open=is_open)
            self._bound = bound
        raise Rejected

    def _chosen(self, tree: ast.expr) -> ast.expr:
        return self._chosen(self._g.choice(tree.left, tree.right)) if isinstance(tree, ast.BinOp) else tree

    def _template(self, op: str, x: Val, slots: Sequence[ast.expr]) -> Node:
        """A valid node of the op, on `x` if it can take that."""
        g, start = self._g, len(self._g.nodes)
        rules = schema(op, g.opset)
        if self._usual and op in self._earlier and g.chance(0.6):
            earlier = self._earlier[op]
            g.again(earlier, inputs=(x.name, *earlier.inputs[1:]))
        elif self._usual and op.startswith("Reduce"):
            g.op(op, x, axes=[-1], keepdims=1)
        elif self._usual and op in _ARITHMETIC:
            g.op(op, x, self._small_constant(x))
        elif op in moves():
            moves()[op](g, x)
        elif rules:
            g.op(op, x, *(g.partner(x, widen=False) for _ in slots[1:]))
        else:
            domain, _, name = op.rpartition(".")
            operands = (x, *(g.partner(x, widen=False) for _ in slots[1:]))
            g.add(Node(name, tuple(y.name for y in operands), (f"{x.name}_{start}",), 1, domain=domain))
        return g.choice(*[node for node in g.nodes[start:] if node.kind == op][-1:])

    def _small_constant(self, x: Val) -> Val:
        g, last = self._g, dims.static(x.shape[-1:])
        scalar = g.array(x.dtype, g.choice(1e-5, 1e-5, 0, 1, 2, 0.5, 6))
        return g.constant(g.noise(x.dtype, last) if last and g.chance(0.3) else scalar)

    def _fitted(self, template: Node, slots: Sequence[ast.expr], fixed: dict[int, Val], *, is_open: bool) -> Val:
        g, names = self._g, list(template.inputs)
        places = [place for place, name in enumerate(names) if name]  # A pattern skips the operands that are left out.
        g.need(len(places) >= len(slots))
        if fixed and 0 not in fixed and len(names) == 2 and g.named(names[0]) in fixed.values():
            names.reverse()
        for i, slot in enumerate(slots):
            names[places[i]] = (fixed.get(i) or self._value(slot, self._offered(g.named(names[places[i]])))).name
        if not is_open and slots:
            del names[places[len(slots) - 1] + 1 :]
        node = replace(template, inputs=tuple(names))
        result = g.named(node.outputs[0]) if node.inputs == template.inputs else g.again(node)[0]
        self._earlier[node.kind] = node
        return result

    def _offered(self, x: Val) -> Val:
        """Now and then a constant for an input, or an input for a constant."""
        g, sizes = self._g, dims.static(x.shape)
        if self._usual or sizes is None or x.dtype != self._dtype or g.chance(0.8):
            return x
        return g.input(x.dtype, sizes) if x.maker == "Constant" else g.constant(g.noise(x.dtype, sizes))
