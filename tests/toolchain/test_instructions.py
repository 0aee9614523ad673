"""Small kernels over prelude.h and tiles.h, and the instructions that they become."""

import re

import compilers
import pytest
from assembly import merged_conversions, narrowest_written, split_stores, store_widths
from tile_kernels import HEADERS, KINDS, PRODUCTS

ARCHS = [*compilers.AMD, "sm_90"]
KERNEL = 'extern "C" __global__ void __launch_bounds__(BLOCK)'

_CDNA3 = ("v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x16_bf16", "v_mfma_f32_16x16x4_f32")
_RDNA = ("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16", None)
_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32"
MATRIX_INSTRUCTIONS = {
    "gfx90a": ("v_mfma_f32_16x16x4f32", "v_mfma_f32_16x16x16bf16_1k", "v_mfma_f32_16x16x4f32"),
    "gfx942": _CDNA3,
    "gfx950": _CDNA3,
    "gfx1100": _RDNA,
    "gfx1201": _RDNA,
    "sm_90": (_MMA.format("f16"), _MMA.format("bf16"), None),
    "gfx908": (None,) * 3,
    "gfx1030": (None,) * 3,
    "sm_75": (None,) * 3,
}
"""For each of KINDS."""

FORMULAS = {
    "scaled": "a * 0.125f",
    "product": "x[0] * x[1]",
    "fused": "fmaf(a, x[0], x[1])",
    "sum": "a + b",
    "ratio": "a / b",
}
ROUNDINGS = "".join(
    f"""{KERNEL} half_{name}(const float* x, u16* h) {{
      const float a = from_f16(h[threadIdx.x]), b = from_f16(h[threadIdx.x + BLOCK]);
      h[threadIdx.x] = to_f16({formula});
    }}"""
    for name, formula in FORMULAS.items()
)

# Two bodies that end alike, as those of one launch do. Clang moves what it can of their ends into one.
_BODY = """{{
    const i32 row = (blockIdx.x - {0}) * BLOCK + threadIdx.x;
    if (row < rows) {{
      Pack<u16, 8> out;
      _Pragma("unroll") for (i32 lane = 0; lane < 8; lane++) out.at[lane] = to_f16({1}[row * 8 + lane]);
      *(Pack<u16, 8>*)({2} + row * 8) = out;
    }}
  }}"""
BODIES = f"""{KERNEL} bodies(i32 end, i32 rows, const float* x, u16* y, const i32* n, u16* z) {{
  if (blockIdx.x < end) {_BODY.format(0, "x", "y")} else {_BODY.format("end", "n", "z")}
}}"""
PACKS = {
    f"pack_{type_}_{count}": f"""{KERNEL} pack_{type_}_{count}(const {type_}* x, {type_}* y) {{
      Pack<{type_}, {count}> in = {{}}, out;
      static_assert(sizeof in == sizeof *x * {count} && alignof(decltype(in)) == {min(16, size * count)}, "");
      if (threadIdx.x < 9) in = *(const Pack<{type_}, {count}>*)(x + threadIdx.x * {count});
      _Pragma("unroll") for (i32 lane = 0; lane < {count}; lane++) out.at[lane] = in.at[lane] + lane;
      *(Pack<{type_}, {count}>*)(y + threadIdx.x * {count}) = out;
    }}"""
    for type_, size in {"u8": 1, "u16": 2, "float": 4, "i64": 8}.items()
    for count in (1, 2, 4, 8, 16, 32)
}


def planted(right, wrong):
    assert right in HEADERS
    return HEADERS.replace(right, wrong)


@pytest.mark.parametrize("arch", MATRIX_INSTRUCTIONS)
def test_products_use_the_matrix_cores(arch):
    kernels = compilers.assembly(HEADERS + PRODUCTS, arch)
    for kind, wanted in zip(KINDS, MATRIX_INSTRUCTIONS[arch], strict=True):
        found = set(re.findall(r"^(?:v_mfma|v_wmma|mma)\S*", kernels[f"product_{kind}"], re.MULTILINE))
        assert found == ({wanted} if wanted else set()), kind


@pytest.mark.parametrize(("compiler", "arch"), compilers.TARGETS)
def test_a_wave_holds_its_tiles_in_registers(compiler, arch):
    usages = compilers.usages(HEADERS + PRODUCTS, compiler, arch)
    assert [(usage.spills, usage.scratch) for usage in usages.values()] == [(0, 0)] * len(KINDS)


@pytest.mark.parametrize("arch", compilers.AMD)
def test_rounding_to_float16_is_an_instruction_of_its_own(arch):
    def merged(headers):
        kernels = compilers.assembly(headers + ROUNDINGS, arch)
        return {name for name in FORMULAS if merged_conversions(kernels[f"half_{name}"])}

    assert merged(HEADERS) == set()
    assert merged(planted('asm("" : "+v"(x));', "")) == set(FORMULAS)


@pytest.mark.parametrize("arch", ARCHS)
def test_packs_are_stored_whole(arch):
    texts = {"bodies": BODIES, **PACKS}
    kernels = compilers.assembly(HEADERS + "".join(texts.values()), arch)
    assert {name: store_widths(kernels[name]) for name in texts} == {
        name: {narrowest_written(text)} for name, text in texts.items()
    }


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90"])
def test_a_split_store_is_caught(arch):
    if arch.startswith("sm_"):
        headers = planted("struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack", "struct Pack")
    else:
        headers = planted("Vector at;", "T at[N];")
    assert 2 in split_stores(BODIES, compilers.assembly(headers + BODIES, arch)["bodies"])
