import functools
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphcert.kernels
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from graphcert.graph.errors import DeviceError, LimitError
from graphcert.kernels.device import ALIGNMENT, BLOCK, Access, Matrix, Product
from graphcert.kernels.simulator import KernelFault, Simulator

PRELUDE = (Path(graphcert.kernels.__file__).parent / "prelude.h").read_text()
MATH = "exp expm1 log log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh atanh floor ceil rint fabs".split()
RANDOM = np.random.default_rng(0)

XY = "const float* __restrict__ x, float* __restrict__ y"
BOARD = "__shared__ u64 board[BLOCK / WAVE];"
TILE = "__shared__ float tile[BLOCK];"
FIXED = """float v = x[i]; __shared__ float part[BLOCK / W];
    for (i32 mask = W / 2; mask; mask /= 2) v += __shfl_xor(v, mask);
    if (t % WAVE == 0) part[t / WAVE] = v;
    __syncthreads();
    v = 0;
    for (i32 wave = 0; wave < BLOCK / WAVE; wave++) v += part[wave];
    y[i] = v;"""
RIGHT = {
    "sums": (f"{XY}, i32 team", f"{BOARD} y[i] = across<Plus>(x[i], team, board);"),
    "maxima": ("const double* x, double* y, i32 team", f"{BOARD} y[i] = across<Largest>(x[i], team, board);"),
    "minima": ("const i64* x, i64* y, i32 team", f"{BOARD} y[i] = across<Smallest>(x[i], team, board);"),
    "widen": ("const u16* x, float* y, float* z", "y[i] = from_f16(x[i]), z[i] = from_bf16(x[i]);"),
    "shorten": ("const float* x, u16* y, u16* z", "y[i] = to_f16(x[i]), z[i] = to_bf16(x[i]);"),
    "narrow": ("const double* x, u16* y", "y[i] = to_f16(narrowed(x[i]));"),
    "divide": ("const i32* x, i32* y, u32 magic, u32 shift", "y[i] = quotient(x[i], magic, shift);"),
    "powers": ("const i64* x, const i64* e, i64* y", "y[i] = power(x[i], e[i]);"),
    "scatter": (
        "const float* x, float* y, i64* z",
        "combine<Plus, u32>(y + i % 4, x[i]), combine<Largest, u64>(z + i % 4, (i64)x[i]);",
    ),
    "math": (
        "const double* x, double* y, float* z",
        "".join(f"y[{n} * BLOCK + i] = {f}(x[i]), z[{n} * BLOCK + i] = {f}f(x[i]);" for n, f in enumerate(MATH)),
    ),
    "many": (
        "double* y" + "".join(f", i32 a{n}, u32 b{n}, float c{n}, double d{n}, i64 e{n}" for n in range(30)),
        "if (i) return;" + "".join(f"*y++ = {letter}{n};" for n in range(30) for letter in "abcde"),
    ),
    "packs": (XY, "if (i < 128) ((Pack<float, 4>*)y)[i] = ((const Pack<float, 4>*)x)[i];"),
    "table": (XY, "static const float signs[] = {1, 1, 1, 1}; y[i] = x[i] * signs[i % 4];"),
    "bodies": (
        XY,
        f"if (blockIdx.x) {{ y[i] = x[i]; return; }} {TILE} tile[t] = x[i]; __syncthreads(); y[i] = tile[t];",
    ),
    "ordered": (XY, "y[i ^ 65] = 0; __syncthreads(); y[i] = x[i];"),
    "rejoin": (XY, "float v = x[i ^ 16]; if (t & 8) v = __shfl_xor(__shfl_xor(v, 1), 1); y[i] = __shfl_xor(v, 16);"),
    "fixed32": (XY, FIXED.replace("W]", "32]").replace("W /", "32 /")),
    "fixed64": (XY, FIXED.replace("W]", "32]").replace("W /", "64 /")),
}
ALWAYS_CAUGHT = {
    "divergent barrier: it ended": "if (t < 100) __syncthreads();",
    "divergent barrier: it waits": "if (t == 255) __syncthreads();",
    "divergent barrier: thread 0 waits": "if (t < 128) { __syncthreads(); y[i] = 1; }\nelse __syncthreads();",
    "shuffle mask 64": "y[i] = __shfl_xor(x[i], 64);",
    "shuffle with thread 1,": "if (t % 2 == 0) y[i] = __shfl_xor(x[i], 1);",
    "integer division": "y[i] = i / (i32)(x[i] * 0);",
}
CAUGHT = ALWAYS_CAUGHT | {
    "block 1, thread 255: out of bounds: read of 4 bytes at offset 2048": "y[i] = x[i + 1];",
    "out of bounds: write of 4 bytes at offset -4": "y[i - 1] = x[i];",
    "out of bounds: write of 4 bytes at 0x": "y[1ll << 40] = 0;",
    "out of bounds: read of 16": "if (i < 129) { auto v = ((const Pack<float, 4>*)x)[i]; y[i] = v.at[t % 4]; }",
    "out of bounds: write of 4096": "if (!i) *(Pack<float, 1024>*)y = {};",
    "out of bounds: read of 2052": "if (!i) memcpy(y, x, 2052);",
    "out of bounds: write of 2052": "if (!i) __builtin_memset(y, 0, 2052);",
    "out of bounds: atomic": "combine<Plus, u32>(y + 512, 1.f);",
    "read-only tensor": "((float*)x)[i] = 0;",
    "misaligned.* of 16": "Pack<float, 4> v = *(const Pack<float, 4>*)(x + 2); y[i] = v.at[0];",
    "misaligned.* of 8": "if (!i) *(Pack<float, 2>*)(y + 1) = {};",
    "shared overrun": f"{TILE} __shared__ float next[BLOCK]; next[t] = 0, tile[t + 1] = 0;",
    "shared race: its write .* read by thread 0": f"{TILE} tile[t] = 0; __syncthreads(); tile[t] = tile[t + 1];",
    "thread 1: shared race: its read": f"{TILE} tile[t] = x[i]; y[i] = tile[t & ~1];",
    "shared race: .* other threads": f"{TILE} tile[t] = 0; __syncthreads(); y[i] = tile[0]; if (t == 255) tile[0] = 1;",
    "shared race": f"{BOARD} y[i] = across<Plus>(across<Plus>(x[i], BLOCK, board), BLOCK, board);",
    "unwritten shared memory": f"{TILE} y[i] = tile[t ^ 64]; tile[t] = x[i];",
    "block 1, thread 0: unwritten": f"{TILE} if (!blockIdx.x) tile[t] = 0; __syncthreads(); y[i] = tile[t];",
    "global race: .* write by thread 0": "y[i / 2] = x[i];",
    "global race: .* write by another block": "y[t] = x[i];",
    "global race: .* read by another block": "float v = y[0]; __syncthreads(); if (i == BLOCK) y[0] = v + 1;",
    "global race: its atomic": "if (!i) y[0] = 0; combine<Plus, u32>(y, 1.f);",
    "divergent barrier": f"{BOARD} y[i] = t < 128 ? across<Plus>(1, 128, board) : across<Largest>(2, 128, board);",
}
KERNELS = RIGHT | {f"wrong{n}": (XY, body) for n, body in enumerate(CAUGHT.values())}


