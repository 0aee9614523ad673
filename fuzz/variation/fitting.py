"""Making a node fit its operands again after a change, by giving its weights other shapes or mending its settings.

A fitter leaves a node that already fits as it is. It need not succeed: what is still not valid is thrown away.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcert.fuzz.generate.draws import Rejected
from graphcert.fuzz.variation.settings import FIRST_OPSET
from graphcert.fuzz.variation.sketch import Sketch, Step, attribute_names
from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.types import tensor_type

BROADCASTING = frozenset(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min"
    " Mod Mul Or Pow PRelu Sub Sum Where Xor".split()
)
CONVOLUTIONS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}
"""With the slot of their weights."""

_Fitter = Callable[[Sketch, Step], None]
_FITTERS: dict[str, _Fitter] = {}
_EXTREME = 1e15
"""No scale of a quantizer is that large, or that small."""
_OLD_SAMPLING = {"linear": "bilinear", "cubic": "bicubic"}


def fit(sketch: Sketch, step: Step) -> None:
    if any(isinstance(x, str) and FIRST_OPSET.get(x, 0) > step.opset for x in step.attrs.values()):
        raise Rejected
    if step.kind in _FITTERS and step.inputs:
        _FITTERS[step.kind](sketch, step)


def _fits(ops: str) -> Callable[[_Fitter], _Fitter]:
    def register(fitter: _Fitter) -> _Fitter:
        _FITTERS.update(dict.fromkeys(ops.split(), fitter))
        return fitter

    return register


def reshape(sketch: Sketch, name: str, shape: Sequence[Dim]) -> None:
    """Give a value this shape, at the inputs or constants that it comes from."""
    old = sketch.shape(name) if name else None
    if old is None or old == tuple(shape):
        return
    maker = sketch.maker(name)
    if maker is None:
        if not sketch.is_free(name):
            raise Rejected
        sketch.retype(name, sketch.dtype(name), shape)
    elif maker.op == "Transpose" and len(shape) == len(old):
        perm = maker.attrs.get("perm") or range(len(old))[::-1]
        reshape(sketch, maker.inputs[0], [shape[perm.index(axis)] for axis in range(len(old))])
    elif maker.op in ("Conv", "MatMul") and len(shape) == len(old):
        axis, own = (1, 0) if maker.op == "Conv" else (-1, -1)
        reshape(sketch, maker.inputs[1], _with(sketch.shape(maker.inputs[1]), own, shape[axis]))
        reshape(sketch, maker.inputs[0], _following(sketch.shape(maker.inputs[0]), old, _with(shape, axis, old[axis])))
    else:
        operands = maker.inputs if maker.op in BROADCASTING else maker.inputs[:1]
        for operand in (x for x in operands if x and len(sketch.shape(x)) == len(old)):
            is_same = sketch.shape(operand) == old
            reshape(sketch, operand, shape if is_same else _following(sketch.shape(operand), old, shape))


def _following(own: Shape, old: Shape, new: Sequence[Dim]) -> Shape:
    """An operand's shape, changed on the axes that it shares with a result which goes from `old` to `new`."""
    if not len(own) == len(old) == len(new):
        raise Rejected
    return tuple(after if dim == before else dim for dim, before, after in zip(own, old, new))


def _with(shape: Sequence[Dim], axis: int, dim: Dim) -> Shape:
    if not -len(shape) <= axis < len(shape):
        raise Rejected
    return tuple(dim if i == axis % len(shape) else old for i, old in enumerate(shape))


def _number(sketch: Sketch, name: str, axis: int, multiple: int = 1) -> int:
    """The size of a value on an axis. If that is symbolic, or no such multiple, the value is given another."""
    shape = sketch.shape(name)
    size = _with(shape, axis, 0) and shape[axis]
    if not isinstance(size, int) or size % multiple or size < multiple:
        reshape(sketch, name, _with(shape, axis, size := 2 * multiple))
    return size


def _attr(step: Step, name: str, default: Any) -> Any:
    return step.attrs.get(name, default)


