"""How the standard's ops changed from one opset to the next, and how a node is taken across each change.

Most new versions only allow more types or attributes. A node then stays as it is, and `same_node` is all that it needs.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from graphcert.graph.ir import Node, schema
from graphcert.ops.availability import shortfall, takes_negative_axes
from graphcert.ops.registry import is_implemented, schema_type
from graphcert.ops.standard.creation import stated_constant
from graphcert.passes.edits.opsets import sizes
from graphcert.passes.edits.opsets.draft import Draft, Obstacle, Operand, Results, Way
from graphcert.passes.edits.opsets.from_trace import own_definition

Direction = Literal["up", "down"]

_CHANGES: defaultdict[str, list[tuple[int, Direction, Way]]] = defaultdict(list)
_REDUCTIONS = [f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()]
_SOFTMAXES = "Hardmax LogSoftmax Softmax"
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}

_MOVED: dict[str, tuple[int, dict[str, int]]] = {
    **dict.fromkeys(_REDUCTIONS, (18, {"axes": 1})),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, {"axes": 1})),
    "Clip": (11, {"min": 1, "max": 2}),
    "DFT": (20, {"axis": 2}),
    "Dropout": (12, {"ratio": 1}),
    "Pad": (11, {"pads": 1, "value": 2}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3}),
    "Split": (13, {"split": 1}),
    "TopK": (10, {"k": 1}),
    "Upsample": (9, {"scales": 1}),
}
"""For each op, the opset at which some attributes became inputs, and the slot of each."""
_SCALARS = {"min", "max", "value", "axis", "ratio", "k"}


def is_unchanged(node: Node, opset: int) -> bool:
    """Whether the opset has the very version of the op that the node is."""
    old, new = schema(node.op, node.opset), schema(node.op, opset)
    return old is not None and new is not None and old.since_version == new.since_version and not new.deprecated


def ways(node: Node, opset: int) -> list[Way]:
    """Across each change between the node's opset and this one, the nearest first. Last comes `same_node`."""
    direction = "up" if opset > node.opset else "down"
    low, high = sorted((node.opset, opset))
    crossed = [(at, way) for at, towards, way in _CHANGES[node.op] if towards == direction and low < at <= high]
    crossed.sort(key=lambda change: abs(change[0] - node.opset))
    return [*(way for _, way in crossed), same_node]


def _change(ops: str, direction: Direction, at: int) -> Callable[[Way], Way]:
    """`at` is the first opset that has the newer form."""

    def register(way: Way) -> Way:
        for op in ops.split():
            _CHANGES[op].append((at, direction, way))
        return way

    return register


def same_node(d: Draft) -> Results:
    """The node as it is, less the attributes that the opset lacks and that have their defaults."""
    if not is_implemented(d.node) and schema(d.node.op, d.goal.opset):
        raise Obstacle(f"the op has no definition here at opset {d.node.opset}, so no other form can be checked")
    return d.again(d.goal.opset, *d.node.inputs, **_axes_from_the_front(d, d.goal.opset, dict(d.node.attrs)))


def _axes_from_the_front(d: Draft, opset: int, attrs: dict[str, Any]) -> dict[str, Any]:
    if takes_negative_axes(d.node.op, opset):
        return attrs
    added = len(attrs["axes"]) if d.node.op == "Unsqueeze" else 0

    def counted(axis: int) -> int:
        return axis if axis >= 0 else axis + len(d.shape(d.input(0))) + added

    changes = {"axis": counted(attrs["axis"])} if attrs.get("axis") else {}
    return attrs | changes | ({"axes": tuple(map(counted, attrs["axes"]))} if attrs.get("axes") else {})


