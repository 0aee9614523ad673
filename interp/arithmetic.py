"""The elementwise primitive as steps, and the rounding that each mode adds."""

from collections.abc import Mapping, Sequence

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, FLOAT32, FLOAT64, UINT64, DType
from graphcert.interp.assembler import Assembler
from graphcert.interp.compiled.codes import Step
from graphcert.interp.terms import ROUNDING_STEPS, Lanes, Lazy
from graphcert.interp.values import Mode
from graphcert.ops.prim import TRAITS, Combiner, Function

_FLOAT_STEPS: Mapping[Function, Step] = {
    "add": Step.F_ADD,
    "sub": Step.F_SUB,
    "mul": Step.F_MUL,
    "div": Step.F_DIV,
    "max": Step.F_MAX,
    "min": Step.F_MIN,
    "eq": Step.F_EQ,
    "lt": Step.F_LT,
    "le": Step.F_LE,
    "neg": Step.F_NEG,
    "abs": Step.F_ABS,
    "sqrt": Step.F_SQRT,
    "floor": Step.F_FLOOR,
    "ceil": Step.F_CEIL,
    "round": Step.F_ROUND,
    "pow": Step.F_POW,
    "fmod": Step.F_FMOD,
    "exp": Step.F_EXP,
    "expm1": Step.F_EXPM1,
    "log": Step.F_LOG,
    "log1p": Step.F_LOG1P,
    "erf": Step.F_ERF,
    "tanh": Step.F_TANH,
    "sin": Step.F_SIN,
    "cos": Step.F_COS,
    "tan": Step.F_TAN,
    "asin": Step.F_ASIN,
    "acos": Step.F_ACOS,
    "atan": Step.F_ATAN,
    "sinh": Step.F_SINH,
    "cosh": Step.F_COSH,
    "asinh": Step.F_ASINH,
    "acosh": Step.F_ACOSH,
    "atanh": Step.F_ATANH,
}
_INTEGER_STEPS: Mapping[Function, Step] = {
    "add": Step.I_ADD,
    "sub": Step.I_SUB,
    "mul": Step.I_MUL,
    "max": Step.I_MAX,
    "min": Step.I_MIN,
    "eq": Step.I_EQ,
    "lt": Step.I_LT,
    "le": Step.I_LE,
    "and": Step.I_AND,
    "or": Step.I_OR,
    "xor": Step.I_XOR,
    "div": Step.I_DIV,
    "fmod": Step.I_FMOD,
    "pow": Step.I_POW,
    "shl": Step.I_SHL,
    "shr": Step.I_SHR,
}
_UINT64_STEPS: Mapping[Function, Step] = {**_INTEGER_STEPS, "div": Step.U_DIV, "fmod": Step.U_FMOD, "shr": Step.U_SHR}
_SIGN_BIT = 1 << 63
_WRAPPING = frozenset[Function]({"add", "sub", "mul", "div", "pow", "shl"})


def combining_step(combiner: Combiner, dtype: DType) -> Step:
    return (_FLOAT_STEPS if dtypes.is_float(dtype) else _INTEGER_STEPS)[combiner]


