"""A case under neutral names, so that what a target says of it can be told apart from the names that it quotes."""

from collections.abc import Callable
from dataclasses import replace

import onnx

from graphcert.fuzz.case import Case
from graphcert.graph.domain import is_placeholder


def anonymous(case: Case) -> Case:
    """Each name has a digit, and so is no part of a message's gist."""
    names = {"": ""}

    def neutral(name: str) -> str:
        return names.setdefault(name, f"v{len(names)}")

    def key(name: str) -> str:
        """The members of a sequence are saved as `name.0` and so on."""
        whole, dot, part = name.rpartition(".")
        return names.get(name) or f"{names.get(whole, whole)}{dot}{part}"

    model = onnx.load_model_from_string(case.model)
    _rename(model.graph, neutral)
    inputs = None if case.inputs is None else {key(name): x for name, x in case.inputs.items()}
    return replace(case, model=model.SerializeToString(), inputs=inputs)


def _rename(graph: onnx.GraphProto, neutral: Callable[[str], str]) -> None:
    ports = (*graph.input, *graph.output, *graph.value_info)
    for item in (graph, *ports, *graph.initializer, *graph.node):
        item.name = neutral(item.name)
    for dim in (dim for port in ports for dim in port.type.tensor_type.shape.dim):
        if dim.dim_param and not is_placeholder(dim.dim_param):
            dim.dim_param = neutral(dim.dim_param).upper()
    for node in graph.node:
        node.input[:], node.output[:] = map(neutral, list(node.input)), map(neutral, list(node.output))
        for body in (attr.g for attr in node.attribute if attr.HasField("g")):
            _rename(body, neutral)
