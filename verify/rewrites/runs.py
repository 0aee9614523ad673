"""Runs of whole graphs on tapes, each made once."""

from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from graphcert.graph.ir import Graph
from graphcert.interp.values import Mode, RunValue
from graphcert.verify.evaluation import Evaluator, Trial

_PARTS = 4


class Runs:
    """Keeps the outputs of a graph for as long as that graph lives, and nothing from inside it.

    `part` is `Graph.computing`, but gives the same object when it is soon asked again.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.part = lru_cache(_PARTS)(Graph.computing)
        self._made: WeakKeyDictionary[Graph, dict[tuple[Trial, Mode], tuple[list[RunValue], int]]] = WeakKeyDictionary()

    def outputs(self, graph: Graph, trial: Trial, mode: Mode) -> list[RunValue]:
        """Raises if the graph does not run."""
        return self._run(graph, trial, mode)[0]

    def work(self, graph: Graph, trial: Trial) -> int:
        """That of a run in strict mode, whenever it was made. Raises if the graph does not run."""
        return self._run(graph, trial, Mode.STRICT)[1]

    def _run(self, graph: Graph, trial: Trial, mode: Mode) -> tuple[list[RunValue], int]:
        known, start = self._made.setdefault(graph, {}), self.evaluator.work
        if (trial, mode) not in known:
            # A copy is planned for these very sizes, which is quicker than a plan for all, and its tapes then go.
            known[trial, mode] = self.evaluator.outputs(replace(graph), trial, mode), self.evaluator.work - start
        return known[trial, mode]
