"""A real GPU, through CuPy on ROCm or CUDA. Work goes to CuPy's current stream."""

import ctypes
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.graph.dtypes import Array
from graphcert.graph.errors import DeviceError, GraphcertError, InputError, LimitError
from graphcert.kernels.device import BLOCK, Access, Memory, Placed, Product, Work
from graphcert.kernels.gpu_blas import CuBlas, HipBlas
from graphcert.kernels.gpu_setup import GET_CUDA, GET_ROCM, cause_of, is_out_of_memory, load_cupy, needing
from graphcert.kernels.staging import pieces

# Contraction would round a * b + c once, where the model and the simulator round it twice.
ROCM_OPTIONS = ("--std=c++17", "-ffp-contract=off")
CUDA_OPTIONS = ("--std=c++17", "--fmad=false")

_THREADS = (BLOCK,)
_MOST_BLOCKS = (2**32 - 1) // BLOCK  # ROCm counts a grid's threads in 32 bits.
_MOST_CONVERTED = 4096  # Tuples of arguments. A plan of more launches converts them at each run.
_LONGEST_COPY = 2**31 - 2  # Of one call for several rows, in bytes. The limit on a pitch is that of an int.
_TIMED_SECONDS, _MOST_REPEATS = 1e-3, 32  # Of one round of timing.

# DLPack's kinds of memory.
_DL_HOST, _DL_CUDA, _DL_ROCM = (1, 3, 11), (2, 13), (10,)


@dataclass(eq=False)
class _Allocation:
    """The owner of memory from CuPy's pool, whose own pointers cannot be weakly referenced."""

    pointer: Any


