// What kernels use of HIP, for a host compiler. It includes no library, so that a module compiles quickly.
#include "instructions.h"

#define __global__ __attribute__((noinline))
#define __device__
#define __launch_bounds__(...)
// Other threads write memory while this one waits at a barrier, which a host compiler would take this to rule out.
#define __restrict__
#ifdef SIM_CHECKED
// As far apart as shared memory is large, so that an overrun does not land in the next variable.
#define __shared__ static __attribute__((used, aligned(65536)))
// Expanded in place, these would escape the checker.
#define __builtin_memcpy memcpy
#define __builtin_memset memset
#else
#define __shared__ static __attribute__((used))
#endif
#define SIM_INLINE static inline __attribute__((always_inline))

namespace sim {
typedef unsigned long long Word;
struct Index { unsigned x; };
}

extern "C" {
// They never change as one fiber sees them, and reads of constants are not instrumented.
extern const sim::Index threadIdx asm("sim_thread"), blockIdx asm("sim_block"), gridDim asm("sim_grid");
SIM_MEETING void sim_barrier(int line);
SIM_MEETING sim::Word sim_shuffle(sim::Word value, int mask, int line);
sim::Word sim_swap(void* target, sim::Word expected, sim::Word value, int size);
unsigned short sim_to_half(float) __attribute__((const));
float sim_from_half(unsigned short) __attribute__((const));
void* memcpy(void*, const void*, __SIZE_TYPE__) noexcept asm("__tsan_memcpy");
void* memset(void*, int, __SIZE_TYPE__) noexcept asm("__tsan_memset");

#define SIM_1(name) float name##f(float) noexcept; double name(double) noexcept;
#define SIM_2(name) float name##f(float, float) noexcept; double name(double, double) noexcept;
SIM_1(exp) SIM_1(exp2) SIM_1(expm1) SIM_1(log) SIM_1(log2) SIM_1(log1p) SIM_1(sqrt) SIM_1(erf) SIM_1(erfc)
SIM_1(sin) SIM_1(cos) SIM_1(tan) SIM_1(asin) SIM_1(acos) SIM_1(atan)
SIM_1(sinh) SIM_1(cosh) SIM_1(tanh) SIM_1(asinh) SIM_1(acosh) SIM_1(atanh)
SIM_1(floor) SIM_1(ceil) SIM_1(rint) SIM_1(trunc) SIM_1(round) SIM_1(fabs)
SIM_2(fmod) SIM_2(pow) SIM_2(fmin) SIM_2(fmax) SIM_2(copysign) SIM_2(atan2)
float fmaf(float, float, float) noexcept;
double fma(double, double, double) noexcept;
}

constexpr sim::Index blockDim{256};

#define __syncthreads() sim_barrier(__LINE__)
#define __shfl_xor(value, mask) sim::shuffle(value, mask, __LINE__)
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
// Older compilers lack the type, and newer ones convert it slowly.
#define _Float16 sim::Half
// This one is only for storage.
#define __fp16 short

// Each target has its own matrix instructions alone. MFMA's last three arguments, which broadcast lanes, are 0 here.
#if defined(__gfx90a__) || defined(__gfx942__)
#ifdef __gfx90a__
#define SIM_MFMA(format, a, b, c) sim_mfma(sim::FLUSHED_##format, a, b, c, __LINE__)
#else
#define SIM_MFMA(format, a, b, c) sim_mfma(sim::format, a, b, c, __LINE__)
#endif
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) SIM_MFMA(F16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) SIM_MFMA(BF16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) sim_mfma_f32(a, b, c, __LINE__)
#elif defined(__GFX11__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) sim_wmma_gfx11(sim::F16, a, b, c, __LINE__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) sim_wmma_gfx11(sim::BF16, a, b, c, __LINE__)
#elif defined(__GFX12__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) sim_wmma_gfx12(sim::F16, a, b, c, __LINE__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c) sim_wmma_gfx12(sim::BF16, a, b, c, __LINE__)
#elif defined(__CUDA_ARCH__)
// In place of tiles.h's line of PTX, with its registers in the same order.
namespace sim { constexpr Format f16 = F16, bf16 = BF16; }
#define MMA(type, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1)                                                    \
  do {                                                                                                       \
    const sim::Float4 d = sim_mma(sim::type, sim::Unsigned4{a0, a1, a2, a3}, sim::Unsigned2{b0, b1},         \
                                  sim::Float4{c0, c1, c2, c3}, __LINE__);                                    \
    c0 = d[0], c1 = d[1], c2 = d[2], c3 = d[3];                                                              \
  } while (0)
#endif

SIM_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (sim::Word)a * b >> 32; }
SIM_INLINE unsigned atomicCAS(unsigned* p, unsigned old, unsigned x) { return sim_swap(p, old, x, 4); }
SIM_INLINE sim::Word atomicCAS(sim::Word* p, sim::Word old, sim::Word x) { return sim_swap(p, old, x, 8); }

namespace sim {
struct Half {
  unsigned short bits;
  Half() = default;
  __attribute__((always_inline)) Half(float x) : bits(sim_to_half(x)) {}
  __attribute__((always_inline)) operator float() const { return sim_from_half(bits); }
};

template <class T> SIM_INLINE T shuffle(T x, int mask, int line) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(T, sim_shuffle(__builtin_bit_cast(Word, x), mask, line));
  else if constexpr (sizeof(T) < 4) return (int)sim_shuffle(x, mask, line);  // HIP's overloads promote these to int.
  else return __builtin_bit_cast(T, (unsigned)sim_shuffle(__builtin_bit_cast(unsigned, x), mask, line));
}

// NumPy's character for each type of parameter.
template <class T> constexpr char code = T(0.5) == 0.5 ? (sizeof(T) == 4 ? 'f' : 'd')
                                       : T(2) == 1     ? '?'
                                                       : (T(-1) < 0 ? " bh i   q" : " BH I   Q")[sizeof(T)];
template <class T> constexpr char code<T*> = 'Q';

template <class, int...> struct Places {};
#ifdef __clang__
template <class T, T... I> using PlacesOf = Places<T, I...>;
template <int N> using Count = __make_integer_seq<PlacesOf, int, N>;
#else
template <int N> using Count = Places<int, __integer_pack(N)...>;
#endif

template <class Kernel, class Order> struct Caller;
template <class... A, int... I> struct Caller<void (*)(A...), Places<int, I...>> {
  static constexpr char codes[] = {code<A>..., 0};
  // Each argument starts a word of its own.
  __attribute__((no_sanitize("thread", "undefined"))) static void call(void (*kernel)(A...), const Word* args) {
    kernel(*(const A*)(args + I)...);
  }
};
template <class... A> Caller<void (*)(A...), Count<sizeof...(A)>> caller(void (*)(A...));
}

// The kernel, a function that calls it, and the types of its parameters.
#define SIM_EXPORT(name) \
  extern "C" { __attribute__((visibility("default"))) const void* sim_entry_##name[] = { \
      (void*)name, (void*)decltype(sim::caller(name))::call, decltype(sim::caller(name))::codes}; }
