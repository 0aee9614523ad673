// float16, which a host's compiler may lack.
static inline float from_half(uint16_t half) {
  const uint32_t sign = (half & 0x8000u) << 16, rest = half & 0x7fff;
  const uint32_t bits = rest < 0x400 ? __builtin_bit_cast(uint32_t, rest * 0x1p-24f)
                                     : (rest << 13) + ((rest < 0x7c00 ? 127 - 15 : 255 - 31) << 23);
  return __builtin_bit_cast(float, sign | bits);
}

EXPORT float sim_from_half(uint16_t half) { return from_half(half); }

EXPORT uint16_t sim_to_half(float x) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, x), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
  const float size = fabsf(x);
  if (!(size < 65520)) return sign | (x != x ? 0x7e00 : 0x7c00);
  // Floats just above a half are as far apart as subnormal halves, so the sum does the rounding.
  if (size < 0x1p-14f) return sign | (__builtin_bit_cast(uint32_t, size + 0.5f) & 0x7ff);
  return sign | (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}