def wider_type(d: Draft) -> Results | None:
    """The node between casts, where the opset has it only for a type that holds all values of the node's own."""
    node = d.node
    own, rules = schema(node.op, node.opset), schema(node.op, d.goal.opset)
    if own is None or rules is None or not node.inputs or node.subgraphs or node.op in ("Cast", "CastLike"):
        return None
    formals = [own.inputs[min(slot, len(own.inputs) - 1)].type_str for slot in range(len(node.inputs))]
    slot = int(node.op == "Where")
    narrow, data = d.type(d.input(slot)).dtype, rules.inputs[slot]
    if narrow is None or schema_type(narrow) in data.types:
        return None
    wider = (t for t in (INT32, INT64, FLOAT32, FLOAT64) if dtypes.holds_all(t, narrow))
    if (wide := next((t for t in wider if schema_type(t) in data.types), None)) is None:
        return None

    def widened(name: str) -> str:
        """A scalar stays a constant, since it may have to become an attribute."""
        known = d.known(name) if d.type(name).shape == () else None
        return d.cast(name, wide) if known is None else d.constant(known.astype(wide))

    operands = (x and widened(x) if f == formals[slot] else x for x, f in zip(node.inputs, formals))
    return [new and d.cast(new, d.dtype(old)) for old, new in zip(node.outputs, d.again(node.opset, *operands))]


# Attributes that became inputs


def attributes_to_inputs(d: Draft) -> Results:
    since, slots = _MOVED[d.node.op]
    operands: dict[int, Operand] = dict(enumerate(d.node.inputs))
    for name, slot in slots.items():
        value = d.node.attr(name)
        if name in ("min", "max") or (name == "value" and value != 0):
            operands[slot] = d.like(value, d.input(0))
        elif name in ("ratio", "scales"):
            operands[slot] = np.array(value, FLOAT32)
        elif name != "value" and (value not in (None, ()) or name in ("pads", "starts", "ends")):
            operands[slot] = np.array([value] if name == "k" else value, INT64)
    return d.again(since, *map(operands.get, range(max(operands) + 1)), **dict.fromkeys(slots))


def inputs_to_attributes(d: Draft) -> Results:
    node, (since, slots) = d.node, _MOVED[d.node.op]
    arrays = {name: d.array(d.input(slot)) for name, slot in slots.items() if d.input(slot)}
    attrs: dict[str, Any] = {
        name: x.item() if name in _SCALARS else tuple(x.ravel().tolist()) for name, x in arrays.items()
    }
    attrs |= {name: float(attrs[name]) for name in ("min", "max", "value") if name in attrs}
    if any(isinstance(value, float) and not dtypes.is_representable(value, FLOAT32) for value in attrs.values()):
        raise Obstacle(f"opset {since - 1} takes its constants as float32, which does not hold them")
    operands = list(node.inputs[: min(slots.values())])
    match node.op:
        case "DFT":
            attrs["axis"] = attrs.get("axis", -2) % len(d.shape(operands[0]))
        case "Dropout" if d.input(2) and d.array(d.input(2)).any():
            raise Obstacle("opset 11 has no Dropout in training mode")
        case "Dropout":
            attrs["seed"] = None
        case "Slice" if d.input(4) and (d.array(d.input(4)) != 1).any():
            raise Obstacle("opset 9 has no Slice with steps")
        case _ if not attrs.get("axes") and node.attr("noop_with_empty_axes"):
            raise Obstacle(f"opset {since - 1} has no reduction over no axes")
        case _ if node.op.startswith("Reduce"):
            attrs |= {"axes": attrs.get("axes") or None, "noop_with_empty_axes": None}
    return d.again(since - 1, *operands, **_axes_from_the_front(d, since - 1, attrs))


for _op, (_since, _) in _MOVED.items():
    _change(_op, "up", _since)(attributes_to_inputs)
    _change(_op, "down", _since)(inputs_to_attributes)


# Shapes


@_change("Shape", "down", 15)
def sliced_shape(d: Draft) -> Results | None:
    start, end = d.node.attr("start"), d.node.attr("end")
    if start == 0 and end is None:
        return None
    return [d.op("Slice", d.op("Shape", d.input(0)), [start], [dims.MAX_DIM if end is None else end])]