class Arithmetic:
    def __init__(self, assembler: Assembler, mode: Mode) -> None:
        self._assembler = assembler
        self._mode = mode

    def apply(
        self, function: Function, args: Sequence[Lanes], source: DType, dtype: DType, shape: tuple[int, ...], node: int
    ) -> Lanes:
        """`source` is the type of the operands, and `node` is blamed for a fault."""
        if function == "where":
            return Lazy(Step.WHERE, args, shape)
        if function in ("cast", "convert"):
            return self._cast(args[0], source, dtype, rounds=function == "cast")
        if dtypes.is_float(source):
            step = _FLOAT_STEPS[function]
            if step in ROUNDING_STEPS and self._mode is Mode.STRICT and dtype != FLOAT64:
                return Lazy(step, args, shape, True)
            result = Lazy(step, args, shape)
            return result if TRAITS[function].exact or dtype == BOOL else self.inside_node(result, dtype)
        return self._integer(function, args, source, shape, node)

    def inside_node(self, term: Lanes, dtype: DType) -> Lanes:
        """Round or wrap an intermediate result."""
        if not dtypes.is_float(dtype):
            return self.wrap(term, dtype)
        return self._round(term, FLOAT32) if self._mode is Mode.STRICT and dtype != FLOAT64 else term

    def node_result(self, term: Lanes, dtype: DType) -> Lanes:
        """Round or move a float that a node has computed."""
        if self._mode is Mode.JITTER:
            # Whether a float64 result was exact cannot be seen. One that fits in float32 almost surely was.
            exact = FLOAT32 if dtype == FLOAT64 else dtype
            return Lazy(Step.JITTER, [term], term.shape, self._format(exact), self._format(dtype))
        return self._round(term, dtype) if self._mode is Mode.STRICT and dtype != FLOAT32 else term

    def wrap(self, term: Lanes, dtype: DType) -> Lanes:
        low, high = dtypes.integer_range(dtype)
        bits = (high - low).bit_length()
        return term if bits == 64 else Lazy(Step.WRAP, [term], term.shape, bits, low < 0)

    def signed_order(self, term: Lanes, dtype: DType) -> Lanes:
        """uint64 lanes changed so that they order as int64 does, or changed back."""
        return self._with(Step.I_XOR, term, _SIGN_BIT) if dtype == UINT64 else term

    def _with(self, step: Step, term: Lanes, number: float) -> Lazy:
        return Lazy(step, [term, self._assembler.constant([number])], term.shape)

    def _format(self, dtype: DType) -> int:
        return self._assembler.words(dtypes.float_format(dtype))

    def _round(self, term: Lanes, dtype: DType) -> Lanes:
        if dtype == FLOAT64:
            return term
        if dtype == FLOAT32:
            return Lazy(Step.TO_FLOAT32, [term], term.shape)
        return Lazy(Step.TO_FORMAT, [term], term.shape, self._format(dtype))

    def _cast(self, term: Lanes, source: DType, dtype: DType, rounds: bool) -> Lanes:
        lossless = dtypes.holds_all(dtype, source)
        if dtype == BOOL:
            zero = self._with(Step.F_EQ, term, 0.0) if dtypes.is_float(source) else self._with(Step.I_EQ, term, 0)
            return self._with(Step.I_XOR, zero, 1)
        if not dtypes.is_float(dtype):
            term = Lazy(Step.F_TO_INT, [term], term.shape) if dtypes.is_float(source) else term
            return term if lossless else self.wrap(term, dtype)
        if not dtypes.is_float(source):
            term = Lazy(Step.U_TO_FLOAT if source == UINT64 else Step.I_TO_FLOAT, [term], term.shape)
        if lossless:
            return term
        return self._round(term, dtype) if rounds else self.inside_node(term, dtype)

    def _integer(
        self, function: Function, args: Sequence[Lanes], dtype: DType, shape: tuple[int, ...], node: int
    ) -> Lanes:
        if function == "neg":
            return self.wrap(self._with(Step.I_MUL, args[0], -1), dtype)
        if function == "abs":
            flipped = Lazy(Step.I_MAX, [args[0], self._with(Step.I_MUL, args[0], -1)], shape)
            return args[0] if dtype == UINT64 else self.wrap(flipped, dtype)
        if function in ("lt", "le", "max", "min"):
            ordered = Lazy(_INTEGER_STEPS[function], [self.signed_order(arg, dtype) for arg in args], shape)
            return ordered if function in ("lt", "le") else self.signed_order(ordered, dtype)
        result = Lazy((_UINT64_STEPS if dtype == UINT64 else _INTEGER_STEPS)[function], args, shape, node)
        return self.wrap(result, dtype) if function in _WRAPPING else result
