"""What test_wheel.py runs on the double, each in a new process: `scenarios.py NAME [ARGUMENT]`."""

import os
import sys
import traceback
from itertools import product
from pathlib import Path

import compilers
import numpy as np
import pytest
from double import NAME, ON_DEVICE, TO_DEVICE, Rocm

import graphcert
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from graphcert.graph.errors import DeviceError, InputError, LimitError
from graphcert.graph.formats import parse_text
from graphcert.kernels.device import Matrix, Product
from graphcert.kernels.gpu import Gpu

MODELS = Path(__file__).parents[1] / "corpus/models"
FILL = 'extern "C" __global__ void fill(float* y, int n, float x) { if (threadIdx.x < n) y[threadIdx.x] = x; }'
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
        dot = Product(1, 1, 1, 4, Matrix(False, 4, 0), Matrix(False, 1, 0), FLOAT32, FLOAT32)
        gpu.multiply(dot, first.address, first.address, second.address)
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

    types = (FLOAT16, FLOAT16), (FLOAT16, FLOAT32), (FLOAT32, FLOAT32), (FLOAT64, FLOAT64)
    sizes = (3, 4, 5), (1, 4, 5), (3, 1, 5), (3, 4, 1)
    for (dtype, result), (m, n, k), turns, batch in product(types, sizes, product([False, True], repeat=2), (1, 2)):
        (a, left, x), (b, right, y) = operand(2, m, k, turns[0], dtype), operand(batch, k, n, turns[1], dtype)
        c = gpu.allocate(2 * m * n * result.itemsize)
        gpu.multiply(Product(2, m, n, k, left, right, dtype, result), x.data.ptr, y.data.ptr, c.address)
        np.testing.assert_array_equal(fetched(gpu, c.address, (2, m, n), result), a @ b)


def device_arrays_are_adopted():
    rocm, gpu = Rocm(devices=2), Gpu()
    import cupy

    host = np.arange(12, dtype=FLOAT32).reshape(4, 3)
    array = on_gpu(host)
    for value in array, Foreign(array):
        memory, dtype, shape = gpu.adopt(value)
        assert (memory.address, dtype, shape) == (array.data.ptr, FLOAT32, (4, 3))
    assert gpu.adopt(Foreign(on_gpu(host.astype(BFLOAT16))))[1] == BFLOAT16
    assert [gpu.adopt(value) for value in (host, Foreign(host), [1.0], 2)] == [None] * 4
    assert not any(direction == ON_DEVICE for direction, *_ in rocm.copies)

    for value in array.T, Foreign(array[:, 1]):
        with pytest.raises(InputError, match=r"not contiguous; pass cupy\.ascontiguousarray"):
            gpu.adopt(value)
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


def bfloat16_is_widened_for_blas():
    rocm = Rocm()
    subject = model("(bfloat16[2,3,8] a, bfloat16[8,5] b) => (bfloat16[2,3,5] y) { y = MatMul(a, b) }")
    feeds = {
        name: random.integers(-20, 20, shape).astype(BFLOAT16) for name, shape in (("a", (2, 3, 8)), ("b", (8, 5)))
    }
    (found,), (wanted,) = (graphcert.Session(subject, device=device).run(None, feeds) for device in ("gpu", "cpu"))
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert rocm.products == 1


def weights_upload_once_and_device_inputs_never():
    rocm, session = Rocm(), graphcert.Session(model(LAYER), device="gpu")
    weight = np.arange(1, 9, dtype=FLOAT32).reshape(4, 2)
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
