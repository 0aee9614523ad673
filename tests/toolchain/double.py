"""A stand-in for ROCm 7 under CuPy's wheel: hipRTC 6.3 compiles, and the simulator does the rest.

It shows that the wheel takes our calls and passes them on as meant. It shows nothing of a real driver or BLAS.
"""

import ctypes
import os
import re
import subprocess
import traceback
from collections import defaultdict
from ctypes import c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_uint, c_void_p
from typing import get_type_hints

import compilers
import numpy as np

from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from graphcert.kernels.device import BLOCK
from graphcert.kernels.simulator import Simulator

WHEEL = compilers.TOOLCHAIN / "cupy"
ARCH, NAME = "gfx942", "Double MI300X"
OUT_OF_MEMORY, NO_DEVICE, NOT_SUPPORTED, INVALIDATED, UNKNOWN = 2, 100, 801, 901, 999
ERRORS = {
    OUT_OF_MEMORY: (b"hipErrorOutOfMemory", b"out of memory"),
    NO_DEVICE: (b"hipErrorNoDevice", b"no ROCm-capable device is detected"),
    NOT_SUPPORTED: (b"hipErrorNotSupported", b"the double lacks this function"),
    INVALIDATED: (b"hipErrorStreamCaptureInvalidated", b"an earlier error ended the capture"),
    UNKNOWN: (b"hipErrorUnknown", b"the double failed"),
}
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
NON_BLOCKING, RELAXED = 1, 2
UNITS, UNITS_OFFSET = 304, 388  # multiProcessorCount, and its place in hipDeviceProp_t.
BLAS_TYPES = {0: FLOAT32, 1: FLOAT64, 2: FLOAT16, 14: BFLOAT16}
# Those of the operands, the result and the sums, which is a hipblasComputeType_t.
BLAS_PRODUCTS = {(2, 2, 2), (2, 0, 2), (14, 14, 2), (14, 0, 2), (0, 0, 2), (1, 1, 7)}
HIPCC = "#!/bin/sh\nprintf '#include <...> search starts here:\\n %s\\nEnd of search list.\\n' \"${0%/*}\" >&2\n"

_hooks = []  # The libraries call them for as long as the process lives.


def build(home):
    """Makes `home` look like ROCm. Each function of its libraries jumps through a hook that `Rocm` may set."""
    modules = list(WHEEL.rglob("*.so"))
    symbols = re.findall(
        r" U ((?:_*hip|roc|nccl)\w+)@?(\S*)", subprocess.check_output(["nm", "-Du", *modules], text=True)
    )
    needed = subprocess.check_output(["readelf", "-d", *modules], text=True)
    # Some are looked up by name, by CuPy or by us.
    versions = {name: "" for name in vars(Rocm) if name.startswith("hip")} | dict(symbols)
    nodes = defaultdict(str)
    for name, version in versions.items():
        nodes[version] += f"{name}; "
    source = f"static int missing(void) {{ return {NOT_SUPPORTED}; }}\n" + "".join(
        f'void* hook_{name} = missing; asm(".pushsection .text; .globl {name}; .type {name}, @function; '
        f'{name}: movq hook_{name}@GOTPCREL(%rip), %r11; jmp *(%r11); .popsection");\n'
        for name in versions
    )
    for folder in ("bin", "lib"):
        (home / folder).mkdir()
    (home / "versions").write_text("".join(f"{node} {{ global: {names}}};\n" for node, names in nodes.items() if node))
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-Wl,--version-script=versions", "-o", "lib/double.so"]
    subprocess.run(command, input=source, text=True, cwd=home, check=True)
    for library in {"libhiprtc.so.7", *re.findall(r"\[(lib(?:amd|hip|roc|rccl)\S+)\]", needed)}:
        (home / "lib" / library).symlink_to("double.so")
    (home / "bin/hipcc").write_text(HIPCC)
    (home / "bin/hipcc").chmod(0o755)


def environment(home):
    def first(variable, path):
        return {variable: os.pathsep.join(filter(None, [str(path), os.environ.get(variable)]))}

    paths = first("PYTHONPATH", WHEEL) | first("LD_LIBRARY_PATH", home / "lib") | first("PATH", home / "bin")
    paths["PYTHONPATH"] += f"{os.pathsep}{compilers.TOOLCHAIN / 'python'}"
    return os.environ | paths | {"ROCM_HOME": str(home), "CUPY_CACHE_IN_MEMORY": "1"}


def put(address, kind, value):
    kind.from_address(address).value = value


