"""The passes and the checker, brought together: from a model to a file that may replace it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphcert.arguments import (
    Stated,
)
from graphcert.commands.opsets import Conversion
from graphcert.commands.subject import Subject
from graphcert.graph.domain import Domain
from graphcert.graph.domain_metadata import stamped
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Flaw, Graph, Model
from graphcert.ops.analysis import Analyzer
from graphcert.ops.annotation import annotated, without_declared_sizes
from graphcert.ops.declared import without_declared_types
from graphcert.ops.empty import with_sizes_that_run
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass
from graphcert.passes.specialize import specialized
from graphcert.passes.unshare_batchnorm import with_own_statistics
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.inputs import ties
from graphcert.verify.rewrites.conversion_check import ConversionCheck
from graphcert.verify.rewrites.pass_check import Checker


@dataclass(frozen=True)
class Rewriting:
    """One run of the passes on the `source`, from `original` to `graph`."""

    source: Model
    domain: Domain
    original: Graph
    graph: Graph
    analyzer: Analyzer
    checker: Checker
    manager: PassManager


@dataclass(frozen=True)
class Job:
    """What `optimize` is asked to do with a model, once that is edited."""

    stated: Stated
    feeds: Sequence[Mapping[str, Any]]
    passes: Sequence[Pass]
    conversion: Conversion
    specialize: Mapping[str, Sequence[int]] | None
    effort: float
    seed: int
    progress: Callable[[str], None]

    def result(self, source: Model) -> tuple[Model, Rewriting]:
        """The model to write, and the run that it came of."""
        keep_loadable = False
        # Nearly always once. A result that is no replacement is made again, on fewer assumptions or more strictly.
        while True:
            run = self._rewritten(source, keep_loadable)
            if exposed := ties.exposed(source.graph, run.graph):
                source = replace(source, graph=ties.untied(source.graph, exposed))
                continue
            result = self._as_file(run)
            if isinstance(result, Model):
                return replace(result, graph=without_declared_types(result.graph)), run
            if keep_loadable:
                raise ModelError(f"the result is not written, since {result.message}")
            keep_loadable = True

    def _rewritten(self, source: Model, keep_loadable: bool) -> Rewriting:
        """Run the passes under the checker. Raises if the model runs at no size."""
        subject = Subject.of(source, self.stated, self.feeds, self.specialize, self.seed)
        original, analyzer, cases = subject.graph, subject.analyzer, subject.cases
        # Nearly always once. If only the last run shows a fault, whole runs around each pass find its cause.
        for sparing in (True, False):
            checker = subject.checker(self.progress, self.effort, keep_loadable=keep_loadable, sparing=sparing)
            manager = PassManager(source.opset, analyzer, checker, self.progress)
            graph = self.conversion.made(manager, ConversionCheck(checker, analyzer, self.seed), original, self.passes)
            graph = manager.run(graph, self.passes)
            if cases:
                clones = specialized(graph, cases, self.conversion.goal.opset)
                graph = manager.run(manager.replace("specialize", graph, clones), self.passes)
            graph = manager.replace("own_statistics", graph, with_own_statistics(graph))
            if checker.confirms(graph):
                break
        checker.forget()
        return Rewriting(source, subject.domain, original, graph, analyzer, checker, manager)

    def _as_file(self, run: Rewriting) -> Model | Flaw:
        """The result with the most declarations under which a runtime still takes it for the source."""
        source, domain, analyzer = run.source, run.domain, run.analyzer
        # Annotated from what the result itself shows, so that optimizing it again writes the same file.
        declared = annotated(with_sizes_that_run(run.graph, domain, analyzer), analyzer)
        loose = ties.given_dummies(source.graph, domain, self.feeds)
        bare = without_declared_sizes(declared)
        for final in [bare] if loose else [declared, bare]:
            result = stamped(self.conversion.declared(replace(source, graph=final, mended=())), domain, loose)
            flaw = as_replacement(source, result, domain, analyzer=analyzer).flaw
            if flaw is None:
                return result
        assert flaw is not None
        return flaw
