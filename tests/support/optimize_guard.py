"""A standing guard: onnxruntime's results before and after `optimize`, with its own graph optimizations off.

Most cases are the fuzzer's random graphs. The others are single nodes from the sweep of ops, on constants or on inputs,
with their sizes read off. Wherever onnxruntime runs the original, at several sizes:

1. It loads and runs the result, which has the same types and shapes.
2. Integers, booleans and strings are the same, but for a near tie after a long sum or a library function.
3. Floats are about the same, or else graphcert's judge finds the result as accurate as strict mode.
"""

import random
import sys
from dataclasses import replace

import numpy as np
import onnx
from op_sweep import KINDS, interpreted, tensors
from op_uses import described, drawn
from outside import Refusal, campaign

import graphcert
from graphcert.fuzz.generate import strategies
from graphcert.fuzz.generate.builder import SIZES
from graphcert.graph import dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError, ModelError
from graphcert.graph.read import read_model
from graphcert.graph.window import Finding
from graphcert.graph.write import to_proto
from graphcert.interp.values import hold
from graphcert.ops import registry
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.judge.runs import RunTerms, judge_run
from graphcert.verify.reliance.steps import steps_of
from graphcert.verify.undefined import why_void

_FLOATS = [dtypes.FLOAT32] * 6 + [dtypes.FLOAT16] * 2 + [dtypes.FLOAT64]
_FIRST_INPUTS = [None] * 12 + list(map(np.dtype, ["int64", "int32", "uint8", "bool"]))
_ULPS = 64
_SINGLE_NODES = 4
"""One case in so many."""


def random_graph(rng):
    steps = [strategies.RecipeStep(rng.randrange(256), rng.getrandbits(16), rng.getrandbits(32)) for _ in range(8)]
    types = rng.choice(_FLOATS), rng.choice(_FIRST_INPUTS)
    recipe = strategies.Recipe(rng.randint(11, 24), *types, rng.getrandbits(32), steps)
    model = strategies.build(recipe, strategies.Steering(strategies.common_variers(), planted=0.3))
    return to_proto(model), trials_of(read_model(to_proto(model)).graph, rng)


def trials_of(graph, rng):
    """The sizes that the graph was built for, small ones, and one dim at 0."""
    inputs = Inputs(graph, Analyzer(), Domain(), rng.getrandbits(16))
    names = [symbol.name for symbol in inputs.sizes.symbols]
    built_for = [{name: sizes.get(name, 1) for name in names} for sizes in SIZES]
    small = [{name: rng.randint(1, most) for name in names} for most in (1, 2, 3, 9)]
    empty = [{**built_for[0], name: 0} for name in rng.sample(names, min(len(names), 1))]
    for sizes in (*built_for, *small, *empty):
        try:
            yield inputs.trial(
                sizes, rng.choice([distributions.NORMAL, *distributions.TAME]), override=rng.random() < 0.5
            ).values
        except GraphcertError:
            continue


def single_node(rng):
    """Vectors and scalars are constants. Larger operands are too, or else inputs whose sizes are stated."""
    use, helper = drawn(rng.choice(KINDS), rng), onnx.helper
    model, all_constant = use.model(), rng.random() < 0.5
    feeds = {name: x for name, x in use.feeds.items() if isinstance(x, list) or (x.ndim > 1 and not all_constant)}
    graph, sequences = model.graph, [port for port in model.graph.input if isinstance(feeds.get(port.name), list)]
    del graph.input[:]
    graph.input.extend(sequences)
    for name, x in use.feeds.items():
        if name not in feeds:
            graph.initializer.append(onnx.numpy_helper.from_array(x, name))
        elif not isinstance(x, list):
            graph.input.append(helper.make_tensor_value_info(name, dtypes.to_onnx(x.dtype), x.shape))
    if "Sequence" not in use.node.op and "Optional" not in use.node.op:
        graph.node.append(helper.make_node("Shape", ["y0"], ["sizes"]))
        graph.output.append(helper.make_empty_tensor_value_info("sizes"))
    return model, [feeds]


def is_close(old, new):
    """A NaN in the original allows anything."""
    if not dtypes.is_float(old.dtype):
        return np.array_equal(old, new)
    a, b = old.astype(float), new.astype(float)
    room = _ULPS * 2.0 ** -min(dtypes.float_format(old.dtype)[0], 23) * np.abs(a[np.isfinite(a)]).max(initial=0)
    with np.errstate(invalid="ignore"):
        return bool((np.isnan(a) | (a == b) | (np.abs(a - b) <= room)).all())


def difference(graph, feeds, old, new):
    if isinstance(new, Refusal):
        return str(new)
    olds, news = tensors(old), tensors(new)
    reshaped = [(x, y) for x, y in zip(olds, news) if x.shape != y.shape]
    if reshaped and not any(y.size for _, y in reshaped) and isinstance(interpreted(graph, feeds), str):
        return None  # The standard forbids it, as when Concat skips an empty operand and leaves its part unwritten.
    if reshaped or [x.dtype for x in olds] != [y.dtype for y in news]:
        return "the types or shapes differ"
    if any(map(registry.may_draw, graph.all_nodes())):
        return None
    for port, x, y in zip(graph.outputs, old, new):
        for before, after in zip(tensors([x]), tensors([y])):
            if not is_close(before, after) and not is_rounding(graph.computing([port.name]), feeds, before, after):
                return f"output {port.name!r} is {described(after)}, and was {described(before)}"
    return None


def is_rounding(graph, feeds, old, new):
    """Whether the original's own rounding, or a result that the standard leaves undefined, explains an output."""
    trial, evaluator = Trial.given(feeds, {}, 0, sample=False), Evaluator()
    nothing = replace(graph, nodes=(), outputs=())
    try:
        if graph.inputs and why_void(evaluator, graph, nothing, trial, differs=True):
            return True
        has_sure_steps = steps_of(graph, Analyzer()).settled(loose=())
        may_round = dtypes.is_float(old.dtype) or (old.dtype.kind in "iub" and not has_sure_steps)
        return may_round and not isinstance(
            judge_run(evaluator, graph, trial, [hold(new)], RunTerms(own=True)), Finding
        )
    except GraphcertError:
        return False


def problem(model, trials, runtime, counts):
    try:
        graph, trials = read_model(model).graph, list(trials)
        Analyzer().analyze(graph)
    except ModelError:
        counts["not valid ONNX"] += 1
        return None
    ran = [(feeds, old) for feeds, old in zip(trials, runtime.run(model, trials)) if not isinstance(old, Refusal)]
    if not ran:
        counts["not run by onnxruntime"] += 1
        return None
    try:
        result = graphcert.optimize(model)
    except GraphcertError as error:
        return f"optimize refuses it: {error}\n{onnx.printer.to_text(model)}"
    counts["changed" if result.certificate.rewrites else "unchanged"] += 1
    counts["runs"] += len(ran)
    for (feeds, old), new in zip(ran, runtime.run(result.model, [feeds for feeds, _ in ran])):
        if wrong := difference(graph, feeds, old, new):
            given = (f"  {name}: {described(x)}" for name, x in feeds.items())
            return "\n".join([wrong, *given, *map(onnx.printer.to_text, (model, result.model))])
    return None


def examine(seed, runtime, counts):
    draw = random_graph if seed % _SINGLE_NODES else single_node
    return problem(*draw(random.Random(seed)), runtime, counts)


if __name__ == "__main__":
    sys.exit(campaign(examine, __doc__, "make guard-optimize"))
