"""A saved trail, from which each window is made again out of the graph as it then stands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from google.protobuf.message import DecodeError

from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import CLONE_MARK, Graph, Node, Weight
from graphcert.verify.trail.claims import Claim
from graphcert.verify.trail.forms import Decoder, Json
from graphcert.verify.trail.weights import WeightReader

_NEW = f"{CLONE_MARK}\0"
"""Ends the name that a new value has inside its window, where the graph's own names mean the old values."""


class Misfit(Exception):
    """The trail does not describe a way from the first model to the second."""


class Recorded(NamedTuple):
    """The two sides of a window, without inputs and without the graph's constants. `after` has only its new ones.

    `new` has the name that each new value is to get in the graph.
    """

    inputs: Sequence[str]
    before: Graph
    after: Graph
    new: Mapping[str, str]
    magnitudes: Mapping[str, tuple[float, float]]

    @property
    def added(self) -> list[Node]:
        return [node for node in self.after.nodes if node.first_result in self.new]


class Trail:
    """`saved` is the JSON of a certificate's trail. `stored` are the weights of the two models, by their digests."""

    def __init__(self, saved: Json, stored: Mapping[bytes, Weight]) -> None:
        self._saved = saved
        self._weights = WeightReader(saved["weights"], stored)
        self._claims = list(map(Claim.of, saved["claims"]))

    def claim(self, number: int) -> Claim:
        with _reading():
            return self._claims[number]

    def claim_in(self, entry: Json) -> Claim:
        """That of a window."""
        with _reading():
            return self.claim(entry["claim"])

    def place(self, entry: Json) -> str:
        """The first result of the node that a window replaces."""
        with _reading():
            return self._name(entry, self._saved["forms"][entry["form"]]["at"])

    def window(
        self, entry: Json, nodes: Mapping[str, Node], closed: Callable[[Graph, Sequence[str]], Graph]
    ) -> Recorded:
        """`nodes` are the graph's by their results. `closed` gives a side these inputs, and its constants."""
        with _reading():
            form = self._saved["forms"][entry["form"]]
            spelled = (node for node in form["after"]["nodes"] if "as" not in node)
            slots = {
                *(slot for node in spelled for slot in node["outputs"]),
                *(x for x, _ in form["after"]["constants"]),
            }
            new = {slot: self._name(entry, slot) for slot in slots - {None}}

            def name(slot: int) -> str:
                return self._name(entry, slot)

            def old(slot: int) -> Node:
                return nodes[name(slot)]

            def own(slot: int) -> str:
                return f"{new[slot]}{_NEW}{slot}" if slot in new else name(slot)

            inputs = list(map(name, form["inputs"]))
            before = closed(Decoder(name, _no_weight, old).side(form["before"], {}), inputs)
            after = self._after(entry, before, own, old)
            magnitudes = {name(slot): (float(low), float(high)) for slot, low, high in form.get("magnitudes", ())}
            return Recorded(inputs, before, closed(after, inputs), {own(slot): new[slot] for slot in new}, magnitudes)

    def graph(self, entry: Json, before: Graph) -> Graph:
        """The one that takes the place of a whole other one. It has the same inputs."""
        with _reading():

            def name(slot: int) -> str:
                return self._name(entry, slot)

            after = self._after(entry, before, name, lambda slot: before.producers[name(slot)])
            ports = Decoder(name, _no_weight, _no_node).ports(self._saved["forms"][entry["form"]]["ports"])
            used = set(replace(after, outputs=ports).captures)
            kept = {key: weight for key, weight in before.constants.items() if key in used}
            return replace(before, outputs=ports, nodes=after.nodes, constants={**kept, **after.constants})

    def _after(self, entry: Json, before: Graph, name: Callable[[int], str], old: Callable[[int], Node]) -> Graph:
        decoder = Decoder(name, lambda slot: self._weights.weight(entry["weights"][slot], before), old)
        inner = {node.first_result: node for node in before.all_nodes()}
        return decoder.side(self._saved["forms"][entry["form"]]["after"], inner)

    def _name(self, entry: Json, slot: int) -> str:
        name = self._saved["names"][entry["names"][slot]]
        if not isinstance(name, str) or _NEW in name:
            raise ValueError(f"{name!r} is no name")
        return name


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, DecodeError, GraphcertError) as error:
        missing = f"it refers to {error}, which is not there" if isinstance(error, KeyError) else str(error)
        raise Misfit(f"a window does not fit the graph: {missing[:200]}") from None


def _no_weight(slot: int) -> Weight:
    raise ValueError("it has a new weight where there can be none")


def _no_node(slot: int) -> Node:
    raise ValueError("it has a node where there can be none")
