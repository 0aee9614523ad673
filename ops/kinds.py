"""The few kinds of node that code outside `ops/` treats apart, so that it need not name ops.

Each answer is about the op, and so holds for any operands. A trace could not promise that: a Cast to the operand's own
type traces as an Identity does. For what one node does with operands of known types, see `summary.py` and `flow.py`.
Tests hold the lists to what traces do show. An op that is not listed, or has no definition, is of no kind.
"""

from collections.abc import Mapping

from graphcert.graph import dtypes
from graphcert.graph.ir import Node
from graphcert.graph.types import UNKNOWN, Type, tensor_type

_CASTING = frozenset({"Cast", "CastLike"})
_QUANTIZED_SLOTS = {
    "DequantizeLinear": (0,),
    "MatMulInteger": (0, 1),
    "ConvInteger": (0, 1),
    "QLinearMatMul": (0, 3),
    "QLinearConv": (0, 3),
    "com.microsoft.MatMulNBits": (1,),
    "com.microsoft.GatherBlockQuantized": (0,),
    "com.microsoft.DequantizeLinear": (0,),
    "com.microsoft.DynamicQuantizeLSTM": (1, 2),
    "com.microsoft.QAttention": (0, 1),
    "com.microsoft.QLinearConcat": (2,),
    "com.microsoft.QLinearWhere": (1, 4),
    **{f"com.microsoft.{name}": (0, 3) for name in "QGemm QLinearAdd QLinearConv QLinearMul".split()},
    **{
        f"com.microsoft.QLinear{name}": (0,)
        for name in "AveragePool GlobalAveragePool LeakyRelu ReduceMean Sigmoid Softmax".split()
    },
}
_BITS_ATTRIBUTES = {"com.microsoft.MatMulNBits": "bits", "com.microsoft.GatherBlockQuantized": "bits"}
_MEASURING = frozenset({"Shape", "Size"})
_RESHAPING = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_DIVIDING = frozenset({"Div", "Reciprocal", "Pow"})
_COMMUTING = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal"})
_COMMUTING_BUT_FOR_ZEROS = _COMMUTING | {"Max", "Min"}
_MOVING_STRINGS = _RESHAPING | frozenset(
    """Concat ConcatFromSequence DepthToSpace Expand Gather GatherElements GatherND OneHot Pad ReverseSequence
    SequenceAt SequenceConstruct SequenceErase SequenceInsert Slice SpaceToDepth Split SplitToSequence Tile Transpose
    Trilu Where""".split()
)
_TELLING_OF_STRINGS = _MEASURING | {"Equal", "SequenceLength"}
_POSITION_SLOTS = {"SequenceAt": 1, "SequenceErase": 1, "SequenceInsert": 2}
_REARRANGING = frozenset({*_POSITION_SLOTS, "Identity", "SequenceLength"})
_OF_OPTIONALS = frozenset({"Optional", "OptionalGetElement", "OptionalHasElement"})


CONSTANT, IDENTITY = "Constant", "Identity"
"""For those who have only an op's name."""


def is_identity(node: Node) -> bool:
    """Whether it only gives its operand a second name."""
    return node.kind == IDENTITY


def is_constant(node: Node) -> bool:
    """Whether it states a value. `stated_constant` gives that value, unless it is sparse."""
    return node.kind == CONSTANT


def negates(node: Node) -> bool:
    """Whether it turns each bool of its operand into the other."""
    return node.kind == "Not"


def only_casts(node: Node) -> bool:
    """Whether it gives the elements of its first operand in a type that it is told, as nearly as that holds them."""
    return node.kind in _CASTING


def quantized_operands(node: Node) -> list[str]:
    """The operands that stand for rounded reals. No trace tells those from exact integers, such as ReduceL2's."""
    return [node.inputs[slot] for slot in _QUANTIZED_SLOTS.get(node.kind, ())]


