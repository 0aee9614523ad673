// The matrix instructions, as a module calls them and as matrix.h implements them. Operands are one lane's registers.
namespace sim {
typedef short Short4 __attribute__((vector_size(8)));
typedef short Short8 __attribute__((vector_size(16)));
typedef short Short16 __attribute__((vector_size(32)));
typedef unsigned Unsigned2 __attribute__((vector_size(8)));
typedef unsigned Unsigned4 __attribute__((vector_size(16)));
typedef float Float4 __attribute__((vector_size(16)));
typedef float Float8 __attribute__((vector_size(32)));

// What an instruction takes 16 bits for. Those that are FLUSHED take a denormal for 0.
enum Format { F16, BF16, FLUSHED_F16, FLUSHED_BF16 };
}

#ifdef __clang__
#define SIM_MEETING __attribute__((noduplicate, nomerge))
#else
#define SIM_MEETING
#endif

extern "C" {
SIM_MEETING sim::Float4 sim_mfma(sim::Format, sim::Short4 a, sim::Short4 b, sim::Float4 c, int line);
SIM_MEETING sim::Float4 sim_mfma_f32(float a, float b, sim::Float4 c, int line);
SIM_MEETING sim::Float8 sim_wmma_gfx11(sim::Format, sim::Short16 a, sim::Short16 b, sim::Float8 c, int line);
SIM_MEETING sim::Float8 sim_wmma_gfx12(sim::Format, sim::Short8 a, sim::Short8 b, sim::Float8 c, int line);
SIM_MEETING sim::Float4 sim_mma(sim::Format, sim::Unsigned4 a, sim::Unsigned2 b, sim::Float4 c, int line);
}
