"""Times one other runtime, in a process of its own: gpu_peers.py PEER FOLDER gpu|sim ROUNDS

The folder has the models and the list of workloads, and receives the timings. Beside the simulator, a peer runs on the
CPU. This needs onnx and the peer, but not graphcert.
"""

import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gpu_models import Int4Llama, Model
from gpu_timing import Runner, brief, tell, timing
from onnx import TensorProto, helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PEERS = ("torch", "onnxruntime", "torch.compile")
"""In the order in which they run. The slowest to start is the last, and has all the time that is left."""

WORKLOADS = "workloads.pickle"

_PLACES = {"CUDAExecutionProvider": "cuda", "ROCMExecutionProvider": "cuda", "MIGraphXExecutionProvider": "gpu"}
"""What onnxruntime calls the memory of each provider."""

Loader = Callable[[Model, Path], Runner]


class Absent(Exception):
    """The peer cannot run here, or has no way to run some model."""


class OnnxRuntimeRunner:
    def __init__(self, onnxruntime: Any, provider: str, model: Model, path: Path) -> None:
        self._onnxruntime, self._provider, self._place = onnxruntime, provider, _PLACES.get(provider, "cpu")
        self._session = self._load(str(path))
        self._outputs = [port.name for port in self._session.get_outputs()]

    def place(self, array: np.ndarray) -> Any:
        return self._onnxruntime.OrtValue.ortvalue_from_numpy(array, self._place)

    def run(self, feeds: Mapping[str, Any]) -> Sequence[Any]:
        binding = self._session.io_binding()  # A used one would keep the shapes of its outputs.
        for name, value in feeds.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            binding.bind_output(name, self._place)
        self._session.run_with_iobinding(binding)
        return binding.get_outputs()

    def fetch(self, output: Any) -> np.ndarray:
        """Through a Cast, since it makes no NumPy array of bfloat16."""
        x = helper.make_tensor_value_info("x", output.element_type(), output.shape())
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, output.shape())
        graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)], "widen", [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        return self._load(model.SerializeToString()).run(None, {"x": output})[0]

    def wait(self) -> None:
        """A run returns only when it is done."""

    def _load(self, model: str | bytes) -> Any:
        session = self._onnxruntime.InferenceSession(model, providers=[self._provider])
        if self._provider not in session.get_providers():
            raise Absent(f"its {self._provider} does not start")
        session.disable_fallback()
        return session


def _onnxruntime(on_card: bool) -> tuple[str, Loader]:
    import onnxruntime

    wanted = _PLACES if on_card else ["CPUExecutionProvider"]
    provider = next((name for name in wanted if name in onnxruntime.get_available_providers()), None)
    if provider is None:
        raise Absent(f"version {onnxruntime.__version__} here has no GPU provider")
    if provider == "CUDAExecutionProvider":
        onnxruntime.preload_dlls()
    return f"{onnxruntime.__version__}, {provider}", partial(OnnxRuntimeRunner, onnxruntime, provider)


def _torch(on_card: bool, compiles: bool) -> tuple[str, Loader]:
    import torch
    from gpu_torch import TorchRunner

    if on_card and not torch.cuda.is_available():
        raise Absent(f"version {torch.__version__} here finds no GPU")

    def load(model: Model, path: Path) -> Runner:
        if isinstance(model, Int4Llama):
            raise Absent("torch.nn.functional has no product with weights of 4 bits")
        return TorchRunner(model, path, "cuda" if on_card else "cpu", compiles)

    return torch.__version__, load


def main(peer: str, folder: Path, on_card: bool, rounds: int) -> None:
    try:
        version, load = _onnxruntime(on_card) if peer == "onnxruntime" else _torch(on_card, peer == "torch.compile")
    except (ImportError, Absent) as error:
        tell(peer, "is absent:", str(error))
        return
    tell(peer, version, "")
    loaded: dict[Path, Runner] = {}
    for work in pickle.loads((folder / WORKLOADS).read_bytes()):
        try:
            if (path := work.path(folder)) not in loaded:
                loaded.clear()  # First, so that two models need not fit.
                loaded[path] = load(work.model, path)
            result = timing(work, loaded[path], rounds)
        except Absent as error:
            tell(peer, work, f"absent: {error}")
        except Exception as error:
            tell(peer, work, f"failed: {brief(error)}")
        else:
            result.save(folder, peer, work)
            tell(peer, work, f"{result.seconds * 1e3:9.2f} ms")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "gpu", int(sys.argv[4]))
