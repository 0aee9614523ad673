"""Writes the values and stores of a program as statements of HIP, which is also CUDA.

No name from a model ever enters the source.
"""

from collections.abc import Iterable, Iterator, Sequence

from graphcert.graph.traversal import needs_first
from graphcert.kernels.index import Variation
from graphcert.kernels.program import DOT, KernelValue, Program, Store

UNROLLED = '_Pragma("unroll")'


def operands_of(stores: Iterable[Store]) -> list[KernelValue]:
    return [value for store in stores for value in (store.offset, store.value)]


def needed(targets: Iterable[KernelValue], done: set[KernelValue]) -> list[KernelValue]:
    """In an order in which they can be computed."""

    def is_missing(value: KernelValue) -> bool:
        return value not in done and value.kind not in ("name", "reduce")

    def needs(value: KernelValue) -> Iterable[KernelValue]:
        """A dot computes its term in a loop of its own."""
        return filter(is_missing, value.args[1:] if value.kind == "dot" else value.args)

    return list(needs_first(filter(is_missing, targets), needs))


class Writer:
    """`done` are the values in scope. Those that are `held` have a place for each item of the row."""

    def __init__(self, program: Program, held: Iterable[KernelValue] = ()) -> None:
        self.lines: list[str] = []
        self.done: set[KernelValue] = set()
        self.each_lane = f"{UNROLLED} for (i32 lane = 0; lane < {program.width}; lane++) "
        self._width = program.width
        self._held = set(held)
        self._numbers = {value: i for i, value in enumerate(program.values.values())}

    def lanes(self, value: KernelValue) -> str:
        return f"[{self._width}]" if value.level & Variation.LANE else ""

    def each(self, *values: KernelValue) -> str:
        """What to put ahead of a statement about these."""
        return self.each_lane if any(value.level & Variation.LANE for value in values) else ""

    def variable(self, value: KernelValue) -> str:
        return f"v{self._numbers[value]}"

    def name(self, value: KernelValue) -> str:
        """As it is used, for the current item and lane."""
        if value.kind == "name":
            return value.text
        item = "[item]" if value in self._held else ""
        lane = "[lane]" if value.level & Variation.LANE else ""
        return f"{self.variable(value)}{item}{lane}"

    def compute(self, targets: Iterable[KernelValue]) -> None:
        for value in needed(targets, self.done):
            self._define(value)

    def begin(self, reduction: KernelValue) -> None:
        """Declares it, with its first value."""
        self.lines.append(f"{reduction.type} {self.variable(reduction)}{self.lanes(reduction)};")
        self.lines.append(f"{self.each(reduction)}{self.name(reduction)} = {self.name(reduction.args[1])};")

    def update(self, reduction: KernelValue) -> str:
        name, term = self.name(reduction), f"({reduction.type}){self.name(reduction.args[0])}"
        return f"{self.each_lane}{name} = {reduction.text}::of({name}, {term});"

    def loop(self, header: str, targets: Sequence[KernelValue], ending: Sequence[str]) -> None:
        """Over the columns. What is the same for the whole row is computed ahead of it. The `ending` closes it."""
        self.compute(value for value in needed(targets, self.done) if not value.level & ~Variation.LANE)
        outside = set(self.done)
        self.lines.append(header)
        self.compute(targets)
        self.lines += ending
        self.done &= outside | self._held

    def packing(self, value: KernelValue) -> str:
        """Declares `out`, with all its lanes."""
        return f"Pack<{value.type}, {self._width}> out; {self.each_lane}out.at[lane] = {self.name(value)};"

    def storing(self, stores: Iterable[Store]) -> Iterator[str]:
        for pointer, type_, offset, value, how, _ in stores:
            at, x = self.name(offset), self.name(value)
            if how == "pack":
                yield f"{{ {self.packing(value)} *(Pack<{type_}, {self._width}>*)({pointer} + {at}) = out; }}"
            elif how:
                bits = "u64" if type_ in ("i64", "u64", "double") else "u32"
                yield f"{self.each_lane}combine<{how}, {bits}>({pointer} + {at}, {x});"
            else:
                yield f"{self.each(offset, value)}{pointer}[{at}] = {x};"

    def _define(self, value: KernelValue) -> None:
        self.done.add(value)
        name, args = self.name(value), list(map(self.name, value.args))
        if value.kind == "pack":
            load = f"*(const {value.type}*)({value.text} + {args[0]})"
            if len(args) > 1:  # Zeros where it is not live.
                load = f"{{}}; if ({args[1]}) {name} = {load}"
            self.lines.append(f"{value.type} {name} = {load};")
            return
        each = self.each(value)
        if value not in self._held:
            self.lines.append(f"{value.type} {self.variable(value)}{self.lanes(value)};")
        self.lines.append(f"{each}{name} = ({value.type})({value.text.format(*args)});")
        if value.kind == "dot":
            outside = set(self.done)
            self.lines.append(f'_Pragma("unroll 3") for (i32 {DOT} = 0; {DOT} < {args[1]}; {DOT}++) {{')
            self.compute(value.args[:1])
            self.lines.append(f"{each}{name} += {args[0]}; }}")
            self.done = outside


def statements(program: Program, result: KernelValue | None = None) -> list[str]:
    """Of a program that does not reduce. With a `result`, they end by returning its lanes."""
    out = Writer(program)
    out.compute([*operands_of(program.stores), *program.checks, *([result] if result else [])])
    return [*out.lines, *out.storing(program.stores), *([out.packing(result), "return out;"] if result else [])]
