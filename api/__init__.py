"""graphcert: an ONNX optimizer whose every rewrite is checked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphcert import backend, fuzz, testing
    from graphcert.commands.check_certificate import check_certificate
    from graphcert.commands.compare import RuntimeReport, compare
    from graphcert.commands.fp16 import Fixed, Fp16Report, check_fp16, fix_fp16
    from graphcert.commands.optimize import Optimized, list_passes, optimize
    from graphcert.commands.verify import Verification, verify_rewrite
    from graphcert.graph.errors import GraphcertError, Unsupported
    from graphcert.ops.own import apply, op
    from graphcert.ops.tensor import Tensor
    from graphcert.passes.rule import rule
    from graphcert.passes.value import Value, build
    from graphcert.results.certificate import Certificate
    from graphcert.results.certificate_check import CertificateCheck
    from graphcert.session import Session

__all__ = [
    "Certificate",
    "CertificateCheck",
    "Fixed",
    "Fp16Report",
    "GraphcertError",
    "Optimized",
    "RuntimeReport",
    "Session",
    "Tensor",
    "Unsupported",
    "Value",
    "Verification",
    "apply",
    "backend",
    "build",
    "check_certificate",
    "check_fp16",
    "compare",
    "fix_fp16",
    "fuzz",
    "list_passes",
    "op",
    "optimize",
    "rule",
    "testing",
    "verify_rewrite",
]

# Imported on first use, so that `graphcert --help` does not wait for NumPy and onnx.
_HOMES = {
    "Certificate": "results.certificate",
    "CertificateCheck": "results.certificate_check",
    "check_certificate": "commands.check_certificate",
    "compare": "commands.compare",
    "RuntimeReport": "commands.compare",
    "Fixed": "commands.fp16",
    "Fp16Report": "commands.fp16",
    "check_fp16": "commands.fp16",
    "fix_fp16": "commands.fp16",
    "GraphcertError": "graph.errors",
    "Unsupported": "graph.errors",
    "Optimized": "commands.optimize",
    "Session": "session",
    "Value": "passes.value",
    "build": "passes.value",
    "list_passes": "commands.optimize",
    "apply": "ops.own",
    "op": "ops.own",
    "Tensor": "ops.tensor",
    "optimize": "commands.optimize",
    "rule": "passes.rule",
    "Verification": "commands.verify",
    "verify_rewrite": "commands.verify",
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
