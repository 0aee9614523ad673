"""The architectures of gpu_models.py in torch.nn.functional, with the weights of their ONNX files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gpu_builder import DTYPES, weights
from gpu_models import Bert, Convolution, Llama, Model, ResNet
from torch import Tensor
from torch.nn import functional as F

Weights = Mapping[str, Tensor]


class TorchRunner:
    """If it `compiles`, a transformer is compiled a layer at a time, since the whole would take minutes."""

    def __init__(self, model: Model, path: Path, device: str, compiles: bool) -> None:
        torch.compiler.reset()
        torch.cuda.empty_cache()
        torch.backends.cudnn.benchmark = True
        self._device, self._has_images = device, isinstance(model, Convolution | ResNet)
        placed = {name: self.place(array) for name, array in weights(path).items()}
        forward = {Convolution: _convolution, ResNet: _resnet, Bert: _bert, Llama: _llama}[type(model)]
        # Only a decoder's sizes keep changing. Other models are compiled anew for each, which is faster.
        compiled = partial(torch.compile, dynamic=None if isinstance(model, Llama) else False)
        self._forward = forward(model, placed, compiled if compiles else lambda function: function)

    def place(self, array: np.ndarray) -> Tensor:
        is_brain = array.dtype == DTYPES["bfloat16"]  # PyTorch does not know NumPy's.
        x = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_brain else torch.from_numpy(array)
        x = x.to(self._device)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 and self._has_images else x

    def run(self, feeds: Mapping[str, Tensor]) -> Sequence[Tensor]:
        with torch.no_grad():
            return self._forward(feeds)

    def fetch(self, output: Tensor) -> np.ndarray:
        return output.float().contiguous().cpu().numpy()

    def wait(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()


def _conv(w: Weights, x: Tensor, name: str, stride: int = 1) -> Tensor:
    weight = w[f"{name}.weight"]
    return F.conv2d(x, weight, w[f"{name}.bias"], stride, weight.shape[-1] // 2)


def _convolution(model: Convolution, w: Weights, compiled: Callable) -> Callable:
    return compiled(lambda feeds: [F.relu(_conv(w, feeds["x"], "conv"))])


def _resnet(model: ResNet, w: Weights, compiled: Callable) -> Callable:
    blocks = list(model.blocks())

    def forward(feeds: Mapping[str, Tensor]) -> list[Tensor]:
        x = F.max_pool2d(F.relu(_conv(w, feeds["pixel_values"], "stem", 2)), 3, 2, 1)
        for name, before, middle, stride in blocks:
            y = F.relu(_conv(w, F.relu(_conv(w, x, f"{name}.reduce")), f"{name}.window", stride))
            shortcut = x if before == 4 * middle else _conv(w, x, f"{name}.shortcut", stride)
            x = F.relu(_conv(w, y, f"{name}.expand") + shortcut)
        return [F.linear(x.mean((2, 3)), w["head.weight"], w["head.bias"])]

    return compiled(forward)


def _layers(w: Weights, count: int) -> list[Weights]:
    """The weights of each layer, under the same names, so that one compiled function serves all."""
    prefixes = [f"layer.{layer}." for layer in range(count)]
    return [{name.removeprefix(prefix): x for name, x in w.items() if name.startswith(prefix)} for prefix in prefixes]


def _split(x: Tensor, head: int) -> Tensor:
    return x.unflatten(-1, (-1, head)).transpose(1, 2)


def _bert(model: Bert, w: Weights, compiled: Callable) -> Callable:
    layers, head = _layers(w, model.layers), model.hidden // model.heads

    def linear(w: Weights, x: Tensor, name: str) -> Tensor:
        return F.linear(x, w[f"{name}.weight"].T, w[f"{name}.bias"])

    def norm(w: Weights, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, (model.hidden,), w[f"{name}.weight"], w[f"{name}.bias"], model.epsilon)

    @compiled
    def embedded(ids: Tensor, types: Tensor) -> Tensor:
        x = F.embedding(ids, w["words"]) + F.embedding(types, w["types"])
        return norm(w, x + w["positions"][: ids.shape[1]], "norm")

    @compiled
    def layer(w: Weights, x: Tensor, seen: Tensor) -> Tensor:
        q, k, v = (_split(linear(w, x, part), head) for part in ("query", "key", "value"))
        y = F.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)
        x = norm(w, linear(w, y, "out") + x, "attention_norm")
        return norm(w, linear(w, F.gelu(linear(w, x, "up")), "down") + x, "norm")

    def forward(feeds: Mapping[str, Tensor]) -> list[Tensor]:
        x, seen = embedded(feeds["input_ids"], feeds["token_type_ids"]), feeds["attention_mask"][:, None, None].bool()
        for own in layers:
            x = layer(own, x, seen)
        return [x]

    return forward


def _llama(model: Llama, w: Weights, compiled: Callable) -> Callable:
    """For the fastest kernels, it takes the mask to be all ones, and a run to be a whole prefill or one token."""
    layers, names = _layers(w, model.layers), model.cache_names

    def norm(x: Tensor, scale: Tensor) -> Tensor:
        return F.rms_norm(x, (model.hidden,), scale, model.epsilon)

    def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    @compiled
    def layer(w: Weights, x: Tensor, cos: Tensor, sin: Tensor, keys: Tensor, values: Tensor, is_causal: bool) -> tuple:
        y = norm(x, w["attention_norm"])
        q, k, v = (_split(y @ w[part], model.head) for part in ("query", "key", "value"))
        keys, values = torch.cat([keys, rotated(k, cos, sin)], 2), torch.cat([values, v], 2)
        y = F.scaled_dot_product_attention(rotated(q, cos, sin), keys, values, is_causal=is_causal, enable_gqa=True)
        x = x + y.transpose(1, 2).flatten(2) @ w["out"]
        y = norm(x, w["norm"])
        return x + (F.silu(y @ w["gate"]) * (y @ w["up"])) @ w["down"], keys, values

    def forward(feeds: Mapping[str, Tensor]) -> list[Tensor]:
        x = F.embedding(feeds["input_ids"], w["words"])
        angles = (feeds["position_ids"][:, None, :, None] * w["frequencies"]).tile(2)
        cos, sin, cache = angles.cos().to(x.dtype), angles.sin().to(x.dtype), []
        for own, keys, values in zip(layers, names[::2], names[1::2]):
            x, *present = layer(own, x, cos, sin, feeds[keys], feeds[values], x.shape[1] > 1)
            cache += present
        return [norm(x[:, -1:], w["norm"]) @ w["head"], *cache]

    return forward
