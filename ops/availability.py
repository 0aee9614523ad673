"""Whether an opset has a node. Rules and edits are written for recent opsets, and must not build what it lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from graphcert.graph import dtypes
from graphcert.graph.ir import Node, schema
from graphcert.graph.types import SequenceType, TensorType, Type, tensor_type
from graphcert.ops.registry import NEWEST_OPSET, schema_type

_VARIADIC = frozenset({"Max", "Min", "Sum", "Mean"})
_FROM_THE_FRONT = frozenset(
    "ArgMax ArgMin Compress Concat Flatten Hardmax LogSoftmax Slice Softmax Split Squeeze Unsqueeze".split()
)
"""These and the reductions take a negative axis only from opset 11."""

_VALUES: Mapping[tuple[str, str, object], range] = {
    ("Pad", "mode", "wrap"): range(19, NEWEST_OPSET + 1),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): range(19, NEWEST_OPSET + 1),
    ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn"): range(11, 13),
    **{
        (op, "reduction", reduction): range(since, NEWEST_OPSET + 1)
        for op in ("ScatterElements", "ScatterND")
        for reduction, since in (("max", 18), ("min", 18), ("mean", 29))
    },
}
"""The opsets in which an op's attribute may have a value, where that is not all of them. No schema tells this."""


def takes_negative_axes(op: str, opset: int) -> bool:
    return opset >= 11 or not (op in _FROM_THE_FRONT or op.startswith("Reduce"))


def shortfall(node: Node, types: Mapping[str, Type]) -> str | None:
    """What the node's opset lacks for it, in words; None if nothing. `types` has its operands and its results."""
    rules = schema(node.op, node.opset, node.domain)
    has_no = f"opset {node.opset} has no {node.op}"
    if rules is None or rules.deprecated:
        return has_no
    if not rules.min_input <= len(node.inputs) <= rules.max_input or len(node.outputs) > rules.max_output:
        return f"{has_no} with {len(node.inputs)} inputs and {len(node.outputs)} outputs"
    for name, value in node.attrs.items():
        limited = _VALUES.get((node.op, name, value)) if isinstance(value, str) else None
        if name not in rules.attributes or (limited is not None and node.opset not in limited):
            return f"{has_no} with {name}={value}" if isinstance(value, str | int) else f"{has_no} with {name}"
    detail = _refused_type(node, rules, types) or _refused_form(node.op, node.opset, node.inputs, node.attrs, types.get)
    return detail and f"{has_no} {detail}"


def _refused_type(node: Node, rules: onnx.defs.OpSchema, types: Mapping[str, Type]) -> str | None:
    bound: dict[str, str] = {}
    for names, formals in ((node.inputs, rules.inputs), (node.outputs, rules.outputs)):
        for slot, name in enumerate(names):
            formal, type_ = formals[min(slot, len(formals) - 1)], types.get(name)
            if not name and names is node.inputs and formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
                return f"without its {formal.name}"
            if isinstance(type_, SequenceType) and not any("seq" in allowed for allowed in formal.types):
                return "of a sequence"
            if name and isinstance(type_, TensorType) and type_.dtype is not None:
                spelled = schema_type(type_.dtype)
                if not any(allowed in (spelled, f"optional({spelled})") for allowed in formal.types):
                    return f"with {type_.dtype} as {formal.name}"
                if formal.is_homogeneous and bound.setdefault(formal.type_str, spelled) != spelled:
                    return "of mixed types"
    return None


def is_available(
    op: str, opset: int, inputs: Sequence[str], attrs: Mapping[str, Any], type_of: Callable[[str], Type]
) -> bool:
    """What the newest opset lacks too is a rule's mistake, and is left for the checker to report."""
    rules, newest = schema(op, opset), schema(op, NEWEST_OPSET)
    if newest is None:
        return True
    if rules is None or rules.deprecated or not rules.min_input <= len(inputs) <= rules.max_input:
        return False
    later = {*newest.attributes, *(formal.name for formal in newest.inputs)} - rules.attributes.keys()
    if not later.isdisjoint(attrs):
        return False
    return _refused_form(op, opset, inputs, attrs, type_of) is None


def _refused_form(
    op: str, opset: int, inputs: Sequence[str], attrs: Mapping[str, Any], type_of: Callable[[str], Type | None]
) -> str | None:
    """What only the standard's text rules out."""
    if not takes_negative_axes(op, opset) and any(axis < 0 for axis in (attrs.get("axis", 0), *attrs.get("axes", ()))):
        return "with a negative axis"
    if op == "Gather" and opset < 11:
        indices = tensor_type(type_of(inputs[-1])).elements or ()
        return "with a negative index" if any(isinstance(index, int) and index < 0 for index in indices) else None
    if op in _VARIADIC and opset < 8:
        return "that broadcasts" if len({tensor_type(type_of(name)).shape for name in inputs}) > 1 else None
    if op in ("DequantizeLinear", "QuantizeLinear") and opset < 13:
        shape = tensor_type(type_of(inputs[1])).shape
        return "with a scale for each slice" if shape not in (None, (), (1,)) else None
    if op == "Mod" and opset < 28 and not attrs.get("fmod"):
        dtype = tensor_type(type_of(inputs[0])).dtype
        return "of floats without fmod" if dtype is not None and dtypes.is_float(dtype) else None
    if op == "Split" and opset >= 18 and not any(inputs[1:]) and "num_outputs" not in attrs:
        return "without lengths or num_outputs"
    return None
