"""Judging windows on the values that reach them in a real run of their graph.

A window's own tests feed it generated numbers. What the model makes of a sample, or a mask ahead of the window, may be
far from those. A run of the whole graph before and after would show that, and so does this, with one run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Port
from graphcert.graph.window import Window
from graphcert.interp.values import Held, Mode, RunValue, hold
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge.guard import acquits
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import judge


def all_agree(
    evaluator: Evaluator,
    graph: Graph,
    windows: Sequence[Window],
    trial: Trial,
    options: JudgeOptions,
    *,
    is_meant: bool,
) -> bool:
    """Whether the judge passes each window. `graph` defines their inputs, and can compute them.

    If the meaning of all is proved, as `is_meant` says, the guard may acquit them.
    """
    try:
        for window, values in _reached(evaluator, graph, windows, trial):
            held = {name: value for name, value in values.items() if isinstance(value, Held)}
            arrays, fixed = {name: x.declared() for name, x in held.items()}, [n for n in held if held[n].known]
            own = replace(trial, inputs=arrays, fixed=fixed, others={})
            if len(held) < len(values):
                return False
            sides = window.before, window.after
            if not (is_meant and acquits(evaluator.outputs, *sides, own)) and judge(evaluator, *sides, own, options):
                return False
            evaluator.forget()  # No other window has these values.
    except GraphcertError:
        return False
    return True


def _reached(
    evaluator: Evaluator, graph: Graph, windows: Sequence[Window], trial: Trial
) -> Iterator[tuple[Window, Mapping[str, RunValue]]]:
    """Each window with its inputs. The graph is run in pieces, so that a value is kept no longer than it is needed."""
    edges = {window: [port.name for port in window.before.inputs] for window in windows}
    nodes = graph.computing([name for edge in edges.values() for name in edge]).nodes
    ready = {name: i for i, node in enumerate(nodes, 1) for name in node.outputs}
    ends = {window: max((ready.get(name, 0) for name in edge), default=0) for window, edge in edges.items()}
    ordered = sorted(windows, key=ends.__getitem__)
    last_use = {name: i for i, node in enumerate(nodes) for name in node.reads}
    last_use |= {name: max(ends[window], last_use.get(name, 0)) for window in ordered for name in edges[window]}
    env: dict[str, RunValue] = {**{name: hold(weight.array) for name, weight in graph.defaults.items()}, **trial.held}
    run, start = trial.run(), 0
    for window in ordered:
        piece, end = nodes[start : ends[window]], ends[window]
        results = [name for node in piece for name in node.outputs if last_use.get(name, -1) >= end]
        constants = {name: graph.constants[name] for node in piece for name in node.reads if name in graph.constants}
        part = Graph((), tuple(map(Port, results)), piece, constants)
        env.update(zip(results, evaluator.taped(part, env, Mode.STRICT, run)))
        env, start = {name: value for name, value in env.items() if last_use.get(name, -1) >= end}, end
        yield window, {name: env[name] for name in edges[window]}