def packed_bits(node: Node) -> int:
    """How many bits each of those reals has in an operand of uint8. With fewer than 8, a byte holds several."""
    return int(node.attrs.get(_BITS_ATTRIBUTES[node.kind], 4)) if node.kind in _BITS_ATTRIBUTES else 8


def hidden_index(node: Node) -> str:
    """The operand that picks members of the first operand's first axis, where the trace may not show it."""
    return node.inputs[2] if node.kind == "RoiAlign" else ""


def only_measures(node: Node) -> bool:
    """Whether it gives sizes of its one operand, and reads no element."""
    return node.kind in _MEASURING


def only_reshapes(node: Node) -> bool:
    """Whether it gives the elements of its first operand, in their order, under another shape."""
    return node.kind in _RESHAPING


def only_moves(node: Node) -> bool:
    """Whether it passes on elements of its operands, or zeros, and computes nothing."""
    return node.kind in _MOVING_STRINGS or is_identity(node)


def commutes(node: Node) -> bool:
    """Whether it has two operands, and gives the same bits when they change places."""
    return node.kind in _COMMUTING


def commutes_but_for_zeros(op: str) -> bool:
    """Whether two operands of the op may change places, if it does not matter which of 0 and -0 comes out."""
    return op in _COMMUTING_BUT_FOR_ZEROS


def divides(node: Node) -> bool:
    """Whether it may take the reciprocal of an operand as it stands, and so turn a zero's sign into an infinity's."""
    return node.kind in _DIVIDING


def reads_bits(node: Node, types: Mapping[str, Type]) -> bool:
    """Whether it gives the bits of its operand, or their text. No trace shows that. Only a CastLike needs `types`."""
    if node.kind == "CastLike":
        return tensor_type(types.get(node.inputs[-1], UNKNOWN)).dtype == dtypes.STRING
    return node.kind == "BitCast" or (node.kind == "Cast" and node.attr("to") == dtypes.to_onnx(dtypes.STRING))


def takes_scales(node: Node) -> bool:
    """Whether it has float operands that decide its shape, and so keep their values in a graph converted to fp16."""
    return node.kind == "Resize"


def moves_strings(node: Node) -> bool:
    """Whether it takes strings, and each element of its results is one of them or the empty string."""
    return node.kind in _MOVING_STRINGS


def tells_of_strings(node: Node) -> bool:
    """Whether it takes strings, and only says how many there are or which are equal."""
    return node.kind in _TELLING_OF_STRINGS


def only_rearranges(node: Node) -> bool:
    """Whether, given a sequence as its first operand, it never looks inside a member."""
    return node.kind in _REARRANGING


def position_slot(node: Node) -> int | None:
    """Which of its operands is a place in a sequence, if it takes one."""
    return _POSITION_SLOTS.get(node.kind)


def handles_optionals(node: Node) -> bool:
    """Whether it makes, opens or tests an optional, and leaves what that holds as it is."""
    return node.kind in _OF_OPTIONALS


def makes_maps(node: Node) -> bool:
    """Whether it gives the elements of its one operand, as they are, under keys."""
    return node.kind == "ai.onnx.ml.ZipMap"


def training_flag(node: Node) -> str:
    """The name of the operand that says whether it must first draw a mask. Empty if it never does, or has done so."""
    return node.inputs[2] if node.kind == "Dropout" and len(node.inputs) == 3 else ""


def overwritten_slots(node: Node) -> tuple[int, ...]:
    """The operands that a runtime may write to: onnxruntime puts a training norm's new statistics over the old."""
    return (3, 4) if node.kind == "BatchNormalization" and len(node.outputs) > 1 else ()


def takes_missing_values(node: Node) -> bool:
    """Whether a test for NaN inside it is one that the node's attributes ask for, as an Imputer's is."""
    return node.domain == "ai.onnx.ml" and node.op.startswith(("Imputer", "LabelEncoder", "TreeEnsemble"))
