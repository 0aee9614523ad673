"""benchmarks/gpu.py: its models are what they claim to be, and it fails when a result is wrong."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest

import graphcert

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"

with patch.object(sys, "path", [*sys.path, str(BENCHMARKS)]):
    import gpu_checks
    from gpu_builder import weights
    from gpu_count import count
    from gpu_jobs import Unfinished, finished
    from gpu_race import Race
    from gpu_roofline import need
    from gpu_timing import Timing
    from gpu_workloads import FAMILIES, build_all, full, layers_that_fit, small


def first(family, workloads):
    return next(work for work in workloads if work.family == family)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_model_agrees_with_onnxruntime(family, tmp_path):
    work = replace(first(family, small()), dtype="float32")
    build_all([work], tmp_path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(work.path(tmp_path), options).run(None, work.feeds())
    ours = graphcert.Session(work.path(tmp_path)).run(None, work.feeds())
    assert 0.3 < ours[0].std() < 3
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(x, y, atol=1e-4)


@pytest.mark.parametrize(("family", "millions"), [("resnet", 25.5), ("bert", 108.9), ("llama", 8030.3)])
def test_a_full_model_has_the_parameters_of_the_real_one(family, millions, tmp_path):
    work = first(family, full())
    build_all([work], tmp_path, filled=False)
    assert round(sum(x.size for x in weights(work.path(tmp_path)).values()) / 1e6, 1) == millions


def test_the_roofline_counts_the_products_of_resnet_50():
    assert round(need(first("resnet", full())).products / 64 / 1e9, 2) == 4.09


def test_a_smaller_card_gets_a_smaller_llama():
    assert [layers_that_fit(gigabytes * 10**9) for gigabytes in (2, 16, 80)] == [1, 17, 32]


def test_the_owners_command_runs_in_the_simulator():
    words = [sys.executable, BENCHMARKS / "gpu.py", "--device", "sim", "--kernels", "chain", "--models", "conv"]
    said = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    assert "none wrong" in said and said.count("GB/s") == 3 and "of a peer's" in said and "all is right" in said


def test_a_decoder_is_counted_without_a_card(tmp_path, capsys):
    assert count([first("llama", small())], tmp_path)
    assert "after the second: 0 plans, 0 new kernels" in capsys.readouterr().out


def test_a_kernel_that_is_wrong_or_not_reached_fails_the_check(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(gpu_checks, "problem", lambda *_: "off by 1")
    for seconds, said in ((60, "WRONG: chain, float at"), (0, "NOT CHECKED: chain: skipped")):
        assert not gpu_checks.check("sim", ["chain"], [], tmp_path, 0, time.monotonic() + seconds)
        assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("ours", "theirs", "is_right"),
    [
        ([1, 2], [1, 2.01], True),
        ([1, 2], [1, 2.2], False),
        ([1, 2], None, True),
        ([1, 2], [1, np.nan], True),
        ([1, np.nan], None, False),
        ([0, 0], None, False),
        (None, [1, 2], False),
    ],
)
def test_a_timed_result_is_held_to_a_peers(ours, theirs, is_right, tmp_path):
    work = first("conv", small())
    for runtime, sample in (("graphcert", ours), ("torch", theirs)):
        if sample:
            Timing(1.0, np.float32(sample)).save(tmp_path, runtime, work)
    assert Race("sim", [work], tmp_path, 1, sys.executable, 0).report(None) == is_right


def test_a_job_that_dies_or_hangs_is_reported():
    jobs = {"good": lambda: 7, "raises": lambda: 1 / 0, "dies": lambda: os._exit(3)}
    assert dict(finished(jobs, time.monotonic() + 60, 2)) == {
        "good": 7,
        "raises": Unfinished("ZeroDivisionError: division by zero"),
        "dies": Unfinished("its process died, with the status 3"),
    }
    assert dict(finished({"hangs": lambda: time.sleep(60), "waits": int}, time.monotonic() + 0.2)) == {
        "hangs": Unfinished("stopped, as its time ran out"),
        "waits": Unfinished("skipped, as no time was left"),
    }
