"""What coverage is counted in. A *facet* is one value of one aspect of an op, as in `Conv group depthwise`.

The aspects are the rank and the type of the op's data, the version of its schema, each setting, and each optional
operand and result.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import onnx

from graphcert.fuzz.coverage import Facet
from graphcert.fuzz.generate.draws import MAX_RANK
from graphcert.fuzz.support import DTYPES, OPSETS, Support
from graphcert.fuzz.variation.settings import ABSENT, FIRST_OPSET, LEFT_ALONE, Site, may_be_absent, settings_of
from graphcert.fuzz.variation.sketch import as_setting, formal_inputs, setting_slots
from graphcert.graph.dims import Shape
from graphcert.graph.ir import Node, schema
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.ops.registry import lookup, schema_type

RANK, TYPE, VERSION = "rank", "type", "opset"
GIVEN, COMPUTED = "given", "computed"

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


def version_of(rules: onnx.defs.OpSchema) -> str:
    """The first opset that has this schema, of those that graphs are made at."""
    return str(max(rules.since_version, OPSETS[0]))


def data_slot(op: str) -> int:
    """The operand whose type and rank are taken for the node's."""
    return 1 if op == "Where" else 0


@cache
def optional_ports(op: str, opset: int, domain: str = "") -> tuple[Mapping[str, int], Mapping[str, int]]:
    """The slots of the optional operands that are data, and of the optional results, by the name of their aspect."""
    rules = schema(op, opset, domain)
    if rules is None or op in ("Loop", "Scan"):
        return {}, {}
    settings = setting_slots(op, opset, domain)
    operands = {x.name: i for i, x in enumerate(rules.inputs) if x.option == _OPTIONAL and x.name not in settings}
    return operands, {f"result {x.name}": i for i, x in enumerate(rules.outputs) if x.option == _OPTIONAL and i}


def site_of(node: Node, types: Mapping[str, Type]) -> Site:
    """A constant operand's elements are read from its type."""

    def other(name: str) -> object:
        slot = setting_slots(node.op, node.opset, node.domain).get(name)
        if slot is None:
            return node.attrs.get(name)
        type_ = _type(node.inputs, slot, types)
        is_known = type_.elements is not None and all(isinstance(x, int | float) for x in type_.elements)
        return as_setting(name, type_.elements) if type_.elements and is_known else None

    return Site(
        node.op, node.opset, _shape(node.inputs, data_slot(node.op), types), _shape(node.outputs, 0, types), other
    )


def facets_of(node: Node, types: Mapping[str, Type]) -> Iterator[Facet]:
    """One for each aspect that the node has."""
    kind, key, data = node.kind, (node.op, node.opset, node.domain), _type(node.inputs, data_slot(node.op), types)
    rules, site = schema(*key), site_of(node, types)
    if data.dtype is not None and data.shape is not None and not node.subgraphs:
        yield Facet(kind, RANK, str(len(data.shape)))
        yield Facet(kind, TYPE, data.dtype.name)
    if rules is not None:
        yield Facet(kind, VERSION, version_of(rules))
    for name, setting in settings_of(*key).items():
        slot, value = setting_slots(*key).get(name), site.other(name)
        if value is not None:
            yield Facet(kind, name, setting.label(value, site))
        elif slot is None or not any(node.inputs[slot : slot + 1]):
            yield Facet(kind, name, ABSENT)
        else:
            is_empty = _type(node.inputs, slot, types).shape == (0,)
            yield Facet(kind, name, setting.label((), site) if is_empty else COMPUTED)
    for slots, names in zip(optional_ports(*key), (node.inputs, node.outputs)):
        yield from (Facet(kind, name, GIVEN if any(names[i : i + 1]) else ABSENT) for name, i in slots.items())


def possible_facets(op: str, domain: str, support: Support) -> Sequence[Facet]:
    """All that the op's schemas allow, within what the target supports. An op without a schema has only ranks."""
    kind = ".".join(filter(None, (domain, op)))
    ranks = [] if op in ("If", "Loop", "Scan") else [Facet(kind, RANK, str(rank)) for rank in range(MAX_RANK + 1)]
    versions = [opset for opset in support.opsets if not domain and (lookup(kind, opset) or not ranks)]
    of_schemas = (facet for opset in versions for facet in _of_schema(op, opset))
    wanted = (x for x in of_schemas if x.aspect not in (TYPE, "to") or support.has_data(DTYPES[x.value]))
    return list(dict.fromkeys([*ranks, *wanted]))


@cache
def _of_schema(op: str, opset: int) -> Sequence[Facet]:
    rules = schema(op, opset)
    if rules is None or rules.deprecated:
        return ()
    facets = [Facet(op, VERSION, version_of(rules))]
    if formal_inputs(op, opset) and op not in ("If", "Loop", "Scan"):
        allowed = rules.inputs[data_slot(op)].types
        facets += (Facet(op, TYPE, name) for name, dtype in DTYPES.items() if schema_type(dtype) in allowed)
    for name, setting in settings_of(op, opset).items():
        labels = [*setting.labels, *[ABSENT] * may_be_absent(op, opset, "", name)]
        facets += (Facet(op, name, label) for label in labels if FIRST_OPSET.get(label, 0) <= opset)
    facets += (
        Facet(op, name, "other values") for name in sorted(LEFT_ALONE & {*rules.attributes, *setting_slots(op, opset)})
    )
    ports = (name for slots in optional_ports(op, opset) for name in slots)
    return [*facets, *(Facet(op, name, value) for name in ports for value in (GIVEN, ABSENT))]


def _type(names: Sequence[str], slot: int, types: Mapping[str, Type]) -> TensorType:
    return tensor_type(types.get(names[slot]) if slot < len(names) else None)


def _shape(names: Sequence[str], slot: int, types: Mapping[str, Type]) -> Shape:
    return _type(names, slot, types).shape or ()
