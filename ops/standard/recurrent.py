"""Recurrent layers: one cell each, and what they share of directions, lengths and layouts."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TypeAlias

from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT64
from graphcert.graph.errors import UnsupportedError
from graphcert.ops.primitives import concat, gather, iota, matmul, reshape, strided, transpose
from graphcert.ops.registry import op
from graphcert.ops.repetition import recur
from graphcert.ops.standard.activations import elu, hard_sigmoid, leaky_relu, relu, sigmoid, softplus, softsign
from graphcert.ops.tensor import Tensor, cast, maximum, minimum, tanh, where
from graphcert.ops.tracing import require, same_shape
from graphcert.ops.views import along, flip, full, move_axis, pick, unsqueeze

State: TypeAlias = tuple[Tensor, ...]
Activation: TypeAlias = Callable[[Tensor], Tensor]
Cell: TypeAlias = Callable[[int, Tensor, Tensor, State], State]
"""The next state, from the direction's number, the projected input, the projected state and the state."""

# Each with the keywords that take its alpha and its beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "thresholdedrelu": (lambda x, alpha=1.0: where(x < alpha, 0, x), ("alpha",)),  # Unlike the op, it keeps alpha.
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), ("alpha", "beta")),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "elu": (elu, ("alpha",)),
    "softsign": (softsign, ()),
    "softplus": (softplus, ()),
}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

STATE_SLOTS = {"RNN": (5,), "GRU": (5,), "LSTM": (5, 6)}
"""The inputs that hold initial states."""


def zero_state(x: Tensor, r: Tensor, layout: int) -> Tensor:
    """The initial state that is meant where one is left out."""
    return move_axis(full((r.shape[0], x.shape[1 - layout], r.shape[2]), 0, x.dtype), 0, layout)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float
) -> list[Activation]:
    given = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        formula, keywords = _ACTIVATIONS[name.lower()]
        parameters = {key: value for key, values in zip(keywords, given) for value in islice(values, 1)}
        if name.lower() == "scaledtanh" and len(parameters) < 2:
            raise UnsupportedError(f"the activation {name} has no default alpha and beta")
        function = partial(formula, **parameters)
        return function if clip == math.inf else lambda x: function(minimum(maximum(x, -clip), clip))

    return list(map(bound, names))


def _parts(x: Tensor, count: int) -> list[Tensor]:
    """Equal parts of the last axis."""
    size = x.shape[-1] // count
    return [strided(x, x.rank - 1, i * size, size) for i in range(count)]


def _layer(
    cell: Cell,
    gates: int,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    direction: str,
    hidden_size: int | None,
    layout: int,
    before_products: Activation = lambda x: x,
) -> list[Tensor]:
    require(x.rank == r.rank == 3, "expected the rank 3, not the shapes {} and {}", x.shape, r.shape)
    x = move_axis(x, layout, 0)
    steps, batch, features = x.shape
    ways = len(_BACKWARDS[direction])
    hidden: Dim = r.shape[2] if hidden_size is None else hidden_size

    def shaped(given: Tensor | None, *shape: Dim) -> Tensor:
        if given is None:
            return full(shape, 0, x.dtype)
        same_shape(given.shape, shape)
        return reshape(given, shape)

    w, r = shaped(w, ways, gates * hidden, features), shaped(r, ways, gates * hidden, hidden)
    bias = shaped(bias, ways, 2 * gates * hidden)
    starts = [shaped(s if s is None else move_axis(s, layout, 0), ways, batch, hidden) for s in initial]
    live = None
    if lengths is not None:
        lengths = cast(shaped(lengths, batch), INT64)
        # The gather fails the run on a length that is out of range.
        lengths = unsqueeze(gather(iota(steps + 1), [where(lengths < 0, steps + 1, lengths)]), 1)
        live = along(iota(steps), 0, 3) < lengths

    def one_way(way: int, backwards: bool) -> list[Tensor]:
        input_bias, state_bias = _parts(pick(bias, 0, way), 2)
        weights = transpose(pick(r, 0, way), (1, 0))

        def step(state: State, slices: State) -> State:
            new = cell(way, slices[0], matmul(before_products(state[0]), weights) + state_bias, state)
            return new if live is None else tuple(where(slices[1], a, b) for a, b in zip(new, state))

        projected = matmul(before_products(x), transpose(pick(w, 0, way), (1, 0))) + input_bias
        series = tuple(flip(s, 0) if backwards else s for s in (projected, live) if s is not None)
        last, y = recur(step, tuple(pick(s, 0, way) for s in starts), series)
        y = flip(y, 0) if backwards else y
        if live is not None and lengths is not None:  # Past its end a sequence gives zeros, and so does an empty one.
            y, last = where(live, y, 0), tuple(where(lengths > 0, s, 0) for s in last)
        return [unsqueeze(y, 1), *(unsqueeze(s, 0) for s in last)]

    ys, *states = zip(*(one_way(way, backwards) for way, backwards in enumerate(_BACKWARDS[direction])))
    y = concat(ys, 1)
    return [move_axis(y, 2, 0) if layout else y, *(move_axis(concat(s, 0), 0, layout) for s in states)]


@op("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Tanh",) * 2,
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    functions = _activations(activations, activation_alpha, activation_beta, clip)

    def cell(way: int, from_input: Tensor, from_state: Tensor, _: State) -> State:
        return (functions[way](from_input + from_state),)

    return _layer(cell, 1, x, w, r, bias, lengths, [initial_h], direction, hidden_size, layout)


@op("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    functions = _activations(activations, activation_alpha, activation_beta, clip)

    def cell(way: int, from_input: Tensor, from_state: Tensor, state: State) -> State:
        f, g = functions[2 * way : 2 * way + 2]
        xz, xr, xh = _parts(from_input, 3)
        hz, hr, hh = _parts(from_state, 3)
        (h,) = state
        update, reset = f(xz + hz), f(xr + hr)
        if linear_before_reset:
            recalled = reset * hh
        else:
            recalled = matmul(reset * h, _parts(transpose(pick(r, 0, way), (1, 0)), 3)[2])
            recalled = recalled if bias is None else recalled + _parts(pick(bias, 0, way), 6)[5]
        return (reshape((1 - update) * g(xh + recalled) + update * h, h.shape),)

    return _layer(cell, 3, x, w, r, bias, lengths, [initial_h], direction, hidden_size, layout)


@op("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    before_products: Activation = lambda x: x,
) -> list[Tensor]:
    functions = _activations(activations, activation_alpha, activation_beta, clip)

    def cell(way: int, from_input: Tensor, from_state: Tensor, state: State) -> State:
        f, g, h = functions[3 * way : 3 * way + 3]
        sums = _parts(from_input + from_state, 4)

        def gate(number: int, memory: Tensor) -> Tensor:
            if peepholes is None:
                return f(sums[number])
            shape = same_shape(peepholes.shape, (len(_BACKWARDS[direction]), 3 * memory.shape[1]))
            weights = reshape(_parts(pick(reshape(peepholes, shape), 0, way), 3)[number], memory.shape[1:])
            return f(sums[number] + weights * memory)

        admit = gate(0, state[1])
        memory = (1 - admit if input_forget else gate(2, state[1])) * state[1] + admit * g(sums[3])
        return gate(1, memory) * h(memory), memory

    return _layer(
        cell, 4, x, w, r, bias, lengths, [initial_h, initial_c], direction, hidden_size, layout, before_products
    )
