"""Giving a model's data one axis more, or one fewer. Each node's settings follow, so that it still does the same."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.fuzz.generate.draws import Rejected
from graphcert.fuzz.variation.facets import data_slot
from graphcert.fuzz.variation.fitting import BROADCASTING, CONVOLUTIONS
from graphcert.fuzz.variation.sketch import Sketch, Step, setting_slots
from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.types import Type, tensor_type

_WINDOW_LISTS = ("kernel_shape", "strides", "dilations", "output_padding", "pads")
_AXIS_LISTS = ("starts", "ends", "steps", "pads", "scales", "sizes", "repeats", "roi")
_OF_BOTH_ENDS = ("pads", "roi")


@dataclass(frozen=True)
class Shift:
    """An axis of this `size` comes in at the position `at`, or with no size, the axis there goes."""

    at: int
    size: Dim | None

    def of_list(self, entries: Sequence[Any], new: Any) -> tuple[Any, ...]:
        at = self.at
        return (*entries[:at], *entries[at + 1 :]) if self.size is None else (*entries[:at], new, *entries[at:])

    def of_axis(self, axis: int, rank: int) -> int | None:
        """Counted from the same end as before. None for the axis that goes."""
        place, more = axis + rank * (axis < 0), -1 if self.size is None else 1
        if self.size is None and place == self.at:
            return None
        return place + more * (place >= self.at) - (rank + more) * (axis < 0)


class Reranking:
    """One walk over a sketch, in which the data that flows into the node `key` gains an axis or loses one."""

    def __init__(self, sketch: Sketch, key: str, at: int, *, grows: bool) -> None:
        self._sketch = sketch
        self._before: dict[str, Type] = dict(sketch.types)
        self._shifts: dict[str, Shift] = {}
        step = sketch.step(key)
        root = self._root(step.operand(data_slot(step.op)))
        rank = len(sketch.shape(root))
        if not grows and not rank:
            raise Rejected
        is_large = dims.bounds(dims.product(d for d in sketch.shape(root) if isinstance(d, int)))[0] > 512
        shift = Shift(min(at, rank - (not grows)), (1 if is_large else 2 + (rank == 3)) if grows else None)
        peers = (name for name in sketch.main.inputs if len(tensor_type(sketch.types[name]).shape or ()) == rank > 0)
        for name in dict.fromkeys((root, *peers)):
            sketch.retype(name, sketch.dtype(name), shift.of_list(sketch.shape(name), shift.size))
            self._shifts[name] = shift

    def _root(self, name: str) -> str:
        """The input or constant that the value's data comes from."""
        while (maker := self._sketch.maker(name)) is not None and maker.inputs:
            operands = maker.inputs if maker.op in BROADCASTING else maker.inputs[:1]
            name = max(operands, key=lambda x: (x not in self._sketch.constants, len(self._old_shape(x) or ())))
        if not self._sketch.is_free(name):
            raise Rejected
        return name

    def follow(self, step: Step) -> None:
        """Adapt a node whose operands may have changed."""
        operands = step.inputs if step.op in BROADCASTING or step.op == "Concat" else step.inputs[:1]
        data = next((name for name in operands if self._shift(name)), None)
        if data is None or step.blocks:
            return
        shift, old = self._shift(data), self._old_shape(data)
        assert shift is not None and old is not None
        if step.op in BROADCASTING:
            self._follow_operands(step, shift, len(old))
        elif "kernel_shape" in step.attrs or step.op in CONVOLUTIONS:
            self._follow_window(step, shift)
        elif step.op == "Transpose" and "perm" in step.attrs:
            shift = self._follow_perm(step, shift)
        elif step.op == "Einsum":
            self._follow_equation(step, shift)
        elif step.op in ("Reshape", "Expand"):
            self._follow_target(step, shift, old)
        else:
            self._follow_axes(step, shift, len(old))
        if len(self._old_shape(step.outputs[0]) or ()) == len(old) and step.op not in ("Reshape", "Einsum"):
            self._shifts.update(dict.fromkeys(step.outputs, shift))

    def _old_shape(self, name: str) -> Shape | None:
        return tensor_type(self._before.get(name)).shape

    def _shift(self, name: str) -> Shift | None:
        """Where a node changes the rank itself, the first dim that differs tells."""
        old, new = self._old_shape(name), tensor_type(self._sketch.types.get(name)).shape
        if old is None or new is None or abs(len(new) - len(old)) != 1:
            return None
        at = next((i for i, pair in enumerate(zip(old, new)) if pair[0] != pair[1]), min(len(old), len(new)))
        return self._shifts.get(name) or Shift(at, new[at] if len(new) > len(old) else None)

    def _follow_operands(self, step: Step, shift: Shift, rank: int) -> None:
        for name in (name for name in step.inputs if self._sketch.is_free(name) and not self._shift(name)):
            shape = self._sketch.shape(name)
            own = Shift(shift.at - rank + len(shape), shift.size)
            if 0 <= own.at < len(shape) + (shift.size is not None) and (own.at or shift.size is None):
                self._sketch.retype(name, self._sketch.dtype(name), own.of_list(shape, 1))

    def _follow_window(self, step: Step, shift: Shift) -> None:
        if shift.at < 2:
            raise Rejected
        own = Shift(shift.at - 2, shift.size)
        for name in _WINDOW_LISTS:
            self._follow_list(step, name, own)
        if step.op in CONVOLUTIONS:
            weights = self._root(step.operand(CONVOLUTIONS[step.op]))
            shape = self._sketch.shape(weights)
            if not self._shift(weights):
                self._sketch.retype(weights, self._sketch.dtype(weights), shift.of_list(shape, 1))

    def _follow_list(self, step: Step, name: str, shift: Shift) -> None:
        """The new axis is left as it is."""
        if entries := self._sketch.setting(step, name):
            halves = (entries[: len(entries) // 2], entries[len(entries) // 2 :])
            neutral = {"pads": 0, "output_padding": 0, "starts": 0, "ends": 1 << 30, "sizes": shift.size}.get(name, 1)
            parts = halves if name in _OF_BOTH_ENDS else (entries,)
            if shift.at < len(parts[0]) + (shift.size is not None) and isinstance(neutral, int | None):
                self._sketch.set_setting(step, name, sum((shift.of_list(part, neutral) for part in parts), ()))

    def _follow_perm(self, step: Step, shift: Shift) -> Shift:
        """A new axis goes where its neighbour does. Gives the shift of the result."""
        perm = step.attrs["perm"]
        result = Shift(perm.index(shift.at) if shift.at in perm else len(perm), shift.size)
        if shift.at == 0 and shift.size is not None:
            result = shift
        moved = [shift.of_axis(axis, len(perm)) for axis in perm]
        step.attrs["perm"] = result.of_list(moved, shift.at)
        if not step.attrs["perm"]:
            del step.attrs["perm"]
        return result

    def _follow_equation(self, step: Step, shift: Shift) -> None:
        """A new letter is a batch axis of every operand. One that goes, goes from them all."""
        equation = step.attrs["equation"].replace(" ", "")
        terms, arrow, result = equation.partition("->")
        if "." in equation:
            return
        grows = shift.size is not None
        letter = min(set(string.ascii_lowercase) - set(equation)) if grows else terms[shift.at]
        new = []
        for term, name in zip(terms.split(","), step.inputs):
            own = shift if grows else Shift(term.find(letter), None)
            new.append("".join(own.of_list(term, letter)) if own.at >= 0 else term)
            if own.at >= 0 and self._sketch.is_free(name) and len(shape := self._sketch.shape(name)) == len(term):
                self._sketch.retype(name, self._sketch.dtype(name), own.of_list(shape, shift.size))
        result = letter + result if grows and arrow else result.replace(letter, "")
        step.attrs["equation"] = ",".join(new) + arrow + result

    def _follow_target(self, step: Step, shift: Shift, old: Shape) -> None:
        target = self._sketch.setting(step, "shape")
        if target is None or not isinstance(shift.size, int | None):
            return
        own = Shift(shift.at + (len(target) - len(old)) * (step.op == "Expand"), shift.size)
        is_there = 0 <= own.at < len(target) and (
            step.op == "Expand" or target[own.at] in (0, *old[shift.at : shift.at + 1])
        )
        if own.at >= 0 and (shift.size is not None or is_there):
            self._sketch.set_setting(step, "shape", own.of_list(target, shift.size))

    def _follow_axes(self, step: Step, shift: Shift, rank: int) -> None:
        sketch = self._sketch
        for name in ("axis", "start", "end"):
            if isinstance(axis := sketch.setting(step, name), int):
                moved = shift.of_axis(axis, rank)
                sketch.set_setting(step, name, -(axis < 0) if moved is None else moved)
        axes = sketch.setting(step, "axes")
        if not isinstance(axes, tuple):
            for name in (name for name in _AXIS_LISTS if name in setting_slots(step.op, step.opset, step.domain)):
                self._follow_list(step, name, shift)
            return
        places = [shift.of_axis(axis, rank + len(axes) * (step.op == "Unsqueeze")) for axis in axes]
        if places == [None]:  # Another axis takes over.
            places = [-(axes[0] < 0)]
        for name in _AXIS_LISTS if None in places else ():
            self._follow_list(step, name, Shift(places.index(None), None))
        sketch.set_setting(step, "axes", tuple(np.array([axis for axis in places if axis is not None], int).tolist()))
