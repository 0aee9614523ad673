"""Which nodes stay in float32, and the cheaper repairs that spare others."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.graph.ir import Node
from graphcert.graph.ranges import HALF_NORMAL, Range
from graphcert.graph.traversal import reached
from graphcert.ops import kinds
from graphcert.ops.fp16_support import lacks_type
from graphcert.ops.narrow_insides import inside_name
from graphcert.ops.summary import scaling_slots
from graphcert.passes.fp16.guards import AMPLE
from graphcert.passes.fp16.norms import Norm, norms
from graphcert.passes.fp16.survey import Survey

_MAX_SHIFT = 6
"""A product's operand is divided by at most 2 to this power, or its small elements would lose their bits."""

_SMALL_MEAN = 256
"""Of the least normal number. What a repair scales down stays above this, so that its smaller elements are normal."""

_HIDDEN = 30
"""A score that is this far below another has no weight in a softmax."""

_DEPTH = 49152.0
"""Of a clamped mask."""


@dataclass
class TypeChoice:
    """`scales` multiplies an operand of a node, by its slot, and `floors` clamps it from below.

    `restores` multiplies a node's result, once that is float32. `repairs` counts all of it by name. Of the wide nodes,
    `unfit` are so only because of a range or of what their op takes, `guarded` are needed by a guard, and `precise`
    need every digit of their operands. The `tolerant` may read weights that are stored narrow.
    """

    wide: set[Node] = field(default_factory=set)
    guarded: set[Node] = field(default_factory=set)
    unfit: set[Node] = field(default_factory=set)
    precise: set[Node] = field(default_factory=set)
    tolerant: set[Node] = field(default_factory=set)
    scales: dict[tuple[Node, int], float] = field(default_factory=dict)
    floors: dict[tuple[Node, int], float] = field(default_factory=dict)
    restores: dict[Node, float] = field(default_factory=dict)
    repairs: Counter[str] = field(default_factory=Counter)


def choose(survey: Survey, kept: Collection[Node]) -> TypeChoice:
    """The `kept` nodes stay wide whatever else is found. It narrows the survey's ranges where a repair does."""
    choice = TypeChoice({*survey.delicate, *survey.untested, *_with_constant_makers(survey, kept)})
    choice.precise = set(choice.wide)
    choice.repairs["node that no input reached"] = len(survey.untested)
    nodes = [node for node in survey.nodes if survey.floats(node.inputs + node.outputs)]
    if any(survey.dtype(name) == FLOAT16 for name in survey.activations):
        # The author of a mixed model chose these.
        choice.wide |= {node for node in nodes if FLOAT32 in map(survey.dtype, survey.floats(node.outputs))}
    _clamp_masks(survey, choice)
    ample_epsilons = set()
    for norm in norms(survey):
        if not (_fits(survey, norm, 1) or _rescale(survey, norm, choice)):
            choice.unfit.update(norm.nodes)
        elif norm.epsilon and (slot := _epsilon_slot(survey, norm)) is not None:
            if _is_lost(survey, norm, norm.epsilon.inputs[slot]):
                choice.floors[norm.epsilon, slot] = AMPLE
            elif _epsilon(survey, norm) > 0:
                ample_epsilons.add(norm.epsilon)
    choice.guarded = survey.guarded(ample_epsilons | {node for node, _ in choice.floors})
    choice.wide |= choice.guarded
    choice.unfit -= choice.wide
    choice.wide |= choice.unfit
    for node in (node for node in nodes if node not in choice.wide):
        takes_halves = any(survey.takes_either_float(node, slot) for slot in range(len(node.inputs)))
        if (survey.floats(node.inputs) and not takes_halves) or _only_reads_wide(survey, node, choice):
            choice.wide.add(node)
        elif lacks_type(node, survey.half) or (
            _is_unfit(survey, node, choice) and not _scale_product(survey, node, choice)
        ):
            choice.wide.add(node)
            choice.unfit.add(node)
    fused = {node for node in choice.guarded - choice.precise if not survey.does(node).is_product}
    choice.tolerant = choice.unfit | fused
    _close_gaps(survey, nodes, choice)
    return choice


