"""Trying a target on graphs that a test writes down, and running the script of what fails."""

import subprocess
import sys

from graphs import proto
from hunting import hunt

from graphcert.fuzz.case import Case
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto

_WITHOUT_US = "import runpy, sys; sys.modules['graphcert'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"


def case(text, opset=18):
    return Case(to_proto(read_model(proto(text, opset))).SerializeToString())


def failures(target, *texts, **settings):
    return hunt(target, cases=list(map(case, texts)), **settings).failures


def run_script(failure, folder, *, alone=True):
    """Its exit code and all that it wrote. `alone`, it cannot import graphcert."""
    path = folder / "repro.py"
    path.write_text(failure.script)
    words = [sys.executable, *["-c", _WITHOUT_US] * alone, path]
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout
