"""The tasks of `verify/sweeps.py`. They stand in this folder so that a change to them compiles it again."""

from enum import IntEnum, auto


class Sweep(IntEnum):
    """What the judge asks of all elements of a tensor or two. `verify/elementwise.py` says what each gives."""

    GAPS = auto()
    GAPS_OF_NUMBERS = auto()
    GAPS_OF_FINITE = auto()
    ULPS = auto()
    LAST_BITS = auto()
    MOVE = auto()
    MOVE_INEXACT = auto()
    ROUND = auto()
    SIZE = auto()
    TALLY = auto()
