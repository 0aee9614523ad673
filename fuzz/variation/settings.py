"""The values that are tried for each *setting*: an attribute, or a constant operand that stands for one.

Values fall into a few classes, each with a label. Coverage counts classes, and variation tries each value of each.
"""

import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import onnx

from graphcert.fuzz.support import DTYPES
from graphcert.fuzz.variation.sketch import attribute_names, setting_slots
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Shape
from graphcert.graph.ir import schema

ABSENT = "absent"
END = 2**63 - 1
_BACKWARDS = str.maketrans(string.ascii_lowercase, string.ascii_lowercase[::-1])

LEFT_ALONE = frozenset(
    "activation_alpha activation_beta dtype hidden_size kv_num_heads momentum num_heads num_outputs"
    " num_scan_inputs offset_group output_datatype output_dtype output_shape pooled_shape precision q_num_heads roi"
    " round_mode sample_size saturate scan_input_axes scan_input_directions scan_output_axes scan_output_directions"
    " seed softmax_precision stash_type training_mode value".split()
)
"""These follow from the operands, or concern training, chance or types that graphs are not made of. Reports say so."""


@dataclass(frozen=True)
class Site:
    """Where a setting stands: the op, the shapes of its first operand and result, and its other settings by name."""

    op: str
    opset: int
    shape: Shape
    result: Shape
    other: Callable[[str], Any]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> Sequence[int]:
        """Those that its lists have an entry for."""
        return self.other("axes") or range(len(self.other("starts") or self.shape))


@dataclass(frozen=True)
class Setting:
    labels: Sequence[str]
    values: Callable[[Site], Iterable[Any]]
    label: Callable[[Any, Site], str]


def _among(*values: Any) -> Setting:
    """Each value is a class of its own."""
    return Setting(list(map(str, values)), lambda site: values, lambda x, site: str(x) if x in values else "other")


def _words(text: str) -> Setting:
    return _among(*text.split())


def _size_class(x: float, site: Site | None = None) -> str:
    return "negative" if x < 0 else str(int(x)) if x in (0, 1) else "below 1" if x < 1 else "above 1"


def _numbers(*values: float) -> Setting:
    exact = [x if isinstance(x, int) else float(np.float32(x)) for x in values]
    return Setting(list(dict.fromkeys(map(_size_class, values))), lambda site: exact, _size_class)


def _axis_count(site: Site) -> int:
    """How many places an axis may name."""
    return len(site.result) if site.op in ("OneHot", "ConcatFromSequence", "Unsqueeze") else site.rank


def _axis_values(site: Site) -> range:
    return range(-_axis_count(site), _axis_count(site) + (site.op in ("Flatten", "Shape")))


def _axis_class(axis: int, site: Site) -> str:
    return str(axis) if axis in (0, -1) else "positive" if axis > 0 else "below -1"


