// Matrix cores behind one interface, which is at the end of this file. It comes after prelude.h.
//
// A tile is 16 x 16, and the lanes of a wave each hold a share of it. So a whole wave calls these together, in uniform
// control flow. Each family of cards says which sums a lane holds, and overloads `share` and `accumulate` for the
// kinds that it has an exact instruction for. The rest are multiplied with fmaf.
struct F16 { typedef u16 Stored; };
struct BF16 { typedef u16 Stored; };
struct F32 { typedef float Stored; };

// One lane's share of a tile of sums. `at[i]` is the element at `sum_row(i)` and `sum_column(i)`.
constexpr i32 SUMS = 256 / WAVE;
struct Sums { float at[SUMS]; };

namespace cores {
INLINE i32 lane() { return threadIdx.x % WAVE; }

// The `part`th T of a row.
template <class T, class Stored> INLINE T piece(const Stored* rows, i32 pitch, i32 row, i32 part) {
  return ((const T*)(rows + row * pitch))[part];
}

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
// MFMA. A lane has four terms of one row of an operand, and four rows of one column of the sums.
constexpr i32 COLUMNS = 1;
INLINE i32 row(i32 r) { return lane() / 16 * 4 + r; }
INLINE i32 column(i32) { return lane() % 16; }

typedef float Floats __attribute__((vector_size(16)));
typedef i16 Shorts __attribute__((vector_size(8)));
typedef __fp16 Halves __attribute__((vector_size(8)));
template <class T, class Stored> INLINE T terms(const Stored* rows, i32 pitch) {
  return piece<T>(rows, pitch, lane() % 16, lane() / 16);
}
#define MFMA(name, a, b) \
  sums = __builtin_bit_cast(Sums, __builtin_amdgcn_mfma_f32_##name(a, b, __builtin_bit_cast(Floats, sums), 0, 0, 0))

INLINE Floats share(F32, const float* rows, i32 pitch) { return terms<Floats>(rows, pitch); }
INLINE void accumulate(Sums& sums, Floats a, Floats b, F32) {
  MFMA(16x16x4f32, a[0], b[0]), MFMA(16x16x4f32, a[1], b[1]), MFMA(16x16x4f32, a[2], b[2]), MFMA(16x16x4f32, a[3], b[3]);
}

INLINE Shorts share(BF16, const u16* rows, i32 pitch) { return terms<Shorts>(rows, pitch); }
INLINE void accumulate(Sums& sums, Shorts a, Shorts b, BF16) { MFMA(16x16x16bf16_1k, a, b); }

#ifdef __gfx90a__
// Its 16-bit instructions take denormals for 0, which in float16 is all below 6e-5. Those of bfloat16 are float32's
// too, and CuPy has them flushed anyway.
INLINE Floats share(F16, const u16* rows, i32 pitch) {
  const Shorts bits = terms<Shorts>(rows, pitch);
  return Floats{from_f16(bits[0]), from_f16(bits[1]), from_f16(bits[2]), from_f16(bits[3])};
}
INLINE void accumulate(Sums& sums, Floats a, Floats b, F16) { accumulate(sums, a, b, F32()); }
#else
INLINE Halves share(F16, const u16* rows, i32 pitch) { return terms<Halves>(rows, pitch); }
INLINE void accumulate(Sums& sums, Halves a, Halves b, F16) { MFMA(16x16x16f16, a, b); }
#endif

#elif defined(__GFX11__) || defined(__gfx1200__) || defined(__gfx1201__)
// WMMA. A lane has terms of one row of an operand, and eight rows of one column of the sums.
constexpr i32 COLUMNS = 1;
INLINE i32 column(i32) { return lane() % 16; }
#ifdef __GFX11__
constexpr i32 TERMS = 16;  // So both halves of the wave have the whole operand.
INLINE i32 row(i32 r) { return 2 * r + lane() / 16; }
#define WMMA_OF(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32
#else
constexpr i32 TERMS = 8;
INLINE i32 row(i32 r) { return lane() / 16 * 8 + r; }
#define WMMA_OF(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12
#endif

typedef float Floats __attribute__((vector_size(32)));
typedef i16 Shorts __attribute__((vector_size(2 * TERMS)));
typedef __fp16 Halves __attribute__((vector_size(2 * TERMS)));
template <class T> INLINE T terms(const u16* rows, i32 pitch) {
  return __builtin_bit_cast(T, piece<Pack<u32, TERMS / 2>>(rows, pitch, lane() % 16, lane() / 16 % (16 / TERMS)));
}
#define WMMA(type, a, b) sums = __builtin_bit_cast(Sums, WMMA_OF(type)(a, b, __builtin_bit_cast(Floats, sums)))

INLINE Halves share(F16, const u16* rows, i32 pitch) { return terms<Halves>(rows, pitch); }
INLINE void accumulate(Sums& sums, Halves a, Halves b, F16) { WMMA(f16, a, b); }
INLINE Shorts share(BF16, const u16* rows, i32 pitch) { return terms<Shorts>(rows, pitch); }
INLINE void accumulate(Sums& sums, Shorts a, Shorts b, BF16) { WMMA(bf16, a, b); }

#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// mma, which makes 16 x 8 sums. A lane has four terms of two rows of an operand, and two rows of four columns of sums.
constexpr i32 COLUMNS = 4;
INLINE i32 row(i32 r) { return lane() / 4 + 8 * r; }
INLINE i32 column(i32 c) { return c / 2 * 8 + lane() % 4 * 2 + c % 2; }

#ifndef MMA  // The simulator has its own.
#define MMA(type, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1)                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 "                 \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                \
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                                         \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#endif

// The instruction takes a lane's two pairs of terms to lie 8 apart. Neighbours do as well, since both operands agree.
struct Pairs { Pack<u32, 2> upper, lower; };
INLINE Pairs terms(const u16* rows, i32 pitch) {
  return {piece<Pack<u32, 2>>(rows, pitch, row(0), lane() % 4), piece<Pack<u32, 2>>(rows, pitch, row(1), lane() % 4)};
}
#define EIGHT_COLUMNS(type, c, b)                                                         \
  MMA(type, sums.at[c], sums.at[c + 1], sums.at[COLUMNS + c], sums.at[COLUMNS + c + 1],   \
      a.upper.at[0], a.lower.at[0], a.upper.at[1], a.lower.at[1], b.at[0], b.at[1])

INLINE Pairs share(F16, const u16* rows, i32 pitch) { return terms(rows, pitch); }
INLINE void accumulate(Sums& sums, Pairs a, Pairs b, F16) {
  EIGHT_COLUMNS(f16, 0, b.upper);
  EIGHT_COLUMNS(f16, 2, b.lower);
}
INLINE Pairs share(BF16, const u16* rows, i32 pitch) { return terms(rows, pitch); }
INLINE void accumulate(Sums& sums, Pairs a, Pairs b, BF16) {
  EIGHT_COLUMNS(bf16, 0, b.upper);
  EIGHT_COLUMNS(bf16, 2, b.lower);
}

#else
// No matrix cores. A lane's sums are as near a square as can be, which takes the fewest loads.
constexpr i32 COLUMNS = SUMS / 2;
INLINE i32 row(i32 r) { return lane() / (16 / COLUMNS) + 8 * r; }
INLINE i32 column(i32 c) { return lane() % (16 / COLUMNS) + 16 / COLUMNS * c; }
#endif

// Without an instruction, a lane needs whole rows of both operands: too many to hold, so they stay where they are.
template <class Kind> struct InPlace { const typename Kind::Stored* rows; i32 pitch; };
template <class Kind> INLINE InPlace<Kind> share(Kind, const typename Kind::Stored* rows, i32 pitch) {
  return {rows, pitch};
}

INLINE float widened(u16 x, F16) { return from_f16(x); }
INLINE float widened(u16 x, BF16) { return from_bf16(x); }
INLINE float widened(float x, F32) { return x; }

template <class Kind> INLINE void accumulate(Sums& sums, InPlace<Kind> a, InPlace<Kind> b, Kind kind) {
  constexpr i32 WIDTH = 16 / sizeof *a.rows;
  typedef Pack<typename Kind::Stored, WIDTH> Terms;
  // If this were unrolled, the compiler would keep what it loads for the wave's other tiles, and spill.
  _Pragma("unroll 1") for (i32 part = 0; part < 16 / WIDTH; part++) {
    Terms right[COLUMNS];
    _Pragma("unroll") for (i32 c = 0; c < COLUMNS; c++) right[c] = piece<Terms>(b.rows, b.pitch, column(c), part);
    _Pragma("unroll") for (i32 r = 0; r < SUMS / COLUMNS; r++) {
      const Terms left = piece<Terms>(a.rows, a.pitch, row(r), part);
      _Pragma("unroll") for (i32 c = 0; c < COLUMNS; c++) {
        float sum = sums.at[r * COLUMNS + c];
        _Pragma("unroll") for (i32 t = 0; t < WIDTH; t++)
          sum = fmaf(widened(left.at[t], kind), widened(right[c].at[t], kind), sum);
        sums.at[r * COLUMNS + c] = sum;
      }
    }
  }
}
}

INLINE i32 sum_row(i32 i) { return cores::row(i / cores::COLUMNS); }
INLINE i32 sum_column(i32 i) { return cores::column(i % cores::COLUMNS); }

// One lane's share of 16 rows of 16 terms, as either operand.
template <class Kind> struct Fragment { decltype(cores::share(Kind(), nullptr, 0)) share; };

// Row r starts at `rows + r * pitch` in shared memory, on a multiple of 16 bytes, and its terms are contiguous.
// A fragment may only point at its rows, so they must not change before its last use.
template <class Kind> INLINE Fragment<Kind> fragment(const typename Kind::Stored* rows, i32 pitch) {
  return {cores::share(Kind(), rows, pitch)};
}

// sums[r][c] += the sum over t of a[r][t] * b[c][t].
template <class Kind> INLINE void multiply_add(Sums& sums, const Fragment<Kind>& a, const Fragment<Kind>& b) {
  cores::accumulate(sums, a.share, b.share, Kind());
}
