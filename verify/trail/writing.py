"""The trail of a run of the passes, as the JSON of a certificate."""

import json
from collections.abc import Iterable, Mapping, Sequence

from graphcert.graph.ir import Graph, Weight
from graphcert.graph.window import Splice, Stage
from graphcert.verify.trail.claims import Claim, claim_of
from graphcert.verify.trail.forms import Encoder, Json, Table
from graphcert.verify.trail.weights import WeightWriter


class TrailWriter:
    """`stored` are the weights of the two models, by their digests."""

    def __init__(self, stored: Mapping[bytes, Weight]) -> None:
        self._names = Table[str]()
        self._forms = Table[str]()
        self._claims = Table[str]()
        self._weights = WeightWriter(stored)

    def stages(self, stages: Iterable[Stage]) -> list[Json]:
        return [
            {"kind": stage.kind, "opset": stage.opset, "windows": [self._window(x, stage) for x in stage.splices]}
            for stage in stages
        ]

    def claim(self, claim: Claim) -> int:
        return self._claims(json.dumps(claim.to_json()))

    def graph(self, before: Graph, after: Graph) -> Json:
        """One that takes the place of a whole other one, with what its outputs declare."""
        encoder, kept = Encoder(before), before.constants
        new = {name for name, weight in after.constants.items() if kept.get(name) is not weight}
        form = {"after": encoder.side(after, set(before.nodes), new), "ports": encoder.ports(after.outputs)}
        return self._filled(form, encoder, encoder.names.items, before)

    def tables(self) -> dict[str, Json]:
        """All that the windows refer to by number."""
        forms, claims = (list(map(json.loads, table.items)) for table in (self._forms, self._claims))
        return {"claims": claims, "forms": forms, "weights": self._weights.entries, "names": self._names.items}

    def _window(self, splice: Splice, stage: Stage) -> Json:
        window, new = splice.window, splice.new
        claim = self.claim(claim_of(splice))
        if stage.kind == "whole":
            return {"claim": claim, **self.graph(window.before, window.after)}
        encoder, before, after = Encoder(window.before), window.before, window.after
        form = {
            "at": encoder.names(splice.at),
            "inputs": [encoder.names(port.name) for port in before.inputs],
            "before": encoder.side(before, before.nodes, ()),
            "after": encoder.side(after, [node for node in after.nodes if node.first_result not in new], new),
        }
        if magnitudes := [[encoder.names(name), *ends] for name, ends in window.magnitudes.items()]:
            form["magnitudes"] = magnitudes
        return {"claim": claim, **self._filled(form, encoder, [new.get(x, x) for x in encoder.names.items], before)}

    def _filled(self, form: Json, encoder: Encoder, names: Sequence[str], before: Graph) -> Json:
        weights = [self._weights.number(weight, before) for weight in encoder.weights.items]
        filled = {"form": self._forms(json.dumps(form)), "names": list(map(self._names, names))}
        return filled | {"weights": weights} if weights else filled
