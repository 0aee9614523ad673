"""Primitives run on their own, outside any node, so that a value inside an op can be looked at."""

from collections.abc import Mapping, Sequence

from graphcert.graph.dtypes import Array
from graphcert.interp.segment import assemble
from graphcert.interp.tracer import Trace, Tracer
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops.tensor import Tensor, between


class Formula:
    """The `results` as a function of some earlier tensors, in exact mode. No shape may have a symbol.

    `examples` holds a value for each such operand. Every call must give values of the same types and shapes.
    """

    def __init__(self, examples: Mapping[Tensor, Held], results: Sequence[Tensor]) -> None:
        self._names = {x: str(i) for i, x in enumerate(examples)}
        self._results = [f"result {i}" for i in range(len(results))]
        tracer = Tracer(self._named(examples), {}, {})
        copies = {x: source for x, name in self._names.items() if isinstance(source := tracer.operand(name), Tensor)}
        for x in between(examples, results):
            copies[x] = x.with_args(copies[arg] for arg in x.args)
        wanted = [copies[y] for y in results]
        self._segment = assemble(Trace(0, [wanted], [""], dict(zip(self._results, wanted)), tracer), Mode.EXACT, 1)

    @property
    def work(self) -> int:
        """Steps on single elements, in one call."""
        return int(self._segment.head.work)

    def __call__(self, operands: Mapping[Tensor, Held]) -> list[Array]:
        """Raises `RunError` for an index out of range or an integer divided by 0."""
        env = self._named(operands)
        self._segment.run(env, 0, 1.0)
        return [tensors(env[name])[0].array for name in self._results]

    def _named(self, operands: Mapping[Tensor, Held]) -> dict[str, RunValue]:
        return {name: operands[x] for x, name in self._names.items()}