def _broadcast(sketch: Sketch, name: str, onto: Shape, *, may_widen: bool = True) -> None:
    if not name or not sketch.is_free(name):
        return
    shape = sketch.shape(name) if may_widen else sketch.shape(name)[-len(onto) :] if onto else ()
    wanted = ((None,) * len(shape) + onto)[len(onto) :]
    pairs = [(dim, other) for dim, other in zip(shape, wanted)]
    fitted = [dim if other is None or dim == 1 or (other == 1 and may_widen) else other for dim, other in pairs]
    is_constant = name in sketch.constants or name in sketch.defaults
    kept = (new if isinstance(new, int) or not is_constant else old for old, new in zip(shape, fitted))
    reshape(sketch, name, tuple(kept))


@_fits(" ".join(BROADCASTING))
def _elementwise(sketch: Sketch, step: Step) -> None:
    """The operand that has changed leads, and among others the computed one."""

    def lead(name: str) -> tuple[bool, ...]:
        has_changed = sketch.shape(name) != tensor_type(sketch.old.get(name)).shape
        return name not in sketch.constants, has_changed, not sketch.is_free(name)

    if any(sketch.shape(name) != tensor_type(sketch.old.get(name)).shape for name in step.inputs):
        leader = max(step.inputs, key=lead)
        for name in (name for name in step.inputs if name != leader):
            _broadcast(sketch, name, sketch.shape(leader), may_widen=step.op != "PRelu")


@_fits("MatMul MatMulInteger")
def _product(sketch: Sketch, step: Step) -> None:
    left, right = (sketch.shape(name) for name in step.inputs[:2])
    if not left or not right:
        raise Rejected
    inner = -min(2, len(right))
    if left[-1] != right[inner]:
        if step.inputs[0] in sketch.constants or (not isinstance(left[-1], int) and isinstance(right[inner], int)):
            reshape(sketch, step.inputs[0], _with(left, -1, right[inner]))
        else:
            reshape(sketch, step.inputs[1], _with(right, inner, left[-1]))


@_fits("Einsum")
def _einsum(sketch: Sketch, step: Step) -> None:
    """A letter has the size that it first stands for."""
    terms, sizes = step.attrs["equation"].replace(" ", "").partition("->")[0].split(","), dict[str, Dim]()
    for term, name in zip(terms, step.inputs):
        if term.isalpha() and len(term) == len(shape := sketch.shape(name)):
            reshape(sketch, name, [dim if dim == 1 else sizes.setdefault(x, dim) for x, dim in zip(term, shape)])


@_fits("Gemm")
def _gemm(sketch: Sketch, step: Step) -> None:
    """An operand that is now taken transposed is stored transposed, so that the sizes of the product stay."""
    a, b = (sketch.shape(name) for name in step.inputs[:2])
    if len(a) != 2 or len(b) != 2:
        raise Rejected
    (rows, inner), (other, columns) = (
        a[:: -1 if step.attrs.get("transA") else 1],
        b[:: -1 if step.attrs.get("transB") else 1],
    )
    if inner != other:
        slot = 0 if rows == other or not isinstance(inner, int) else 1
        turned = (a, b)[slot][::-1] if other == rows or inner == columns else None
        reshape(
            sketch,
            step.inputs[slot],
            turned or _with((a, b)[slot], (a, b)[slot].index((inner, other)[slot]), (other, inner)[slot]),
        )
    else:
        _broadcast(sketch, step.operand(2), (rows, columns), may_widen=False)