@_change("Reshape", "down", 14)
def reshape_without_allowzero(d: Draft) -> Results | None:
    """Before opset 14, a 0 in the target always stands for the operand's size on that axis."""
    if not d.node.attr("allowzero"):
        return None
    x, target = d.node.inputs
    wanted, result = d.type(target).elements, d.type(d.node.outputs[0]).shape
    if wanted is not None and sizes.zeros_are_copies(d.type(x).shape or (), wanted):
        return d.again(13, x, target, allowzero=None)
    if result is not None and (constant := sizes.constant_target(d.type(x).shape or (), result)) is not None:
        return d.again(13, x, constant, allowzero=None)
    if wanted is not None and result is not None and -1 in wanted:
        return own_definition(d)  # It works out what the -1 stands for beside a 0.
    return [sizes.reshaped_to(d, x, target)]


@_change("Split", "up", 18)
def split_by_count(d: Draft) -> Results | None:
    return None if d.input(1) else d.again(18, d.input(0), num_outputs=len(d.node.outputs))


@_change("Split", "down", 18)
def split_by_lengths(d: Draft) -> Results | None:
    """With `num_outputs`, the last part may be shorter than the others."""
    count = d.node.attr("num_outputs")
    if count is None:
        return None
    x, axis = d.input(0), d.node.attr("axis")
    shape = d.type(x).shape
    if shape is not None and shape[axis] % count == 0:
        return d.again(17, x, num_outputs=None)
    if shape is not None and isinstance(size := shape[axis], int):
        part = -(-size // count)
        return d.again(17, x, [*[part] * (count - 1), size - part * (count - 1)], num_outputs=None)
    whole = d.op("Gather", d.op("Shape", x), [axis])
    each = d.op("Div", d.op("Add", whole, [count - 1]), [count])
    last = d.op("Sub", whole, d.op("Mul", each, [count - 1]))
    return d.again(17, x, d.op("Concat", *[each] * (count - 1), last, axis=0), num_outputs=None)


@_change("Pad", "down", 18)
def pads_of_all_axes(d: Draft) -> Results | None:
    if not d.input(3):
        return None
    x, pads, value, listed = d.node.inputs
    rank = len(d.shape(x))
    axes = [axis % rank for axis in d.array(listed).tolist()]
    # An axis that is not listed takes a 0 from behind the amounts.
    places = [axes.index(i) + side * len(axes) if i in axes else 2 * len(axes) for side in (0, 1) for i in range(rank)]
    if (amounts := d.known(pads)) is not None:
        return d.again(17, x, np.append(amounts, 0)[places], value)
    return d.again(17, x, d.op("Gather", d.op("Concat", pads, [0], axis=0), places), value)


@_change("Gather", "down", 11)
def indices_from_the_front(d: Draft) -> Results | None:
    x, indices = d.node.inputs
    known = d.known(indices)
    if known is None or not (known < 0).any():
        return None
    axis = d.node.attr("axis")
    shape = d.type(x).shape
    if shape is not None and isinstance(size := shape[axis], int):
        return d.again(10, x, np.asarray(known + (known < 0) * size))
    length = d.op("Gather", d.op("Shape", x), np.array(axis % len(d.shape(x)), INT64))
    return d.again(10, x, d.op("Add", known.astype(INT64), d.op("Mul", np.asarray(known < 0, INT64), length)))


# Softmax


def _is_over_one_axis(d: Draft, axis: int) -> bool:
    """Whether it is the same to go along the axis, and to go over it together with all those behind it."""
    shape = d.type(d.input(0)).shape
    return axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:]))


@_change(_SOFTMAXES, "up", 13)
def flattened_softmax(d: Draft) -> Results:
    x, axis = d.input(0), d.node.attr("axis")
    if _is_over_one_axis(d, axis):
        return d.again(13, x, axis=axis)
    (flat,) = d.again(13, d.op("Flatten", x, axis=axis), axis=1)
    shape = d.type(x).shape
    if shape is None:
        return [sizes.reshaped_to(d, flat, d.op("Shape", x))]
    return [sizes.Sizes(d).reshaped(flat, shape)]


