"""The tape's format.

A tape is an array of int64: instructions, and then a table of operand descriptors and small constants.

Each instruction starts with its kind, its length, a count of units, and how many of them make a part. Threads share out
the parts. Then follow:

    MAP   body, then steps of five words: code, register, a, b, c. The steps before `body` run once; the others run for
          each block of BLOCK elements. A register holds float64 or int64 lanes. A unit is an element.
    SINGLES  a MAP with float32 lanes, which takes only some steps (`singles.py`).
    GEMM  m, n, k, the height and breadth of a block of C, three descriptors each for A and B (batch, rows, columns),
          and that of C, which is contiguous. Then 0, or for nibbles in B: log2 of the length of their blocks, and
          for the scales and the zeros each a descriptor by column and a stride by block. A unit is a
          block.
    PANELS  whether A is the computed operand; how many panels a matrix of it has, their extent and their
          bytes; its free size, its depth, the strides of these two, its first position and the
          descriptor of its batch; then a GEMM, and the MAP that computes it. A unit is a panel, which gives one block.
    SORT  the size of a row, the descriptor of the keys, and that of the indices. A unit is a row.
    REPEAT  the words back to the start of a loop. Its count is that of the trips, and it has no parts.

A descriptor is region, byte offset, storage, rank, then a size and a stride in elements for each axis, innermost first.
Where elements are packed, the offset counts them instead of bytes, and so does the address that is made from it.
"""

from enum import IntEnum, auto

from graphcert.interp.compiled.native import processor

HEADER = 4
BLOCK = 512
REGISTER_BYTES = 8 * BLOCK + 64  # Registers a whole page apart would compete for the same cache sets.
STEP_WORDS = 5
PANELS_WORDS = 10  # Ahead of the two inner instructions.

VECTOR_BYTES = 64 if "+avx512f" in processor()[1].split(",") else 32
TILE_ROWS, TILE_BYTES = 6, 256 if VECTOR_BYTES == 64 else 64  # The sums and their operands fill the registers.
DEPTH = 64  # A tile of B then fits in the first-level cache, and the processor can follow its rows through memory.
CHUNK_ROWS, CHUNK_BYTES = 32 * TILE_ROWS, 3 << 17  # The sums of a chunk fit in the second-level cache.
LEAST_BLOCK = 16  # Of nibbles that share a scale.

# Where a product keeps what in its scratch area, in bytes.
AT_OFFSETS = 0
AT_SCALES = AT_OFFSETS + 8 * max(DEPTH, CHUNK_ROWS)
AT_ZEROS = AT_SCALES + DEPTH // LEAST_BLOCK * TILE_BYTES
AT_B = AT_ZEROS + DEPTH // LEAST_BLOCK * TILE_BYTES
AT_A = AT_B + DEPTH * TILE_BYTES
AT_SUMS = AT_A + CHUNK_ROWS * 8 * DEPTH
SCRATCH_BYTES = AT_SUMS + CHUNK_BYTES

PROGRESS_WORDS = 16
"""Zeros that the threads of one run share: how many parts are taken and, a cache line on, how many are done."""


class Instruction(IntEnum):
    MAP = auto()
    SINGLES = auto()
    GEMM = auto()
    PANELS = auto()
    SORT = auto()
    REPEAT = auto()


class Region(IntEnum):
    """Indices into the addresses that a run is given. The tape's inputs and outputs follow."""

    ABSOLUTE = 0
    TABLE = 1
    ARENA = 2
    FIRST_VALUE = 3


class Storage(IntEnum):
    F32 = auto()
    F64 = auto()
    F16 = auto()
    BF16 = auto()
    I8 = auto()
    U8 = auto()
    I16 = auto()
    U16 = auto()
    I32 = auto()
    U32 = auto()
    I64 = auto()
    IOTA = auto()  # Takes no memory: each element is its own offset.
    U4 = auto()  # From here on they are packed, the first element in the lowest bits of a byte.
    I4 = auto()
    U2 = auto()
    I2 = auto()


class Fault(IntEnum):
    """A run that faults leaves the step's `c`, and the two numbers at fault, at the start of the scratch area."""

    NONE = 0
    INDEX = auto()
    DIVISION = auto()


class Step(IntEnum):
    """`a`, `b` and `c` are registers unless a comment says otherwise. F_ steps take floats, and I_ steps integers."""

    LOAD = auto()  # a: descriptor
    STORE = auto()  # b: descriptor
    FETCH = auto()  # a: offsets, b: descriptor
    ROWS = auto()  # a: descriptor of the offsets at which rows start, b: that of a row
    PICK = auto()  # a: row-major positions, b: descriptor
    PUT = auto()  # a: offsets, b: descriptor, c: the combining step or 0; the register holds the updates
    SCAN = auto()  # b: the length of a run, c: the combining step
    REDUCE = auto()  # b: descriptor, whose one stride is the length of a run, c: the combining step
    INDEX = auto()  # b: the size that the index must fit, c: node

    F_ADD = auto()  # c: whether to round to float32, as for the next three
    F_SUB = auto()
    F_MUL = auto()
    F_DIV = auto()
    F_MAX = auto()
    F_MIN = auto()
    F_EQ = auto()
    F_LT = auto()
    F_LE = auto()
    F_NEG = auto()
    F_ABS = auto()
    F_SQRT = auto()
    F_FLOOR = auto()
    F_CEIL = auto()
    F_ROUND = auto()
    TO_FLOAT32 = auto()
    TO_FORMAT = auto()  # b: the table position of a format: mantissa bits, least exponent, greatest value
    JITTER = auto()  # b: the format in which a result counts as exact, c: the format whose ulp it moves by

    F_POW = auto()
    F_FMOD = auto()
    F_EXP = auto()
    F_EXPM1 = auto()
    F_LOG = auto()
    F_LOG1P = auto()
    F_ERF = auto()
    F_TANH = auto()
    F_SIN = auto()
    F_COS = auto()
    F_TAN = auto()
    F_ASIN = auto()
    F_ACOS = auto()
    F_ATAN = auto()
    F_SINH = auto()
    F_COSH = auto()
    F_ASINH = auto()
    F_ACOSH = auto()
    F_ATANH = auto()

    I_ADD = auto()
    I_SUB = auto()
    I_MUL = auto()
    I_MAX = auto()
    I_MIN = auto()
    I_EQ = auto()
    I_LT = auto()
    I_LE = auto()
    I_AND = auto()
    I_OR = auto()
    I_XOR = auto()
    WHERE = auto()
    WRAP = auto()  # b: bits, c: whether signed

    I_DIV = auto()  # c: node, as for the next three
    I_FMOD = auto()
    U_DIV = auto()
    U_FMOD = auto()
    I_POW = auto()
    I_SHL = auto()
    I_SHR = auto()
    U_SHR = auto()
    I_TO_FLOAT = auto()
    U_TO_FLOAT = auto()
    F_TO_INT = auto()
    SORT_KEY = auto()  # An integer that orders as the float does
