// The matrix instructions: C[16, COLUMNS] += A[16, TERMS] @ B[TERMS, COLUMNS], over the registers of a whole wave.
//
// A layout says which element of each matrix the `i`th element of a lane's operand is. The layouts are the makers',
// and owe nothing to tiles.h, which they are there to check.
#include "instructions.h"

struct Place { unsigned row, column; };

template <unsigned K> struct Mfma {
  static constexpr unsigned LANES = 64, COLUMNS = 16, TERMS = K, A = K / 4, B = A;
  static Place a(unsigned lane, unsigned i) { return {lane % 16, lane / 16 * A + i}; }
  static Place b(unsigned lane, unsigned i) { return {lane / 16 * B + i, lane % 16}; }
  static Place c(unsigned lane, unsigned i) { return {lane / 16 * 4 + i, lane % 16}; }
};

struct Wmma11 {
  static constexpr unsigned LANES = 32, COLUMNS = 16, TERMS = 16, A = 16, B = 16;
  static Place a(unsigned lane, unsigned i) { return {lane % 16, i}; }
  static Place b(unsigned lane, unsigned i) { return {i, lane % 16}; }
  static Place c(unsigned lane, unsigned i) { return {i * 2 + lane / 16, lane % 16}; }
};

struct Wmma12 {
  static constexpr unsigned LANES = 32, COLUMNS = 16, TERMS = 16, A = 8, B = 8;
  static unsigned term(unsigned lane, unsigned i) { return i / 4 * 8 + lane / 16 * 4 + i % 4; }
  static Place a(unsigned lane, unsigned i) { return {lane % 16, term(lane, i)}; }
  static Place b(unsigned lane, unsigned i) { return {term(lane, i), lane % 16}; }
  static Place c(unsigned lane, unsigned i) { return {lane / 16 * 8 + i, lane % 16}; }
};

struct Mma {
  static constexpr unsigned LANES = 32, COLUMNS = 8, TERMS = 16, A = 8, B = 4;
  static Place a(unsigned lane, unsigned i) { return {lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2}; }
  static Place b(unsigned lane, unsigned i) { return {i / 2 * 8 + lane % 4 * 2 + i % 2, lane / 4}; }
  static Place c(unsigned lane, unsigned i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }
};

template <sim::Format format> static float from_short(const void* operand, unsigned i) {
  const uint16_t bits = ((const uint16_t*)operand)[i];
  const bool half = format == sim::F16 || format == sim::FLUSHED_F16;
  if (format >= sim::FLUSHED_F16 && !(bits & (half ? 0x7c00 : 0x7f80))) return bits >> 15 ? -0.f : 0.f;
  return half ? from_half(bits) : __builtin_bit_cast(float, (uint32_t)bits << 16);
}

// The product of two floats is exact as a double, as that of two shorts is as a float.
static double from_float(const void* operand, unsigned i) { return ((const float*)operand)[i]; }

template <class Layout, auto element> static void multiply(const Thread* lanes) {
  constexpr unsigned COLUMNS = Layout::COLUMNS, TERMS = Layout::TERMS, C = 16 * COLUMNS / Layout::LANES;
  constexpr unsigned DISTINCT = 16 * TERMS / Layout::A;
  for (unsigned lane = DISTINCT; lane < Layout::LANES; lane++) {
    const Operands &copy = lanes[lane].operands, &original = lanes[lane - DISTINCT].operands;
    if (memcmp(copy.a, original.a, 2 * Layout::A) || memcmp(copy.b, original.b, 2 * Layout::B)) {
      sim_thread = lanes + lane - threads;
      fault("matrix instruction whose operands do not repeat those of thread %u", sim_thread - DISTINCT);
    }
  }
  decltype(element(nullptr, 0)) a[16][TERMS], b[TERMS][COLUMNS], c[16][COLUMNS];
  const auto at = [](auto& matrix, Place place) -> auto& { return matrix[place.row][place.column]; };
  for (unsigned lane = 0; lane < DISTINCT; lane++) {
    for (unsigned i = 0; i < Layout::A; i++) at(a, Layout::a(lane, i)) = element(lanes[lane].operands.a, i);
    for (unsigned i = 0; i < Layout::B; i++) at(b, Layout::b(lane, i)) = element(lanes[lane].operands.b, i);
  }
  for (unsigned lane = 0; lane < Layout::LANES; lane++)
    for (unsigned i = 0; i < C; i++) at(c, Layout::c(lane, i)) = lanes[lane].operands.c[i];
  for (unsigned term = 0; term < TERMS; term++)
    for (unsigned row = 0; row < 16; row++)
#pragma GCC unroll 16
      for (unsigned column = 0; column < COLUMNS; column++) c[row][column] += a[row][term] * b[term][column];
  for (unsigned lane = 0; lane < Layout::LANES; lane++)
    for (unsigned i = 0; i < C; i++) lanes[lane].operands.c[i] = at(c, Layout::c(lane, i));
}

template <class Layout> constexpr Instruction OF_SHORTS[] = {
    multiply<Layout, from_short<sim::F16>>, multiply<Layout, from_short<sim::BF16>>,
    multiply<Layout, from_short<sim::FLUSHED_F16>>, multiply<Layout, from_short<sim::FLUSHED_BF16>>};

template <class A, class B, class C> static inline C issue(Instruction instruction, A a, B b, C c, uintptr_t site) {
  threads[sim_thread].operands = {instruction, &a, &b, (float*)&c};
  wait(AT_MATRIX, site);
  return c;
}

EXPORT sim::Float4 sim_mfma(sim::Format format, sim::Short4 a, sim::Short4 b, sim::Float4 c, int line) {
  return issue(OF_SHORTS<Mfma<16>>[format], a, b, c, SITE(line));
}
EXPORT sim::Float4 sim_mfma_f32(float a, float b, sim::Float4 c, int line) {
  return issue(multiply<Mfma<4>, from_float>, a, b, c, SITE(line));
}
EXPORT sim::Float8 sim_wmma_gfx11(sim::Format format, sim::Short16 a, sim::Short16 b, sim::Float8 c, int line) {
  return issue(OF_SHORTS<Wmma11>[format], a, b, c, SITE(line));
}
EXPORT sim::Float8 sim_wmma_gfx12(sim::Format format, sim::Short8 a, sim::Short8 b, sim::Float8 c, int line) {
  return issue(OF_SHORTS<Wmma12>[format], a, b, c, SITE(line));
}
EXPORT sim::Float4 sim_mma(sim::Format format, sim::Unsigned4 a, sim::Unsigned2 b, sim::Float4 c, int line) {
  return issue(OF_SHORTS<Mma>[format], a, b, c, SITE(line));
}
