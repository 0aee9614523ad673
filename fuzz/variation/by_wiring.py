"""Changes to how a seed's nodes are connected: a second consumer, an output in the middle, a sibling op, a branch."""

from collections.abc import Collection, Iterator
from functools import partial

from graphcert.fuzz.generate.draws import Rejected
from graphcert.fuzz.generate.families import FAMILIES
from graphcert.fuzz.variation.change import Change, Seed
from graphcert.fuzz.variation.sketch import Block, Sketch, Step, attribute_names
from graphcert.graph.dtypes import BOOL
from graphcert.ops.analysis import Analyzer

_VARIADIC = ("Concat", "Max", "Min", "Sum", "Mean")


def wiring_changes(seed: Seed) -> Iterator[Change]:
    outputs = {port.name for port in seed.model.graph.outputs}
    for key, node in seed.nodes.items():
        for op in dict.fromkeys(op for family in FAMILIES if node.kind in family for op in family if op != node.op):
            yield Change(key, "op", op, partial(_set_op, key, op))
        if len(node.inputs) > 1:
            yield Change(key, "operands", "swapped", partial(_swap, key))
            yield Change(key, "operands", "the same twice", partial(_repeat, key))
        if node.kind in _VARIADIC:
            yield Change(key, "operands", "one more", partial(_extend, key))
        if key in seed.model.graph.producers:
            yield Change(key, "uses", "second consumer", partial(_consume, key, True))
            if key in outputs:
                yield Change(key, "uses", "no output", partial(_consume, key, False))
            else:
                yield Change(key, "uses", "dead consumer", partial(_consume_in_vain, key))
                yield Change(key, "uses", "output", partial(_expose, key))
                yield Change(key, "uses", "read in a branch", partial(_read_in_branch, key))
    yield Change("", "place", "in a branch", _into_branch)


def _set_op(key: str, op: str, sketch: Sketch, analyzer: Analyzer) -> None:
    step = sketch.step(key)
    axes = sketch.setting(step, "axes")
    sketch.set_setting(step, "axes", None)
    step.op, step.attrs = op, {name: x for name, x in step.attrs.items() if name in attribute_names(op, step.opset)}
    sketch.set_setting(step, "axes", axes)


def _swap(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    step = sketch.step(key)
    step.inputs[-2:] = step.inputs[-2:][::-1]


def _repeat(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    step = sketch.step(key)
    step.inputs[-2:] = [min(step.inputs[-2:], key=sketch.is_free)] * 2


def _extend(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    step = sketch.step(key)
    step.inputs.append(step.inputs[0])


def _main_step(sketch: Sketch, key: str) -> Step:
    if sketch.step(key) not in sketch.main.steps:
        raise Rejected
    return sketch.step(key)


def _user(sketch: Sketch, name: str) -> Step:
    """A node that takes any type and rank, and loses nothing of the value."""
    return sketch.new_step("Transpose", [name])


def without_consumers(keys: Collection[str], sketch: Sketch, analyzer: Analyzer) -> None:
    """What comes after these nodes gives way to one that takes anything, and so limits no rank or type."""
    needed, main = set(keys), sketch.main
    for step in reversed(main.steps):
        needed.update(sketch.node(step).reads if not needed.isdisjoint(step.outputs) else ())
    kept = [step for step in main.steps if not needed.isdisjoint(step.outputs)]
    made = {name for step in kept for name in step.outputs}
    cut = dict.fromkeys(x for step in main.steps if step not in kept for x in sketch.node(step).reads if x in made)
    if not cut:
        raise Rejected
    users = [_user(sketch, name) for name in cut]
    main.steps = [*kept, *users]
    main.outputs = [*(name for name in main.outputs if name in made), *(user.outputs[0] for user in users)]


def _consume(key: str, besides: bool, sketch: Sketch, analyzer: Analyzer) -> None:
    _main_step(sketch, key)
    sketch.main.steps.append(user := _user(sketch, key))
    sketch.main.outputs = [*(name for name in sketch.main.outputs if besides or name != key), *user.outputs]


def _consume_in_vain(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    _main_step(sketch, key)
    sketch.main.steps.append(_user(sketch, key))


def _expose(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    _main_step(sketch, key)
    sketch.main.outputs = list(dict.fromkeys((*sketch.main.outputs, key)))


def _branch(sketch: Sketch, then: Block, otherwise: Block) -> Step:
    step = sketch.new_step("If", [sketch.new_input(BOOL, ())], then_branch=then, else_branch=otherwise)
    step.outputs = [sketch.names.fresh("w") for _ in then.outputs]
    return step


def _read_in_branch(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    """Such a use is in no node's inputs, so a pass may overlook it."""
    _main_step(sketch, key)
    users = _user(sketch, key), _user(sketch, key)
    sketch.main.steps.append(step := _branch(sketch, *(Block([], list(user.outputs), [user]) for user in users)))
    sketch.main.outputs += step.outputs


def _into_branch(sketch: Sketch, analyzer: Analyzer) -> None:
    """The constants stay outside. The other branch gives new inputs of the same types."""
    main = sketch.main
    if any(sketch.maker(name) is None for name in main.outputs):
        raise Rejected
    copies = []
    for name in main.outputs:
        shape = [dim if isinstance(dim, int) or dim.atom else 1 for dim in sketch.shape(name)]
        copies.append(sketch.new_step("Identity", [sketch.new_input(sketch.dtype(name), ())]))
        sketch.retype(copies[-1].inputs[0], sketch.dtype(name), shape)
    step = _branch(sketch, Block([], main.outputs, main.steps), Block([], [x.outputs[0] for x in copies], copies))
    main.steps, main.outputs = [step], list(step.outputs)
