"""The kernels of the corpus, the cases and the full-size models, compiled for real GPUs as `Gpu` would have them."""

import fcntl
import json
import os
import random
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import compilers
import numpy as np
import pytest
from assembly import merged_conversions, narrowest_written, split_stores
from gpu_idle import Idle
from gpu_workloads import build_all, full
from kernel_cases import TILED, case, feeds, types_of

import graphcert
from graphcert.graph.read import read_model
from graphcert.interp.interpreter import Run
from graphcert.interp.values import hold
from graphcert.kernels.device import BLOCK
from graphcert.kernels.engine import Engine
from graphcert.kernels.render import HEADERS, module
from graphcert.kernels.simulator import Simulator

MODELS = sorted((Path(__file__).parents[1] / "corpus/models").glob("*.onnx"))
SHARED_LIMIT = 48 * 1024  # NVIDIA's. AMD's is 64 KiB.
MATRIX_INSTRUCTIONS = {"sm_90": "mma.sync", **dict.fromkeys(("gfx90", "gfx94", "gfx95"), "v_mfma_")}
MATRIX_INSTRUCTIONS |= dict.fromkeys(("gfx11", "gfx12"), "v_wmma_")
KERNEL = 'extern "C" __global__'

# Its shared memory has a byte for each thread that the prelude takes a wave to have.
WAVE = f"""{KERNEL} void wave(u8* x) {{
  __shared__ u8 board[WAVE];
  board[x[0]] = x[1]; __syncthreads(); x[2] = board[x[3]];
}}"""
# Every function of the prelude, since the corpus does not use them all.
EVERYTHING = f"""{KERNEL} void __launch_bounds__(BLOCK) everything(Pack<float, 4>* p, double* d, i64* n, u16* h) {{
  __shared__ u64 board[BLOCK / 32];
  const float x = across<Plus>(p[threadIdx.x].at[1] + from_f16(h[0]) + from_bf16(h[1]), n[0], board);
  h[2] = to_f16(x), h[3] = to_bf16(narrowed(across<Times>(d[threadIdx.x], 16, board)));
  n[1] = power(whole(x), across<Largest>(n[threadIdx.x], 32, board)) + whole(d[1]) + quotient(n[2], n[3], n[4]);
  n[5] = checked(n[6], 4, true, n, 1) / divisor(across<Smallest>((i32)n[threadIdx.x], 8, board), true, n, 2);
  combine<Plus, u32>((float*)p, x), combine<Smallest, u64>(d, d[2]);
}}"""
PLANTED = f"""{KERNEL} void __launch_bounds__(1024) spilling(volatile float* x) {{
  float {", ".join(f"v{i} = x[{i}]" for i in range(260))};
  {" ".join(f"x[{i}] = v{i};" for i in range(260))}
}}
{KERNEL} void indexing(volatile int* x) {{
  int table[512];
  for (int i = 0; i < x[0]; i++) table[i] = x[i];
  x[1] = table[x[2]];
}}"""
HOARDING = WAVE.replace("wave", "hoarding").replace("u8 board[WAVE]", "volatile u8 board[60000]")


class Recording:
    """Keeps each kernel's text by its name, which is a hash of it."""

    def __init__(self):
        super().__init__()
        self.kernels = {}

    def compile(self, source, names):
        self.kernels.update(zip(names, (KERNEL + text for text in source.split(KERNEL)[1:]), strict=True))
        return super().compile(source, names)


class Simulated(Recording, Simulator):
    """For models whose course depends on what they compute."""


class Counted(Recording, Idle):
    pass


def of_a_model(path, _):
    device = Simulated()
    engine, graph = Engine(device), read_model(graphcert.optimize(path).model).graph
    for sample in sorted(path.parent.glob(f"{path.stem}.*.npz")):
        engine.run(graph, {name: hold(array) for name, array in np.load(sample).items()}, Run())
    return device.kernels


def of_a_case(name, _):
    """In float16 also with symbols."""
    device = Counted()
    for dtype in set(types_of(name)) - {"double"}:
        graph, engine = case(name, dtype), Engine(device, direct_work=0, products="own")
        for size in ((5, 136), (3, 70))[: 1 + (dtype == "float16")]:
            engine.run(graph, {name: hold(array) for name, array in feeds(graph, *size).items()}, Run())
    return device.kernels


def at_full_size(work, folder):
    """At its own sizes, and then with symbols."""
    build_all([work], folder, filled=False)
    session = graphcert.Session(work.path(folder), device := Counted(), on_device=True)
    other = {"past": work.past + 1} if work.past else {"batch": work.batch - 1} if work.batch > 1 else {"length": 1000}
    for sized in work, replace(work, **other):
        session.run(None, sized.feeds())
    return device.kernels