@_change(_SOFTMAXES, "down", 13)
def softmax_on_last_axis(d: Draft) -> Results:
    x, axis = d.input(0), d.node.attr("axis")
    if _is_over_one_axis(d, axis):
        return d.again(12, x, axis=axis)
    order = list(range(len(d.shape(x))))
    order[axis], order[-1] = order[-1], order[axis]
    (swapped,) = d.again(12, d.op("Transpose", x, perm=tuple(order)), axis=len(order) - 1)
    return [d.op("Transpose", swapped, perm=tuple(order))]


# Sampling


@_change("Upsample", "up", 10)
def upsample_to_resize(d: Draft) -> Results:
    if d.goal.opset == 10:
        return d.again(10, *d.node.inputs, op="Resize")
    x, scales = d.node.inputs
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return d.again(11, x, np.zeros(0, FLOAT32), scales, op="Resize", **attrs)


@_change("Resize", "up", 11)
def stated_coordinates(d: Draft) -> Results:
    """In opset 10 the nearest element is the next one where an axis shrinks, and the one before where it grows."""
    x, scales = d.node.inputs
    attrs: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric"}
    no_roi = np.zeros(0, FLOAT32)
    if d.node.attr("mode") != "nearest":
        return d.again(11, x, no_roi, scales, **attrs)
    factors = d.array(scales)
    if (factors < 1).any():
        (x,) = d.again(11, x, no_roi, np.minimum(factors, 1), nearest_mode="ceil", **attrs)
        if not (factors > 1).any():
            return [x]
    return d.again(11, x, no_roi, np.maximum(factors, 1), nearest_mode="floor", **attrs)


@_change("Resize", "down", 11)
def implied_coordinates(d: Draft) -> Results:
    node, x = d.node, d.input(0)
    if node.attr("coordinate_transformation_mode") != "asymmetric" or node.attr("mode") == "cubic" or d.input(3):
        raise Obstacle("opset 10 resizes only by scales, with asymmetric coordinates, and not by cubics")
    if node.attr("mode") == "nearest":
        factors = d.array(d.input(2))
        implied = {"ceil" if factor < 1 else "floor" for factor in factors if factor != 1}
        if not implied <= {node.attr("nearest_mode")}:
            raise Obstacle("opset 10 picks the nearest element in another way")
    return d.again(10, x, d.input(2), **{name: None for name in node.attrs if name != "mode"})


@_change("Resize", "down", 10)
def resize_to_upsample(d: Draft) -> Results:
    if (d.array(d.input(1)) < 1).any():
        raise Obstacle("opset 9 has only Upsample, which cannot shrink")
    return d.again(9, *d.node.inputs, op="Upsample")


@_change("Resize", "down", 13)
def empty_operands(d: Draft) -> Results | None:
    if d.input(1) and d.input(2):
        return None
    roi, scales = (d.input(slot) or np.zeros(0, FLOAT32) for slot in (1, 2))
    return d.again(12, d.input(0), roi, scales, d.input(3))


@_change("Resize", "down", 18)
def resize_of_all_axes(d: Draft) -> Results | None:
    if not d.node.attr("axes"):
        return None
    x = d.input(0)
    rank = len(d.shape(x))
    axes = [axis % rank for axis in d.node.attr("axes")]

    def filled(slot: int, others: Callable[[], Operand], sides: int = 1) -> Operand:
        """The operand's entries on the listed axes, and elsewhere those of `others`."""
        if not d.input(slot) or d.type(d.input(slot)).shape == (0,):
            return None
        places = [
            sides * rank + side * len(axes) + axes.index(i) if i in axes else side * rank + i
            for side in range(sides)
            for i in range(rank)
        ]
        rest, given = others(), d.known(d.input(slot))
        if given is not None and isinstance(rest, np.ndarray):
            return np.concatenate([rest, given])[places]
        return d.op("Gather", d.op("Concat", rest, d.input(slot), axis=0), places)

    roi = filled(1, lambda: np.repeat(np.array([0, 1], d.dtype(d.input(1))), rank), sides=2)
    scales = filled(2, lambda: np.ones(rank, FLOAT32))
    return d.again(17, x, roi, scales, filled(3, lambda: d.op("Shape", x)), axes=None)


