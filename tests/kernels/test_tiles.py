import functools

import numpy as np
import pytest
from tile_kernels import COLUMNS, HEADERS, KINDS, PRODUCTS, ROWS, STEP

from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64
from graphcert.graph.errors import DeviceError
from graphcert.kernels.device import Access
from graphcert.kernels.simulator import KernelFault, Simulator
from graphcert.kernels.simulator.module import TARGETS

WITH_CORES = ["gfx90a", "gfx942", "gfx1100", "gfx1201", "sm_90"]
MULTIPLY = "multiply_add(sums, a, a);"
FAULTS = {
    "thread 0: matrix instruction without thread 5": f"if (threadIdx.x != 5) {MULTIPLY}",
    "thread 1: matrix instruction without thread 0": f"if (threadIdx.x) {MULTIPLY} __syncthreads();",
    "thread 0: matrix instruction without thread 1$": f"if (threadIdx.x % 2) {MULTIPLY} else {{ {MULTIPLY} *c = 0; }}",
    "shared overrun": "a = fragment<BF16>(rows + 16, 16);" + MULTIPLY,
    "shared race": "if (threadIdx.x == 255) rows[0] = 1;" + MULTIPLY,
    "misaligned": "a = fragment<BF16>(rows + 1, 0);" + MULTIPLY,
}
WRONG = "".join(
    f"""extern "C" __global__ void wrong{n}(const u64* table, float* c, i32 terms) {{
      __shared__ alignas(16) u16 rows[BLOCK];
      rows[threadIdx.x] = threadIdx.x;
      __syncthreads();
      Sums sums = {{}};
      Fragment<BF16> a = fragment<BF16>(rows, 16);
      {body}
      c[threadIdx.x] = sums.at[0];
    }}"""
    for n, body in enumerate(FAULTS.values())
)


@functools.cache
def compiled(target, right="", planted=""):
    assert right in HEADERS
    names = [*(f"product_{kind}" for kind in KINDS), *(f"wrong{n}" for n in range(len(FAULTS)))]
    device = Simulator(target, checked=True)
    return device, dict(zip(names, device.compile(HEADERS.replace(right, planted) + PRODUCTS + WRONG, names)))


def run(module, name, a, b):
    device, kernels = module
    c, table = np.zeros((ROWS, COLUMNS), FLOAT32), np.zeros(2, np.uint64)
    arrays = (a, b, table, c)
    memories = [device.allocate(array.nbytes) for array in arrays]
    table[:] = [memory.address for memory in memories[:2]]
    for memory, array in zip(memories, arrays):
        device.upload(memory.address, array)
    spans = (Access(memory.address, array.nbytes, array is c) for memory, array in zip(memories, arrays))
    args = [np.uint64(memories[2].address), np.uint64(memories[3].address), np.int32(a.shape[1])]
    device.launch(kernels[name], 1, args, spans)
    device.download(memories[3].address, c)
    return c


def operands(kind, terms=STEP):
    """Whole numbers, whose sums are exact in any order. Those of float32 have more bits than TF32 keeps."""
    random, limit = np.random.default_rng(0), 2**13 if kind == "F32" else 2**8
    a, b = random.integers(-limit, limit, (ROWS, terms)), random.integers(-16, 16, (COLUMNS, terms))
    return a.astype(KINDS[kind]), b.astype(KINDS[kind])


def is_right(module, kind, a, b):
    return np.array_equal(run(module, f"product_{kind}", a, b), a.astype(FLOAT64) @ b.astype(FLOAT64).T)


def denormal_operands():
    a, b = operands("F16")
    return a * FLOAT16.type(2**-24), b


@pytest.mark.parametrize("target", TARGETS)
def test_products_are_exact(target):
    for kind in KINDS:
        assert is_right(compiled(target), kind, *operands(kind, 2 * STEP)), kind
    assert is_right(compiled(target), "F16", *denormal_operands())


def test_gfx90a_would_lose_denormals_without_widening():
    module = compiled("gfx90a", "#ifdef __gfx90a__", "#if 0")
    assert is_right(module, "F16", *operands("F16"))
    assert not run(module, "product_F16", *denormal_operands()).any()


def test_a_wrong_layout_gives_a_wrong_product():
    module = compiled("gfx1201", "lane() / 16 * 8 + r", "2 * r + lane() / 16")
    assert not is_right(module, "F16", *operands("F16"))


def test_both_halves_of_a_gfx11_wave_need_the_whole_operand():
    module = compiled("gfx1100", "lane() % 16, lane() / 16 % (16 / TERMS)", "lane() / 2, 0")
    with pytest.raises(KernelFault, match=r"thread 16: .* do not repeat those of thread 0"):
        run(module, "product_F16", *operands("F16"))


@pytest.mark.parametrize("target", WITH_CORES)
def test_planted_faults_are_caught(target):
    for n, cause in enumerate(FAULTS):
        with pytest.raises(KernelFault, match=cause):
            run(compiled(target), f"wrong{n}", *operands("BF16"))


def test_an_unknown_target_is_refused():
    with pytest.raises(DeviceError, match=r"no target 'gfx9'; choose one of .*gfx942"):
        Simulator("gfx9")
