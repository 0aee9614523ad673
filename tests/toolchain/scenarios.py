"""What test_wheel.py runs on the double, each in a new process: `scenarios.py NAME [ARGUMENT]`."""

import os
import sys
import traceback
import weakref
from itertools import product
from pathlib import Path

import compilers
import numpy as np
import pytest
from double import NAME, ON_DEVICE, TO_DEVICE, UNITS, Rocm

import graphcert
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from graphcert.graph.errors import DeviceError, InputError, LimitError
from graphcert.graph.formats import parse_text
from graphcert.kernels import staging
from graphcert.kernels.choices import Choices
from graphcert.kernels.device import Matrix, Placed, Product
from graphcert.kernels.gpu import Gpu

MODELS = Path(__file__).parents[1] / "corpus/models"
FILL = 'extern "C" __global__ void fill(float* y, int n, float x) { if (threadIdx.x < n) y[threadIdx.x] = x; }'
STEP = 'extern "C" __global__ void step(float* y, float x) { if (blockIdx.x + threadIdx.x == 0) *y = *y * 10 + x; }'
DOT = Product(1, 1, 1, 4, Matrix(False, 4, 0), Matrix(False, 1, 0), FLOAT32, FLOAT32)
LAYER = "(float[N,4] x) => (float[N,2] y) <float[4,2] w = {1,2,3,4,5,6,7,8}> { p = MatMul(x, w) y = Relu(p) }"

random = np.random.default_rng(0)


def model(text):
    return parse_text(f'<ir_version: 10, opset_import: ["" : 18]> g {text}')


def on_gpu(array):
    import cupy

    result = cupy.empty(array.shape, array.dtype)
    result.data.copy_from_host_async(array.ctypes.data, array.nbytes)
    return result


def fetched(gpu, address, shape, dtype):
    gpu.download(address, array := np.empty(shape, dtype))
    return array