def module(kernels):
    start = "const i32 t = threadIdx.x, i = blockIdx.x * BLOCK + t;"
    return PRELUDE + "".join(
        f'extern "C" __global__ void __launch_bounds__(BLOCK) {name}({parameters}) {{ {start} {body} }}\n'
        for name, (parameters, body) in kernels.items()
    )


@functools.cache
def compiled(wave, checked):
    device = Simulator({32: "gfx1100", 64: "gfx942"}[wave], checked, cache=False)
    return device, dict(zip(KERNELS, device.compile(module(KERNELS), list(KERNELS))))


def run(target, name, x, *rest, blocks=None):
    """Returns the arrays after `x`, which alone is read-only. Spare room around each shows any stray write."""
    device, kernels = target
    arrays = [arg for arg in (x, *rest) if isinstance(arg, np.ndarray)]
    arena = device.allocate(sum(array.nbytes + 2 * ALIGNMENT for array in arrays) + ALIGNMENT)
    spans, address = [], arena.address + ALIGNMENT
    for array in arrays:
        device.upload(address, array)
        spans.append(Access(address, array.nbytes, array is not x))
        address += array.nbytes + -array.nbytes % ALIGNMENT + ALIGNMENT
    args = [*(np.uint64(span.address) for span in spans), *rest[len(arrays) - 1 :]]
    device.launch(kernels[name], blocks or x.size // BLOCK, args, spans)
    results = [np.empty_like(array) for array in arrays[1:]]
    for span, result in zip(spans[1:], results):
        device.download(span.address, result)
    return results if len(results) > 1 else results[0]


def placed(device, array):
    memory = device.allocate(array.nbytes)
    device.upload(memory.address, array)
    return memory


def same(found, wanted):
    with np.errstate(invalid="ignore"):
        found, wanted = found.astype(FLOAT64), wanted.astype(FLOAT64)
    np.testing.assert_array_equal(found, wanted)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.fixture(params=[(32, False), (32, True), (64, False), (64, True)], ids=str)
def target(request):
    return compiled(*request.param)


@pytest.fixture
def x():
    return RANDOM.integers(1, 100, 2 * BLOCK).astype(FLOAT32)


@pytest.mark.parametrize(
    "name, dtype, reduce", [("sums", FLOAT32, np.sum), ("maxima", FLOAT64, np.max), ("minima", np.int64, np.min)]
)
def test_reductions_are_right_for_every_team(target, x, name, dtype, reduce):
    x = x.astype(dtype) * 2**40
    for team in (1 << n for n in range(9)):
        wanted = reduce(x.reshape(-1, team), axis=1).repeat(team)
        same(run(target, name, x, x * 0, np.int32(team)), wanted)


def test_every_half_widens(target):
    bits = np.arange(1 << 16, dtype=np.uint16)
    half, brain = run(target, "widen", bits, *np.zeros((2, bits.size), FLOAT32))
    same(half, bits.view(FLOAT16))
    same(brain, bits.view(BFLOAT16))


@np.errstate(all="ignore")
def ties(narrow, wide):
    """Each value of the narrow type, each midpoint, and the wide values on either side of that."""
    values = np.arange(1 << 15, dtype=np.uint16).view(narrow).astype(wide)
    middles = values + np.diff(values, prepend=values[1]) / 2
    middles = np.concatenate([middles, values - np.diff(values, prepend=values[1]) / 2])
    values = np.concatenate([values, middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    return np.concatenate([values, -values])


@pytest.mark.parametrize("narrow", [FLOAT16, BFLOAT16], ids=str)
@np.errstate(all="ignore")
def test_ties_round_to_even(target, narrow):
    x = ties(narrow, FLOAT32)
    half, brain = run(target, "shorten", x, *np.zeros((2, x.size), np.uint16))
    same(half.view(FLOAT16), x.astype(FLOAT16))
    same(brain.view(BFLOAT16), x.astype(BFLOAT16))


@np.errstate(all="ignore")
def test_narrowed_doubles_round_once(target):
    x = ties(FLOAT16, FLOAT64)
    x[:4] = 1e300, -1e300, 1e-300, -1e-300
    same(run(target, "narrow", x, np.zeros(x.size, np.uint16)).view(FLOAT16), x.astype(FLOAT16))


def test_quotients_are_exact(target):
    for d in [*range(1, 20), 384, 641, 65535, 65537, 2**30, 2**30 + 1, 2**31 - 1]:
        shift = (d - 1).bit_length()
        magic = 2**32 * (2**shift - d) // d + 1
        multiples = RANDOM.integers(0, 2**31, BLOCK) // d * d
        x = np.concatenate([multiples, abs(multiples - 1), 2**31 - 1 - np.arange(BLOCK)]).astype(np.int32)
        same(run(target, "divide", x, x * 0, np.uint32(magic), np.uint32(shift)), x // d)


def test_powers_wrap(target):
    base, exponent = (grid.ravel() for grid in np.mgrid[-8:8, -4:60])
    wanted = np.where((exponent >= 0) | (abs(base) == 1), base ** abs(exponent), 0)
    assert (run(target, "powers", base, exponent, base * 0)[1] == wanted).all()


def test_atomics_combine_without_racing(target, x):
    sums, maxima = run(target, "scatter", x, np.ones(4, FLOAT32), np.zeros(4, np.int64))
    same(sums, x.reshape(-1, 4).sum(0) + 1)
    same(maxima, x.reshape(-1, 4).max(0))


def test_math_comes_in_both_widths(target):
    x = np.linspace(0.1, 0.9, BLOCK)
    wanted = np.array([getattr(np, name)(x) for name in MATH])
    wide, narrow = run(target, "math", x, wanted * 0, np.zeros(wanted.shape, FLOAT32))
    np.testing.assert_allclose(wide, wanted, 1e-14)
    np.testing.assert_allclose(narrow, wanted, 1e-6)


def test_arguments_keep_their_types(target):
    device, kernels = target
    row = (np.int32(-3), np.uint32(2**31), np.float32(0.25), np.float64(0.1), np.int64(-(2**40)))
    args = [value + type(value)(n) for n in range(30) for value in row]
    y = np.zeros(len(args))
    memory = placed(device, y)
    device.launch(kernels["many"], 1, [np.uint64(memory.address), *args], None)
    device.download(memory.address, y)
    assert y.tolist() == args
    for blocks, wrong, cause in [
        (1, args[1:], "takes 151 arguments"),
        (1, [-3, *args[1:]], "argument 1 is int, not int32"),
        (1, [np.int64(-3), *args[1:]], "argument 1 is int64, not int32"),
        (0, args, "0 blocks"),
        (2**24, args, "16777216 blocks"),
    ]:
        with pytest.raises(KernelFault, match=cause):
            device.launch(kernels["many"], blocks, [np.uint64(memory.address), *wrong], None)


@pytest.mark.parametrize("name", ["packs", "table", "bodies", "ordered", "rejoin"])
def test_sound_copies_pass(target, x, name):
    same(run(target, name, x, x * 0), x)


@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize("checked, cause", [(True, c) for c in CAUGHT] + [(False, c) for c in ALWAYS_CAUGHT])
def test_planted_faults_are_caught(x, wave, checked, cause):
    target, name = compiled(wave, checked), f"wrong{list(CAUGHT).index(cause)}"
    with pytest.raises(KernelFault, match=cause) as caught:
        run(target, name, x, x * 0)
    assert str(caught.value).startswith(f"kernel {name}, block ") and "\n" not in str(caught.value)
    same(run(target, "sums", x, x * 0, np.int32(BLOCK)), x.reshape(2, -1).sum(1).repeat(BLOCK))


def test_a_bad_write_does_not_happen(x):
    device, kernels = compiled(64, True)
    source, result = placed(device, x), device.allocate(x.nbytes)
    spans = [Access(source.address, x.nbytes, False), Access(result.address, x.nbytes - 4, True)]
    with pytest.raises(KernelFault, match="out of bounds"):
        device.launch(kernels["packs"], 2, [np.uint64(span.address) for span in spans], spans)
    device.download(result.address, x)
    assert (x[-4:].view(np.uint8) == 0xFF).all()


def test_a_null_pointer_is_a_fault(target):
    device, kernels = target
    with pytest.raises(KernelFault, match=r"invalid access|out of bounds"):
        device.launch(kernels["packs"], 1, [np.uint64(0)] * 2, None)


def test_a_fixed_wave_size_fails_on_the_other(x):
    wanted = x.reshape(2, -1).sum(1).repeat(BLOCK)
    for wave in (32, 64):
        same(run(compiled(wave, True), f"fixed{wave}", x, x * 0), wanted)
    assert (run(compiled(64, True), "fixed32", x, x * 0) != wanted).all()
    with pytest.raises(KernelFault, match="outside a wave of 32"):
        run(compiled(32, True), "fixed64", x, x * 0)


def test_threads_launch_at_once(x):
    def sums(n):
        team, tall = 1 << n % 9, np.tile(x, 16)
        found = run(compiled(32 << n % 2, n % 3 == 0), "sums", tall, tall * 0, np.int32(team))
        same(found, tall.reshape(-1, team).sum(1).repeat(team))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(sums, range(36)))


@pytest.mark.parametrize("dtype, result", [(FLOAT16, FLOAT16), (FLOAT16, FLOAT32), (FLOAT64, FLOAT64)], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_products_follow_their_layouts(dtype, result, transposed):
    device = compiled(64, True)[0]
    a, b = RANDOM.integers(-50, 50, (2, 6, 6)), RANDOM.integers(-50, 50, (7, 7))
    wanted = ((a.mT if transposed else a)[:, :3, :5] @ (b if transposed else b.T)[:5, :4]).astype(result)
    memories = [placed(device, array) for array in (a.astype(dtype), b.astype(dtype), wanted * 0)]
    product = Product(2, 3, 4, 5, Matrix(transposed, 6, 36), Matrix(not transposed, 7, 0), dtype, result)
    device.multiply(product, *(memory.address for memory in memories))
    device.download(memories[2].address, found := np.empty_like(wanted))
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    "layout, offset, cause",
    [
        (Matrix(False, 4, 0), 512, "BLAS does not take A"),
        (Matrix(True, 2, 0), 512, "BLAS does not take A"),
        (Matrix(False, 5, 250), 512, "A: .* not inside"),
        (Matrix(False, 5, 0), 1000, "C: .* not inside"),
        (Matrix(False, 5, 0), 16, "overlaps"),
    ],
)
def test_bad_products_are_caught(layout, offset, cause):
    device = compiled(64, True)[0]
    memory = device.allocate(1024)
    product = Product(2, 3, 4, 5, layout, Matrix(False, 4, 0), FLOAT32, FLOAT32)
    with pytest.raises(KernelFault, match=cause):
        device.multiply(product, memory.address, memory.address, memory.address + offset)


def test_memory_is_bounded_and_freed(x):
    device, kernels = compiled(64, True)
    source, result = placed(device, x), device.allocate(x.nbytes)
    address = result.address
    assert address % ALIGNMENT == 0 and device.adopt(x) is None
    device.copy(address, source.address, x.nbytes)
    device.download(address, found := x * 0)
    same(found, x)
    with pytest.raises(KernelFault, match="live allocation"):
        device.upload(address + 4, x)
    del result
    with pytest.raises(KernelFault, match="live allocation"):
        device.launch(kernels["packs"], 1, [np.uint64(address)] * 2, [Access(address, x.nbytes, True)])
    with pytest.raises(LimitError):
        device.allocate(1 << 70)


def test_compile_errors_name_their_cause(monkeypatch):
    device = Simulator(cache=False)
    with pytest.raises(DeviceError, match="nonsense"):
        device.compile(module({"k": ("", "nonsense();")}), ["k"])
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(DeviceError, match=r"install g\+\+"):
        device.compile(module({"k": ("", "")}), ["k"])


def test_without_a_cache_nothing_stays(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    kernels = Simulator(cache=False).compile(module({"k": ("", "")}), ["k"])
    assert not os.listdir(tmp_path) and str(tmp_path) in Path("/proc/self/maps").read_text()
    del kernels
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_processes_share_a_private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = module({"k": ("", "")})
    script = "import sys, graphcert.kernels.simulator as s; s.Simulator().compile(sys.argv[1], ['k'])"
    children = [subprocess.Popen([sys.executable, "-c", script, source]) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    folder = tmp_path / "graphcert"
    assert folder.stat().st_mode & 0o777 == 0o700 and [path.suffix for path in folder.iterdir()] == [".so"] * 2
    monkeypatch.setattr(subprocess, "Popen", functools.partial(only_version, subprocess.Popen))
    assert Simulator().compile(source, ["k"])[0].parameters == ()


def only_version(start, command, **options):
    assert command[-1] == "--version", "it compiled again"
    return start(command, **options)