def _with_constant_makers(survey: Survey, nodes: Collection[Node]) -> set[Node]:
    """A node that is kept wide gains little if its weight is transposed or dequantized in fp16."""

    def makers(node: Node) -> list[Node]:
        return [survey.producers[name] for name in node.inputs if name in survey.fixed and name in survey.producers]

    return reached(nodes, makers)


def _only_reads_wide(survey: Survey, node: Node, choice: TypeChoice) -> bool:
    """Whether it makes no float, and reads one that is float32. To round that first would gain nothing."""
    if survey.floats(node.outputs):
        return False
    makers = (survey.producers.get(name) for name in survey.floats(node.inputs) if name not in survey.fixed)
    return any(maker is None or maker in choice.wide or maker in choice.restores for maker in makers)


def _is_unfit(survey: Survey, node: Node, choice: TypeChoice) -> bool:
    """Whether a result, an inside, or an operand that no repair changes, is too large or too small for fp16."""
    if survey.is_large(inside_name(node)) or _has_unfit_multiplier(survey, node):
        return True
    operands = (
        name
        for slot, name in enumerate(node.inputs)
        if (node, slot) not in choice.scales and (node, slot) not in choice.floors
    )
    return any(survey.is_large(name) or survey.is_tiny(name) for name in survey.floats((*operands, *node.outputs)))


def _has_unfit_multiplier(survey: Survey, node: Node) -> bool:
    """Kernels round an attribute such as Gemm's `alpha` to the type of the operands."""
    return any(
        number and not survey.normal <= abs(number) <= survey.greatest for number in survey.does(node).multipliers
    )


def _clamp_masks(survey: Survey, choice: TypeChoice) -> None:
    """Where a huge negative number takes the place of scores, one that fits hides them just as well.

    One that is added to them is left alone. In a wholly hidden row it must swallow them, and one that fits does not
    on a runtime that keeps the sum in float32.
    """
    for node in survey.nodes:
        sides = {slot: name for slot, name in enumerate(node.inputs) if survey.floats((name,))}
        masks = [slot for slot, name in sides.items() if _is_huge_mask(survey, name)]
        if survey.does(node).chooses and len(masks) == 1 and node not in choice.wide:
            scores = sides[3 - masks[0]]
            reach, path = survey.range(scores).peak, survey.ways_to_softmaxes(node)
            hides = reach + _HIDDEN < _DEPTH and not survey.guards.is_filled(scores)
            if hides and path is not None:
                choice.floors[node, masks[0]] = -_DEPTH
                choice.repairs["clamped mask"] += 1
                survey.ranges.update({user.outputs[0]: Range(-_DEPTH, reach) for user in path})


def _is_huge_mask(survey: Survey, name: str) -> bool:
    """A row of -inf gives NaN, which the graph may test for."""
    number = survey.number(name)
    return number is not None and number < -_DEPTH and (number > -math.inf or not survey.guards.tests_for_nan)


def _fits(survey: Survey, norm: Norm, scale: float) -> bool:
    """Whether the squares and their mean stay in fp16's range, and the epsilon at work, with `x` scaled so."""
    epsilon = _epsilon(survey, norm)
    if 0 < abs(epsilon) * scale**2 < AMPLE * survey.normal / HALF_NORMAL:
        return False
    least, most = survey.range(norm.mean).low + epsilon, _greatest_square(survey, norm)
    return (
        most * scale**2 <= survey.greatest
        and least * scale**2 >= _SMALL_MEAN * survey.normal
        and not survey.is_large(norm.x)
    )


def _greatest_square(survey: Survey, norm: Norm) -> float:
    """Of the squares, and of what is next made of them."""
    return max(survey.range(node.outputs[0]).high for node in norm.nodes[:2])


def _epsilon_slot(survey: Survey, norm: Norm) -> int | None:
    operands = norm.epsilon.inputs if norm.epsilon else ()
    return next((slot for slot, name in enumerate(operands) if survey.number(name) is not None), None)


