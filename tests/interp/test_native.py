"""Compiled code is kept on disk, and built again if it is damaged or its source has changed."""

import sys

import pytest

from graphcert.interp.compiled import compiler
from graphcert.interp.compiled.native import native


@pytest.fixture
def scaling(tmp_path, monkeypatch):
    """Calls a function as a new process would, and says whether that compiled it."""
    (tmp_path / "scaling.py").write_text("def scale(x, by):\n    return int(x * by)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    compiled, object_file = [], compiler.object_file
    monkeypatch.setattr(compiler, "object_file", lambda *args: compiled.append(args) or object_file(*args))

    def call():
        compiled.clear()
        sys.modules.pop("scaling", None)
        return native.__wrapped__("scaling", "scale", int, float)(21, 2.0), bool(compiled)

    assert call() == (42, True)
    assert call() == (42, False)
    return call


@pytest.mark.parametrize(
    "damage",
    [lambda code: code[:300] + bytes([code[300] ^ 0xFF]) + code[301:], lambda code: code[:100], lambda code: b""],
    ids=["changed", "truncated", "empty"],
)
def test_a_damaged_file_is_compiled_again_once(tmp_path, scaling, damage):
    (path,) = (tmp_path / "cache").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert scaling() == (42, True)
    assert scaling() == (42, False)


def test_a_changed_source_is_compiled_again(tmp_path, scaling):
    (tmp_path / "scaling.py").write_text("def scale(x, by):\n    return int(x * by) + 1\n")
    assert scaling() == (43, True)
