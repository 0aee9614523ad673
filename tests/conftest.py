import os
import signal
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / "build" / "cache")  # For the simulator's libraries.

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from graphcert.ops import own, registry

# Hypothesis also draws the constants of whatever modules are loaded, so examples would depend on earlier tests.
providers._get_local_constants = lambda: providers._local_constants

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def without_own_ops():
    """A user's definition holds for the rest of the process, so a test's must not reach the next test."""
    yield
    while own._own_kinds:
        del registry._DEFINITIONS[own._own_kinds.pop()]
        registry.lookup.cache_clear()
