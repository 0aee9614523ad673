"""The steps that compute one register from others."""

import math

import numpy as np

from graphcert.interp.compiled import elementary
from graphcert.interp.compiled.codes import Fault, Step
from graphcert.interp.compiled.intrinsics import (
    bits_of,
    compiled,
    compiled_reassociating,
    f64,
    float_of,
    i64,
    wide_vectors,
)

_EXPONENT = 0x7FF << 52
_MAGNITUDE = (1 << 63) - 1
_LEAST = -(1 << 63)


@compiled
def compute_single(step: int, out: int, a: int, b: int, n: int) -> None:
    """One of the four commonest steps, rounded to float32 in the same pass."""
    wide_vectors()
    x, y, z = f64(a), f64(b), f64(out)
    if step == Step.F_ADD:
        for i in range(n):
            z[i] = np.float32(x[i] + y[i])
    elif step == Step.F_MUL:
        for i in range(n):
            z[i] = np.float32(x[i] * y[i])
    elif step == Step.F_SUB:
        for i in range(n):
            z[i] = np.float32(x[i] - y[i])
    else:
        for i in range(n):
            z[i] = np.float32(x[i] / y[i])


@compiled
def compute(step: int, out: int, a: int, b: int, n: int) -> int:
    """Apply a step of one or two registers. The loops of the common ones are kept apart, so that they vectorize."""
    wide_vectors()
    x, y, z = f64(a), f64(b), f64(out)
    p, q, r = i64(a), i64(b), i64(out)
    if step == Step.F_ADD:
        for i in range(n):
            z[i] = x[i] + y[i]
    elif step == Step.F_MUL:
        for i in range(n):
            z[i] = x[i] * y[i]
    elif step == Step.TO_FLOAT32:
        for i in range(n):
            z[i] = np.float32(x[i])
    elif step == Step.F_SUB:
        for i in range(n):
            z[i] = x[i] - y[i]
    elif step == Step.F_DIV:
        for i in range(n):
            z[i] = x[i] / y[i]
    elif step == Step.F_MAX:
        for i in range(n):
            z[i] = x[i] if (x[i] >= y[i]) | (x[i] != x[i]) else y[i]
    elif step == Step.F_MIN:
        for i in range(n):
            z[i] = x[i] if (x[i] <= y[i]) | (x[i] != x[i]) else y[i]
    elif step == Step.F_EQ:
        for i in range(n):
            r[i] = x[i] == y[i]
    elif step == Step.F_LT:
        for i in range(n):
            r[i] = x[i] < y[i]
    elif step == Step.F_LE:
        for i in range(n):
            r[i] = x[i] <= y[i]
    elif step == Step.F_NEG:
        for i in range(n):
            r[i] = p[i] ^ _LEAST
    elif step == Step.F_ABS:
        for i in range(n):
            r[i] = p[i] & _MAGNITUDE
    elif step == Step.F_SQRT:
        for i in range(n):
            z[i] = math.sqrt(x[i])
    elif step == Step.F_EXP:
        for i in range(n):
            z[i] = elementary.exp(x[i])
    elif step == Step.F_TANH:
        for i in range(n):
            z[i] = elementary.tanh(x[i])
    elif step == Step.F_ERF:
        for i in range(n):
            z[i] = elementary.erf(x[i])
    elif step < Step.I_ADD:
        for i in range(n):
            z[i] = _float_function(step, x[i], y[i])
    elif step == Step.I_ADD:
        for i in range(n):
            r[i] = p[i] + q[i]
    elif step == Step.I_SUB:
        for i in range(n):
            r[i] = p[i] - q[i]
    elif step == Step.I_MUL:
        for i in range(n):
            r[i] = p[i] * q[i]
    elif step == Step.I_LT:
        for i in range(n):
            r[i] = p[i] < q[i]
    elif step == Step.I_LE:
        for i in range(n):
            r[i] = p[i] <= q[i]
    elif step == Step.I_AND:
        for i in range(n):
            r[i] = p[i] & q[i]
    elif step == Step.I_TO_FLOAT:
        for i in range(n):
            z[i] = p[i]
    else:
        for i in range(n):
            if Step.I_DIV <= step <= Step.U_FMOD and q[i] == 0:
                return Fault.DIVISION.value
            r[i] = _integer_function(step, p[i], q[i])
    return Fault.NONE.value


@compiled
def _float_function(step: int, x: float, y: float) -> float:
    if step == Step.F_POW:
        return math.pow(x, y)
    if step == Step.F_FLOOR:
        return float(np.floor(x))
    if step == Step.F_CEIL:
        return float(np.ceil(x))
    if step == Step.F_ROUND:
        return float(np.rint(x))
    if step == Step.F_FMOD:
        return float(np.fmod(x, y))
    if step == Step.F_EXPM1:
        return math.expm1(x)
    if step == Step.F_LOG:
        return math.log(x)
    if step == Step.F_LOG1P:
        return math.log1p(x)
    if step == Step.F_SIN:
        return math.sin(x)
    if step == Step.F_COS:
        return math.cos(x)
    if step == Step.F_TAN:
        return math.tan(x)
    if step == Step.F_ASIN:
        return math.asin(x)
    if step == Step.F_ACOS:
        return math.acos(x)
    if step == Step.F_ATAN:
        return math.atan(x)
    if step == Step.F_SINH:
        return math.sinh(x)
    if step == Step.F_COSH:
        return math.cosh(x)
    if step == Step.F_ASINH:
        return math.asinh(x)
    if step == Step.F_ACOSH:
        return math.acosh(x)
    return math.atanh(x)


