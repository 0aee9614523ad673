"""A small matrix product over tiles.h, for the simulator and for real compilers."""

from importlib.resources import files

from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32

HEADERS = "".join(files("graphcert.kernels").joinpath(name).read_text() for name in ("prelude.h", "tiles.h"))
KINDS = {"F16": FLOAT16, "BF16": BFLOAT16, "F32": FLOAT32}
ROWS, COLUMNS, STEP = 128, 128, 32

# C[ROWS, COLUMNS] = A[ROWS, terms] @ B[COLUMNS, terms].T in one block, whose waves hold as many tiles as they ever do.
# The table has the addresses of A and B, and `terms` is a multiple of STEP.
_PRODUCT = f"""
template <class Kind> INLINE void product(const u64* table, float* c, i32 terms) {{
  typedef typename Kind::Stored Stored;
  constexpr i32 ROWS = {ROWS}, COLUMNS = {COLUMNS}, STEP = {STEP}, WIDTH = 16 / sizeof(Stored), PITCH = STEP + WIDTH;
  constexpr i32 DOWN = 4, ACROSS = WAVE / 16;
  __shared__ alignas(16) Stored left[ROWS * PITCH];
  alignas(16) __shared__ Stored right[COLUMNS * PITCH];
  const i32 wave = threadIdx.x / WAVE, top = wave % 2 * DOWN * 16, side = wave / 2 * ACROSS * 16;
  Sums sums[DOWN][ACROSS] = {{}};
  for (i32 first = 0; first < terms; first += STEP) {{
    const auto stage = [&](Stored* tile, const Stored* matrix, i32 rows) {{
      for (i32 at = threadIdx.x * WIDTH; at < rows * STEP; at += BLOCK * WIDTH)
        *(Pack<Stored, WIDTH>*)(tile + at / STEP * PITCH + at % STEP) =
            *(const Pack<Stored, WIDTH>*)(matrix + at / STEP * terms + first + at % STEP);
    }};
    stage(left, (const Stored*)table[0], ROWS), stage(right, (const Stored*)table[1], COLUMNS);
    __syncthreads();
    _Pragma("unroll") for (i32 term = 0; term < STEP; term += 16) {{
      Fragment<Kind> b[ACROSS];
      _Pragma("unroll") for (i32 n = 0; n < ACROSS; n++)
        b[n] = fragment<Kind>(right + (side + 16 * n) * PITCH + term, PITCH);
      _Pragma("unroll") for (i32 m = 0; m < DOWN; m++) {{
        const Fragment<Kind> a = fragment<Kind>(left + (top + 16 * m) * PITCH + term, PITCH);
        _Pragma("unroll") for (i32 n = 0; n < ACROSS; n++) multiply_add(sums[m][n], a, b[n]);
      }}
    }}
    __syncthreads();
  }}
  _Pragma("unroll") for (i32 m = 0; m < DOWN; m++)
    _Pragma("unroll") for (i32 n = 0; n < ACROSS; n++)
      _Pragma("unroll") for (i32 i = 0; i < SUMS; i++)
        c[(top + 16 * m + sum_row(i)) * COLUMNS + side + 16 * n + sum_column(i)] = sums[m][n].at[i];
}}
"""
PRODUCTS = _PRODUCT + "".join(
    f'extern "C" __global__ void __launch_bounds__(BLOCK) product_{kind}(const u64* table, float* c, i32 terms) '
    f"{{ product<{kind}>(table, c, terms); }}\n"
    for kind in KINDS
)