class Rocm:
    """Its `hip` methods are the libraries' functions. Parameters with no type are pointers, or sizes.

    `clock` is the device's time in seconds, of which each block of a launch takes a microsecond.
    """

    def __init__(self, devices=1, room=1 << 30):
        self.devices, self.room, self.current = devices, room, 0
        self.copies, self.streams, self.options, self.launches, self.products = [], set(), [], 0, 0
        self.clock, self.captures, self.blas_status = 0.0, {}, 0
        self._simulator = Simulator("gfx942", checked=True)
        self._memory, self._objects, self._sources = {}, [None], {}
        library = ctypes.CDLL("libamdhip64.so.7")
        for name in vars(Rocm):
            if name.startswith("hip"):
                _hooks.append(self._hook(getattr(self, name)))
                c_void_p.in_dll(library, f"hook_{name}").value = ctypes.cast(_hooks[-1], c_void_p).value

    def _hook(self, method):
        def guarded(*args):
            try:
                return method(*args) or 0
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        types, code = get_type_hints(method), method.__code__
        parameters = [types.get(name, c_size_t) for name in code.co_varnames[1 : code.co_argcount]]
        return ctypes.CFUNCTYPE(c_size_t, *parameters)(guarded)

    def _handle(self, out, thing):
        put(out, c_size_t, len(self._objects))
        self._objects.append(thing)

    def hipGetErrorName(self, status: c_int):
        return ctypes.cast(ERRORS[status][0], c_void_p).value

    def hipGetErrorString(self, status: c_int):
        return ctypes.cast(ERRORS[status][1], c_void_p).value

    def hipRuntimeGetVersion(self, out):
        put(out, c_int, 70200000)

    def hipGetDeviceCount(self, out):
        put(out, c_int, self.devices)
        return 0 if self.devices else NO_DEVICE

    def hipGetDevice(self, out):
        put(out, c_int, self.current)
        return 0 if self.devices else NO_DEVICE

    def hipSetDevice(self, device: c_int):
        self.current = device

    def hipGetDevicePropertiesR0600(self, out):
        put(out, ctypes.c_char * 256, NAME.encode())
        put(out + UNITS_OFFSET, c_int, UNITS)

    def hipDeviceGetAttribute(self, out):
        put(out, c_int, 9)

    def hipMemGetInfo(self, free, total):
        put(free, c_size_t, self.room)
        put(total, c_size_t, self.room)

    def hipMalloc(self, out, size):
        if size > self.room:
            return OUT_OF_MEMORY
        memory = self._simulator.allocate(size)
        self.room -= size
        self._memory[memory.address] = memory, size
        return put(out, c_size_t, memory.address)

    def hipFree(self, address):
        self.room += self._memory.pop(address)[1]

    def hipMemcpyAsync(self, target, source, size, direction: c_int, stream):
        self.copies.append((direction, target, source, size))
        self.streams.add(stream)
        if direction == TO_DEVICE:
            self._simulator.upload(target, _bytes(source, size))
        elif direction == TO_HOST:
            self._simulator.download(source, _bytes(target, size))
        else:
            assert direction == ON_DEVICE
            self._simulator.copy(target, source, size)

    def hipMemcpy2DAsync(self, target, target_pitch, source, source_pitch, width, height, direction: c_int, stream):
        assert direction == ON_DEVICE and all(width <= pitch < 2**31 - 1 for pitch in (target_pitch, source_pitch))
        self.copies.append((direction, target, source, width * height))
        self.streams.add(stream)
        for row in range(height):
            self._simulator.copy(target + row * target_pitch, source + row * source_pitch, width)

    def hipMemsetAsync(self, address, value: c_int, size, stream):
        self.streams.add(stream)
        self._simulator.upload(address, np.full(size, value, np.uint8))

    def hipStreamCreateWithPriority(self, out, flags: c_uint):
        self._handle(out, flags)

    def hipStreamBeginCapture(self, stream, mode: c_int):
        assert (self._objects[stream], mode) == (NON_BLOCKING, RELAXED), "it would disturb other threads"
        self.captures[stream] = []

    def hipStreamEndCapture(self, stream, out):
        launches = self.captures.pop(stream)
        return INVALIDATED if launches is None else self._handle(out, launches)

    def hipDeviceSynchronize(self):
        self.captures = dict.fromkeys(self.captures)

    def hipGraphInstantiate(self, out, graph):
        self._handle(out, self._objects[graph])

    def hipGraphLaunch(self, graph, stream):
        for launch in self._objects[graph]:
            self._run(*launch, stream)

    def hipEventCreateWithFlags(self, out, flags: c_uint):
        assert not flags
        self._handle(out, {})

    def hipEventRecord(self, event, stream):
        self.streams.add(stream)
        self._objects[event] = {"queued": self.clock}

    def hipEventSynchronize(self, event):
        self._objects[event]["reached"] = self._objects[event]["queued"]

    def hipEventElapsedTime(self, out, start, end):
        put(out, c_float, 1e3 * (self._objects[end]["reached"] - self._objects[start]["queued"]))

    def hipStreamSynchronize(self, stream):
        self.streams.add(stream)

    hipStreamDestroy = hipModuleUnload = hiprtcDestroyProgram = hipblasDestroy = lambda self: 0
    hipGraphDestroy = hipGraphExecDestroy = hipEventDestroy = hipStreamDestroy

    def hiprtcVersion(self, major, minor):
        put(major, c_int, 9)
        put(minor, c_int, 0)

    def hiprtcGetErrorString(self):
        return ctypes.cast(b"HIPRTC_ERROR_COMPILATION", c_void_p).value

    def hiprtcCreateProgram(self, out, source: c_char_p):
        self._handle(out, {"source": source.decode(), "log": b"\0"})

    def hiprtcCompileProgram(self, handle, count: c_int, options):
        program = self._objects[handle]
        self.options = [option.decode() for option in (c_char_p * count).from_address(options)]
        try:
            program["code"] = compilers.hiprtc(program["source"], ARCH, self.options)
        except compilers.CompileError as error:
            program["log"] = str(error).encode() + b"\0"
            return 6
        self._sources[program["code"]] = program["source"]
        return 0

    def hiprtcGetCodeSize(self, handle, out):
        put(out, c_size_t, len(self._objects[handle]["code"]))

    def hiprtcGetCode(self, handle, out):
        ctypes.memmove(out, code := self._objects[handle]["code"], len(code))

    def hiprtcGetProgramLogSize(self, handle, out):
        put(out, c_size_t, len(self._objects[handle]["log"]))

    def hiprtcGetProgramLog(self, handle, out):
        ctypes.memmove(out, log := self._objects[handle]["log"], len(log))

    def hipModuleLoadData(self, out, image):
        # An ELF file ends with its section headers. CuPy drops the last byte, and Python's own NUL stands in for it.
        size = c_size_t.from_address(image + 40).value + 64 * ctypes.c_ushort.from_address(image + 60).value
        code = ctypes.string_at(image, size)
        kernels = compilers.metadata(code)
        simulated = self._simulator.compile(self._sources[code], list(kernels))
        self._handle(out, {kernel.name: (kernel, kernels[kernel.name]) for kernel in simulated})

    def hipModuleGetFunction(self, out, module, name: c_char_p):
        self._handle(out, self._objects[module][name.decode()])

    def hipModuleLaunchKernel(
        self,
        function,
        x: c_uint,
        y: c_uint,
        z: c_uint,
        tx: c_uint,
        ty: c_uint,
        tz: c_uint,
        shared: c_uint,
        stream,
        args,
    ):
        kernel, metadata = self._objects[function]
        assert (y, z, tx, ty, tz, shared) == (1, 1, BLOCK, 1, 1, 0)
        sizes = [arg[".size"] for arg in metadata[".args"] if not arg[".value_kind"].startswith("hidden")]
        assert sizes == [dtype.itemsize for dtype in kernel.parameters]
        places = zip((c_size_t * len(sizes)).from_address(args), kernel.parameters)
        values = [_bytes(at, dtype.itemsize).view(dtype)[0] for at, dtype in places]
        if stream not in self.captures:
            return self._run(kernel, x, values, stream)
        return INVALIDATED if self.captures[stream] is None else self.captures[stream].append((kernel, x, values))

    def _run(self, kernel, blocks, values, stream):
        self._simulator.launch(kernel, blocks, values, None)
        self.clock += blocks * 1e-6
        self.streams.add(stream)
        self.launches += 1

    def hipblasCreate(self, out):
        self._handle(out, {"stream": 0})

    def hipblasSetStream(self, handle, stream):
        self._objects[handle]["stream"] = stream

    def hipblasGemmStridedBatchedEx(
        self, handle, turn_a: c_int, turn_b: c_int, m: c_int, n: c_int, k: c_int, alpha,
        a, type_a: c_int, lead_a: c_int, step_a: c_int64,
        b, type_b: c_int, lead_b: c_int, step_b: c_int64, beta,
        c, type_c: c_int, lead_c: c_int, step_c: c_int64,
        batch: c_int, compute: c_int, algorithm: c_int,
    ):  # fmt: skip
        """Column-major, as hipBLAS defines it. It shares no code with the simulator's, so that it checks `multiply`."""

        def matrices(address, code, turn, rows, columns, leading, step):
            dtype = BLAS_TYPES[code]
            turned = {111: False, 112: True}[turn]
            assert leading >= (columns if turned else rows)
            strides = [dtype.itemsize * x for x in ((step, leading, 1) if turned else (step, 1, leading))]
            shape = batch, rows, columns
            size = dtype.itemsize + sum((dim - 1) * stride for dim, stride in zip(shape, strides))
            return np.ndarray(shape, dtype, _bytes(address, size), strides=strides)

        if self.blas_status:
            return self.blas_status
        assert type_a == type_b and (type_a, type_c, compute) in BLAS_PRODUCTS and algorithm == 160
        sums, scalar = (FLOAT64, c_double) if compute == 7 else (FLOAT32, c_float)
        assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0)
        left = matrices(a, type_a, turn_a, m, k, lead_a, step_a).astype(sums)
        right = matrices(b, type_b, turn_b, k, n, lead_b, step_b).astype(sums)
        matrices(c, type_c, 111, m, n, lead_c, step_c)[...] = left @ right
        self.streams.add(self._objects[handle]["stream"])
        self.products += 1
        return 0


def _bytes(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