@compiled
def _integer_function(step: int, p: int, q: int) -> int:
    if step == Step.I_EQ:
        return int(p == q)
    if step == Step.I_OR:
        return p | q
    if step == Step.I_XOR:
        return p ^ q
    if step == Step.I_MAX:
        return p if p > q else q
    if step == Step.I_MIN:
        return p if p < q else q
    if step == Step.I_DIV or step == Step.I_FMOD:
        size = int(np.int64(np.uint64(abs(p)) // np.uint64(abs(q))))
        quotient = size if (p < 0) == (q < 0) else -size
        return quotient if step == Step.I_DIV else p - quotient * q
    if step == Step.U_DIV or step == Step.U_FMOD:
        quotient = int(np.int64(np.uint64(p) // np.uint64(q)))
        return quotient if step == Step.U_DIV else p - quotient * q
    if step == Step.I_POW:
        if q < 0:  # The truncated reciprocal.
            return (p if q & 1 else 1) if p == 1 or p == -1 else 0
        power = 1
        while q:
            power, p, q = power * p if q & 1 else power, p * p, q >> 1
        return power
    if step == Step.I_SHL:
        return p << q if 0 <= q < 64 else 0
    if step == Step.I_SHR:
        return p >> (q if 0 <= q < 64 else 63)
    if step == Step.U_SHR:
        return int(np.int64(np.uint64(p) >> np.uint64(q))) if 0 <= q < 64 else 0
    if step == Step.U_TO_FLOAT:
        return int(bits_of(np.float64(np.uint64(p))))
    x = float_of(p)
    if step == Step.F_TO_INT:
        # ONNX leaves what is out of range undefined. Above 2**63 lies the upper half of uint64.
        return int(x) if abs(x) < 2.0**63 else int(x - 2.0**64) if 0 < x < 2.0**64 else _LEAST
    return _MAGNITUDE if x != x else -(p & _MAGNITUDE) if p < 0 else p


@compiled
def _binade(x: float, least: int) -> int:
    """The bits of the power of two at or below `x`, kept within a format's exponents."""
    power, lowest = bits_of(x) & _EXPONENT, (least + 1023) << 52
    return int(lowest if power < lowest else power)


@compiled
def round_to_format(out: int, a: int, form: int, n: int) -> None:
    """Round to nearest even, once, in any format narrower than float64."""
    wide_vectors()
    shift, least, greatest = (52 - i64(form)[0]) << 52, i64(form)[1], f64(form)[2]
    for i in range(n):
        x = f64(a)[i]
        size = 2 * greatest if abs(x) > 2 * greatest else abs(x)
        magic = float_of(_binade(size, least) + shift)  # Its last bit is the format's last bit.
        rounded = (size + magic) - magic if size == size else size
        f64(out)[i] = math.copysign(math.inf if rounded > greatest else rounded, x)


@compiled
def jitter(out: int, a: int, form: int, seed: int, amplitude: float, n: int) -> None:
    """Move each value of `a` that differs from its rounding in `out` by up to `amplitude` ulps of a format.

    The draw depends on the value, not its position: equal results stay equal, as they do under real rounding.
    """
    wide_vectors()
    scale, least = amplitude * float_of((1023 - i64(form)[0]) << 52), i64(form)[1]
    for i in range(n):
        x = f64(a)[i]
        mixed = (bits_of(x) ^ seed) * 0x2545F4914F6CDD1D
        mixed = (mixed ^ ((mixed >> 32) & 0xFFFFFFFF)) * 0x5851F42D4C957F2D
        share = float_of((0x3FE << 52) | (mixed & _LEAST) | ((mixed >> 11) & ((1 << 52) - 1)))  # 0.5 to 1, signed
        step, floor = scale * float_of(_binade(x, least)), abs(x) * 2.0**-51
        step = abs(x) if step > abs(x) else floor if step < floor else step
        f64(out)[i] = x + share * step if (f64(out)[i] != x) & (abs(x) < math.inf) else x


@compiled_reassociating
def float_sum(a: int, n: int) -> float:
    total = -0.0
    for i in range(n):
        total += f64(a)[i]
    return total


@compiled
def float_max(a: int, n: int) -> float:
    """NaN if any is. The bits are compared as integers, which vectorizes."""
    wide_vectors()
    top, unordered = _LEAST, False
    for i in range(n):
        bits = i64(a)[i]
        top = max(top, bits ^ _MAGNITUDE if bits < 0 else bits)
        unordered |= f64(a)[i] != f64(a)[i]
    return math.nan if unordered else float(float_of(top ^ _MAGNITUDE if top < 0 else top))