@_fits(" ".join(CONVOLUTIONS))
def _convolution(sketch: Sketch, step: Step) -> None:
    group, weights = _attr(step, "group", 1), step.operand(CONVOLUTIONS[step.op])
    channels, shape = _number(sketch, step.inputs[0], 1, group), dims.static(sketch.shape(weights))
    if shape is None or len(shape) < 3:
        return
    kernel = _attr(step, "kernel_shape", shape[2:])
    if step.op == "ConvTranspose":
        first, count = (channels, shape[1]), shape[1] * group
    else:
        count = -(-shape[0] // group) * group
        first = count, channels // group
    reshape(sketch, weights, (*first, *kernel))
    if step.op in ("Conv", "ConvTranspose"):
        reshape(sketch, step.operand(2), (count,))
    if any(_attr(step, "output_padding", ())) and "strides" not in step.attrs:
        step.attrs["strides"] = (2,) * len(kernel)
    _window(sketch, step, kernel)


@_fits("AveragePool LpPool MaxPool")
def _pool(sketch: Sketch, step: Step) -> None:
    _window(sketch, step, step.attrs["kernel_shape"])


def _window(sketch: Sketch, step: Step, kernel: Sequence[int]) -> None:
    """The data is made large enough for one window."""
    if _attr(step, "auto_pad", "NOTSET") != "NOTSET":
        step.attrs.pop("pads", None)
    shape = sketch.shape(step.inputs[0])
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, _attr(step, "dilations", (1,) * len(kernel)))]
    pads = _attr(step, "pads", (0,) * 2 * len(spans))
    if step.op != "ConvTranspose" and len(spans) == len(shape) - 2 and len(pads) == 2 * len(spans):
        least = (span - first - last for span, first, last in zip(spans, pads, pads[len(spans) :]))
        room = (dim if not isinstance(dim, int) or dim >= n else n + 1 for dim, n in zip(shape[2:], least))
        reshape(sketch, step.inputs[0], (*shape[:2], *room))


@_fits("BatchNormalization InstanceNormalization GroupNormalization")
def _channel_norm(sketch: Sketch, step: Step) -> None:
    channels = _number(sketch, step.inputs[0], 1, _attr(step, "num_groups", 1))
    for name in step.inputs[1:]:
        reshape(sketch, name, (channels,))