class Gpu:
    """CuPy's current device."""

    is_timed = True

    def __init__(self) -> None:
        self._cupy = cupy = load_cupy()
        self._runtime = runtime = cupy.cuda.runtime
        self._rocm = bool(runtime.is_hip)
        maker, driver = (
            ("AMD", "the amdgpu driver, with access to /dev/kfd") if self._rocm else ("NVIDIA", "its driver")
        )
        with needing(f"no {maker} GPU was found", f"check that there is one, and install {driver}"):
            if not runtime.getDeviceCount():
                raise RuntimeError("0 devices")
            self._id: int = runtime.getDevice()
            properties = runtime.getDeviceProperties(self._id)
            self.name: str = (properties["name"] or properties["gcnArchName"]).decode()
            # The count of units tells a whole card from a partition of it.
            self.identity = (
                f"{self.name}, {properties['multiProcessorCount']} units, "
                f"{'HIP' if self._rocm else 'CUDA'} {runtime.runtimeGetVersion()}, CuPy {cupy.__version__}"
            )
        if self._rocm and not shutil.which("hipcc"):
            raise DeviceError(f"CuPy needs hipcc, which is not on PATH; {GET_ROCM}, and add its bin folder to PATH")
        self._options = ROCM_OPTIONS if self._rocm else CUDA_OPTIONS
        # CuPy loads these when they are first used, which would be in the middle of a run.
        with needing("CuPy cannot load BLAS", GET_ROCM if self._rocm else GET_CUDA):
            self._blas = HipBlas(cupy) if self._rocm else CuBlas(cupy)
        with needing("CuPy cannot compile kernels", GET_ROCM if self._rocm else GET_CUDA):
            cupy.RawModule(code='extern "C" __global__ void nothing() {}', options=self._options).compile()
        self._copy_rows = _hip_copy_rows(runtime) if self._rocm else runtime.memcpy2DAsync
        self._converted: dict[int, tuple[Sequence[np.generic], tuple[Any, ...]]] = {}
        self._caller: tuple[int, int] | None = None
        # What lies under a shared array. Its own type tells it from the memory of other libraries.
        self._shared: Any = type("SharedMemory", (cupy.cuda.UnownedMemory,), {"__slots__": ("owner",)})

    def allocate(self, size: int) -> Memory:
        with self._doing(f"allocating {size:,} bytes"):
            if size >= 2**62:  # CuPy's rounding up would wrap.
                raise MemoryError
            pointer = self._cupy.cuda.alloc(max(size, 1))
        return Memory(pointer.ptr, _Allocation(pointer))

    def upload(self, address: int, array: Array) -> None:
        for offset, piece in pieces(array):
            self._transfer(address + offset, piece.ctypes.data, piece.nbytes, self._runtime.memcpyHostToDevice)

    def download(self, address: int, array: Array) -> None:
        self._transfer(array.ctypes.data, address, array.nbytes, self._runtime.memcpyDeviceToHost)

    def adopt(self, value: Any) -> Placed | None:
        if not isinstance(value, self._cupy.ndarray):
            if not hasattr(value, "__dlpack_device__") or (kind := value.__dlpack_device__()[0]) in _DL_HOST:
                return None
            if kind not in (_DL_ROCM if self._rocm else _DL_CUDA):
                raise InputError(f"an input is on another kind of device than {self.name}; pass it as a NumPy array")
            try:
                value = self._cupy.from_dlpack(value)
            except Exception as error:
                raise InputError(f"an input cannot be shared by DLPack ({cause_of(error)})") from error
        data = value.data
        if data.device_id != self._id:
            raise InputError(f"an input is on GPU {data.device_id}; move it to GPU {self._id}, where the model is")
        owner = data.mem.owner if type(data.mem) is self._shared else value
        return Placed(Memory(data.ptr, owner), value.dtype, value.shape, None if value._c_contiguous else value.strides)

    def share(self, placed: Placed) -> Any:
        (address, owner), dtype, shape, strides = placed
        start, size = placed.extent()
        memory = self._shared(start, size, None, self._id)
        memory.owner = owner
        return self._cupy.ndarray(shape, dtype, self._cupy.cuda.MemoryPointer(memory, address - start), strides)

    def compile(self, source: str, names: Sequence[str]) -> Sequence[Any]:
        with self._doing("compiling kernels"):
            module = self._cupy.RawModule(code=source, options=self._options)
            # A RawKernel would look its function up again at every launch.
            return [module.get_function(name).kernel for name in names]

    def launch(self, kernel: Any, blocks: int, args: Sequence[np.generic], spans: Iterable[Access]) -> None:
        if blocks > _MOST_BLOCKS:
            raise LimitError(f"a kernel needs {blocks:,} blocks of threads, and a GPU runs {_MOST_BLOCKS:,} at most")
        if blocks:  # CuPy would run one.
            try:
                kernel((blocks,), _THREADS, (self._converted.get(id(args)) or self._convert(args))[1])
            except Exception as error:
                raise self._failure("launching a kernel", error) from error

    def record(self, work: Work) -> Work | None:
        if self._rocm:  # CuPy passes the calls on to HIP, but says that it does not support them there.
            return None
        try:
            with self._doing("recording launches"):
                graph = self._captured(work)
        except DeviceError as error:
            if "StreamCaptureInvalidated" in str(error):  # Another thread waited for the whole device meanwhile.
                return None
            raise

        def replay(kept: Work = work) -> None:  # `work` keeps its kernels' modules loaded.
            try:
                graph.launch()
            except Exception as error:
                raise self._failure("replaying launches", error) from error

        return replay

    def seconds(self, work: Work) -> float:
        cuda = self._cupy.cuda

        def timed(repeats: int) -> float:
            start, end = cuda.Event(), cuda.Event()
            start.record()
            for _ in range(repeats):
                work()
            end.record()
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1e3 / repeats

        with self._doing("timing"):
            work()  # BLAS loads its kernel at the first call.
            once = timed(1)
            repeats = min(_MOST_REPEATS, int(_TIMED_SECONDS / max(once, 1e-9)))
            return min(timed(repeats), timed(repeats)) if repeats else once

    def multiply(self, product: Product, a: int, b: int, c: int) -> None:
        try:
            self._blas.multiply(product, a, b, c)
        except Exception as error:
            raise self._failure("multiplying matrices", error) from error

    def copy(
        self, target: int, source: int, size: int, rows: int = 1, target_pitch: int = 0, source_pitch: int = 0
    ) -> None:
        if not size or not rows:
            return
        if target_pitch == source_pitch == size:
            size, rows = size * rows, 1
        # A copy of several rows takes no pitch that is shorter than a row, or too long.
        at_once = _LONGEST_COPY // max(target_pitch, source_pitch) if min(target_pitch, source_pitch) >= size else 1
        runtime, kind = self._runtime, self._runtime.memcpyDeviceToDevice
        try:
            stream = self._stream()
            for row in range(0, rows, max(at_once, 1)):
                to, start, count = target + row * target_pitch, source + row * source_pitch, min(at_once, rows - row)
                if count > 1:
                    self._copy_rows(to, target_pitch, start, source_pitch, size, count, kind, stream)
                else:
                    runtime.memcpyAsync(to, start, size, kind, stream)
        except Exception as error:
            raise self._failure("copying", error) from error

    def clear(self, address: int, size: int) -> None:
        if size:
            try:
                self._runtime.memsetAsync(address, 0, size, self._stream())
            except Exception as error:
                raise self._failure("clearing memory", error) from error

    def resume(self) -> None:
        """With CuPy's default stream for each thread, one number stands for several streams."""
        caller = self._stream(), threading.get_ident()
        if self._caller not in (None, caller):
            with self._doing("running"):
                self._runtime.deviceSynchronize()
        self._caller = caller

    def synchronize(self) -> None:
        with self._doing("running"):
            self._runtime.streamSynchronize(self._stream())

    def _stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def _convert(self, args: Sequence[np.generic]) -> tuple[Sequence[np.generic], tuple[Any, ...]]:
        """The arguments, and their C values. Making those is most of CuPy's time for a launch, so they are kept.

        Equal values may differ in type or in the sign of 0. So the key is a tuple's id, which its entry keeps in use.
        """
        entry = args, tuple(map(self._cupy._core._scalar.CScalar, args))
        if isinstance(args, tuple):
            if len(self._converted) >= _MOST_CONVERTED:
                self._converted.clear()
            self._converted[id(args)] = entry
        return entry

    def _captured(self, work: Work) -> Any:
        """Other threads may go on meanwhile, since the stream is non-blocking and the mode is relaxed."""
        cuda = self._cupy.cuda
        current, stream = cuda.get_current_stream(), cuda.Stream(non_blocking=True)
        stream.use()  # Leaving `with stream` would forget a stream that the caller chose by `use`.
        try:
            stream.begin_capture(self._runtime.streamCaptureModeRelaxed)
            try:
                work()
            except BaseException:
                with suppress(Exception):  # It ends even if it fails, and the first error is the cause.
                    stream.end_capture()
                raise
            return stream.end_capture()
        finally:
            current.use()

    def _transfer(self, target: int, source: int, size: int, direction: int) -> None:
        with self._doing("running"):  # A kernel's failure shows only here.
            stream = self._stream()
            if size:
                self._runtime.memcpyAsync(target, source, size, direction, stream)
            self._runtime.streamSynchronize(stream)  # Uploads too: from pinned memory they have only begun.

    @contextmanager
    def _doing(self, action: str) -> Iterator[None]:
        try:
            if (current := self._runtime.getDevice()) != self._id:
                raise DeviceError(
                    f"the model is on GPU {self._id}, but GPU {current} is current; "
                    f"run it inside `with cupy.cuda.Device({self._id})`"
                )
            yield
        except GraphcertError:
            raise
        except Exception as error:
            raise self._failure(action, error) from error

    def _failure(self, action: str, error: Exception) -> GraphcertError:
        if isinstance(error, GraphcertError):
            return error
        if is_out_of_memory(error):
            return LimitError(f"{self.name} ran out of memory while {action}; use smaller inputs, or free some of it")
        return DeviceError(f"{self.name} failed while {action}: {cause_of(error)}")


def _hip_copy_rows(runtime: Any) -> Callable[..., None]:
    """HIP's own memcpy2DAsync. On ROCm, CuPy's is a stub that always fails."""
    with needing("HIP does not load", GET_ROCM):
        copy = ctypes.CDLL("libamdhip64.so.7").hipMemcpy2DAsync
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    copy.argtypes = pointer, size, pointer, size, size, size, ctypes.c_int, pointer
    return lambda *args: runtime.check_status(copy(*args))
