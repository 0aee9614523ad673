import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TOOLCHAIN = HERE.parents[1] / "build/toolchain"

if not any(TOOLCHAIN.glob("installed-*")):
    pytest.skip("needs the compilers that `make test-gpu` installs", allow_module_level=True)
sys.path += [str(HERE), str(TOOLCHAIN / "python"), str(HERE.parents[1] / "benchmarks")]