@_fits("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(sketch: Sketch, step: Step) -> None:
    normalized = sketch.shape(step.inputs[0])[_attr(step, "axis", -1) :]
    for name in filter(None, step.inputs[1:]):
        if dims.static(normalized) or name not in sketch.constants:
            reshape(sketch, name, normalized)


@_fits("QuantizeLinear DequantizeLinear")
def _quantization(sketch: Sketch, step: Step) -> None:
    axis, block, shape = _attr(step, "axis", 1), _attr(step, "block_size", 0), sketch.shape(step.inputs[0])
    wanted = sketch.shape(step.inputs[1])
    scale = sketch.constants.get(step.inputs[1], np.ones(1))
    if not ((np.abs(scale.astype(float)) > 1 / _EXTREME) & (np.abs(scale.astype(float)) < _EXTREME)).all():
        raise Rejected
    if step.opset < 13:
        wanted = ()
    elif block:
        wanted = _with(shape, axis, _number(sketch, step.inputs[0], axis, block) // block)
    elif wanted not in ((), (1,)):
        wanted = (_number(sketch, step.inputs[0], axis),)
    for name in step.inputs[1:]:
        reshape(sketch, name, wanted)


@_fits("Concat")
def _concat(sketch: Sketch, step: Step) -> None:
    leader = max(step.inputs, key=lambda name: (not sketch.is_free(name), name not in sketch.constants))
    shape, axis = sketch.shape(leader), step.attrs["axis"]
    for name in step.inputs:
        own = sketch.shape(name)
        reshape(sketch, name, _with(shape, axis, own[axis] if len(own) == len(shape) > max(axis, -axis - 1) else 2))


@_fits("Split")
def _split(sketch: Sketch, step: Step) -> None:
    parts, axis, name = sketch.setting(step, "split"), _attr(step, "axis", 0), step.inputs[0]
    step.attrs.pop("num_outputs", None)
    if parts is not None:
        reshape(sketch, name, _with(sketch.shape(name), axis, sum(parts)))
    elif not step.operand(1) and "num_outputs" in attribute_names(step.op, step.opset):
        step.attrs["num_outputs"] = len(step.outputs)
    elif not step.operand(1):
        _number(sketch, name, axis, len(step.outputs))


@_fits("Reshape")
def _reshape(sketch: Sketch, step: Step) -> None:
    """A target whose count is off leaves one size open."""
    target, shape = sketch.setting(step, "shape"), sketch.shape(step.inputs[0])
    if target and shape != tensor_type(sketch.old.get(step.inputs[0])).shape and -1 not in target:
        sizes = [shape[i] if size == 0 and i < len(shape) else size for i, size in enumerate(target)]
        if dims.product(sizes) != dims.product(shape):
            sketch.set_setting(step, "shape", _with(target, target.index(max(target)), -1))


@_fits("Squeeze")
def _squeeze(sketch: Sketch, step: Step) -> None:
    shape = sketch.shape(step.inputs[0])
    for axis in sketch.setting(step, "axes") or ():
        shape = _with(shape, axis, 1)
    reshape(sketch, step.inputs[0], shape)


def _fit_lists(sketch: Sketch, step: Step, names: Sequence[str], count: int) -> None:
    """Lists with an entry for each axis keep their last entries, and repeat the first."""
    for name in names:
        if entries := sketch.setting(step, name):
            parts = np.array_split(np.array(entries), 2) if name in ("pads", "roi") else [np.array(entries)]
            fitted = [np.pad(part, (max(0, count - part.size), 0), "edge")[-count:] for part in parts if part.size]
            sketch.set_setting(step, name, tuple(np.concatenate(fitted).tolist()))


@_fits("Slice")
def _slice(sketch: Sketch, step: Step) -> None:
    """A step backwards takes its ends the other way round, or nothing would be left."""
    if count := len(sketch.setting(step, "axes") or sketch.setting(step, "starts") or ()):
        _fit_lists(sketch, step, ("starts", "ends", "steps"), count)
    starts, ends, steps = (sketch.setting(step, name) for name in ("starts", "ends", "steps"))
    if starts and ends and steps and any(by < 0 <= start < end for start, end, by in zip(starts, ends, steps)):
        sketch.set_setting(step, "starts", tuple(min(end, 1 << 30) - 1 for end in ends))
        sketch.set_setting(step, "ends", tuple(start - 1 if start else -(1 << 30) for start in starts))


@_fits("Pad Tile")
def _per_axis(sketch: Sketch, step: Step) -> None:
    if count := len(sketch.setting(step, "axes") or sketch.shape(step.inputs[0])):
        _fit_lists(sketch, step, ("pads", "repeats"), count)
    if step.op == "Pad":
        reshape(sketch, step.operand(2), ())


@_fits("Clip Range")
def _scalars(sketch: Sketch, step: Step) -> None:
    """onnx's checker lets other ranks pass."""
    for name in step.inputs[step.op == "Clip" :]:
        reshape(sketch, name, ())


@_fits("Attention")
def _attention(sketch: Sketch, step: Step) -> None:
    """A mask has a row for each query, and a column for each key."""
    if step.operand(3) and len(sketch.shape(step.operand(3))) < 2 and not step.operand(4):
        for name in step.inputs[:2]:
            _number(sketch, name, -2)
        reshape(sketch, step.inputs[3], [sketch.shape(name)[-2] for name in step.inputs[:2]])


@_fits("RotaryEmbedding")
def _rotary(sketch: Sketch, step: Step) -> None:
    reshape(sketch, step.inputs[2], sketch.shape(step.inputs[1]))


@_fits("MelWeightMatrix STFT")
def _signal(sketch: Sketch, step: Step) -> None:
    """Their frequencies and steps have a narrow domain, which no other number is known to lie in."""
    for name in filter(None, step.inputs[:] if step.op != "STFT" else step.inputs[1::2]):
        if name not in sketch.constants or sketch.types[name] != sketch.old.get(name):
            raise Rejected


@_fits("Resize")
def _resize(sketch: Sketch, step: Step) -> None:
    count = len(sketch.setting(step, "axes") or sketch.shape(step.inputs[0]))
    if not count:
        raise Rejected
    if step.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize" and not sketch.setting(step, "roi"):
        sketch.set_setting(step, "roi", (0.0,) * count + (1.0,) * (count - 1) + (0.75,))
    _fit_lists(sketch, step, ("scales", "sizes", "roi"), count)
    if step.attrs.get("exclude_outside") and not step.attrs.get("antialias"):  # Only a wide kernel reaches outside.
        step.attrs["mode"] = "cubic"
    if step.attrs.get("antialias") and _attr(step, "mode", "nearest") == "nearest":
        step.attrs["mode"] = "linear"
    if _attr(step, "keep_aspect_ratio_policy", "stretch") != "stretch" and not step.operand(3):  # That takes sizes.
        sketch.set_setting(step, "sizes", (2, 3, 4, 5, 6, 7)[-count:])
        sketch.set_setting(step, "scales", None)
    for slot in (slot for slot in (1, 2) if step.opset < 13 and not step.operand(slot)):
        step.set_operand(slot, sketch.new_constant(np.zeros(0, FLOAT32)))


@_fits("GridSample")
def _sampling(sketch: Sketch, step: Step) -> None:
    names = _OLD_SAMPLING if step.opset < 20 else {old: new for new, old in _OLD_SAMPLING.items()}
    if step.attrs.get("mode") in names:
        step.attrs["mode"] = names[step.attrs["mode"]]


@_fits("Gather")
def _gather(sketch: Sketch, step: Step) -> None:
    indices, shape, axis = sketch.constants.get(step.inputs[1]), sketch.shape(step.inputs[0]), _attr(step, "axis", 0)
    size = _with(shape, axis, 0) and shape[axis]
    if indices is not None and isinstance(size, int) and size and ((indices >= size) | (indices < -size)).any():
        step.inputs[1] = sketch.new_constant(np.asarray(indices % size), step.inputs[1])


@_fits("GatherElements ScatterElements")
def _by_element(sketch: Sketch, step: Step) -> None:
    rank = len(sketch.shape(step.inputs[0]))
    for name in (name for name in step.inputs[1:] if len(sketch.shape(name)) != rank):
        reshape(sketch, name, ((1,) * rank + sketch.shape(name))[-rank:])


@_fits("DepthToSpace SpaceToDepth")
def _blocks(sketch: Sketch, step: Step) -> None:
    block = step.attrs["blocksize"]
    for axis, multiple in [(1, block * block)] if step.op == "DepthToSpace" else [(2, block), (3, block)]:
        if isinstance(_with(sketch.shape(step.inputs[0]), axis, 0) and sketch.shape(step.inputs[0])[axis], int):
            _number(sketch, step.inputs[0], axis, multiple)


@_fits("Mod")
def _remainder(sketch: Sketch, step: Step) -> None:
    if sketch.dtype(step.inputs[0]).kind not in "iu":
        step.attrs["fmod"] = 1
    _elementwise(sketch, step)


@_fits("RNN GRU LSTM")
def _recurrent(sketch: Sketch, step: Step) -> None:
    shape, hidden = sketch.shape(step.inputs[0]), step.attrs.get("hidden_size")
    if len(shape) != 3 or hidden is None:
        raise Rejected
    ways, rows = 1 + (step.attrs.get("direction") == "bidirectional"), hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[step.op]
    batch_first = step.attrs.get("layout")
    batch = shape[0 if batch_first else 1]
    if any(name in sketch.constants for name in step.inputs[4:7]):
        batch = _number(sketch, step.inputs[0], 0 if batch_first else 1)
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    width = _number(sketch, step.inputs[0], 2)
    shapes = (ways, rows, width), (ways, rows, hidden), (ways, 2 * rows), (batch,), state, state, (ways, 3 * hidden)
    for name, wanted in zip(step.inputs[1:], shapes):
        reshape(sketch, name, wanted)
