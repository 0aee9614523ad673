"""The settings that decide which kinds of kernel a plan has."""

from dataclasses import dataclass

from graphcert.interp.sizes import Size, at_most

DIRECT_WORK = 1 << 23
"""Multiply-adds that a large GPU does without tiling in about the time of a launch or two."""


@dataclass(frozen=True)
class Tuning:
    """Unless it `fuses`, each node's results are stored, and BLAS does every product of floats.

    All bounds on what is small follow from `direct_work`. With 0, small tensors get the kernels of large ones.
    If it `passes_sizes`, its kernels take their sizes as arguments, though the plan has numbers for them.
    """

    fuses: bool = True
    direct_work: int = DIRECT_WORK
    passes_sizes: bool = False

    def is_small(self, work: Size) -> bool:
        return at_most(work, self.direct_work)
