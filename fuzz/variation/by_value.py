"""Changes to a seed's constants and inputs: special numbers and their neighbours, shapes, and being constant at all."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from graphcert.fuzz.generate.draws import MAX_RANK, Rejected, near_the_ends
from graphcert.fuzz.variation.by_schema import to_type
from graphcert.fuzz.variation.change import Change, Seed
from graphcert.fuzz.variation.fitting import reshape
from graphcert.fuzz.variation.sketch import Sketch, converted, key_of, setting_slots
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import input_symbols
from graphcert.graph.dtypes import BOOL, INT32, INT64, UINT8, Array, DType
from graphcert.graph.types import TensorType, specialized, tensor_type
from graphcert.ops.analysis import Analyzer
from graphcert.verify.hashing import all_constants

_Numbers = Callable[[Array, DType], Array | float]


def _ulps(x: Array | float, count: float, dtype: DType) -> Array | float:
    """For an integer type, the neighbour on that side."""
    return x * (1 + count * 2.0 ** -dtypes.float_format(dtype)[0]) if dtypes.is_float(dtype) else x + np.sign(count)


def _last(x: Array, value: float) -> Array:
    return np.append(x.ravel()[:-1], value).reshape(x.shape)


def _noise(x: Array, dtype: DType) -> Array:
    return np.random.default_rng(x.size).normal(0, 1 if dtypes.is_float(dtype) else 3, x.shape)


_ANY_TYPE: Mapping[str, _Numbers] = {
    **{str(value): partial(lambda value, x, dtype: value, value) for value in (0, 1, -1, 2, 3, 6, 100)},
    "the same": lambda x, dtype: x,
    "next above": lambda x, dtype: _ulps(x, 1, dtype),
    "next below": lambda x, dtype: _ulps(x, -1, dtype),
    "negated": lambda x, dtype: -x,
    "doubled": lambda x, dtype: 2 * x,
    "last differs": lambda x, dtype: _last(x, x.flat[-1] + 1),
    "last is 0": lambda x, dtype: _last(x, 0),
    "last negated": lambda x, dtype: _last(x, -x.flat[-1]),
    "reversed": lambda x, dtype: np.flip(x),
    "noise": _noise,
}
_FLOATS: Mapping[str, _Numbers] = {
    **{f"{value:g}": partial(lambda value, x, dtype: value, value) for value in (-0.0, 0.5, 1e-9, 1e-4, 4096, -1e4)},
    **{f"end {i}": partial(lambda i, x, dtype: near_the_ends(dtype)[i], i) for i in range(7)},
    "lowest": lambda x, dtype: -dtypes.float_format(dtype)[2],
    "-inf": lambda x, dtype: -np.inf,
    "nearly 1": lambda x, dtype: _ulps(1.0, 16, dtype),
    "16 above": lambda x, dtype: _ulps(x, 16, dtype),
    "slightly off": lambda x, dtype: x * 1.004 + 1e-4,
    "2% off": lambda x, dtype: x * 0.98,
    "large": lambda x, dtype: x * 300,
    "small": lambda x, dtype: x / 300,
}
_INTEGERS: Mapping[str, _Numbers] = {
    "least": lambda x, dtype: max(dtypes.integer_range(dtype)[0], -(2**31)),
    "greatest": lambda x, dtype: min(dtypes.integer_range(dtype)[1], 2**31),
}
_SIBLINGS = {UINT8: np.dtype(np.int8), np.dtype(np.int8): UINT8, INT64: INT32, INT32: INT64}


def value_changes(seed: Seed) -> Iterator[Change]:
    graph = seed.model.graph
    slots = [(node, slot, name) for node in seed.nodes.values() for slot, name in enumerate(node.inputs)]
    data = {name for n, slot, name in slots if slot not in setting_slots(n.op, n.opset, n.domain).values()}
    for name, weight in all_constants(graph).items():
        dtype = weight.array.dtype
        if name in data and weight.array.size and dtype.kind not in "Oc":
            yield from _constant_changes(name, dtype)
        elif any(name == read for _, _, read in slots) and dtype == INT64:
            for label in ("next above", "next below", "last differs", "reversed"):
                yield Change(name, "numbers", label, partial(_set_numbers, name, _ANY_TYPE[label]))
            yield Change(name, "standing", "default", partial(_make_input, name, True))
    constants, uses = all_constants(graph), Counter(name for _, _, name in slots)
    for node, slot, name in (use for use in slots if use[2] in data and use[2]):
        use, aspect = (key_of(node), slot), f"operand {slot}"
        if name in constants and uses[name] > 1:  # A pass may forget to compare what a seed always shares.
            for label in ("the same", "next above", "doubled", "3"):
                yield Change(use[0], aspect, label, partial(_unshare, *use, _ANY_TYPE[label]))
        elif name not in constants:
            yield Change(use[0], aspect, "zeros", partial(_cut_operand, *use, True))
            yield Change(use[0], aspect, "an input of its own", partial(_cut_operand, *use, False))
    for port in graph.inputs:
        yield Change(port.name, "standing", "constant", partial(_make_constant, port.name))
        for axis in range(len(tensor_type(port.type).shape or ())):
            for label in ("1", "2", "5", "6", "17", "symbol"):
                yield Change(port.name, f"dim {axis}", label, partial(_set_dim, port.name, axis, label))
    yield from (Change("", "dims", label, partial(_set_dims, label)) for label in ("fixed", "1", "2", "3"))
    present = {tensor_type(type_).dtype for type_ in seed.types.values()}
    for old, new in _SIBLINGS.items():
        if old in present:
            yield to_type(old, new)


def _table(dtype: DType) -> Mapping[str, _Numbers]:
    return {**_ANY_TYPE, **(_FLOATS if dtypes.is_float(dtype) else _INTEGERS)}


def _constant_changes(name: str, dtype: DType) -> Iterator[Change]:
    table = _table(dtype)
    for label in ("0", "1") if dtype == BOOL else table:
        yield Change(name, "numbers", label, partial(_set_numbers, name, table[label]))
    yield from (Change(name, "shape", str(n), partial(_set_ones, name, n)) for n in (0, 1, 2, -1))
    for axis in range(1, MAX_RANK):
        yield from (Change(name, "shape", f"along -{axis}", partial(_spread, name, -axis, x)) for x in (True, False))
    yield Change(name, "standing", "input", partial(_make_input, name, False))
    yield Change(name, "standing", "default", partial(_make_input, name, True))
    yield Change(name, "standing", "respelled", lambda sketch, analyzer: sketch.respell(name))


def _array(sketch: Sketch, name: str) -> Array:
    if name not in sketch.constants or not sketch.constants[name].size:
        raise Rejected
    return sketch.constants[name]


def _set_numbers(name: str, numbers: _Numbers, sketch: Sketch, analyzer: Analyzer) -> None:
    old = _array(sketch, name)
    if numbers not in _table(old.dtype).values():  # An earlier change has given it another type.
        raise Rejected
    with np.errstate(all="ignore"):
        new = np.broadcast_to(np.asarray(numbers(old.astype(np.float64), old.dtype), np.float64), old.shape)
        sketch.set_constant(name, converted(new.copy(), old.dtype))


def _unshare(key: str, slot: int, numbers: _Numbers, sketch: Sketch, analyzer: Analyzer) -> None:
    """One use of a constant gets a copy, with these numbers."""
    step = sketch.step(key)
    step.set_operand(slot, sketch.new_constant(_array(sketch, step.operand(slot)), step.operand(slot)))
    _set_numbers(step.operand(slot), numbers, sketch, analyzer)


def _cut_operand(key: str, slot: int, zeros: bool, sketch: Sketch, analyzer: Analyzer) -> None:
    """One use of a value gets a new input, or a constant of zeros, in its place."""
    step = sketch.step(key)
    old = step.operand(slot)
    step.set_operand(slot, name := sketch.new_input(sketch.dtype(old), ()))
    sketch.retype(name, sketch.dtype(old), sketch.shape(old))
    if zeros:
        _make_constant(name, sketch, analyzer)
        sketch.set_constant(name, np.zeros_like(sketch.constants[name]))


def _partner(sketch: Sketch, name: str) -> str:
    """The data that a constant is used with."""
    others = (x for step in sketch.steps() if name in step.inputs for x in step.inputs if x and x != name)
    return max(others, key=lambda x: x not in sketch.constants, default=name)


def _set_ones(name: str, rank: int, sketch: Sketch, analyzer: Analyzer) -> None:
    """One element, at this rank. At -1 it keeps its elements, and has a higher rank than the data."""
    shape = _array(sketch, name).shape
    wider = (1,) * max(1, len(sketch.shape(_partner(sketch, name))) + 1 - len(shape)) + shape
    sketch.retype(name, sketch.dtype(name), wider if rank < 0 else (1,) * rank)


def _spread(name: str, axis: int, varies: bool, sketch: Sketch, analyzer: Analyzer) -> None:
    """A vector along one axis of the data, counted from the end."""
    array, data = _array(sketch, name), _partner(sketch, name)
    shape = list(sketch.shape(data))
    if -axis > len(shape):
        raise Rejected
    size = shape[axis] = dim if isinstance(dim := shape[axis], int) and dim > 1 else 3
    reshape(sketch, data, shape)
    vector = (size, *(1,) * (-axis - 1))
    if varies:
        sketch.retype(name, array.dtype, vector)
    else:
        sketch.set_constant(name, np.full(vector, array.flat[0], array.dtype))


def _make_input(name: str, has_default: bool, sketch: Sketch, analyzer: Analyzer) -> None:
    array = _array(sketch, name)
    del sketch.constants[name]
    sketch.main.inputs.append(name)
    sketch.types[name] = TensorType(array.dtype, array.shape)
    if has_default:
        sketch.defaults[name] = array


def _make_constant(name: str, sketch: Sketch, analyzer: Analyzer) -> None:
    if name not in sketch.main.inputs:
        raise Rejected
    _substitute(sketch, {symbol.name: 3 for symbol in dims.symbols(*sketch.shape(name))})
    dtype, sizes = sketch.dtype(name), dims.static(sketch.shape(name))
    if sizes is None or np.prod(sizes) > 1 << 13:
        raise Rejected
    numbers = _noise(np.empty(sizes), dtype)
    sketch.main.inputs.remove(name)
    sketch.main.owned.append(name)
    sketch.set_constant(
        name, sketch.defaults.pop(name, converted(numbers if dtypes.is_float(dtype) else numbers > 0, dtype))
    )


def _substitute(sketch: Sketch, sizes: Mapping[str, Dim]) -> None:
    for name in sketch.main.inputs:
        sketch.types[name] = specialized(sketch.types[name], sizes)


def _set_dim(name: str, axis: int, label: str, sketch: Sketch, analyzer: Analyzer) -> None:
    if name not in sketch.main.inputs or axis >= len(shape := list(sketch.shape(name))):
        raise Rejected
    shape[axis] = int(label) if label.isdecimal() else sketch.new_symbol()
    sketch.retype(name, sketch.dtype(name), shape)


def _set_dims(label: str, sketch: Sketch, analyzer: Analyzer) -> None:
    """Every symbolic dim gets a size of its own, or all dims the same. Then a wrong axis runs, and shows in values."""
    symbols = input_symbols(sketch.graph(sketch.main))
    _substitute(sketch, {s.name: int(label) if label.isdecimal() else 2 + i % 4 for i, s in enumerate(symbols)})
    for name in (name for name in sketch.main.inputs if label in ("2", "3")):
        sketch.retype(name, sketch.dtype(name), [dim if dim == 1 else int(label) for dim in sketch.shape(name)])
