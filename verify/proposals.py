"""The interpreter as the prover's `Proposer`, which says what a node of constants gives. No proof trusts it."""

from collections.abc import Sequence

from graphcert.graph.dtypes import Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Node, Weight
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import ABSENT, Held, Maps, Mode, hold_weight

_MAX_WORK = 1 << 31


class Proposals:
    def __init__(self) -> None:
        self._interpreter = Interpreter(Mode.STRICT)

    def __call__(self, node: Node, operands: Sequence[Weight], room: int) -> list[Array | tuple[Array, ...]] | None:
        run = Run(max_elements=room, max_work=_MAX_WORK)
        try:
            values = self._interpreter.step(node, list(map(hold_weight, operands)), run)
        except GraphcertError:
            return None
        if any(x is ABSENT or isinstance(x, Maps) for x in values):  # Either would pass for a sequence.
            return None
        return [x.declared() if isinstance(x, Held) else tuple(map(Held.declared, x)) for x in values]
