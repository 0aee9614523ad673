"""Support vector machines, as libsvm lays them out."""

import math
from itertools import combinations, pairwise

import numpy as np

from graphcert.graph.dtypes import FLOAT32, INT64, Array
from graphcert.ops.ml.attributes import Floats, Ints, Strings, floats, labels, matrix, refuse_unless, samples
from graphcert.ops.ml.linear import linear_scores
from graphcert.ops.ml.scores import best_label, transformed
from graphcert.ops.primitives import concat, gather, iota, matmul, reduce, strided, transpose
from graphcert.ops.registry import op
from graphcert.ops.repetition import recur
from graphcert.ops.standard.activations import sigmoid
from graphcert.ops.tensor import Tensor, absolute, cast, constant, elementwise, exp, maximum, minimum, tanh, where
from graphcert.ops.views import full, pick, unsqueeze

_LEAST_CHANCE = 1e-7
_TOLERANCE = 0.005
_SWEEPS = 8
"""libsvm allows 100. On 800,000 random tables of up to 20 classes, none took more than 5."""


def _kernel(x: Tensor, vectors: Array, kernel_type: str, kernel_params: Floats) -> Tensor:
    """For each sample and support vector."""
    refuse_unless(kernel_type in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"the kernel_type {kernel_type!r}")
    refuse_unless(len(kernel_params) in (0, 3), f"a kernel with {len(kernel_params)} kernel_params")
    gamma, offset, degree = kernel_params or (0.0, 0.0, 0.0)
    rows = samples(x, vectors.shape[1])
    if kernel_type == "RBF":
        gaps = unsqueeze(rows, 1) - constant(vectors)
        return exp(-gamma * reduce("add", gaps * gaps, [2]))
    products = matmul(rows, constant(vectors.T))
    if kernel_type == "LINEAR":
        return products
    shifted = gamma * products + offset
    return tanh(shifted) if kernel_type == "SIGMOID" else elementwise("pow", shifted, degree)


@op("ai.onnx.ml.SVMRegressor")
def regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Tensor:
    """Without support vectors it is a linear model, whatever its kernel."""
    refuse_unless(post_transform == "NONE", f"the post_transform {post_transform} of an SVMRegressor")
    refuse_unless(len(rho) == 1 and n_supports in (0, len(coefficients)), "an SVMRegressor whose lists do not match")
    if n_supports:
        x = _kernel(x, matrix(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
    score = linear_scores(x, coefficients, rho, 1)
    return where(score > 0, full((), 1, FLOAT32), -1) if one_class else score


@op("ai.onnx.ml.SVMClassifier")
def classifier(
    x: Tensor,
    *,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> list[Tensor]:
    """Each pair of classes has a duel, which the first wins if their margin is positive. The most wins give the label.

    The scores are the margins, or with `prob_a` and `prob_b` a probability for each class.
    """
    classes = labels(classlabels_ints, classlabels_strings)
    is_laid_out = len(vectors_per_class) == len(classes) > 1 and min(vectors_per_class) >= 0
    refuse_unless(is_laid_out, "an SVMClassifier without support vectors for each of several classes")
    duels = np.array(list(combinations(range(len(classes)), 2)))
    fits = len(rho) == len(duels) and len(prob_a) == len(prob_b) in (0, len(duels))
    refuse_unless(fits, "an SVMClassifier without one rho, prob_a and prob_b for each pair of classes")
    vectors = matrix(support_vectors, sum(vectors_per_class), "support_vectors")
    weights = _by_duel(matrix(coefficients, len(classes) - 1, "coefficients"), vectors_per_class, duels)
    margins = matmul(_kernel(x, vectors, kernel_type, kernel_params), constant(weights)) + floats(rho)
    first, second = (constant(np.eye(len(classes), dtype=INT64)[side]) for side in duels.T)
    wins = matmul(cast(margins > 0, INT64), first - second) + reduce("add", second, [0])
    if prob_a:
        scores = _coupled(sigmoid(-(margins * floats(prob_a) + floats(prob_b))), duels, len(classes))
    elif len(classes) == 2:
        refuse_unless(post_transform == "NONE", f"the post_transform {post_transform} of a single margin")
        scores = concat([-margins, margins], 1)
    else:
        scores = margins
    return [best_label(wins, classes), transformed(scores, post_transform)]


def _by_duel(coefficients: Array, counts: Ints, duels: Array) -> Array:
    """The weight of each support vector in each duel. A vector's column lists its own, against each other class."""
    refuse_unless(coefficients.shape[1] == sum(counts), "an SVMClassifier whose coefficients do not fit its vectors")
    owned = [slice(*ends) for ends in pairwise(np.cumsum([0, *counts]))]
    weights = np.zeros((sum(counts), len(duels)), FLOAT32)
    for column, (first, second) in zip(weights.T, duels):
        column[owned[first]] = coefficients[second - 1, owned[first]]
        column[owned[second]] = coefficients[first, owned[second]]
    return weights


def _coupled(chances: Tensor, duels: Array, count: int) -> Tensor:
    """A probability for each class, from the chance that the first class has in each duel.

    It is the second method of Wu, Lin and Weng (2004): minimize p'Qp, one class at a time. Runtimes stop far short of
    the minimum, so the same sweeps are made here. A sample that needed more of them would get NaNs.
    """
    chances = minimum(maximum(chances, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
    places = np.full((count, count), 2 * len(duels))
    places[*duels.T], places[*duels.T[::-1]] = np.arange(2 * len(duels)).reshape(2, -1)
    listed = concat([chances, 1 - chances, full((chances.shape[0], 1), 0, FLOAT32)], 1)
    beats = gather(listed, [constant(places)], axis=1)
    unit = constant(np.eye(count, dtype=FLOAT32))
    diagonal = reduce("add", beats * beats, [1])
    quadratic = unit * unsqueeze(diagonal, 1) - beats * transpose(beats, (0, 2, 1))

    def shortfalls(p: Tensor) -> Tensor:
        slopes = reduce("add", quadratic * unsqueeze(p, 1), [2])
        return reduce("add", p * slopes, [1], keepdims=True) - slopes

    def is_done(p: Tensor) -> Tensor:
        return reduce("max", absolute(shortfalls(p)), [1], keepdims=True) < _TOLERANCE / count

    def sweep(state: tuple[Tensor, ...], _: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        (p,) = (start,) = state
        for i in range(count):
            p = p + strided(shortfalls(p) / diagonal, 1, i, 1) * pick(unit, 0, i)
            p = p / reduce("add", p, [1], keepdims=True)
        return (where(is_done(start), start, p),)

    (p,), _ = recur(sweep, (full(diagonal.shape, 1 / count, FLOAT32),), (iota(_SWEEPS),))
    return where(is_done(p), p, math.nan)
