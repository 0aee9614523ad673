// Comes before every module. It includes nothing, since CuPy's compilers are given no headers.
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32; typedef unsigned long long u64;
#define BLOCK 256
// Some compilers do not take the standard spelling after `__shared__`.
#define alignas(bytes) __attribute__((aligned(bytes)))
#define INLINE static __device__ inline __attribute__((always_inline))

#if defined(__CUDACC_RTC__) && !defined(__HIP_DEVICE_COMPILE__)
#undef INLINE
#define INLINE static __device__ __forceinline__
// Unless told that two blocks to a multiprocessor will do, ptxas spills registers to fit in one more.
#undef __launch_bounds__
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads, 2)))
#define WAVE 32
#define SHUFFLE(v, mask) __shfl_xor_sync(0xffffffffu, v, mask)
INLINE float from_f16(u16 h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
INLINE u16 to_f16(float x) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
#else
#if defined(__GFX9__) || defined(__GFX8__)
#define WAVE 64
#else
#define WAVE 32
#endif
#define SHUFFLE(v, mask) __shfl_xor(v, mask)
INLINE float from_f16(u16 h) { return (float)__builtin_bit_cast(_Float16, h); }
INLINE u16 to_f16(float x) {
#ifdef __AMDGCN__
  // Hides where x came from. Even with contraction off, clang would merge that operation with the conversion: a
  // product becomes a * b + 0, which loses the sign of -0, and others are done in float16, with its own rounding.
  asm("" : "+v"(x));
#endif
  return __builtin_bit_cast(u16, (_Float16)x);
}
#endif

INLINE float from_bf16(u16 h) { return __uint_as_float((u32)h << 16); }
INLINE u16 to_bf16(float x) {
  u32 bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounded to odd, so that rounding the result to a narrower type is as good as rounding once.
INLINE float narrowed(double x) {
  float near = (float)x;
  u32 bits = __float_as_uint(near);
  return near == x || x != x || bits & 1 ? near : __uint_as_float(fabs((double)near) > fabs(x) ? bits - 1 : bits + 1);
}

// ONNX leaves what is out of range undefined. This gives what the interpreter gives.
template <class T> INLINE i64 whole(T x) {
  const T half = 9223372036854775808.0;
  return x > -half && x < half ? (i64)x : x > 0 && x < 2 * half ? (i64)(x - 2 * half) : (i64)(1ull << 63);
}

// NaN if either is.
template <class T> INLINE T greater(T a, T b) { return a >= b || a != a ? a : b; }
template <class T> INLINE T lesser(T a, T b) { return a <= b || a != a ? a : b; }

INLINE i64 power(i64 base, i64 exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  u64 result = 1, factor = base;
  for (; exponent; exponent >>= 1, factor *= factor) result *= exponent & 1 ? factor : 1;
  return result;
}

// x / d for x below 2^31, where the host has worked `magic` and `shift` out from d.
INLINE i32 quotient(i32 x, u32 magic, u32 shift) { return (__umulhi(x, magic) + (u32)x) >> shift; }

// A pointer to device memory. AMD has slower loads for pointers that might be to shared memory too.
template <class T> INLINE T* in_memory(i64 address) {
#ifdef __AMDGCN__
  return (T*)(__attribute__((address_space(1))) T*)address;
#else
  return (T*)address;
#endif
}

// N elements that are loaded and stored together, up to 16 bytes at a time. In memory, write a whole one: setting one
// element may rewrite the others.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
#ifdef __AMDGCN__
  // Clang would move an array's elements one by one, and does not always join them again.
  static_assert((N & (N - 1)) == 0, "a vector is padded to a power of two");
  typedef T Vector __attribute__((vector_size(sizeof(T) * N), aligned(sizeof(T))));
  Vector at;
#else
  T at[N];
#endif
};

struct Plus { template <class T> INLINE T of(T a, T b) { return a + b; } };
struct Times { template <class T> INLINE T of(T a, T b) { return a * b; } };
struct Largest { template <class T> INLINE T of(T a, T b) { return greater(a, b); } };
struct Smallest { template <class T> INLINE T of(T a, T b) { return lesser(a, b); } };

// Combines `x` over each team of threads, a power of two of them, for all to have. The whole block must call it.
template <class Op, class T> INLINE T across(T x, i32 team, u64* board) {
  for (i32 mask = (team < WAVE ? team : WAVE) / 2; mask; mask /= 2) x = Op::of(x, SHUFFLE(x, mask));
  if (team > WAVE) {
    T* posted = (T*)board;
    if (threadIdx.x % WAVE == 0) posted[threadIdx.x / WAVE] = x;
    __syncthreads();
    const i32 first = (threadIdx.x & -team) / WAVE;
    x = posted[first];
    for (i32 wave = 1; wave < team / WAVE; wave++) x = Op::of(x, posted[first + wave]);
  }
  return x;
}

template <class Op, class Bits, class T> INLINE void combine(T* target, T x) {
  union { Bits bits; T value; } seen, next;
  for (Bits found = 0;;) {
    seen.bits = found;
    next.value = Op::of(seen.value, x);
    found = atomicCAS((Bits*)target, seen.bits, next.bits);
    if (found == seen.bits) return;
  }
}

// The first fault of a run is kept: its node counted from 1, then an index and its dim, or -1 for a division by 0.
INLINE void report(i64* fault, i32 node, i64 index, i64 size) {
  if (atomicCAS((u64*)fault, 0ull, (u64)node + 1) == 0) fault[1] = index, fault[2] = size;
}
INLINE i32 checked(i64 index, i32 size, bool live, i64* fault, i32 node) {
  const bool inside = index >= -size && index < size;
  if (live && !inside) report(fault, node, index, size);
  return !inside ? 0 : index < 0 ? index + size : index;
}
template <class T> INLINE T divisor(T x, bool live, i64* fault, i32 node) {
  if (live && !x) report(fault, node, 0, -1);
  return x ? x : 1;
}
