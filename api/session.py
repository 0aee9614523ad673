"""Running a model."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from threading import Lock
from typing import TYPE_CHECKING, Any, cast

import onnx

from graphcert.arguments import checked_seed
from graphcert.graph.domain import input_symbols
from graphcert.graph.domain_metadata import stamped_domain
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Port
from graphcert.graph.limits import MAX_ELEMENTS, MAX_RUN_ELEMENTS
from graphcert.graph.read import Source, read_model
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, from_arrays, handed_over
from graphcert.interp.workers import default_threads
from graphcert.ops.dispatch import chosen, dispatch
from graphcert.verify.inputs.feeds import Feeds, fitted

if TYPE_CHECKING:
    from graphcert.kernels.choices import Way
    from graphcert.kernels.device import Device


@dataclass(frozen=True)
class PortInfo:
    """`type` is spelled like `tensor(float)`. An axis of `shape` is a number, a name, or None if it has neither."""

    name: str
    type: str
    shape: list[int | str | None]


class Session:
    """Runs a model in strict mode: every node's output is rounded to its declared type, so fp16 overflows show.

    The `device` is `cpu`, `gpu` or `sim`, the simulator of the GPU's kernels. The same `seed` gives the same draws
    from random ops. The CPU's `threads` are by default one for each core, up to 8, and never change a result.

    With `on_device`, results stay on the GPU as CuPy's arrays, which can be fed back. `products` says what multiplies
    matrices there: our `own` kernels, `blas`, or with `auto` whichever is faster on the card.
    """

    def __init__(
        self,
        model: Source,
        device: str = "cpu",
        *,
        seed: int = 0,
        threads: int | None = None,
        on_device: bool = False,
        products: str = "auto",
    ) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise InputError(f"threads must be a whole number, 1 or more, not {threads!r}")
        self._on_device = on_device
        self._lock = nullcontext() if device == "cpu" else Lock()  # The plans on a device share one arena.
        self._max_elements = MAX_RUN_ELEMENTS if device == "cpu" else MAX_ELEMENTS
        read = read_model(model)
        growing = read.graph.inputs if on_device else ()
        self._interpreter = _interpreter(device, int(threads or default_threads()), products, growing)
        self._graph = read.graph
        self._dispatch = dispatch(read.graph)
        self._dims = {symbol.name for symbol in input_symbols(read.graph)}
        self._domain = stamped_domain(read)
        self._seed = checked_seed(seed)

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self._graph.inputs]

    @property
    def required_input_names(self) -> list[str]:
        """The inputs that have no default."""
        return [name for name in self.input_names if name not in self._graph.defaults]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self._graph.outputs]

    def get_inputs(self) -> list[PortInfo]:
        """The inputs that have no default, as onnxruntime describes them."""
        return [_info(port) for port in self._graph.inputs if port.name not in self._graph.defaults]

    def get_outputs(self) -> list[PortInfo]:
        """The outputs, with the types that the file declares."""
        return list(map(_info, self._graph.outputs))

    def run(self, output_names: Sequence[str] | None, input_feed: Feeds) -> list[Any]:
        """The named outputs, or all of them: arrays, lists of arrays for sequences, and None for empty optionals."""
        names = self.output_names
        for name in output_names or ():
            if name not in names:
                raise InputError(f"the model has no output {name!r}; it has {', '.join(map(repr, names))}")
        offered = input_feed.items() if isinstance(input_feed, Mapping) else ()
        adopted = {name: held for name, value in offered if (held := self._interpreter.adopt(value))}
        arrays, sizes = fitted(self._graph, {**dict(offered), **adopted} if adopted else input_feed, self._domain)
        feeds = {name: adopted.get(name) or from_arrays(x) for name, x in arrays.items()}
        specialized = chosen(self._dispatch, sizes) if self._dims <= sizes.keys() else None
        graph = specialized or self._graph
        with self._lock:
            run = Run(self._seed, max_elements=self._max_elements)
            values = dict(zip(names, self._interpreter.run(graph, feeds, run)))
            results = [values[name] for name in output_names or names]
            return list(map(self._interpreter.shared, results)) if self._on_device else handed_over(results)


def _info(port: Port) -> PortInfo:
    axes = port.stated.tensor_type.shape.dim
    shape = [axis.dim_value if axis.HasField("dim_value") else axis.dim_param or None for axis in axes]
    return PortInfo(port.name, _spelled(port.stated), shape)


def _spelled(type_: onnx.TypeProto) -> str:
    if type_.HasField("sequence_type"):
        return f"seq({_spelled(type_.sequence_type.elem_type)})"
    if type_.HasField("optional_type"):
        return f"optional({_spelled(type_.optional_type.elem_type)})"
    return f"tensor({onnx.TensorProto.DataType.Name(type_.tensor_type.elem_type).lower()})"


def _interpreter(device: "str | Device", threads: int, products: str, growing: Sequence[Port]) -> Interpreter:
    """Benchmarks pass a device of their own."""
    if products not in ("auto", "own", "blas"):
        raise InputError(f"products must be auto, own or blas, not {products!r}")
    if device == "cpu":
        return Interpreter(Mode.STRICT, threads)
    from graphcert.kernels.engine import Engine
    from graphcert.kernels.gpu import Gpu
    from graphcert.kernels.simulator import Simulator

    if not hasattr(device, "launch") and device not in ("gpu", "sim"):
        raise InputError(f"there is no device {device!r}; give cpu, gpu or sim")
    opened = Gpu() if device == "gpu" else Simulator() if isinstance(device, str) else device
    return Engine(opened, products=cast("Way", products), growing=growing)