class Foreign:
    """Another library's tensor, known only by DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def kernels_run_on_the_current_stream():
    rocm, gpu = Rocm(), Gpu()
    import cupy

    assert gpu.name == NAME
    (fill,) = gpu.compile(FILL, ["fill"])
    assert [option for option in rocm.options if not option.startswith("-I")] == list(compilers.AMD_OPTIONS)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        first, second = gpu.allocate(16), gpu.allocate(16)
        gpu.upload(first.address, np.arange(4, dtype=FLOAT32))
        for blocks, count in (1, 2), (0, 3):
            gpu.launch(fill, blocks, [np.uint64(first.address), np.int32(count), np.float32(7)], ())
        gpu.copy(second.address, first.address, 16)
        assert fetched(gpu, second.address, 4, FLOAT32).tolist() == [7, 7, 2, 3]
        gpu.multiply(DOT, first.address, first.address, second.address)
        gpu.clear(second.address + 4, 8)
        gpu.copy(first.address, second.address, 4, 2, 8, 4)
        assert fetched(gpu, first.address, 4, FLOAT32).tolist() == [111, 7, 0, 3]
        assert fetched(gpu, second.address, 4, FLOAT32).tolist() == [111, 0, 0, 3]
        gpu.seconds(lambda: None)
        gpu.synchronize()
    assert rocm.streams == {stream.ptr}
    with pytest.raises(LimitError, match="16,777,216 blocks"):
        gpu.launch(fill, 2**24, [], ())
    with pytest.raises(DeviceError, match=r"^[^\n]* failed while compiling kernels: .*error: .*'wrong'$"):
        gpu.compile(FILL.replace("= x", "= wrong"), ["fill"])


def products_are_right_in_every_layout():
    Rocm()
    gpu = Gpu()

    def operand(batch, rows, columns, transposed, dtype):
        lines, length = (columns, rows) if transposed else (rows, columns)
        padded = random.integers(-9, 9, (batch, lines + 1, length + 2)).astype(dtype)
        matrix = Matrix(transposed, length + 2 if lines > 1 else 0, padded[0].size if batch > 1 else 0)
        return padded[:, :lines, :length].swapaxes(1, 1 + transposed), matrix, on_gpu(padded)

    types = [(dtype, result) for dtype in (FLOAT16, BFLOAT16) for result in (dtype, FLOAT32)]
    types += (FLOAT32, FLOAT32), (FLOAT64, FLOAT64)
    sizes = (3, 4, 5), (1, 4, 5), (3, 1, 5), (3, 4, 1)
    for (dtype, result), (m, n, k), turns, batch in product(types, sizes, product([False, True], repeat=2), (1, 2)):
        (a, left, x), (b, right, y) = operand(2, m, k, turns[0], dtype), operand(batch, k, n, turns[1], dtype)
        c = gpu.allocate(2 * m * n * result.itemsize)
        gpu.multiply(Product(2, m, n, k, left, right, dtype, result), x.data.ptr, y.data.ptr, c.address)
        wanted = (a.astype(FLOAT64) @ b.astype(FLOAT64)).astype(result)
        np.testing.assert_array_equal(fetched(gpu, c.address, (2, m, n), result), wanted)


def products_can_fail():
    rocm, gpu = Rocm(), Gpu()
    rocm.blas_status = 2
    with pytest.raises(LimitError, match="ran out of memory while multiplying matrices"):
        gpu.multiply(DOT, 0, 0, 0)
    rocm.blas_status = 7
    with pytest.raises(DeviceError, match=r"multiplying matrices: HIPBLAS_STATUS_NOT_SUPPORTED$"):
        gpu.multiply(DOT, 0, 0, 0)


def arguments_are_never_stale():
    Rocm()
    gpu = Gpu()
    (fill,), y = gpu.compile(FILL, ["fill"]), gpu.allocate(4)
    start = np.uint64(y.address), np.int32(1)
    kept, listed = (*start, np.float32(5)), [*start, None]
    for x in map(np.float32, (0.0, -0.0, 1, 2)):
        listed[2] = x
        for args in (*start, x), listed, kept:
            gpu.launch(fill, 1, args, ())
            assert fetched(gpu, y.address, 1, FLOAT32).tobytes() == args[2].tobytes()


def rows_are_copied_and_strides_uploaded():
    rocm, gpu = Rocm(), Gpu()
    staging.PIECE = 64
    host = np.arange(48, dtype=FLOAT32).reshape(8, 6).T
    source, target = gpu.allocate(host.nbytes), gpu.allocate(host.nbytes)
    gpu.upload(source.address, host)
    np.testing.assert_array_equal(fetched(gpu, source.address, (6, 8), FLOAT32), host)
    for width, pitch, rows in (5, 32, host[:, :3]), (3, 12, host.reshape(-1, 3)[:6]), (5, 0, host[:1, :3]):
        gpu.clear(target.address, host.nbytes)
        start = len(rocm.copies)
        gpu.copy(target.address, source.address, 12, 6, 4 * width, pitch)
        assert len(rocm.copies) - start == (1 if pitch else 6)
        (wanted := np.zeros((6, width)))[:, :3] = rows
        np.testing.assert_array_equal(fetched(gpu, target.address, (6, width), FLOAT32), wanted)


def stepper(gpu):
    (kernel,), y = gpu.compile(STEP, ["step"]), gpu.allocate(4)
    gpu.clear(y.address, 4)
    return y, lambda x, blocks=1: gpu.launch(kernel, blocks, (np.uint64(y.address), np.float32(x)), ())


def launches_are_recorded_only_on_cuda():
    """The wheel passes capture on to HIP, so CUDA's branch can be tried on CuPy's real streams and graphs."""
    rocm, gpu = Rocm(), Gpu()
    import cupy

    y, step = stepper(gpu)
    assert gpu.record(lambda: step(1)) is None
    gpu._rocm = False
    stream = cupy.cuda.Stream().use()
    replay = gpu.record(lambda: [step(1), step(2)])
    with pytest.raises(DeviceError, match="recording launches: division by zero"):
        gpu.record(lambda: [step(3), 1 / 0])
    for after in lambda: None, lambda: step(5):
        assert gpu.record(lambda then=after: [step(4), cupy.cuda.runtime.deviceSynchronize(), then()]) is None
    assert (rocm.launches, rocm.captures) == (0, {}) and cupy.cuda.get_current_stream() is stream
    rocm.streams.clear()
    replay()
    replay()
    assert fetched(gpu, y.address, 1, FLOAT32) == 1212 and rocm.streams == {stream.ptr}


def work_is_timed_and_the_faster_way_kept():
    rocm, gpu = Rocm(), Gpu()
    import cupy

    assert gpu.is_timed and gpu.identity == f"{NAME}, {UNITS} units, HIP 70200000, CuPy {cupy.__version__}"
    _y, step = stepper(gpu)
    os.environ["XDG_CACHE_HOME"] = os.environ["ROCM_HOME"]  # A folder with no earlier run's choices.
    for seconds in 1e-6, 3e-4, 0.5:
        start = rocm.clock

        def work(seconds=seconds, start=start):
            rocm.clock += seconds + (rocm.clock == start)  # The first call takes a second more.

        assert gpu.seconds(work) == pytest.approx(seconds, 1e-4)
        assert rocm.clock - start - 1 < 2 * seconds + 2.1e-3
    slow, fast = (lambda: lambda: step(0, 3)), (lambda: lambda: step(0, 1))
    assert Choices(gpu, "auto").prefers_own("a1", fast, slow, False)
    assert not Choices(gpu, "auto").prefers_own("b2", slow, fast, True)
    assert not Choices(gpu, "auto").prefers_own("c3", lambda: gpu.allocate(1 << 40), slow, True)
    assert Choices(Gpu(), "auto").prefers_own("a1", slow, fast, False)


def arrays_are_shared():
    Rocm()
    gpu = Gpu()
    import cupy

    for dtype in FLOAT32, BFLOAT16:
        host = np.arange(12).reshape(3, 4).astype(dtype)
        memory = gpu.allocate(host.nbytes)
        gpu.upload(memory.address, host)
        array = gpu.share(whole := Placed(memory, dtype, (3, 4), None))
        assert type(array) is cupy.ndarray and gpu.adopt(array) == whole
        np.testing.assert_array_equal(array.get(), host, strict=True)
        assert gpu.adopt(Foreign(array))[1:] == whole[1:]
        for view in array[1:], array.T, array[:, :2], array[::-1, 1], array[:0], array[1, 1]:
            placed = gpu.adopt(view)
            again = gpu.share(placed)
            assert placed.memory.owner is memory.owner and gpu.adopt(again) == placed
            assert (again.data.ptr, again.shape) == (view.data.ptr, view.shape)
            assert again.strides == view.strides or not view.size
        owner, capsule = weakref.ref(memory.owner), array[:, :2].__dlpack__()
        del memory, array, whole, view, placed, again
        assert owner() and cupy.get_default_memory_pool().used_bytes()
        del capsule
        assert not owner() and not cupy.get_default_memory_pool().used_bytes()


def device_arrays_are_adopted():
    rocm, gpu = Rocm(devices=2), Gpu()
    import cupy

    host = np.arange(12, dtype=FLOAT32).reshape(4, 3)
    array = on_gpu(host)
    for value in array, Foreign(array):
        memory, *rest = gpu.adopt(value)
        assert (memory.address, *rest) == (array.data.ptr, FLOAT32, (4, 3), None)
        assert weakref.ref(memory.owner)() is memory.owner
    assert gpu.adopt(Foreign(on_gpu(host.astype(BFLOAT16))))[1] == BFLOAT16
    assert [gpu.adopt(value) for value in (host, Foreign(host), [1.0], 2)] == [None] * 4
    assert not any(direction == ON_DEVICE for direction, *_ in rocm.copies)

    assert [gpu.adopt(value).strides for value in (array.T, Foreign(array[:, 1]))] == [(4, 12), (12,)]
    with cupy.cuda.Device(1):
        elsewhere = on_gpu(host)
        with pytest.raises(DeviceError, match="the model is on GPU 0, but GPU 1 is current"):
            gpu.allocate(4)
    with pytest.raises(InputError, match="an input is on GPU 1; move it to GPU 0"):
        gpu.adopt(elsewhere)


def memory_is_freed_and_can_run_out():
    Rocm(room=3 << 20)
    gpu = Gpu()
    for size in 2 << 20, 3 << 20, 0:
        assert gpu.allocate(size).address
    for size in 4 << 20, 2**64 - 1, 2**70:
        with pytest.raises(LimitError, match=f"^{NAME} ran out of memory while allocating {size:,} bytes; use smaller"):
            gpu.allocate(size)


def corpus_model(name):
    rocm = Rocm()
    sessions = [graphcert.Session(MODELS / f"{name}.onnx", device=device) for device in ("gpu", "cpu")]
    for sample in "ab":
        feeds = dict(np.load(MODELS / f"{name}.{sample}.npz"))
        for found, wanted in zip(*(session.run(None, feeds) for session in sessions), strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            assert abs(found - wanted).max() <= (1e-2 if "fp16" in name else 1e-5) * abs(wanted).max()
    assert rocm.launches and rocm.products


def a_bfloat16_model_runs():
    rocm = Rocm()
    subject = model("(bfloat16[2,9,8] a, bfloat16[8,5] b) => (bfloat16[2,9,5] y) { y = MatMul(a, b) }")
    feeds = {
        name: random.integers(-20, 20, shape).astype(BFLOAT16) for name, shape in (("a", (2, 9, 8)), ("b", (8, 5)))
    }
    (found,), (wanted,) = (
        graphcert.Session(subject, device, products="blas").run(None, feeds) for device in ("gpu", "cpu")
    )
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert rocm.products == 1


def a_cache_stays_on_the_card_and_grows_there():
    text = """(float[1,2,P,4] past, float[1,2,1,4] new) => (float[1,2,?,4] present)
        { n = Neg(new) present = Concat<axis=2>(past, n) }"""
    rocm, session = Rocm(), graphcert.Session(model(text), "gpu", on_device=True)
    cache = expected = np.ones((1, 2, 3, 4), FLOAT32)
    for step in range(4):
        new, start = np.full((1, 2, 1, 4), step, FLOAT32), len(rocm.copies)
        (cache,) = session.run(None, {"past": cache, "new": new})
        assert not step or {direction for direction, *_ in rocm.copies[start:]} == {TO_DEVICE}
        expected = np.concatenate([expected, -new], 2)
    (whole,) = graphcert.Session(model("(float[1,2,P,4] x) => (float[1,2,P,4] y) { y = Identity(x) }"), "gpu").run(
        None, {"x": Foreign(cache)}
    )
    np.testing.assert_array_equal(whole, expected)


def weights_upload_once_and_device_inputs_never():
    weight = random.integers(-9, 9, (4, 25)).astype(FLOAT32)
    text = LAYER.replace(",2]", ",25]").replace("1,2,3,4,5,6,7,8", ",".join(map(str, weight.ravel().tolist())))
    rocm, session = Rocm(), graphcert.Session(model(text), device="gpu")
    for rows, wrap in product((3, 3, 5), (lambda x: x, Foreign)):
        host = random.integers(-9, 9, (rows, 4)).astype(FLOAT32)
        array, start = on_gpu(host), len(rocm.copies)
        np.testing.assert_array_equal(session.run(None, {"x": wrap(array)})[0], np.maximum(host @ weight, 0))
        assert array.data.ptr not in [source for _, _, source, _ in rocm.copies[start:]]
    assert [size for direction, *_, size in rocm.copies if direction == TO_DEVICE].count(weight.nbytes) == 1


def a_slice_may_start_anywhere():
    Rocm()
    session = graphcert.Session(model("(float[1024] x) => (float[1024] y) { y = Neg(x) }"), device="gpu")
    host = np.arange(1025, dtype=FLOAT32)
    np.testing.assert_array_equal(session.run(None, {"x": on_gpu(host)[1:]})[0], -host[1:])


def a_run_can_run_out_of_memory():
    Rocm(room=1 << 20)
    session = graphcert.Session(model(LAYER), device="gpu")
    with pytest.raises(LimitError, match=f"{NAME} ran out of memory"):
        session.run(None, {"x": np.ones((1 << 17, 4), FLOAT32)})
    assert session.run(None, {"x": np.ones((1, 4), FLOAT32)})[0].tolist() == [[16, 20]]


def no_device():
    Rocm(devices=0)
    with pytest.raises(DeviceError, match=r"^no AMD GPU was found \(hipErrorNoDevice.*install the amdgpu driver"):
        graphcert.Session(model(LAYER), device="gpu")


def no_hipcc():
    Rocm()
    os.environ["PATH"] = ""
    with pytest.raises(DeviceError, match=r"^CuPy needs hipcc, which is not on PATH; install ROCm 7"):
        graphcert.Session(model(LAYER), device="gpu")


def no_rocm():
    with pytest.raises(DeviceError, match=r"^CuPy does not load \(lib.*\); install ROCm 7.*LD_LIBRARY_PATH$"):
        graphcert.Session(model(LAYER), device="gpu")


if __name__ == "__main__":
    # At shutdown CuPy would call into a double that is gone, so the process ends at once.
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
