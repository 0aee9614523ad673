"""The changes that an op's schema calls for: one or more for each of its facets."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from graphcert.fuzz.generate.draws import MAX_RANK, Rejected
from graphcert.fuzz.support import DTYPES, Support
from graphcert.fuzz.variation.change import Change, Seed
from graphcert.fuzz.variation.facets import GIVEN, RANK, TYPE, VERSION, data_slot, optional_ports, site_of, version_of
from graphcert.fuzz.variation.ranks import Reranking
from graphcert.fuzz.variation.settings import ABSENT, may_be_absent, settings_of
from graphcert.fuzz.variation.settling import settle
from graphcert.fuzz.variation.sketch import Sketch, Step, attribute_names, converted, key_of, setting_slots
from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, DType
from graphcert.graph.ir import Node, Weight, schema
from graphcert.graph.types import TensorType, tensor_type
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import schema_type

_NEW_AXIS_AT = (0, 2, 1, MAX_RANK)
_EXCLUDES = {"scales": "sizes", "sizes": "scales", "pads": "auto_pad"}
_OPERANDS: Mapping[str, tuple[float, DType | None]] = {
    "min": (-0.5, None),
    "max": (1.5, None),
    "ratio": (0.25, FLOAT32),
    "training_mode": (0, BOOL),
    "sequence_lens": (1, INT32),
    "position_ids": (0, INT64),
}
"""What an optional operand that is added holds, and its type if that is not the data's. Any other holds 3."""


def schema_changes(seed: Seed, node: Node, support: Support) -> Iterator[Change]:
    key, data = key_of(node), tensor_type(seed.types.get("".join(node.inputs[data_slot(node.op) :][:1])))
    rules = {opset: schema(node.op, opset) for opset in support.opsets if not node.domain}
    versions = {version_of(version): opset for opset, version in reversed(rules.items()) if version}
    yield from (Change(key, VERSION, since, partial(_set_opset, opset)) for since, opset in versions.items())
    if data.dtype is not None and data.shape is not None and not node.subgraphs:
        for name in (name for name, dtype in DTYPES.items() if dtype != data.dtype and support.has_data(dtype)):
            if not versions or any(
                x and schema_type(DTYPES[name]) in x.inputs[data_slot(node.op)].types for x in rules.values()
            ):
                yield Change(key, TYPE, name, partial(_set_type, key, DTYPES[name]))
        for rank in (rank for rank in range(MAX_RANK + 1) if rank != len(data.shape)):
            yield from (Change(key, RANK, str(rank), partial(set_rank, key, rank, at)) for at in _NEW_AXIS_AT)
    opsets = list(dict.fromkeys((node.opset, *versions.values())))
    yield from _setting_changes(seed, node, opsets)
    for side in (0, 1):
        slots = {name: slot for at in opsets for name, slot in optional_ports(node.op, at, node.domain)[side].items()}
        for name, slot in slots.items():
            for label in (GIVEN, ABSENT):
                make = partial(_set_result if side else _set_operand, key, name, slot, label == GIVEN)
                yield Change(key, name, label, make)
            if not side:
                yield Change(key, name, GIVEN, partial(_set_operand, key, name, slot, True, zero=True))


def to_opset(opset: int) -> Change:
    return Change("", VERSION, str(opset), partial(_set_opset, opset))


def to_type(old: DType, new: DType) -> Change:
    return Change("", old.name, new.name, partial(_change_type, old, new))


def _setting_changes(seed: Seed, node: Node, opsets: list[int]) -> Iterator[Change]:
    """A label that the node's shapes allow no value for still gets a change, which may work at another rank."""
    key, site = key_of(node), site_of(node, seed.types)
    tables = {name: x for at in reversed(opsets) for name, x in settings_of(node.op, at, node.domain).items()}
    for name, setting in tables.items():
        labels = [setting.label(value, site) for value in dict.fromkeys(setting.values(site))]
        labels += [label for label in setting.labels if label not in labels]
        labels += [ABSENT] * any(
            may_be_absent(node.op, at, node.domain, name)
            for at in opsets
            if name in settings_of(node.op, at, node.domain)
        )
        has_twins = any(name in settings_of(x.op, x.opset, x.domain) for x in seed.nodes.values() if x is not node)
        for together in (False, True)[: 1 + has_twins]:
            for i, label in enumerate(labels):
                yield Change(key, name, label, partial(_set, key, name, label, labels[:i].count(label), together))


def _set(key: str, name: str, label: str, index: int, together: bool, sketch: Sketch, analyzer: Analyzer) -> None:
    """`together` changes it in the nodes that agree with this one too, so that a pattern of several still matches."""
    step = sketch.step(key)
    setting, old = settings_of(step.op, step.opset, step.domain).get(name), sketch.setting(step, name)
    if setting is None or (label == ABSENT and not may_be_absent(step.op, step.opset, step.domain, name)):
        raise Rejected
    site = site_of(sketch.node(step), sketch.types)
    values = (
        [None]
        if label == ABSENT
        else [x for x in dict.fromkeys(setting.values(site)) if setting.label(x, site) == label]
    )
    if not values:
        raise Rejected
    new = values[index % len(values)]
    others = [x for x in sketch.steps() if together and x is not step and name in settings_of(x.op, x.opset, x.domain)]
    for other in (step, *others):
        own = sketch.setting(other, name)
        if other is not step and name == "perm" and old and own == _inverse(old):
            sketch.set_setting(other, name, new and _inverse(new))
        elif own == old and (new is not None or may_be_absent(other.op, other.opset, other.domain, name)):
            sketch.set_setting(other, name, new)
            if new is not None and name in _EXCLUDES and _EXCLUDES[name] in settings_of(other.op, other.opset):
                sketch.set_setting(other, _EXCLUDES[name], None)
    if name == "to":  # The constants that meet its result must follow.
        _retype(sketch, dtypes.from_onnx(old), dtypes.from_onnx(new), _next_to(sketch, key))


