"""Which elementwise work can be done in float32 lanes, with the same bits."""

from collections.abc import Callable

from graphcert.interp.compiled.codes import Step, Storage
from graphcert.interp.layout import View
from graphcert.interp.terms import ROUNDING_STEPS, Lanes, Lazy

_NARROW = (Storage.F32, Storage.F16, Storage.BF16)
_EXACT = frozenset({Step.F_MAX, Step.F_MIN, Step.F_NEG, Step.F_ABS})
_FUNCTIONS = frozenset({Step.F_SQRT, Step.F_EXP, Step.F_TANH, Step.F_ERF})
_COMPARISONS = frozenset({Step.F_LT, Step.F_LE, Step.F_EQ})


def in_singles(root: Lazy, is_single: Callable[[View], bool]) -> Lazy | None:
    """The same pass for a SINGLES instruction, or None. `is_single` says if float32 holds all of a float64 view."""

    def flags(term: Lanes) -> Lanes | None:
        if isinstance(term, View):
            return term if term.storage is Storage.U8 else None
        return of_floats(term) if term.step in _COMPARISONS else None

    def floats(term: Lanes) -> Lanes | None:
        if isinstance(term, View):
            return term if term.storage in _NARROW or (term.storage is Storage.F64 and is_single(term)) else None
        step, args = term.step, term.args
        if step in _EXACT or (step in ROUNDING_STEPS and term.is_single):
            return of_floats(term)
        if step is Step.TO_FLOAT32:
            return of_floats(args[0]) if isinstance(args[0], Lazy) and args[0].step in _FUNCTIONS else None
        if step is Step.WHERE:
            return _with(term, [flags(args[0]), floats(args[1]), floats(args[2])])
        return term if step is Step.ROWS and term.target.storage in _NARROW else None

    def of_floats(term: Lazy) -> Lazy | None:
        return _with(term, list(map(floats, term.args)))

    if root.step is Step.STORE or (root.step is Step.REDUCE and root.extra[1] in (Step.F_ADD, Step.F_MAX)):
        return of_floats(root) if root.target.storage is Storage.F32 else None
    return None


def _with(term: Lazy, args: list[Lanes | None]) -> Lazy | None:
    found = [arg for arg in args if arg is not None]
    extra = () if term.step in ROUNDING_STEPS else term.extra
    return Lazy(term.step, found, term.shape, *extra) if len(found) == len(args) else None
