"""The weights of a trail. One that either model has goes by its hash, and a small one is written out.

A large one that lived only between two rewrites is *derived*: a recipe makes it from its window, or from weights that
come earlier. No recipe is trusted, since the window's check judges whatever it gives. Where none fits, the weight is
written out after all.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.tensors import TensorReader
from graphcert.graph.types import MAX_TRACKED
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, tensors
from graphcert.verify.hashing import all_constants
from graphcert.verify.trail.forms import Json, bytes_of, text_of

_SMALL = 1024
"""In bytes."""
_MAX_ORDERS = 24


def weights_in(graphs: Iterable[Graph]) -> dict[bytes, Weight]:
    """By their digests, with defaults and those in attributes."""
    found: list[Weight] = []
    for graph in graphs:
        found += (*all_constants(graph).values(), *(w for inner in graph.graphs() for w in inner.defaults.values()))
        values = (value for node in graph.all_nodes() for value in node.attrs.values())
        found += (value for value in values if isinstance(value, Weight))
    return {weight.digest: weight for weight in found}


def stated_weight(weight: Weight, stored: Mapping[bytes, Weight]) -> Json:
    """Its entry without a recipe."""
    is_stored = weight.array.size > MAX_TRACKED and weight.digest in stored
    return {"sha256": weight.digest.hex()} if is_stored else {"tensor": _spelled(weight.array)}


def weight_of(entry: Json, stored: Mapping[bytes, Weight]) -> Weight:
    """The converse. Raises `LookupError` for a hash that is not `stored`."""
    return Weight(_read(entry["tensor"])) if "tensor" in entry else stored[bytes.fromhex(entry["sha256"])]


class WeightWriter:
    """`entries` are the trail's table. `stored` are the weights of the two models."""

    def __init__(self, stored: Mapping[bytes, Weight]) -> None:
        self.entries: list[Json] = []
        self._stored = stored
        self._numbers: dict[bytes, int] = {}

    def number(self, weight: Weight, before: Graph | None) -> int:
        """Its place in the table. If it is new there, it was made in the window that has this `before`."""
        if weight.digest not in self._numbers:
            entry = self._entry(weight, before)
            self._numbers[weight.digest] = len(self.entries)
            self.entries.append(entry)
        return self._numbers[weight.digest]

    def _entry(self, weight: Weight, before: Graph | None) -> Json:
        array = weight.array
        if array.nbytes > _SMALL and weight.digest not in self._stored and before and not array.dtype.hasobject:
            sources = [w for w in weights_in([before]).values() if w.array.dtype == array.dtype and w.array.size > 1]
            for recipe, used in _recipes(array, before, sources):
                with suppress(GraphcertError, ValueError):
                    if Weight(_derived(recipe, [w.array for w in used], before)).digest == weight.digest:
                        return recipe | {"of": [self.number(w, None) for w in used]}
        return stated_weight(weight, self._stored)


class WeightReader:
    """Raises `LookupError` for a hash that neither model has."""

    def __init__(self, entries: Sequence[Json], stored: Mapping[bytes, Weight]) -> None:
        self._entries = entries
        self._stored = stored
        self._made: dict[int, Weight] = {}

    def weight(self, number: int, before: Graph) -> Weight:
        """The first window to ask for it is the one that made it."""
        if number not in self._made:
            entry = self._entries[number]
            if "of" in entry:
                sources = [self.weight(source, before).array for source in entry["of"] if 0 <= source < number]
                self._made[number] = Weight(_derived(entry, sources, before))
            else:
                self._made[number] = weight_of(entry, self._stored)
        return self._made[number]


def _derived(recipe: Json, sources: Sequence[Array], before: Graph) -> Array:
    match recipe:
        case {"folded": int(output)}:
            (value,) = Interpreter(Mode.STRICT).run(before.computing([before.outputs[output].name]), {}, Run())
            return tensors(value)[0].declared()
        case {"joined": int(axis)}:
            return np.concatenate(sources, axis)
        case {"transposed": list(order), "shape": list(shape)}:
            return sources[0].transpose(order).reshape(shape)
    (source,) = sources
    scaled: Array = source.astype(FLOAT64) * np.broadcast_to(_read(recipe["scaled"]), source.shape)
    return scaled.astype(source.dtype)


def _recipes(array: Array, before: Graph, sources: Sequence[Weight]) -> Iterator[tuple[Json, list[Weight]]]:
    """Those that may give the array, each with the weights that it takes. The quickest to try come first."""
    for output in range(0 if before.inputs else len(before.outputs)):
        yield {"folded": output}, []
    for axis in range(array.ndim):
        rest = array.shape[:axis], array.shape[axis + 1 :]
        smaller = (w for w in sources if w.array.ndim == array.ndim and w.array.size < array.size)
        if parts := _parts(
            array, axis, [w for w in smaller if (w.array.shape[:axis], w.array.shape[axis + 1 :]) == rest]
        ):
            yield {"joined": axis}, parts
    for source in (w for w in sources if w.array.size == array.size):
        if source.array.shape == array.shape and dtypes.is_float(array.dtype):
            yield from ((recipe, [source]) for recipe in _scalings(array, source.array))
        for order in itertools.islice(itertools.permutations(range(source.array.ndim)), _MAX_ORDERS):
            yield {"transposed": list(order), "shape": list(array.shape)}, [source]


def _parts(array: Array, axis: int, sources: Sequence[Weight]) -> list[Weight]:
    """Those that make it up along this axis, in order; or none."""
    parts, rest = [], np.moveaxis(array, axis, 0)
    while len(rest):
        laid = ((w, np.moveaxis(w.array, axis, 0)) for w in sources)
        part = next((w for w, own in laid if np.array_equal(rest[: len(own)], own)), None)
        if part is None:
            return []
        parts.append(part)
        rest = rest[part.array.shape[axis] :]
    return parts


def _scalings(array: Array, source: Array) -> Iterator[Json]:
    """With one factor for all, or for each slice along an axis. Each element gives bounds for its factor."""
    with np.errstate(all="ignore"):
        old, new = source.astype(FLOAT64), array.astype(FLOAT64)
        infinity = np.array(np.inf, array.dtype)
        ends = [(new + np.nextafter(array, side).astype(FLOAT64)) / (2 * old) for side in (-infinity, infinity)]
        low, high = np.where(old == 0, -np.inf, np.minimum(*ends)), np.where(old == 0, np.inf, np.maximum(*ends))
        for kept in (None, *range(array.ndim)):
            others = tuple(axis for axis in range(array.ndim) if axis != kept)
            least, most = low.max(others, keepdims=True), high.min(others, keepdims=True)
            if (least <= most).all() and least.size < array.size:
                yield {"scaled": _spelled(np.nan_to_num((least + most) / 2, nan=1))}


def _spelled(array: Array) -> str:
    return text_of(onnx.numpy_helper.from_array(array).SerializeToString())


def _read(text: str) -> Array:
    return TensorReader(None).dense(onnx.TensorProto.FromString(bytes_of(text)))
