"""graphcert: an ONNX optimizer whose every rewrite is checked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphcert import backend, fuzz, testing
    from graphcert.certificate import Certificate
    from graphcert.graph.errors import GraphcertError
    from graphcert.half_report import Fp16Report
    from graphcert.halves import Fixed, check_fp16, fix_fp16
    from graphcert.optimizer import Optimized, list_passes, optimize
    from graphcert.passes.rule import rule
    from graphcert.passes.value import Value, build
    from graphcert.rechecking import CertificateCheck, check_certificate
    from graphcert.session import Session
    from graphcert.verifier import Verification, verify_rewrite

__all__ = [
    "Certificate",
    "CertificateCheck",
    "Fixed",
    "Fp16Report",
    "GraphcertError",
    "Optimized",
    "Session",
    "Value",
    "Verification",
    "backend",
    "build",
    "check_certificate",
    "check_fp16",
    "fix_fp16",
    "fuzz",
    "list_passes",
    "optimize",
    "rule",
    "testing",
    "verify_rewrite",
]

# Imported on first use, so that `graphcert --help` does not wait for Numba.
_HOMES = {
    "Certificate": "certificate",
    "CertificateCheck": "rechecking",
    "check_certificate": "rechecking",
    "Fixed": "halves",
    "Fp16Report": "half_report",
    "check_fp16": "halves",
    "fix_fp16": "halves",
    "GraphcertError": "graph.errors",
    "Optimized": "optimizer",
    "Session": "session",
    "Value": "passes.value",
    "build": "passes.value",
    "list_passes": "optimizer",
    "optimize": "optimizer",
    "rule": "passes.rule",
    "Verification": "verifier",
    "verify_rewrite": "verifier",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("graphcert")
    if name in ("backend", "fuzz", "testing"):
        return import_module(f"graphcert.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'graphcert' has no attribute {name!r}")
    return getattr(import_module(f"graphcert.{_HOMES[name]}"), name)