@_change("RoiAlign", "up", 16)
def stated_region_coordinates(d: Draft) -> Results:
    return d.again(16, *d.node.inputs, coordinate_transformation_mode="output_half_pixel")


@_change("RoiAlign", "down", 16)
def implied_region_coordinates(d: Draft) -> Results:
    if d.node.attr("coordinate_transformation_mode") != "output_half_pixel":
        raise Obstacle("opset 15 has no RoiAlign with half_pixel coordinates")
    return d.again(15, *d.node.inputs, coordinate_transformation_mode=None)


@_change("GridSample", "up", 20)
def mode_of_any_rank(d: Draft) -> Results:
    mode = d.node.attr("mode")
    return d.again(20, *d.node.inputs, mode=_GRID_MODES.get(mode, mode))


@_change("GridSample", "down", 20)
def mode_of_images(d: Draft) -> Results:
    if len(d.shape(d.input(0))) != 4:
        raise Obstacle("opset 19 samples only images")
    mode = d.node.attr("mode")
    return d.again(19, *d.node.inputs, mode={new: old for old, new in _GRID_MODES.items()}.get(mode, mode))


# Other ops


@_change("Constant", "down", 12)
@_change("Constant", "down", 9)
def constant_to_initializer(d: Draft) -> Results | None:
    weight = stated_constant(d.node)
    is_lacking = shortfall(replace(d.node, opset=d.goal.opset), d.types)
    return [d.constant(weight.array)] if weight and is_lacking else None


@_change("Scatter", "up", 11)
def scatter_to_elements(d: Draft) -> Results:
    return d.again(11, *d.node.inputs, op="ScatterElements")


@_change("ScatterElements", "down", 11)
def elements_to_scatter(d: Draft) -> Results:
    return d.again(10, *d.node.inputs, op="Scatter")


@_change("Gemm", "down", 11)
def zero_bias(d: Draft) -> Results | None:
    return None if d.input(2) else d.again(10, *d.node.inputs[:2], d.scalar(-0.0, d.dtype(d.input(0))), beta=None)


@_change("Gemm", "down", 29)
def product_of_matrices(d: Draft) -> Results | None:
    if len(d.shape(d.input(0))) != 2:
        raise Obstacle("opset 28 has a Gemm only of matrices")
    return None


@_change("BatchNormalization", "up", 14)
@_change("BatchNormalization", "down", 14)
def inference_only(d: Draft) -> Results | None:
    if any(d.node.outputs[1:]) or d.node.attr("training_mode"):
        raise Obstacle("opset 14 changed what it gives in training mode")
    return None


@_change("GroupNormalization", "up", 21)
def scale_by_channel(d: Draft) -> Results:
    x, scale, bias = d.node.inputs
    groups, channels = d.node.attr("num_groups"), d.shape(x)[1]
    if not isinstance(channels, int):
        raise Obstacle("its number of channels is not fixed")
    of_channel = np.arange(channels, dtype=INT64) // (channels // groups)
    return d.again(21, x, d.op("Gather", scale, of_channel), d.op("Gather", bias, of_channel))


@_change("OneHot", "down", 11)
def classes_from_the_front(d: Draft) -> Results | None:
    """Before opset 11, the standard and onnxruntime read a negative index in different ways."""
    indices, depth = (d.cast(name, INT64) for name in d.node.inputs[:2])
    count = d.op("Reshape", depth, [])
    wrapped = d.op("Where", d.op("Less", indices, d.scalar(0, INT64)), d.op("Add", indices, count), indices)
    outside = d.op("Where", d.op("Less", wrapped, d.scalar(0, INT64)), count, wrapped)
    axis = d.node.attr("axis")
    return d.again(10, outside, *d.node.inputs[1:], axis=axis if axis >= -1 else axis + len(d.shape(indices)) + 1)


@_change("Cast CastLike", "up", 24)
@_change("Cast CastLike", "down", 24)
def same_saturation(d: Draft) -> Results | None:
    target = d.type(d.node.outputs[0]).dtype
    if target is not None and target.name.endswith("fnuz") and d.node.attr("saturate"):
        raise Obstacle(f"opset 24 changed what a cast to {target} makes of an infinity")
    return None