def _inverse(perm: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.argsort(perm).tolist())


def _next_to(sketch: Sketch, key: str) -> set[str]:
    """The inputs and constants that are used only after the node, and in nodes that depend on it."""
    behind, readers = {key}, set()
    for step in sketch.steps():
        if not behind.isdisjoint(step.inputs) and step.op != "Cast":
            behind.update(step.outputs)
            readers.add(step)
    elsewhere = {name for step in sketch.steps() if step not in readers for name in step.inputs}
    return {name for step in readers for name in step.inputs if sketch.is_free(name) and name not in elsewhere}


def _set_opset(opset: int, sketch: Sketch, analyzer: Analyzer) -> None:
    """What was an attribute may become an operand, or the other way round. The meaning need not stay."""
    sketch.opset = opset
    for step in (step for step in sketch.steps() if not step.domain):
        old, new = setting_slots(step.op, step.opset), setting_slots(step.op, opset)
        moved = {name: sketch.setting(step, name) for name in old.keys() ^ new.keys()}
        if any(moved[name] is None and step.operand(old[name]) for name in moved if name in old):
            raise Rejected
        for name in moved:
            sketch.set_setting(step, name, None)
        lost = attribute_names(step.op, step.opset) - attribute_names(step.op, opset)
        step.attrs, step.opset = {name: x for name, x in step.attrs.items() if name not in lost}, opset
        for name, value in moved.items():
            sketch.set_setting(step, name, value)


def set_rank(key: str, rank: int, at: int, sketch: Sketch, analyzer: Analyzer) -> None:
    """Axes come or go at the position `at` of the data that flows into the node, until it has that rank."""
    step = sketch.step(key)
    for _ in range(MAX_RANK + 1):
        now = len(sketch.shape(step.operand(data_slot(step.op))))
        if now == rank:
            return
        settle(sketch, analyzer, Reranking(sketch, key, at, grows=now < rank).follow)
        if len(sketch.shape(step.operand(data_slot(step.op)))) == now:
            break
    raise Rejected


def _set_type(key: str, dtype: DType, sketch: Sketch, analyzer: Analyzer) -> None:
    step = sketch.step(key)
    _change_type(sketch.dtype(step.operand(data_slot(step.op))), dtype, sketch, analyzer)


def _change_type(old: DType, new: DType, sketch: Sketch, analyzer: Analyzer) -> None:
    """Wherever it stands, but in operands that cannot have the new type, such as shapes and scales."""
    _retype(sketch, old, new, {*sketch.main.inputs, *sketch.constants})
    for step in sketch.steps():
        for name, value in step.attrs.items():
            if name in ("to", "dtype") and value == dtypes.to_onnx(old):
                step.attrs[name] = dtypes.to_onnx(new)
            elif isinstance(value, Weight) and value.array.dtype == old:
                step.attrs[name] = Weight(converted(value.array, new))


def _retype(sketch: Sketch, old: DType, new: DType, names: set[str]) -> None:
    fixed = {name for step in sketch.steps() for slot, name in enumerate(step.inputs) if _is_fixed(step, slot, new)}
    for name in sorted(names - fixed):
        type_ = sketch.types[name]
        if isinstance(type_, TensorType) and type_.dtype == old and type_.shape is not None:
            sketch.retype(name, new, type_.shape)


def _is_fixed(step: Step, slot: int, dtype: DType) -> bool:
    rules = schema(step.op, step.opset, step.domain)
    if rules is None or not rules.inputs or slot == data_slot(step.op):
        return False
    formal = rules.inputs[min(slot, len(rules.inputs) - 1)]
    is_setting = slot in setting_slots(step.op, step.opset, step.domain).values()
    return is_setting or formal.type_str == "Tind" or schema_type(dtype) not in formal.types


def _set_operand(
    key: str, name: str, slot: int, given: bool, sketch: Sketch, analyzer: Analyzer, *, zero: bool = False
) -> None:
    """A new operand is a scalar, which the op's fitter gives its shape."""
    step = sketch.step(key)
    if name not in optional_ports(step.op, step.opset, step.domain)[0] or bool(step.operand(slot)) == given:
        raise Rejected
    value, dtype = _OPERANDS.get(name, (3, UINT8 if step.op == "QuantizeLinear" else None))
    array = converted(np.array(0 if zero else value, np.float64), dtype or sketch.dtype(step.inputs[0]))
    step.set_operand(slot, sketch.new_constant(array) if given else "")


def _set_result(key: str, name: str, slot: int, given: bool, sketch: Sketch, analyzer: Analyzer) -> None:
    step = sketch.step(key)
    old = "".join(step.outputs[slot : slot + 1])
    if step not in sketch.main.steps or bool(old) == given or any(old in x.inputs for x in sketch.steps() if old):
        raise Rejected
    step.outputs += [""] * (slot + 1 - len(step.outputs))
    step.outputs[slot] = sketch.names.fresh("w") if given else ""
    sketch.main.outputs = [*(x for x in sketch.main.outputs if x != old), *filter(None, [step.outputs[slot]])]
    while not step.outputs[-1]:
        step.outputs.pop()