SOURCES = {
    **{path.stem: partial(of_a_model, path) for path in MODELS},
    **{name: partial(of_a_case, name) for name in TILED},
    **{str(work): partial(at_full_size, work) for work in full(layers=2) if work.length not in (128, 8192)},
}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """The distinct kernels. Workers share out the recording, each going through the sources in an order of its own."""
    base = tmp_path_factory.getbasetemp()
    notes = {name: (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name for name in SOURCES}
    for name in random.Random().sample(list(SOURCES), len(SOURCES)):
        with notes[name].open("a") as note:
            fcntl.flock(note, fcntl.LOCK_EX)
            if not notes[name].stat().st_size:
                made = SOURCES[name](base)
                assert made
                note.write(json.dumps({key: f"// From {name}.\n{text}" for key, text in made.items()}))
    return {name: text for note in notes.values() for name, text in json.loads(note.read_text()).items()}


def compiled(compiler, arch, *texts):
    return compilers.usages(module(texts, HEADERS), compiler, arch)


def allowance(arch, text):
    """NVIDIA's sinf, cosf and tanf keep an array on the stack, with which they reduce huge arguments."""
    return 32 if arch.startswith("sm_") and re.search(r"\b(sin|cos|tan)f\(", text) else 0


def faults(usage, wave, scratch=0):
    found = {
        "spills": usage.spills,
        "scratch": usage.scratch > scratch,
        "shared": usage.shared > SHARED_LIMIT,
        "threads": usage.threads < BLOCK,
        "wave": usage.wave != wave,
    }
    return {fault for fault, present in found.items() if present}


@pytest.mark.parametrize(("compiler", "arch"), compilers.TARGETS)
def test_kernels_fit_and_are_compiled_as_written(compiler, arch, kernels, record_property):
    if compiler == "hiprtc":  # The wheel needs ROCm 7, so this older compiler gets each kernel for one target only.
        kernels = dict(list(kernels.items())[compilers.HIPRTC.index(arch) :: len(compilers.HIPRTC)])
    texts = {"wave": WAVE, "everything": EVERYTHING, **kernels}
    usages = compiled(compiler, arch, *texts.values())
    assert usages.keys() == texts.keys()
    wave = usages["wave"].shared
    assert wave == (64 if arch.startswith("gfx9") else 32)
    record_property("kernels", len(kernels))
    record_property("registers", max(usage.registers for usage in usages.values()))
    unfit = [name for name, usage in usages.items() if faults(usage, wave, allowance(arch, texts[name]))]
    assert not unfit, "\n".join(f"{usages[name]}\n{texts[name]}" for name in unfit)
    if compiler != "hiprtc":  # It gives no assembly.
        check_instructions(kernels, compilers.assembly(module(texts.values(), HEADERS), arch), arch)


def check_instructions(kernels, instructions, arch):
    tiled = {name for name, text in kernels.items() if re.search(r"\b(product|Attention)<B?F16", text)}
    assert len(tiled) > 20 and all(re.search(MATRIX_INSTRUCTIONS[arch[:5]], instructions[name]) for name in tiled)
    assert any(narrowest_written(text) == 16 for text in kernels.values()), "no wide store is recognized in the source"
    for name, text in kernels.items():
        assert not merged_conversions(instructions[name]), text
        assert "flat_" not in instructions[name], text
        assert not split_stores(text, instructions[name]), text


@pytest.mark.parametrize(("compiler", "arch"), [("clang", "gfx942"), ("hiprtc", "gfx1100"), ("nvrtc", "sm_90")])
def test_planted_faults_are_caught(compiler, arch):
    usages = compiled(compiler, arch, WAVE, PLANTED)
    wave = usages["wave"].shared
    assert "spills" in faults(usages["spilling"], wave)
    assert faults(usages["indexing"], wave) == {"scratch"}
    assert faults(usages["wave"], 96 - wave) == {"wave"}
    if compiler == "nvrtc":
        with pytest.raises(compilers.CompileError, match="too much shared data"):
            compiled(compiler, arch, HOARDING)
    else:
        assert faults(compiled(compiler, arch, HOARDING)["hoarding"], wave) == {"shared"}


@pytest.mark.parametrize(("compiler", "arch"), [("clang", "gfx942"), ("hiprtc", "gfx942"), ("nvrtc", "sm_90")])
def test_products_are_rounded_before_they_are_added(compiler, arch):
    def instructions(formula):
        return compilers.instructions(f"{KERNEL} void k(float* x) {{ x[0] = {formula}; }}", compiler, arch)

    assert instructions("x[1] * x[2] + x[3]") != instructions("fmaf(x[1], x[2], x[3])")