@_change("Attention", "up", 24)
@_change("Attention", "down", 24)
def mask_for_each_key(d: Draft) -> Results | None:
    """A mask of one column stands for all keys in opset 23, and later only for the first."""
    mask = d.input(3)
    columns = d.shape(mask)[-1:] if mask else ()
    if not columns or dims.equal(columns[0], 1) is False:
        return None
    keys = d.shape(d.input(1))[-2] + (d.shape(d.input(4))[-2] if d.input(4) else 0)
    if columns[0] == keys:
        return None
    if d.node.opset >= 24:
        raise Obstacle("opset 23 reads a mask of one column in another way")
    width = sizes.Sizes(d).vector([dims.select(dims.is_zero(columns[0] - 1), keys, 1)])
    return d.again(24, *d.node.inputs[:3], d.op("Expand", mask, width), *d.node.inputs[4:])


@_change("Attention", "up", 25)
def heads_by_shape(d: Draft) -> Results | None:
    """From opset 25, operands that have an axis of heads must not have their number stated too."""
    if not {"q_num_heads", "kv_num_heads"} & d.node.attrs.keys() or len(d.shape(d.input(0))) != 4:
        return None
    return d.again(25, *d.node.inputs, q_num_heads=None, kv_num_heads=None)


@_change("AveragePool", "down", 19)
@_change("LpPool", "down", 18)
@_change("MaxPool", "down", 10)
def no_dilations(d: Draft) -> Results | None:
    if set(d.node.attr("dilations") or ()) != {1}:
        return None
    return d.again(d.goal.opset, *d.node.inputs, dilations=None)


@_change("QuantizeLinear", "up", 23)
def divided_in_float32(d: Draft) -> Results | None:
    """From opset 23 the division is in the scale's type."""
    if d.dtype(d.input(1)) not in (FLOAT16, BFLOAT16):
        return None
    return d.again(d.goal.opset, *(d.cast(x, FLOAT32) for x in d.node.inputs[:2]), d.input(2))


@_change("QuantizeLinear", "down", 23)
def no_narrow_division(d: Draft) -> Results | None:
    precision = d.node.attr("precision")
    if (dtypes.from_onnx(precision) if precision else d.dtype(d.input(1))) in (FLOAT16, BFLOAT16):
        raise Obstacle("before opset 23 it does not divide in 16 bits")
    return None


@_change("DequantizeLinear QuantizeLinear", "down", 23)
@_change("DequantizeLinear QuantizeLinear", "down", 21)
@_change("DequantizeLinear QuantizeLinear", "down", 13)
def implied_by_operands(d: Draft) -> Results | None:
    """Older opsets take the result's type from the scale or the zero point, and have no axis for a single scale."""
    node, (x, scale), zero = d.node, d.node.inputs[:2], d.input(2)
    changes: dict[str, None] = {}
    if "axis" in node.attrs and d.type(scale).shape in ((), (1,)) and not node.attr("block_size"):
        changes["axis"] = None
    if node.attr("output_dtype"):
        dtype = dtypes.from_onnx(node.attr("output_dtype"))
        if node.op == "QuantizeLinear" and not zero:
            zero = d.op("Expand", np.zeros((), dtype), d.op("Shape", scale))
        if d.dtype(zero if node.op == "QuantizeLinear" else scale) == dtype:
            changes["output_dtype"] = None
    return d.again(d.goal.opset, x, scale, zero, **changes) if changes else None


@_change("Dropout", "up", 10)
@_change("Dropout", "down", 10)
def no_mask(d: Draft) -> Results | None:
    if len(d.node.outputs) > 1 and d.node.outputs[1] in d.used:
        raise Obstacle("opset 10 changed the type of its mask")
    return None


@_change("Scan", "up", 9)
@_change("Scan", "down", 9)
def same_batching(d: Draft) -> Results | None:
    raise Obstacle("in opset 8 alone, a Scan has a batch axis")
