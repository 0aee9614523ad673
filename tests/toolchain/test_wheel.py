"""The unmodified cupy-rocm-7-0 wheel, between our runtime and a double of ROCm."""

import ctypes.util
import subprocess
import sys
from pathlib import Path

import double
import pytest


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    double.build(home := tmp_path_factory.mktemp("rocm"))
    return double.environment(home)


def play(scenario, environment):
    command = [sys.executable, Path(__file__).with_name("scenarios.py"), *scenario.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.parametrize(
    "scenario",
    [
        "kernels_run_on_the_current_stream",
        "products_are_right_in_every_layout",
        "products_can_fail",
        "arguments_are_never_stale",
        "rows_are_copied_and_strides_uploaded",
        "launches_are_recorded_only_on_cuda",
        "work_is_timed_and_the_faster_way_kept",
        "arrays_are_shared",
        "device_arrays_are_adopted",
        "memory_is_freed_and_can_run_out",
        "corpus_model bert_dy",
        "corpus_model llama_fp16_dy",
        "a_bfloat16_model_runs",
        "a_cache_stays_on_the_card_and_grows_there",
        "weights_upload_once_and_device_inputs_never",
        "a_slice_may_start_anywhere",
        "a_run_can_run_out_of_memory",
        "no_device",
        "no_hipcc",
    ],
)
def test_on_the_double(scenario, environment):
    play(scenario, environment)


@pytest.mark.skipif(bool(ctypes.util.find_library("amdhip64")), reason="ROCm is installed")
def test_without_rocm(environment):
    play("no_rocm", environment | {"LD_LIBRARY_PATH": ""})
