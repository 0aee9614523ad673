import tracemalloc

import numpy as np
import pytest

from graphcert.graph.dtypes import BFLOAT16
from graphcert.kernels import staging
from graphcert.kernels.simulator import Simulator

X = np.random.default_rng(0).integers(0, 2**14, (6, 230, 460), np.uint16).view(BFLOAT16)
VIEWS = {
    "whole": X,
    "scalar": X[1, 2, 3, ...],
    "empty": X[:0].T,
    "transposed": X.reshape(690, -1).T,
    "reversed axes": X.T,
    "batched": X.mT,
    "backwards": X[::-1, ::2, ::-3].transpose(1, 2, 0),
    "sliced": X[:, 1:, :7],
    "stepped": X.ravel()[::3],
    "broadcast": np.broadcast_to(X[0, :, :1], (3, 230, 500)),
}


@pytest.mark.parametrize("piece", [150_000, staging.PIECE])
@pytest.mark.parametrize("name", VIEWS)
def test_any_strides_land_in_row_major_order(name, piece, monkeypatch):
    monkeypatch.setattr(staging, "PIECE", piece)
    device, array = Simulator(checked=True), VIEWS[name]
    memory = device.allocate(array.nbytes)
    device.upload(memory.address, array)
    device.download(memory.address, found := np.empty(array.shape, array.dtype))
    assert found.tobytes() == array.tobytes()


def test_no_whole_copy_is_made(monkeypatch):
    monkeypatch.setattr(staging, "PIECE", 150_000)
    assert [piece is X for _, piece in staging.pieces(X)] == [True]
    tracemalloc.start()
    try:
        assert sum(piece.nbytes for _, piece in staging.pieces(VIEWS["transposed"])) == X.nbytes
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 3
    finally:
        tracemalloc.stop()
