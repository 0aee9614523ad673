"""The simulator's side of `Device`: shared arrays, copies and recording. test_simulator.py has its kernels."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphcert.graph.dtypes import BFLOAT16, FLOAT32, INT32
from graphcert.kernels.device import Access, Matrix, Placed, Product
from graphcert.kernels.simulator import KernelFault, Simulator

STEP = 'extern "C" __global__ void step(int* y, int x) { if (threadIdx.x == 0) *y = *y * 10 + x; }'


@pytest.fixture
def device():
    return Simulator(checked=True)


def shared(device, array):
    memory = device.allocate(array.nbytes)
    device.upload(memory.address, array)
    return device.share(Placed(memory, array.dtype, array.shape, None))


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
@pytest.mark.parametrize(
    ("view", "contiguous"),
    [
        (lambda x: x, True),
        (lambda x: x[1:], True),
        (lambda x: x[1, 2, ...], True),
        (lambda x: x[:0], True),
        (lambda x: np.asarray(memoryview(x.view(np.uint8))), True),
        (lambda x: x.T, False),
        (lambda x: x[::-1, 1:][:, ::-2], False),
        (lambda x: np.broadcast_to(x[1], (5, 4)), False),
        (lambda x: np.lib.stride_tricks.sliding_window_view(x.view(np.uint8), 2, 1), False),
    ],
)
def test_views_of_a_shared_array_are_adopted_and_shared_again(device, dtype, view, contiguous):
    host = np.arange(12).reshape(3, 4).astype(dtype)
    whole = shared(device, host)
    placed = device.adopt(part := view(whole))
    assert placed.memory.owner is device.adopt(whole).memory.owner
    assert placed.strides == (None if contiguous else part.strides)
    again = device.share(placed)
    np.testing.assert_array_equal(again, view(host), strict=True)
    assert again.ctypes.data == part.ctypes.data
    low, high = np.lib.array_utils.byte_bounds(part)
    assert placed.extent() == (low, high - low)


def test_nothing_else_is_adopted(device):
    ours = shared(device, host := np.ones(4))
    others = host, host[1:], np.frombuffer(b"12345678"), ours.copy(), ours + 1, ours[0], [1], shared(Simulator(), host)
    assert [device.adopt(value) for value in others] == [None] * len(others)


def test_a_shared_array_keeps_its_memory_until_its_last_view_goes(device):
    part = shared(device, np.arange(4))[2:]
    address, owner = (memory := device.adopt(part).memory).address, weakref.ref(memory.owner)
    del memory
    device.clear(address, 8)
    assert part.tolist() == [0, 3]
    del part
    assert owner() is None
    with pytest.raises(KernelFault, match=r"clear: .* not inside a live allocation"):
        device.clear(address, 8)


def test_rows_are_copied_and_gaps_are_left(device):
    source, target = shared(device, np.arange(12, dtype=INT32)), shared(device, np.full(12, -1, INT32))
    device.copy(target.ctypes.data, source.ctypes.data + 4, 8, 3, 20, 12)
    assert target.tolist() == [1, 2, -1, -1, -1, 4, 5, -1, -1, -1, 7, 8]
    device.copy(source.ctypes.data + 4, source.ctypes.data, 4, 6, 8, 8)  # Interleaved rows do not overlap.
    assert source.tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10]
    device.copy(0, 0, 8, 0, 8, 8)


@pytest.mark.parametrize(
    ("offset", "layout", "cause"),
    [(32, (8, 3, 16, 8), "not inside"), (32, (8, 2, 4, 8), "cannot be"), (20, (8, 2, 8, 16), "overlap")],
)
def test_bad_copies_are_caught(device, offset, layout, cause):
    memory = device.allocate(64)
    with pytest.raises(KernelFault, match=cause):
        device.copy(memory.address + offset, memory.address, *layout)


def stepper(device):
    (kernel,) = device.compile(STEP, ["step"])
    y = shared(device, np.zeros(1, INT32))
    address = y.ctypes.data
    return y, lambda x: device.launch(kernel, 1, (np.uint64(address), np.int32(x)), [Access(address, 4, True)])


def test_a_recording_runs_only_when_it_is_replayed(device):
    y, step = stepper(device)

    def work():
        step(1)
        with ThreadPoolExecutor(1) as pool:  # Another thread's launch is not recorded.
            pool.submit(step, 9).result()
        step(2)

    replay = device.record(work)
    assert y == 9
    replay()
    replay()
    assert y == 91212
    del y
    with pytest.raises(KernelFault, match="live allocation"):
        replay()


def test_only_launches_are_recorded(device):
    y, step = stepper(device)
    for work in (
        lambda: device.clear(y.ctypes.data, 4),
        lambda: device.copy(0, 0, 0),
        lambda: device.upload(y.ctypes.data, y),
        lambda: device.download(y.ctypes.data, y),
        lambda: device.multiply(None, 0, 0, 0),
        device.record(lambda: None),
        device.synchronize,
    ):
        with pytest.raises(KernelFault, match="only launches can be recorded"):
            device.record(work)
    step(3)
    assert y == 3


@pytest.mark.parametrize(("result", "wanted"), [(BFLOAT16, 260), (FLOAT32, 259)], ids=str)
def test_bfloat16_products_sum_in_float32(device, result, wanted):
    arrays = np.array([256, 1, 1, 1], BFLOAT16), np.ones(4, BFLOAT16), np.zeros(1, result)
    a, b, c = (shared(device, array) for array in arrays)
    product = Product(1, 1, 1, 4, Matrix(False, 4, 0), Matrix(False, 1, 0), BFLOAT16, result)
    device.multiply(product, a.ctypes.data, b.ctypes.data, c.ctypes.data)
    assert c == wanted
