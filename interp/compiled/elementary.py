"""exp, tanh and erf in float64 with no branch and no call, so that loops over them vectorize. Good to a few ulps."""

import math
from decimal import Decimal

from graphcert.interp.compiled.intrinsics import bits_of, float_of, inlined, multiply_add, polynomial

_LOG2_E = 1 / math.log(2)
_LN2_HEAD = round(math.log(2) * 2**32) / 2**32  # Short, so that its product with an exponent is exact.
_LN2_TAIL = float(Decimal(2).ln() - Decimal(_LN2_HEAD))
_ROUNDER = 1.5 * 2.0**52  # Added to a number, it leaves the nearest integer in the last bits.

_expm1_rest = polynomial([1 / math.factorial(n) for n in range(2, 14)])

# -log(erfc(x)) / x in powers of x / (x + 8): a least-squares fit on [0, 6], weighted by its effect on erf.
_erf_exponent = polynomial(
    [
        2 / math.sqrt(math.pi),
        5.092958178940615,
        11.670404790287144,
        8.454086528175669,
        -5.412857322113025,
        24.793953202711382,
        54.684472843488976,
        -159.73838015707034,
        -24.82366767140684,
        1133.2005111240783,
        -1423.2818385389128,
        -6259.373021760874,
        24198.89099397222,
        -6114.355486416579,
        -173635.77433264555,
        589409.1601472889,
        -988053.4137642815,
        897599.5147939806,
        -354830.7289979404,
    ]
)


@inlined
def _reduced(x: float) -> tuple[int, float]:
    """n and p, where exp(x) = 2**n * (1 + p)."""
    shifted = multiply_add(x, _LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    rest = multiply_add(n, -_LN2_TAIL, multiply_add(n, -_LN2_HEAD, x))
    return bits_of(shifted) - bits_of(_ROUNDER), multiply_add(rest * rest, _expm1_rest(rest), rest)


@inlined
def _expm1(x: float) -> float:
    """For sizes up to 700."""
    n, p = _reduced(x)
    power = float_of((n + 1023) << 52)
    return float(multiply_add(power, p, power - 1.0))


@inlined
def exp(x: float) -> float:
    n, p = _reduced(-746.0 if x < -746.0 else 710.0 if x > 710.0 else x)
    half = ((n + 2046) & 0xFFF) >> 1  # In two factors, so that the result may be subnormal or overflow.
    return float((1.0 + p) * float_of(half << 52) * float_of((n + 2046 - half) << 52))


@inlined
def tanh(x: float) -> float:
    grown = _expm1(40.0 if abs(x) > 20.0 else 2.0 * abs(x))
    return math.copysign(grown / (grown + 2.0), x)


@inlined
def erf(x: float) -> float:
    size = 6.0 if abs(x) > 6.0 else abs(x)
    return math.copysign(_expm1(-size * _erf_exponent(size / (size + 8.0))), x)
