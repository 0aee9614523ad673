"""Pieces of a graph that a runtime can run alone. What is cut off comes in as the interpreter computed it.

A piece keeps its nodes' names, and its inner values stay inner, so a runtime fuses in it what it fuses in the whole.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Names, Node, Port, Weight
from graphcert.graph.traversal import reached
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.interp.values import Held, tensors
from graphcert.ops import kinds
from graphcert.verify.evaluation import Evaluation, Trial
from graphcert.verify.judge.open_results import draws

_LARGEST_CUT = 1 << 22


@dataclass(frozen=True, eq=False)
class Piece:
    graph: Graph
    trial: Trial


class Cutter:
    """Cuts up a graph on one trial, given its strict `run` there and the `types` that analysis found."""

    def __init__(self, run: Evaluation, trial: Trial, types: Mapping[str, Type]) -> None:
        self._run = run
        self._trial = trial
        self._types = types
        self.graph = run.graph.computing([port.name for port in run.graph.outputs])
        self._symbols: dict[Dim, str] = {}

    @cached_property
    def nodes(self) -> list[Node]:
        """Those that compute something. A Constant node goes with its readers."""
        return [node for node in self.graph.nodes if not kinds.is_constant(node)]

    @cached_property
    def _from_constants(self) -> set[str]:
        fixed = set(self.graph.constants)
        for node in self.graph.nodes:
            if fixed.issuperset(node.reads) and not draws(node, self._run):
                fixed.update(node.outputs)
        return fixed

    def results(self, nodes: Collection[Node]) -> list[str]:
        """What these nodes hand to the others, and to the graph's outputs."""
        kept = set(nodes)
        wanted = {name for node in self.nodes if node not in kept for name in node.reads}
        wanted.update(port.name for port in self.graph.outputs)
        return [name for node in self.nodes if node in kept for name in node.outputs if name in wanted]

    def piece(self, nodes: Collection[Node], outputs: Sequence[str]) -> Piece:
        """What these nodes do for the outputs. One whose result is no tensor, or a Constant, comes along."""

        def inseparable(node: Node) -> list[Node]:
            makers = ((name, self.graph.producers[name]) for name in node.reads if name in self.graph.producers)
            return [maker for name, maker in makers if kinds.is_constant(maker) or not self._is_tensor(name)]

        kept = reached(nodes, inseparable)
        part = replace(self.graph, nodes=tuple(node for node in self.graph.nodes if node in kept)).computing(outputs)
        cut = (name for node in part.nodes for name in node.reads if name not in part.producers)
        return self._fed(part, {name: name for name in cut if name in self.graph.producers})

    def stretches(self, length: int, offset: int) -> list[list[Node]]:
        """The nodes that depend on the inputs, in runs of that length. The first is shorter by `offset`."""
        nodes = [node for node in self.nodes if not self._from_constants.issuperset(node.outputs)]
        nodes = [node for node in nodes if not draws(node, self._run)]
        return [nodes[max(start, 0) : start + length] for start in range(-offset, len(nodes), length)]

    def side_by_side(self, stretches: Sequence[Sequence[Node]]) -> Piece:
        """One graph in which no stretch takes a result of another, so that no noise builds up. Nothing in it draws."""
        home = {node: i for i, stretch in enumerate(stretches) for node in stretch}
        fresh, producers = Names.of(self.graph).fresh, self.graph.producers
        fed: dict[str, str] = {}
        nodes = []
        for node in self.graph.nodes:
            computed = (name for name in node.reads if name in producers and name not in self._from_constants)
            cut = [name for name in computed if home.get(producers[name]) != home.get(node) and self._may_cut(name)]
            fed |= {name: fresh(f"{name}_fed") for name in cut if name not in fed}
            nodes.append(node.renamed({name: fed[name] for name in cut}))
        ends = dict.fromkeys([*fed, *(port.name for port in self.graph.outputs)])
        outputs = [name for name in ends if producers.get(name) in home]
        part = replace(self.graph, nodes=tuple(nodes)).computing(outputs)
        return self._fed(part, {new: old for old, new in fed.items()})

    def _is_tensor(self, name: str) -> bool:
        return tensor_type(self._types[name]).dtype is not None or isinstance(self._run[name], Held)

    def _may_cut(self, name: str) -> bool:
        """The judge keeps several arrays of the size of each output."""
        count = dims.substitute(dims.product(tensor_type(self._types[name]).shape or ()), self._trial.sizes)
        is_small = not isinstance(count, int) or count <= _LARGEST_CUT
        return self._is_tensor(name) and (is_small or draws(self.graph.producers[name], self._run))

    def _fed(self, part: Graph, origins: Mapping[str, str]) -> Piece:
        """`origins` has, for each name that the part lacks, the value that it stands for."""
        reads = {name for node in part.nodes for name in node.reads}
        inputs = [port for port in part.inputs if port.name in reads]
        arrays: dict[str, Array] = {name: x for name, x in self._trial.inputs.items() if name in reads}
        constants = dict(part.constants)
        for name, origin in ((name, origin) for name, origin in origins.items() if name in reads):
            (x,) = tensors(self._run[origin])
            if x.known is not None or origin in self._from_constants:  # Runtimes want shapes and weights beforehand.
                constants[name] = Weight(x.declared())
            else:
                inputs.append(self._input(name, x, tensor_type(self._types[origin])))
                arrays[name] = x.declared()
        outputs = tuple(self._output(port.name) for port in part.outputs)
        inner = part.producers.keys() - {port.name for port in outputs}
        graph = Graph(
            tuple(inputs),
            outputs,
            part.nodes,
            constants,
            {name: weight for name, weight in part.defaults.items() if name in reads},
            tuple(port for port in part.annotations if port.name in inner),
        )
        others = {name: x for name, x in self._trial.others.items() if name in reads}
        return Piece(graph, replace(self._trial, inputs=arrays, others=others))

    def _input(self, name: str, x: Held, type_: TensorType) -> Port:
        """An axis that varies in the whole varies in the piece, since a runtime may then take other kernels."""
        pairs = zip(x.shape if type_.shape is None else type_.shape, x.shape)
        shape = [size if isinstance(dim, int) else self._symbol(dim) for dim, size in pairs]
        symbolic = tuple(dim if isinstance(dim, int) else dims.symbol(dim) for dim in shape)
        return Port(name, TensorType(x.dtype, symbolic), _info(name, x, shape))

    def _symbol(self, dim: Dim) -> str:
        own = str(dim) in self._trial.sizes
        return str(dim) if own else self._symbols.setdefault(dim, f"cut_dim_{len(self._symbols)}")

    def _output(self, name: str) -> Port:
        stated = next((port for port in self._run.graph.outputs if port.name == name and port.source), None)
        if stated:
            return stated
        x = self._run[name]
        if isinstance(x, Held):
            return Port(name, source=_info(name, x, [None] * len(x.shape)))
        code = dtypes.to_onnx(x[0].dtype if x else dtypes.FLOAT32)
        return Port(name, source=onnx.helper.make_tensor_sequence_value_info(name, code, None).SerializeToString())


def _info(name: str, x: Held, shape: Iterable[int | str | None]) -> bytes:
    info: bytes = onnx.helper.make_tensor_value_info(name, dtypes.to_onnx(x.dtype), list(shape)).SerializeToString()
    return info