def _axes_values(site: Site) -> Iterator[tuple[int, ...]]:
    for count in dict.fromkeys((1, 2, site.rank)):
        rank = site.rank + count * (site.op == "Unsqueeze")
        for axes in [*combinations(range(rank), count)][:: 1 + count * rank // 8] if count else ():
            yield from (axes, tuple(axis - rank for axis in axes), axes[::-1])
    if site.op.startswith("Reduce"):
        yield ()


def _axes_class(axes: Sequence[int], site: Site) -> str:
    if not axes or min(axes) < 0:
        return "negative" if axes else "empty"
    return "one" if len(axes) == 1 else "several" if list(axes) == sorted(axes) else "unsorted"


def _perm_values(site: Site) -> Iterator[tuple[int, ...]]:
    same = tuple(range(site.rank))
    yield from (same, same[::-1], same[1:] + same[:1], same[-1:] + same[:-1])
    yield from (same[:1] + same[2:] + same[1:2], same[:1] + same[-1:] + same[1:-1]) if site.rank > 2 else ()
    for i, j in combinations(same, 2):
        yield tuple({i: j, j: i}.get(axis, axis) for axis in same)


def _perm_class(perm: Sequence[int], site: Site) -> str:
    if list(perm) == sorted(perm):
        return "identity"
    return "its own inverse" if all(perm[axis] == i for i, axis in enumerate(perm)) else "a cycle"


def _spatial(site: Site) -> int:
    return len(site.other("kernel_shape") or site.shape[2:])


def _per_axis(count: Callable[[Site], int], *entries: float) -> Setting:
    """A list with an entry for each of some axes: 1 on all, one of the `entries` on all, or that on one alone."""

    def values(site: Site) -> Iterator[tuple[float, ...]]:
        n = count(site)
        yield from ((entry,) * n for entry in (1, *entries))
        yield from (tuple(entry if i == at else 1 for i in range(n)) for entry in entries for at in range(n))

    def label(list_: Sequence[float], site: Site) -> str:
        return "unequal" if len(set(list_)) > 1 else "ones" if set(list_) <= {1} else "equal"

    return Setting(("ones", "equal", "unequal"), values, label)


def _pads_values(site: Site) -> Iterator[tuple[int, ...]]:
    n = len(site.axes) if site.op == "Pad" else _spatial(site)
    inner = tuple(int(i >= n - 2 or site.op != "Pad") for i in range(n))
    yield from ((0,) * 2 * n, inner * 2, tuple(2 * pad for pad in inner) * 2, inner + (0,) * n, (0,) * n + inner)
    for at in range(n):
        for first, last in ((1, 1), (1, 0), (1, 2), *[(-1, 0), (1, -1)] * (site.op == "Pad")):
            yield tuple(pad * (i == at) for pad in (first, last) for i in range(n))


def _pads_class(pads: Sequence[int], site: Site) -> str:
    if not any(pads) or min(pads) < 0:
        return "negative" if any(pads) else "zeros"
    return "symmetric" if pads[: len(pads) // 2] == pads[len(pads) // 2 :] else "asymmetric"


def _each(labels: str, *entries: int) -> Setting:
    """A list of Slice's, with one of the `entries` in one place or in all."""

    def label(list_: Sequence[int], site: Site) -> str:
        return "negative" if min(list_, default=0) < 0 else _size_class(max(list_, default=0))

    def values(site: Site) -> Iterator[tuple[int, ...]]:
        return ((entry,) * len(site.axes) for entry in entries)

    return Setting(labels.split(", "), values, label)


def _target_values(site: Site) -> Iterator[tuple[int, ...]]:
    """Other spellings of a Reshape's result, and other results."""
    shape, last = site.shape, site.shape[-1:]
    results = site.result, shape, shape[::-1], (1, *shape), (*shape, 1), (dims.product(shape[:-1]), *last)
    for result in (*results, (*shape[:1], dims.product(shape[1:])), (dims.product(shape),)):
        copied = [0 if i < len(shape) and dim == shape[i] else dim for i, dim in enumerate(result)]
        for spelled in (result, copied):
            for at in dict.fromkeys((None, 0, len(result) - 1, *(i for i, d in enumerate(spelled) if _is_open(d)))):
                if target := dims.static(-1 if i == at else dim for i, dim in enumerate(spelled)):
                    yield target


def _is_open(dim: dims.Dim) -> bool:
    return not isinstance(dim, int)


def _target_class(target: Sequence[int], site: Site) -> str:
    return " and ".join(str(entry) for entry in (0, -1) if entry in target) or "sizes"


def _expand_values(site: Site) -> Iterator[tuple[int, ...]]:
    same = tuple(dim if isinstance(dim, int) else 1 for dim in site.shape)
    wider = tuple(3 if dim == 1 else size for dim, size in zip(site.shape, same))
    yield from (same, wider, (1,) * site.rank, (1, *same), (2, *same), wider[1:], (1,))


def _rank_class(list_: Sequence[int], site: Site) -> str:
    return "same rank" if len(list_) == site.rank else "longer" if len(list_) > site.rank else "shorter"


def _scales_values(site: Site) -> Iterator[tuple[float, ...]]:
    n = len(site.axes)
    for scale in (1.0, 2.0, 3.0, 1.5, 1.25, 0.5, 0.75):
        for scaled in (range(min(2, max(0, n - 2) * 2), n), range(1, n - 1), [n - 1]):
            yield tuple(scale if i in scaled else 1.0 for i in range(n))


def _scales_class(scales: Sequence[float], site: Site) -> str:
    if set(scales) <= {1}:
        return "ones" if scales else ABSENT
    return "down" if min(scales) < 1 else "whole" if all(x == int(x) for x in scales) else "fractional"


def _sizes_values(site: Site) -> Iterator[tuple[int, ...]]:
    old = [dim if isinstance(dim := site.shape[axis], int) else 2 for axis in site.axes]
    for scales in _scales_values(site):
        yield tuple(max(1, int(size * scale)) for size, scale in zip(old, scales))


def _split_values(site: Site) -> Iterator[tuple[int, ...]]:
    parts = len(site.other("split") or (0,) * (site.other("num_outputs") or 2))
    yield from ((2,) * parts, (1,) * parts, tuple(range(1, parts + 1)), tuple(range(parts, 0, -1)))


def _group_class(group: int, site: Site) -> str:
    return "1" if group == 1 else "depthwise" if site.shape[1:2] == (group,) else "several"


def _group_values(site: Site) -> Iterator[int]:
    return iter((1, 2, 3, *filter(None, dims.static(site.shape[1:2]) or ())))


def _equations(site: Site) -> Iterator[str]:
    """Its letters in other orders and under other names, with its result stated and implied."""
    left, _, result = site.other("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    turned = ([*terms[:i], _turned(term), *terms[i + 1 :]] for i, term in enumerate(terms))
    for inputs in (left, *map(",".join, turned)):
        for equation in (inputs, *(f"{inputs}->{x}" for x in (result, _turned(result), result[1:], result[:-1]))):
            yield from (equation, equation.translate(_BACKWARDS))
    if "." not in left and all(term[:1] == result[:1] != "" for term in terms):
        yield f"{left}->{result}".replace(result[0], "...")


def _turned(term: str) -> str:
    return term[:-2] + term[-2:][::-1] if term[-2:].isalpha() else term


def _equation_class(equation: str, site: Site) -> str:
    return "with an ellipsis" if "." in equation else "explicit" if "->" in equation else "implicit"


def _activations(site: Site) -> Iterator[tuple[str, ...]]:
    count = {"RNN": 1, "GRU": 2, "LSTM": 3}[site.op] * (1 + (site.other("direction") == "bidirectional"))
    return ((name,) * count for name in ("Tanh", "Relu", "Sigmoid"))


_FLAG = _among(0, 1)
_AXIS = Setting(("0", "positive", "-1", "below -1"), _axis_values, _axis_class)
_PADS = Setting(("zeros", "symmetric", "asymmetric"), _pads_values, _pads_class)
_GIVEN = ("given",)
_TRANSFORMS = "half_pixel pytorch_half_pixel align_corners asymmetric half_pixel_symmetric tf_crop_and_resize"

_TABLE: Mapping[str, Setting] = {
    **dict.fromkeys(("axis", "start", "end"), _AXIS),
    **dict.fromkeys(("alpha", "beta", "gamma", "bias"), _numbers(0.0, 0.3, 1.0, 1.001, 2.5, -0.5)),
    **dict.fromkeys(("clip", "lambd", "scale", "softcap", "spatial_scale"), _numbers(0.25, 1.0, 2.0)),
    **dict.fromkeys(("output_height", "output_width", "blocksize", "num_groups", "p"), _numbers(1, 2, 3)),
    **dict.fromkeys(("strides", "dilations", "kernel_shape"), _per_axis(_spatial, 2, 3)),
    "activations": Setting(_GIVEN, _activations, lambda *_: "given"),
    "auto_pad": _words("NOTSET SAME_UPPER SAME_LOWER VALID"),
    "axes": Setting(("one", "several", "negative", "unsorted"), _axes_values, _axes_class),
    "batch_dims": _among(0, 1),
    "block_size": _among(0, 2),
    "cubic_coeff_a": _numbers(-0.5, -0.75),
    "direction": _words("forward reverse bidirectional"),
    "ends": _each("1, above 1, negative", 1, 2, 3, 5, 8, 100, END, -1, -2, -END),
    "epsilon": _numbers(1e-12, 1e-6, 1e-3, 0.1, 1.0),
    "equation": Setting(("explicit", "implicit", "with an ellipsis"), _equations, _equation_class),
    "extrapolation_value": _numbers(0.0, 2.0),
    "group": Setting(("1", "several", "depthwise"), _group_values, _group_class),
    "ignore_index": _numbers(0, 1, -1),
    "k": _numbers(0, 1, 2, -1),
    "keep_aspect_ratio_policy": _words("stretch not_larger not_smaller"),
    "nearest_mode": _words("round_prefer_floor round_prefer_ceil floor ceil"),
    "output_padding": Setting(_GIVEN, lambda site: [(0,) * _spatial(site), (1,) * _spatial(site)], lambda *_: "given"),
    "padding_mode": _words("zeros border reflection"),
    "pads": _PADS,
    "perm": Setting(("identity", "its own inverse", "a cycle"), _perm_values, _perm_class),
    "qk_matmul_output_mode": _among(0, 1, 2, 3),
    "ratio": _numbers(0.0, 0.5),
    "reduction": _words("none add mul max min"),
    "repeats": _per_axis(lambda site: site.rank, 2, 3),
    "rotary_embedding_dim": _among(0, 2),
    "sampling_ratio": _numbers(0, 1, 2),
    "scales": Setting(("ones", "whole", "fractional", "down"), _scales_values, _scales_class),
    "size": _among(1, 3, 5),
    "sizes": Setting(_GIVEN, _sizes_values, lambda *_: "given"),
    "split": Setting(("equal", "unequal"), _split_values, lambda x, _: "unequal" if len(set(x)) > 1 else "equal"),
    "starts": _each("0, 1, above 1, negative", 0, 1, 2, -1, -2, -100),
    "steps": _each("1, above 1, negative", 1, 2, 3, -1, -2),
    "to": Setting(list(DTYPES), lambda _: map(dtypes.to_onnx, DTYPES.values()), lambda x, _: dtypes.from_onnx(x).name),
    "approximate": _words("none tanh"),
    "BitShift direction": _words("LEFT RIGHT"),
    "Celu alpha": _numbers(0.3, 1.0, 2.5),
    "DepthToSpace mode": _words("DCR CRD"),
    "Expand shape": Setting(("shorter", "same rank", "longer"), _expand_values, _rank_class),
    "GridSample mode": _words("linear nearest cubic"),
    "LRN alpha": _numbers(0.3, 1.0, 2.5),
    "LRN beta": _numbers(0.3, 1.0, 2.5),
    "LRN bias": _numbers(0.3, 1.0, 2.5),
    "LpNormalization p": _among(1, 2),
    "NegativeLogLikelihoodLoss reduction": _words("none sum mean"),
    "Pad mode": _words("constant reflect edge wrap"),
    "Pad pads": Setting((*_PADS.labels, "negative"), _pads_values, _pads_class),
    "Reshape shape": Setting(("sizes", "0", "-1", "0 and -1"), _target_values, _target_class),
    "Resize coordinate_transformation_mode": _words(_TRANSFORMS),
    "Resize mode": _words("nearest linear cubic"),
    "RoiAlign coordinate_transformation_mode": _words("half_pixel output_half_pixel"),
    "RoiAlign mode": _words("avg max"),
    "SoftmaxCrossEntropyLoss reduction": _words("none sum mean"),
    "TensorScatter mode": _words("linear circular"),
    "TopK K": Setting(("1", "above 1"), lambda site: [(1,), (2,), (3,)], lambda k, _: _size_class(max(k, default=0))),
}
_REDUCED_AXES = Setting((*_TABLE["axes"].labels, "empty"), _axes_values, _axes_class)

FIRST_OPSET: Mapping[object, int] = {"wrap": 19, "half_pixel_symmetric": 19, "max": 18, "min": 18}
"""For the words that came later than their attribute. onnx's checker does not look at words."""


@cache
def settings_of(op: str, opset: int, domain: str = "") -> Mapping[str, Setting]:
    """Those of the op at this opset. An integer that is 0 or 1 by default, and is not in the table, is a flag."""
    rules, known = schema(op, opset, domain), {}
    for name in sorted({*attribute_names(op, opset, domain), *setting_slots(op, opset, domain)} - LEFT_ALONE):
        default = rules.attributes[name].default_value if rules and name in rules.attributes else None
        is_flag = default is not None and default.type == onnx.AttributeProto.INT and default.i in (0, 1)
        setting = _TABLE.get(f"{op} {name}") or _TABLE.get(name) or (_FLAG if is_flag else None)
        if setting is not None:
            known[name] = _REDUCED_AXES if name == "axes" and op.startswith("Reduce") else setting
    return known


@cache
def may_be_absent(op: str, opset: int, domain: str, name: str) -> bool:
    rules = schema(op, opset, domain)
    assert rules is not None
    if name in rules.attributes:
        return not rules.attributes[name].required
    formal = rules.inputs[setting_slots(op, opset, domain)[name]]
    return bool(formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional)
