"""Running passes until nothing changes, with every window and every pass checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from graphcert.graph.errors import InputError
from graphcert.graph.excerpt import Change
from graphcert.graph.ir import Graph, Names
from graphcert.graph.window import Evidence, Finding, Rejection, Splice, Stage, Window
from graphcert.interp.interpreter import Interpreter
from graphcert.interp.values import Mode
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.passes.edits.opsets.conversion import converted
from graphcert.passes.edits.opsets.draft import Goal
from graphcert.passes.growth import GrowthBudget, Overspent
from graphcert.passes.history import Story, at_node, of_graphs, of_window
from graphcert.passes.rule import Pass
from graphcert.passes.scope import Workshop
from graphcert.passes.sweep import RuleError, Sweep

_MAX_ROUNDS = 50


class Check(Protocol):
    def window(self, window: Window) -> Evidence | Finding: ...

    def graphs(self, before: Graph, after: Graph) -> Finding | None: ...


@dataclass
class Record:
    """`stages` hold each rewrite that was made. `declined` is what could not be checked, by pass, rule and node."""

    stages: list[Stage] = field(default_factory=list)
    declined: dict[tuple[str, str], dict[str, Evidence]] = field(default_factory=dict)
    rejected: list[Rejection] = field(default_factory=list)


class _WrongWindow(Exception):
    def __init__(self, window: Window, finding: Finding) -> None:
        self.window = window
        self.finding = finding
        self.change = of_window(window)  # The types of its drafts are gone once the sweep has unwound.


class PassManager:
    """A pass that fails its check is rolled back, and goes on without the rules at fault.

    No rule may bring in a node of the kinds in `unwanted`.
    """

    def __init__(self, opset: int, analyzer: Analyzer, check: Check, progress: Callable[[str], None]) -> None:
        self.record = Record()
        self.story = Story()
        self.unwanted: frozenset[str] = frozenset()
        self._opset = opset
        self._analyzer = agreed(analyzer)
        self._interpreters = {mode: Interpreter(mode) for mode in (Mode.STRICT, Mode.EXACT)}
        self._check = check
        self._progress = progress
        self._banned: set[str] = set()
        self._budgets: dict[float, GrowthBudget] = {}

    def run(self, graph: Graph, passes: Sequence[Pass]) -> Graph:
        """Until none of the passes changes anything."""
        for _ in range(_MAX_ROUNDS):
            graph = self._settled(graph, [current for current in passes if not current.waits])
            results = (self.once(graph, current) for current in passes if current.waits)
            if (changed := next((result for result in results if result is not graph), None)) is None:
                break
            graph = changed
        return graph

    def _settled(self, graph: Graph, passes: Sequence[Pass]) -> Graph:
        settled = 0
        for turn in range(_MAX_ROUNDS * len(passes)):
            current = passes[turn % len(passes)]
            self._progress(f"{current.name}, round {turn // len(passes) + 1}: {graph.node_count:,} nodes")
            result = self.once(graph, current)
            settled, graph = settled + 1 if result is graph else 0, result
            if settled == len(passes):
                break
        return graph

    def once(self, graph: Graph, current: Pass) -> Graph:
        if current.growth not in self._budgets:
            self._budgets[current.growth] = GrowthBudget.of(graph, current.growth)
        while True:
            budget = replace(self._budgets[current.growth])  # A sweep that is taken back spends nothing.
            try:
                outcome = self._attempt(graph, current, budget)
            except Overspent:
                self._budgets[current.growth] = self._budgets[current.growth].tightened()
                continue
            if isinstance(outcome, Graph):
                self._budgets[current.growth] = budget
                return outcome
            rejection, change = outcome
            self._roll_back(rejection, change)
            self._banned.update(rejection.rules)

    def replace(self, name: str, before: Graph, after: Graph) -> Graph:
        """Check a change to the whole graph as one window and one pass. Gives the graph that stands afterwards."""
        if after is before:
            return before
        window = Window(name, "", before, after)
        outcome = self._check.window(window)
        if isinstance(outcome, Evidence) and outcome.kind == "unchecked":
            self.record.declined[name, name] = {"": outcome}
            return before
        outcome = self._check.graphs(before, after) or outcome
        change = of_graphs(before, after, self._analyzer)
        if isinstance(outcome, Finding):
            self._roll_back(Rejection(name, (name,), "", outcome.kind, outcome.message), change)
            return before
        self.record.stages.append(Stage("whole", [Splice(name, window, outcome, "", {})]))
        self.story.add(name, after.node_count - before.node_count, {(name, name, outcome.kind): ("", change)})
        return after

    def convert(self, graph: Graph, goal: Goal, check: Callable[[Window], Evidence | Finding]) -> Graph:
        """The graph at the goal, at which all later passes then stay. `check` is that of its windows.

        Nothing is rolled back: a fault raises.
        """
        self._progress(f"converting to opset {goal.opset}: {graph.node_count:,} nodes")
        result, steps = converted(graph, goal, self._analyzer, check)
        if result is not graph and (finding := self._check.graphs(graph, result)):
            nodes = [step.window.node for step in steps if step.evidence.kind == "tested"]
            where = f" at or behind {nodes[0]!r}" if nodes else ""
            raise InputError(f"the converted model fails the check{where}: {finding.message}")
        if result is not graph:
            self.record.stages.append(Stage("conversion", [_to_keep(step) for step in steps], goal.opset))
        for step in steps:
            flag, window = step.pass_name, step.window
            key: tuple[str, str, str] = flag, window.rule, step.evidence.kind
            example = {} if key in self.story.examples else {key: (window.node, of_window(window))}
            self.story.add(flag, window.after.node_count - window.before.node_count, example)
        self._opset, self.unwanted = goal.opset, frozenset(goal.without)
        return result

    def _roll_back(self, rejection: Rejection, change: Change | None) -> None:
        self.record.rejected.append(rejection)
        self.story.rollbacks.append(change)

    def _attempt(self, graph: Graph, current: Pass, budget: GrowthBudget) -> Graph | tuple[Rejection, Change | None]:
        applied: list[tuple[Window, Evidence]] = []
        declined: list[tuple[Window, Evidence]] = []
        examples: dict[tuple[str, str, str], tuple[str, Change]] = {}

        def admit(window: Window) -> bool:
            if self.unwanted and not self.unwanted.isdisjoint(window.after.kinds - window.before.kinds):
                return False
            outcome = self._check.window(window)
            if isinstance(outcome, Finding):
                raise _WrongWindow(window, outcome)
            if outcome.kind == "unchecked":
                declined.append((window, outcome))
                return False
            if window.is_guess:  # That an earlier guess was refused is then no news.
                declined[:] = [(old, why) for old, why in declined if not old.is_guess or old.node != window.node]
            applied.append((window, outcome))
            key = current.name, window.rule, outcome.kind
            if key not in examples and (key not in self.story.examples or not examples):
                examples[key] = window.node, of_window(window)
            return True

        rules = [rule for rule in current.rules if rule.name not in self._banned]
        if not any(op is None or op in graph.kinds for rule in rules for op in rule.patterns):
            return graph
        workshop = Workshop(self._opset, Names.of(graph), self._analyzer, self._interpreters, budget)
        sweep = Sweep(rules, workshop, admit)
        try:
            result = sweep.over(graph)
        except RuleError as error:
            crash = Rejection(current.name, (error.rule,), error.node, "crash", str(error))
            return crash, at_node(graph, error.node, self._analyzer)
        except _WrongWindow as wrong:
            window, fault = wrong.window, wrong.finding
            return Rejection(current.name, (window.rule,), window.node, fault.kind, fault.message), wrong.change
        if result is not graph:
            finding = self._check.graphs(graph, result)
            if finding:
                fired = tuple(dict.fromkeys(window.rule for window, _ in applied))
                first = next((change for _, change in examples.values()), None)
                return Rejection(current.name, fired, "", finding.kind, finding.message), first
            self.story.add(current.name, result.node_count - graph.node_count, examples)
            splices = (Splice(current.name, *checked, *made) for checked, made in zip(applied, sweep.made, strict=True))
            self.record.stages.append(Stage("sweep", list(map(_to_keep, splices))))
        for window, evidence in declined:
            self.record.declined.setdefault((current.name, window.rule), {})[window.node] = evidence
        return result


def _to_keep(splice: Splice) -> Splice:
    """Without its hold on the types of the whole graph."""
    return replace(splice, window=replace(splice.window, origins=None))