def _epsilon(survey: Survey, norm: Norm) -> float:
    """The constant that is added to the mean, of either sign; 0 if there is none."""
    operands = norm.epsilon.inputs if norm.epsilon else ()
    return next((number for number in map(survey.number, operands) if number is not None), 0)


def _is_lost(survey: Survey, norm: Norm, epsilon: str) -> bool:
    """Whether it is an fp16 zero ahead of a division, which is what a plain conversion leaves of a small epsilon."""
    return survey.number(epsilon) == 0 and survey.dtype(epsilon) == FLOAT16 and any(map(survey.divisors, norm.nodes))


def _rescale(survey: Survey, norm: Norm, choice: TypeChoice) -> bool:
    """A norm gives the same for `x` times a power of two, if its epsilon is scaled to match.

    bfloat16 has the range of float32, so there a norm that does not fit is beyond help.
    """
    last, most = norm.nodes[-1], _greatest_square(survey, norm)
    constant = _epsilon_slot(survey, norm)
    plain = norm.epsilon is None or constant is not None
    if survey.half != FLOAT16 or not (
        norm.is_whole and plain and 0 < most < math.inf and choice.wide.isdisjoint(norm.nodes)
    ):
        return False
    scale = 2.0 ** math.floor(math.log2(survey.greatest / most) / 2)
    if not _fits(survey, norm, scale) or not survey.normal <= scale <= 1 / survey.normal:
        return False
    for node in norm.nodes:
        choice.scales.update({(node, slot): scale for slot, name in enumerate(node.inputs) if name == norm.x})
        if node is not last:
            del survey.ranges[node.outputs[0]]
    if norm.epsilon and constant is not None:
        choice.scales[norm.epsilon, constant] = scale**2
    choice.repairs["rescaled norm"] += 1
    return True


def _scale_product(survey: Survey, node: Node, choice: TypeChoice) -> bool:
    """One factor and any addend are divided by a power of two, and the result multiplied by it in float32."""
    scaled = scaling_slots(node, survey.types) if survey.does(node).is_product else []
    kept = [name for slot, name in enumerate(node.inputs) if name and slot not in scaled]
    if not scaled or any(map(survey.is_large, kept)) or _has_unfit_multiplier(survey, node):
        return False
    shrunk = (node.outputs[0], inside_name(node), *(node.inputs[slot] for slot in scaled))
    peak = max(survey.range(name).peak for name in shrunk)
    if not survey.greatest < peak <= survey.greatest * 2**_MAX_SHIFT:
        return False
    scale = 2.0 ** math.ceil(math.log2(peak / survey.greatest))
    if survey.range(node.outputs[0]).peak / scale < _SMALL_MEAN * survey.normal:
        return False
    choice.scales.update({(node, slot): 1 / scale for slot in scaled})
    choice.restores[node] = scale
    choice.repairs["scaled product"] += 1
    return True


def _close_gaps(survey: Survey, nodes: list[Node], choice: TypeChoice) -> None:
    """No stretch of cheap nodes is narrowed only to be widened again, unless it reads a large weight."""

    def is_wide(node: Node | None) -> bool:
        return node in choice.wide or node in choice.restores

    spared = {node for table in (choice.scales, choice.floors) for node, _ in table}
    spared |= {node for node in nodes if not survey.large_weights.isdisjoint(node.inputs)}
    fed: list[Node] = []
    for node in nodes:
        sources = [survey.producers.get(name) for name in survey.floats(node.inputs) if name not in survey.fixed]
        if not survey.does(node).is_product and node not in spared and all(is_wide(x) or x in fed for x in sources):
            fed.append(node)
    for node in reversed(fed):
        users = [
            user for name in survey.floats(node.outputs) for user in survey.users[name] if not kinds.only_measures(user)
        ]
        given_out = [name for name in node.outputs if name in survey.outputs]
        if (users or given_out) and choice.wide.issuperset(users) and FLOAT16 not in map(survey.dtype, given_out):
            choice.wide.add(node)
