"""`Gpu` on a mock for CuPy: its errors, and its CUDA branch. tests/toolchain has the real wheel for ROCm."""

import ctypes
import shutil
import sys
from dataclasses import replace
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pytest

from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32
from graphcert.graph.errors import DeviceError, InputError, LimitError
from graphcert.kernels.device import Matrix, Product
from graphcert.kernels.gpu import Gpu

PRODUCT = Product(1, 2, 2, 2, Matrix(False, 2, 0), Matrix(False, 2, 0), FLOAT16, FLOAT16)


@pytest.fixture
def cupy(monkeypatch):
    cupy = MagicMock(__version__="14.2.0", ndarray=type("ndarray", (), {}))
    cupy.cuda.runtime.is_hip = True
    cupy.cuda.runtime.getDevice.return_value = 0
    cupy.cuda.runtime.getDeviceProperties.return_value = {
        "name": b"Card",
        "gcnArchName": b"gfx942",
        "multiProcessorCount": 304,
    }
    cupy.cuda.UnownedMemory = object
    monkeypatch.setattr(ctypes, "CDLL", MagicMock())
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    return cupy


def message(action=Gpu, kind=DeviceError):
    with pytest.raises(kind) as caught:
        action()
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_no_wheel(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert 'pip install ".[rocm]" for an AMD GPU or pip install ".[cuda]"' in message()


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("libamdhip64.so.7: cannot open shared object file", "install ROCm 7"),
        ("librocfft.so.0: cannot open shared object file", "install ROCm 7"),
        ("libcuda.so.1: cannot open shared object file", "install NVIDIA's driver"),
        ("libcudart.so.13: cannot open shared object file", "install CUDA 13"),
        ("numpy.core.multiarray failed to import", "uninstall it, then in a clone"),
    ],
)
def test_wheel_that_does_not_load(cause, advice, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(
        f"raise ImportError('\\n===\\nFailed to import CuPy.') from ImportError({cause!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert message().startswith(f"CuPy does not load ({cause}); {advice}")


@pytest.mark.parametrize("version", ["13.6.0", "14.1.1", "15.0.0a1"])
def test_other_version(cupy, version):
    cupy.__version__ = version
    assert f"not {version}; in a clone" in message()


@pytest.mark.parametrize(("rocm", "advice"), [(True, "install the amdgpu driver"), (False, "install its driver")])
@pytest.mark.parametrize("count", [lambda: 0, RuntimeError("ErrorInsufficientDriver")])
def test_no_driver_or_device(cupy, rocm, advice, count):
    cupy.cuda.runtime.is_hip = rocm
    cupy.cuda.runtime.getDeviceCount.side_effect = count
    assert advice in message()


def test_only_rocm_needs_hipcc(cupy, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert message().startswith("CuPy needs hipcc, which is not on PATH; install ROCm 7")
    cupy.cuda.runtime.is_hip = False
    assert Gpu().name == "Card"


def test_card_with_no_name_goes_by_its_architecture(cupy):
    cupy.cuda.runtime.getDeviceProperties.return_value["name"] = b""
    assert Gpu().name == "gfx942"


@pytest.mark.parametrize(("rocm", "advice"), [(True, "install ROCm 7"), (False, "install CUDA 13")])
def test_libraries_that_load_late(cupy, rocm, advice):
    cupy.cuda.runtime.is_hip = rocm
    cupy.RawModule().compile.side_effect = RuntimeError("no compiler\nmore")
    assert message().startswith(f"CuPy cannot compile kernels (no compiler); {advice}")
    cupy.cuda.get_cublas_handle.side_effect = ImportError("no library")
    assert message().startswith(f"CuPy cannot load BLAS (no library); {advice}")


def test_out_of_memory(cupy):
    gpu = Gpu()
    cupy.cuda.alloc.side_effect = MemoryError
    assert message(lambda: gpu.allocate(4096), LimitError).startswith("Card ran out of memory while allocating 4,096")
    cupy.cuda.cublas.check_status.side_effect = RuntimeError("HIPBLAS_STATUS_ALLOC_FAILED")
    assert "out of memory while multiplying" in message(lambda: gpu.multiply(PRODUCT, 0, 0, 0), LimitError)
    cupy.cuda.get_cublas_handle.side_effect = RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")
    assert "out of memory" in message(kind=LimitError)


def test_other_failures(cupy):
    gpu, failing = Gpu(), MagicMock(side_effect=RuntimeError("hipErrorIllegalAddress"))
    cupy.cuda.runtime.memcpyAsync = cupy.cuda.runtime.streamSynchronize = cupy.RawModule = failing
    cupy.cuda.runtime.memsetAsync = cupy.cuda.runtime.check_status = failing
    for action in (
        lambda: gpu.launch(failing, 1, [], []),
        lambda: gpu.download(0, np.empty(1)),
        lambda: gpu.copy(0, 8, 8),
        lambda: gpu.copy(0, 8, 4, 2, 4, 8),
        lambda: gpu.clear(0, 8),
        lambda: gpu.seconds(failing),
        lambda: gpu.compile("", []),
        gpu.synchronize,
    ):
        assert message(action).endswith(": hipErrorIllegalAddress")


def test_input_on_another_makers_gpu(cupy):
    tensor = MagicMock(__dlpack_device__=lambda: (2, 0))
    assert "pass it as a NumPy array" in message(lambda: Gpu().adopt(tensor), InputError)


def test_cublas_sums_in_float32_and_gets_its_mode_back(cupy):
    cupy.cuda.runtime.is_hip = False
    cupy.cuda.cublas.getMathMode.return_value = 3
    Gpu().multiply(PRODUCT, 0, 0, 0)
    assert [call.args[1] for call in cupy.cuda.cublas.setMathMode.call_args_list] == [16, 3]


@pytest.fixture
def nvidia(cupy):
    cupy.cuda.runtime.is_hip = False
    return Gpu()


@pytest.mark.parametrize(("result", "code"), [(BFLOAT16, 14), (FLOAT32, 0)], ids=str)
def test_cublas_takes_bfloat16(cupy, nvidia, result, code):
    nvidia.multiply(Product(2, 3, 4, 5, Matrix(True, 6, 30), Matrix(False, 7, 0), BFLOAT16, result), 100, 200, 300)
    _, *args = cupy.cuda.cublas.gemmStridedBatchedEx.call_args.args
    assert [ctypes.c_float.from_address(args.pop(place)).value for place in (14, 5)] == [0, 1]
    assert args == [0, 1, 4, 3, 5, 200, 14, 7, 0, 100, 14, 6, 30, 300, code, 4, 12, 2, 0, -1]


@pytest.mark.parametrize("rocm", [True, False])
def test_a_product_too_large_for_blas(cupy, rocm):
    cupy.cuda.runtime.is_hip = rocm
    for product in replace(PRODUCT, m=2**32 + 2), replace(PRODUCT, b=Matrix(False, 2**31, 0)):
        assert "BLAS takes 2,147,483,647 at most" in message(partial(Gpu().multiply, product, 0, 0, 0), LimitError)


def test_copies_keep_within_the_longest_pitch(cupy, nvidia):
    runtime, pitch = cupy.cuda.runtime, 10**9
    nvidia.copy(0, 64, 8, 5, pitch, 16)
    nvidia.copy(1, 2, 8, 2, 8, 2**31)
    nvidia.copy(1, 2, 8, 0, 8, 16)
    rows = [call.args[:6] for call in runtime.memcpy2DAsync.call_args_list]
    assert rows == [(0, pitch, 64, 16, 8, 2), (2 * pitch, pitch, 96, 16, 8, 2)]
    runs = [call.args[:3] for call in runtime.memcpyAsync.call_args_list]
    assert runs == [(4 * pitch, 128, 8), (1, 2, 8), (9, 2 + 2**31, 8)]


def test_a_capture_ends_whatever_happens(cupy, nvidia):
    stream, current = cupy.cuda.Stream(), cupy.cuda.get_current_stream()
    replay = nvidia.record(stream.work)
    assert [name for name, *_ in stream.method_calls] == ["use", "begin_capture", "work", "end_capture"]
    stream.end_capture.return_value.launch.side_effect = RuntimeError("cudaErrorLaunchFailure")
    assert message(replay).endswith("replaying launches: cudaErrorLaunchFailure")
    stream.end_capture.side_effect = RuntimeError("cudaErrorStreamCaptureInvalidated: a previous error")
    assert nvidia.record(stream.work) is None
    with pytest.raises(KeyboardInterrupt):
        nvidia.record(MagicMock(side_effect=KeyboardInterrupt))
    assert stream.end_capture.call_count == current.use.call_count == 3


def test_arguments_are_converted_once_and_not_kept_for_ever(cupy, nvidia, monkeypatch):
    monkeypatch.setattr("graphcert.kernels.gpu._MOST_CONVERTED", 2)
    first, second, third = ((np.int32(n),) for n in range(3))
    for args in first, second, first, second, third, first:
        nvidia.launch(MagicMock(), 1, args, ())
    assert [call.args[0] for call in cupy._core._scalar.CScalar.call_args_list] == [0, 1, 2, 0]


def test_work_on_another_stream_waits_for_that_before_it(cupy, nvidia):
    waits = []
    for stream in 0, 0, 8, 8, 0:
        cupy.cuda.get_current_stream().ptr = stream
        nvidia.resume()
        waits.append(cupy.cuda.runtime.deviceSynchronize.call_count)
    assert waits == [0, 0, 1, 1, 2]
