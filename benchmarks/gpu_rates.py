"""How fast a card copies and multiplies, and how near the kernels that are bound by memory come to the copy."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from gpu_checks import case, feeds
from gpu_roofline import Rates
from gpu_session import DEVICES, place
from gpu_timing import seconds

from graphcert.graph.dtypes import FLOAT16
from graphcert.interp.interpreter import Run
from graphcert.kernels.device import Device, Matrix, Product
from graphcert.kernels.engine import Engine

_COLUMNS = 4096
_DRAWN_ROWS = 8


def measure(kind: str, kernels: Sequence[str], rounds: int) -> Rates:
    device = DEVICES[kind]()
    rows, side = (32768, 8192) if kind == "gpu" else (_DRAWN_ROWS, 64)
    rates = Rates(_copy_rate(device, rows * _COLUMNS * 4, rounds), _blas_rate(device, side, rounds))
    print(f"BLAS does {2 * rates.blas / 1e12:.3g} TFLOP/s in float16")
    print(f"a device copy moves {rates.copy / 1e9:.1f} GB/s; the aim is 80% of that", flush=True)
    for name in kernels:
        for dtype in ("float", "float16"):
            rate = _kernel_rate(device, name, dtype, rows, rounds)
            print(f"  {name:22} {dtype:8} {rate / 1e9:8.1f} GB/s  {rate / rates.copy:4.0%}", flush=True)
    return rates


def _copy_rate(device: Device, size: int, rounds: int) -> float:
    source, target = device.allocate(size), device.allocate(size)
    return 2 * size / seconds(partial(device.copy, target.address, source.address, size), device.synchronize, rounds)


def _blas_rate(device: Device, side: int, rounds: int) -> float:
    """On random numbers, since a card draws less power on zeros and so runs faster."""
    array = np.random.default_rng(0).standard_normal((side, side), np.float32).astype(FLOAT16)
    a, b, c = (device.allocate(array.nbytes) for _ in range(3))
    device.upload(a.address, array)
    device.upload(b.address, array)
    product = Product(1, side, side, side, Matrix(False, side, 0), Matrix(True, side, 0), FLOAT16, FLOAT16)
    multiply = partial(device.multiply, product, a.address, b.address, c.address)
    multiply()
    return side**3 / seconds(multiply, device.synchronize, rounds)


def _kernel_rate(device: Device, name: str, dtype: str, rows: int, rounds: int) -> float:
    graph, engine = case(name, dtype), Engine(device)
    drawn, given = feeds(graph, _DRAWN_ROWS, _COLUMNS), {}
    for port in graph.inputs:  # To draw every row would take longer than all the rest.
        repeats = [rows // _DRAWN_ROWS if str(dim) == "R" else 1 for dim in port.type.shape]
        given[port.name] = engine.adopt(place(device, np.tile(drawn[port.name], repeats)))
    engine.run(graph, given, Run())
    traffic = engine.cost.traffic
    return traffic / seconds(lambda: engine.run(graph, given, Run()), device.synchronize, rounds)
