"""Compiling for real GPUs, and reading what each kernel uses from the result."""

import functools
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgpack
from elftools.elf.elffile import ELFFile

from graphcert.kernels.gpu import CUDA_OPTIONS, ROCM_OPTIONS

HERE = Path(__file__).parent
TOOLCHAIN = HERE.parents[1] / "build/toolchain"
CONDA = TOOLCHAIN / "conda"

# Ours, then those that CuPy adds.
AMD_OPTIONS = (*ROCM_OPTIONS, "-fcuda-flush-denormals-to-zero")
NVIDIA_OPTIONS = (*CUDA_OPTIONS, "-ftz=true", "--device-as-default-execution-space")

AMD = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
HIPRTC = [arch for arch in AMD if arch != "gfx950"]  # It is newer than hipRTC 6.3.
TARGETS = [("nvrtc", "sm_90"), *(("clang", arch) for arch in AMD), *(("hiprtc", arch) for arch in HIPRTC)]


class CompileError(Exception):
    pass


class Usage(NamedTuple):
    """`scratch` and `shared` are in bytes. `wave` and `threads` are what the kernel was built for."""

    registers: int
    spills: int
    scratch: int
    shared: int
    wave: int
    threads: int


def clang(source, arch, options=AMD_OPTIONS):
    """As ROCm 7.2's hipRTC does it, with its header."""
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "module.hsaco")
        _run(
            [
                *(CONDA / "bin/clang-22", "-x", "hip", f"--offload-arch={arch}", "--offload-device-only", "-O3"),
                *("--no-gpu-bundle-output", "-nogpuinc", "-D__HIPCC_RTC__", "-include", TOOLCHAIN / "hiprtc_runtime.h"),
                *(f"--rocm-device-lib-path={CONDA}/lib/amdgcn/bitcode", *options, "-", "-o", code),
            ],
            source,
        )
        return code.read_bytes()


def hiprtc(source, arch, options=AMD_OPTIONS):
    return _rtc(CONDA / "lib/libhiprtc.so", source, f"--offload-arch={arch}", *options).stdout


def nvrtc(source, arch, options=NVIDIA_OPTIONS):
    """The cubin, and ptxas's statistics."""
    done = _rtc(TOOLCHAIN / "libnvrtc.so.13", source, f"-arch={arch}", "--ptxas-options=-v", *options)
    return done.stdout, done.stderr.decode()


_AMD = {"clang": clang, "hiprtc": hiprtc}


def metadata(code):
    """Each kernel's entry in an AMD code object's note."""
    notes = ELFFile(io.BytesIO(code)).get_section_by_name(".note").iter_notes()
    note = next(note for note in notes if note["n_name"] == "AMDGPU")
    return {kernel[".name"]: kernel for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]}


def instructions(source, compiler, arch):
    code = nvrtc(source, arch)[0] if compiler == "nvrtc" else _AMD[compiler](source, arch)
    return [section.data() for section in ELFFile(io.BytesIO(code)).iter_sections() if section.name.startswith(".text")]


def assembly(source, arch):
    """Each kernel's instructions by its name, one to a line: clang's for AMD, and NVRTC's PTX for NVIDIA."""
    if arch.startswith("sm_"):
        text = nvrtc(source, arch.replace("sm_", "compute_"))[0].decode()
        bodies = re.findall(r"^\.visible \.entry (\w+)\(.*?^\{$(.*?)^\}$", text, re.MULTILINE | re.DOTALL)
    else:
        text = _listing(source, arch)
        bodies = re.findall(r"^(\w+): +; @\1$(.*?)^\.Lfunc_end", text, re.MULTILINE | re.DOTALL)
        bodies = [(name, body) for name, body in bodies if f".amdhsa_kernel {name}\n" in body]
    return {name: "\n".join(re.findall(r"^\s+([a-z@{].*)", body, re.MULTILINE)) for name, body in bodies}


def usages(source, compiler, arch):
    if compiler == "nvrtc":
        entries = nvrtc(source, arch)[1].split("Compiling entry function '")[1:]
        return {entry.partition("'")[0]: _nvidia_usage(entry) for entry in entries}
    code = hiprtc(source, arch) if compiler == "hiprtc" else _assembled(_listing(source, arch), arch)
    return {name: _amd_usage(kernel) for name, kernel in metadata(code).items()}


@functools.lru_cache(1)
def _listing(source, arch):
    """Kept, so that one compile serves both `usages` and `assembly`."""
    return clang(source, arch, (*AMD_OPTIONS, "-S")).decode()


def _assembled(listing, arch):
    target = ("--target=amdgcn-amd-amdhsa", f"-mcpu={arch}")
    return _run([CONDA / "bin/clang-22", "-x", "assembler", *target, "-c", "-", "-o", "-"], listing).stdout


def _amd_usage(kernel):
    return Usage(
        registers=kernel[".vgpr_count"],
        spills=kernel[".vgpr_spill_count"] + kernel[".sgpr_spill_count"],
        scratch=kernel[".private_segment_fixed_size"] + kernel[".uses_dynamic_stack"],
        shared=kernel[".group_segment_fixed_size"],
        wave=kernel[".wavefront_size"],
        threads=kernel[".max_flat_workgroup_size"],
    )


def _nvidia_usage(entry):
    registers = int(re.search(r"Used (\d+) registers", entry)[1])
    return Usage(
        registers=registers,
        spills=sum(map(int, re.findall(r"(\d+) bytes spill stores", entry))) // 4,
        scratch=int(re.search(r"(\d+) bytes stack frame", entry)[1]),
        shared=sum(map(int, re.findall(r"(\d+) bytes smem", entry))),
        wave=32,
        threads=min(1024, 65536 // registers),
    )


def _rtc(library, source, *options):
    return _run([sys.executable, "-IS", HERE / "rtc.py", library, *options], source)


def _run(command, source):
    # NVRTC finds its built-ins by the loader's path alone.
    done = subprocess.run(
        command, input=source.encode(), capture_output=True, env=os.environ | {"LD_LIBRARY_PATH": str(TOOLCHAIN)}
    )
    if done.returncode:
        raise CompileError(done.stderr.decode() or f"the compiler ended with status {done.returncode}")
    return done
