"""Running a graph one node at a time, as the checker does."""

import numpy as np

from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, hold, hold_weight


def run_by_steps(subject, feeds, mode=Mode.STRICT, **settings):
    """The same as `graphs.run`, for tensors, through `Interpreter.step`."""
    interpreter, state = Interpreter(mode), Run(**settings)
    env = {name: hold_weight(weight) for name, weight in subject.constants.items()}
    env |= {name: hold(np.asarray(array)) for name, array in feeds.items()}
    for node in subject.nodes:
        env.update(zip(node.outputs, interpreter.step(node, [env[name] for name in node.reads], state)))
    return [env[port.name].declared() if mode is Mode.STRICT else env[port.name].array for port in subject.outputs]
