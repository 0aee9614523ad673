"""Matrix products by the maker's BLAS, on CuPy's handle and current stream."""

import ctypes
from ctypes import c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from graphcert.graph.errors import LimitError
from graphcert.kernels.device import Matrix, Product

_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}  # cudaDataType, which hipDataType repeats.
_FACTORS = {dtype: np.array([1, 0], dtype) for dtype in (FLOAT32, FLOAT64)}
_ALPHA_BETA = {dtype: (pair.ctypes.data, pair[1:].ctypes.data) for dtype, pair in _FACTORS.items()}

_CUBLAS_OP_N, _CUBLAS_GEMM_DEFAULT, _CUBLAS_NO_REDUCED_PRECISION_SUMS = 0, -1, 16
_HIPBLAS_OP_N, _HIPBLAS_GEMM_DEFAULT = 111, 160
_HIPBLAS_COMPUTE = {FLOAT32: 2, FLOAT64: 7}


class CuBlas:
    """Through CuPy's binding, which sets the stream."""

    def __init__(self, cupy: Any) -> None:
        self._blas, self._handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle
        self._handle()

    def multiply(self, product: Product, a: int, b: int, c: int) -> None:
        blas, handle = self._blas, self._handle()
        arguments = _arguments(product, a, b, c, _CUBLAS_OP_N)
        # By default cuBLAS may add partial sums in the result's type. This also rules out TF32.
        mode = blas.getMathMode(handle)
        blas.setMathMode(handle, _CUBLAS_NO_REDUCED_PRECISION_SUMS)
        try:
            blas.gemmStridedBatchedEx(handle, *arguments, _TYPES[_sums(product)], _CUBLAS_GEMM_DEFAULT)
        finally:
            blas.setMathMode(handle, mode)


class HipBlas:
    """Called directly, since CuPy's translation to hipBLAS aborts the process on bfloat16."""

    def __init__(self, cupy: Any) -> None:
        self._blas, self._handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle
        self._stream = cupy.cuda.get_current_stream
        self._handle()
        # ROCm 7's, which CuPy has loaded. Earlier ones have other codes for types.
        self._gemm = ctypes.CDLL("libhipblas.so.3").hipblasGemmStridedBatchedEx
        matrix = c_void_p, c_int, c_int, c_int64
        self._gemm.argtypes = (c_void_p, *[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, *[c_int] * 3)

    def multiply(self, product: Product, a: int, b: int, c: int) -> None:
        handle = self._handle()
        arguments = _arguments(product, a, b, c, _HIPBLAS_OP_N)
        self._blas.setStream(handle, self._stream().ptr)
        self._blas.check_status(self._gemm(handle, *arguments, _HIPBLAS_COMPUTE[_sums(product)], _HIPBLAS_GEMM_DEFAULT))


def _sums(product: Product) -> DType:
    return FLOAT64 if product.dtype == FLOAT64 else FLOAT32


def _arguments(p: Product, a: int, b: int, c: int, plain: int) -> tuple[int, ...]:
    """Those that both libraries take, from the transposes to the batch. `plain` is the code for no transpose.

    BLAS is column-major, so it sees each matrix transposed, and is asked for C' = B' @ A'.
    """
    lead_a, lead_b = _leading(p.a, p.m, p.k), _leading(p.b, p.k, p.n)
    if (largest := max(p.batch, p.m, p.n, p.k, lead_a, lead_b)) >= 2**31:  # ctypes would wrap it.
        raise LimitError(f"a matrix product has a size of {largest:,}, and BLAS takes {2**31 - 1:,} at most")
    given, (alpha, beta) = _TYPES[p.dtype], _ALPHA_BETA[_sums(p)]
    return (
        plain + p.b.transposed, plain + p.a.transposed, p.n, p.m, p.k, alpha,
        b, given, lead_b, p.b.stride,
        a, given, lead_a, p.a.stride, beta,
        c, _TYPES[p.result], p.n, p.m * p.n, p.batch,
    )  # fmt: skip


def _leading(matrix: Matrix, rows: int, columns: int) -> int:
    """BLAS wants it to span a line even where there is no second line to step to."""
    lines, length = (columns, rows) if matrix.transposed else (rows, columns)
    return length if lines == 1 else matrix.leading
