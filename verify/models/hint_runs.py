"""One run of two models on ordinary inputs, which shows the prover which of their values may be equal.

Nothing rests on it. So where the tensors are large, a cropped pair is run in their place if that seems to agree.
"""

from contextlib import suppress

from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.bundles import BundlingEvaluator
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.judge.guard import acquits
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.search.costs import LARGE_TENSOR
from graphcert.verify.search.cropping import cropped


def hint_runs(
    before: Graph, after: Graph, evaluator: BundlingEvaluator, analyzer: Analyzer, options: SearchOptions
) -> tuple[Evaluation, Evaluation] | None:
    """None if one of them fails."""

    def runs(runner: Evaluator, old: Graph, new: Graph, trial: Trial) -> tuple[Evaluation, Evaluation]:
        return runner.evaluate(old, trial, Mode.STRICT), runner.evaluate(new, trial, Mode.STRICT)

    inputs = Inputs(before, analyzer, options.domain, options.seed)
    is_large = any(evaluator.largest(sizes) > LARGE_TENSOR for sizes in inputs.sizes.ordinary()[:1])
    if is_large and (short := cropped(before, after)):
        with suppress(GraphcertError):
            own, trial = Evaluator(), _first(Inputs(short[0], analyzer, options.domain, options.seed))
            if trial and acquits(own.stored_outputs, *short, trial):
                return runs(own, *short, trial)
    with suppress(GraphcertError):
        if trial := options.samples[0] if options.samples else _first(inputs):
            return runs(evaluator, before, after, trial)
    return None


def _first(inputs: Inputs) -> Trial | None:
    return next((inputs.trial(sizes, distributions.NORMAL) for sizes in inputs.sizes.ordinary()), None)
