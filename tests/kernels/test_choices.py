import math
import weakref
from types import SimpleNamespace

import pytest

from graphcert.graph.errors import DeviceError, LimitError
from graphcert.kernels.choices import Choices
from graphcert.kernels.simulator import Simulator


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "graphcert"


def choices(identity="card", pinned="auto"):
    """As a new process has them, on a card whose work says how long it takes."""
    return Choices(SimpleNamespace(identity=identity, is_timed=True, seconds=lambda work: work()), pinned)


def taking(seconds):
    return lambda: lambda: seconds


def never():
    pytest.fail("a way was prepared")


def no_room():
    raise LimitError("no room")


def test_nothing_is_timed_if_pinned_or_simulated(folder):
    for untimed in False, True:
        assert choices(pinned="own").prefers_own("a1", never, never, untimed)
        assert not choices(pinned="blas").prefers_own("a1", never, never, untimed)
        assert Choices(Simulator(cache=False), "auto").prefers_own("a1", never, never, untimed) == untimed
    assert not folder.exists()


def test_the_faster_way_wins_and_is_kept_for_that_card():
    first = choices()
    assert first.prefers_own("a1", taking(1), taking(2), False)
    assert not first.prefers_own("b2", taking(2), taking(1), True)
    for later in first, choices():
        assert [later.prefers_own(key, never, never, False) for key in ("a1", "b2")] == [True, False]
    assert not choices("another card").prefers_own("a1", taking(2), taking(1), True)
    assert not choices(pinned="blas").prefers_own("a1", never, never, True)


@pytest.mark.parametrize("failing", [no_room, lambda: no_room], ids=["preparing", "running"])
def test_a_way_that_runs_out_of_memory_loses(failing):
    with pytest.raises(LimitError):
        choices().prefers_own("a1", failing, failing, True)
    assert choices().prefers_own("a1", taking(9), failing, False)
    assert not choices().prefers_own("b2", failing, taking(9), True)


def test_another_failure_is_no_answer():
    def broken():
        raise DeviceError("broken")

    with pytest.raises(DeviceError):
        choices().prefers_own("a1", broken, taking(1), True)
    assert choices().prefers_own("a1", taking(1), taking(2), False)


def test_one_way_is_freed_before_the_other_is_prepared():
    works = weakref.WeakSet()

    def own():
        works.add(work := taking(1)())
        return work

    assert not choices().prefers_own("a1", own, lambda: lambda: math.inf if works else 0, True)


def test_processes_that_time_at_once_agree_and_lose_nothing():
    def overtaken():
        assert not choices().prefers_own("a1", taking(2), taking(1), True)
        assert choices().prefers_own("b2", taking(1), taking(2), False)
        return lambda: 1

    assert not choices().prefers_own("a1", overtaken, taking(2), True)
    assert [choices().prefers_own(key, never, never, False) for key in ("a1", "b2")] == [False, True]


@pytest.mark.parametrize("damage", [b"b2 ow", b"\xff\0b2 own\nb2 owner\n\x80"])
def test_a_damaged_line_is_timed_again(folder, damage):
    choices().prefers_own("a1", taking(1), taking(2), False)
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes() + damage)
    assert not choices().prefers_own("b2", taking(2), taking(1), True)
    assert [choices().prefers_own(key, never, never, False) for key in ("a1", "b2")] == [True, False]


@pytest.mark.parametrize("fault", ["no folder", "no file"])
def test_with_nowhere_to_write_it_is_kept_in_memory(folder, fault):
    if fault == "no folder":
        folder.touch()
    else:
        choices().prefers_own("b2", taking(1), taking(2), False)
        (path,) = folder.iterdir()
        path.unlink()
        path.mkdir()
    kept = choices()
    assert kept.prefers_own("a1", taking(1), taking(2), False) and kept.prefers_own("a1", never, never, False)
