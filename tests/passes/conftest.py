import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """`optimize` ends with a full collection. Walking all imported modules would take longer than these graphs do."""
    gc.freeze()
    yield
    gc.unfreeze()
