"""The folders at the top of the repo must come out as one package, wherever it is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from graphcert.interp.compiled import native

ROOT = Path(__file__).parents[2]


def test_a_built_wheel_optimizes_a_model_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "tests"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", tmp_path / "source"], check=True)
    shutil.rmtree(tmp_path / "source")
    script = f"""
import graphcert
assert graphcert.__file__.startswith({str(tmp_path)!r})
result = graphcert.optimize({str(ROOT / "examples" / "transformer.onnxtxt")!r})
assert result.certificate.nodes_after < result.certificate.nodes_before
assert "<svg" in result.to_html()"""
    compiled = {"NUMBA_CACHE_DIR": str(Path(native.__file__).with_name("__pycache__"))}  # Other tests compile afresh.
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "site", env={**compiled, **os.environ}, check=True)
