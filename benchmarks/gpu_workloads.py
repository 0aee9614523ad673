"""What is counted and timed: each model with a type and the sizes of its inputs, at full size and at a small one."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gpu_models import Bert, Convolution, Int4Llama, Llama, Model, ResNet, build

FAMILIES = ("resnet", "bert", "conv", "llama", "int4")


@dataclass(frozen=True)
class Workload:
    """`length` is a number of tokens, or the side of an image. With a `past`, each run decodes one more token."""

    family: str
    model: Model
    dtype: str
    batch: int
    length: int
    past: int = 0

    def __str__(self) -> str:
        if self.past:
            sizes = f"a token after {self.past}"
        elif isinstance(self.model, Llama):
            sizes = f"prefill of {self.length}"
        elif isinstance(self.model, Bert):
            sizes = f"{self.batch} x {self.length}"
        else:
            channels = self.model.channels if isinstance(self.model, Convolution) else 3
            sizes = f"{self.batch} x {channels} x {self.length} x {self.length}"
        return f"{self.family}, {sizes}, {self.dtype}"

    def feeds(self) -> dict[str, np.ndarray]:
        return self.model.feeds(self.dtype, self.batch, self.length, *([self.past] if self.past else []))

    def path(self, folder: Path) -> Path:
        """Of its model, which other workloads may share."""
        return folder / f"{self.family}_{self.dtype}" / "model.onnx"


def build_all(workloads: Iterable[Workload], folder: Path, *, filled: bool = True) -> None:
    for work in workloads:
        if not work.path(folder).exists():
            build(work.model, work.dtype, work.path(folder).parent, filled=filled)


def full(layers: int = Llama.layers) -> list[Workload]:
    """`layers` are those of the Llamas."""
    return [
        Workload("resnet", ResNet(), "float16", 64, 224),
        *(Workload("bert", Bert(), dtype, 64, length) for dtype in ("float16", "bfloat16") for length in (128, 384)),
        Workload("conv", Convolution(), "float16", 1, 1024),
        Workload("llama", Llama(layers), "float16", 1, 1, past=1024),
        *(Workload("llama", Llama(layers), "float16", 1, length) for length in (2048, 8192)),
        Workload("int4", Int4Llama(layers), "float16", 1, 1, past=1024),
    ]


def small() -> list[Workload]:
    """Heads have their real sizes, so that attention gets the same kind of kernel. No length fills its tiles."""
    bert = Bert(layers=2, hidden=128, heads=2, inner=256, vocabulary=100)
    sizes = {"layers": 2, "hidden": 512, "heads": 4, "key_heads": 2, "inner": 256, "vocabulary": 200}
    return [
        Workload("resnet", ResNet((2, 1), width=16, classes=10, side=40), "float16", 2, 40),
        *(Workload("bert", bert, dtype, 2, 40) for dtype in ("float16", "bfloat16")),
        Workload("conv", Convolution(32), "float16", 1, 24),
        Workload("llama", Llama(**sizes), "float16", 1, 1, past=70),
        Workload("llama", Llama(**sizes), "float16", 1, 40),
        Workload("int4", Int4Llama(**sizes, positions=256), "float16", 1, 1, past=70),
    ]


def layers_that_fit(memory: int) -> int:
    """Of a Llama in float16. Two fifths of the memory are left for the longest prefill and for copies of weights."""
    model = Llama()
    spare = 0.6 * memory - 2 * 2 * model.vocabulary * model.hidden
    return max(1, min(model.layers, int(spare / (2 * model.layer_parameters))))
