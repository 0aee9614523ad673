"""What keeps rewrites from a result, where a flag would let them be made.

Whether it would is found out by trying: the passes run once more, unchecked, and their result is only counted.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from graphcert.fixing import with_constants
from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Model
from graphcert.graph.window import Evidence, Window
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.ops.declared import with_declared_types
from graphcert.passes.attention.census import count_blocks
from graphcert.passes.attention.standard import FIRST_OPSET
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass
from graphcert.results.wording import counted


class _Unchecked:
    def window(self, window: Window) -> Evidence:
        return Evidence("tested", "")

    def graphs(self, before: Graph, after: Graph) -> None:
        return None


def hints(result: Model, domain: Domain, passes: Sequence[Pass], analyzer: Analyzer) -> Iterator[str]:
    """A line for `--freeze`, and one for `--trust-declared`, if the result would then have fewer nodes."""

    @cache
    def nodes_left(graph: Graph) -> int:
        return PassManager(result.opset, analyzer, _Unchecked(), lambda step: None).run(graph, passes).node_count

    def helps(changed: Graph) -> bool:
        with suppress(GraphcertError):
            # The second run makes the rewrites that the check has declined, which no flag would bring.
            return nodes_left(changed) < graph.node_count and nodes_left(changed) < nodes_left(graph)
        return False

    graph = result.graph
    if graph.defaults and helps(with_constants(result, {}, freeze=True).graph):
        inputs = f"{counted(len(graph.defaults), 'input')}, such as {next(iter(graph.defaults))!r}"
        yield f"the defaults of {inputs}, are no constants and block rewrites; --freeze makes them constants"
    trusting = with_declared_types(graph, domain.dims)
    believed = [node for node in trusting.all_nodes() if node.declared]
    if believed and not any(node.declared for node in graph.all_nodes()) and helps(trusting):
        cause = f"{believed[0].kind} {believed[0].label!r} has no definition, which blocks rewrites behind it"
        yield f"{cause}; --trust-declared believes the file's types for its results"


def attention_hint(result: Model, analyzer: Analyzer) -> Iterator[str]:
    """A line if attention is written out."""
    if count := count_blocks(result.graph, result.opset, agreed(analyzer)):
        flags = f"--target onnxruntime, or --opset {max(result.opset, FIRST_OPSET)} for the standard's op"
        yield f"attention is written out in {counted(count, 'place')}; to fuse it, give {flags}"
