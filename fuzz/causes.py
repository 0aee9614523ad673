"""Naming the cause of a failure in words that another graph, seed or version of the target would give too.

A *signature* is a family of kinds, a *symptom* such as a signal or a message, and after a bar the *place*: the ops or
rules at fault. Reducing a graph keeps the part ahead of the bar, and narrows the place. Some have no place.
"""

import hashlib
import re
import traceback
from collections.abc import Collection, Iterator

import onnx

BAR = " | "
ARROW = " -> "
"""In a place, it parts the ops that went from those that came."""

_KEY_LENGTH = 90
_WORDS = 60
_TELLING = 3
_COMPLAINTS = 3
_SHOWN = 300
_VARYING = re.compile(
    r"\S*[/\\]\S*"  # paths
    r"|\bop_?type: ?\w+|==> Context:.*"  # where onnx's checker met it
    r"|[\w.-]+\.(?:c|cc|cpp|cu|h|hpp|py|rs|go|java|onnx)\b"
    r"|\b(?:b?float|double|half|bool|u?int|nan|inf|true|false|[0-9a-f]{8,})\b",
    re.IGNORECASE,
)
_COMPLAINT = re.compile(r"error|fail|assert|fatal|panic|exception|terminate|cannot|invalid|unsupported", re.IGNORECASE)
_MISFIT = re.compile(r"Unrecognized attribute: \S+ for operator (\w+)|with schema\(\S*?::(\w+):\d+\) has \w+ size")
_FRAME = re.compile(r'^  File ".*", line \d+, in (.+)\n((?:    .*\n)*)(\S.*(?:\n.+)*)', re.MULTILINE)


def stem(signature: str) -> str:
    return signature.partition(BAR)[0]


def broken(place: str) -> str:
    """The signature of a result that does not run."""
    return f"broken{BAR}{place}"


def if_silent(signature: str) -> str:
    """What a result that does not run would be known by if it did run, and were wrong. Any other stays as it is."""
    return signature.replace(f"broken{BAR}", f"wrong{BAR}") if stem(signature) == "broken" else signature


def key_of(signature: str) -> str:
    """The signature as one word, which needs no quotes in a shell or in a list of known findings."""
    key = "-".join(re.findall(r"[\w.]+", signature.replace(ARROW, " to ")))
    if len(key) <= _KEY_LENGTH:
        return key
    return f"{key[:_KEY_LENGTH].rpartition('-')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def gist(message: str, names: Collection[str] = ()) -> str:
    """A message without numbers, types, paths and addresses, and without the `names` of a model's values and nodes.

    A name that is a plain word goes only where it is quoted, since `shape` or `scale` may be the message's own.
    """
    for name in sorted((name for name in names if name and name in message), key=len, reverse=True):
        bare = r"(?<=['\"`(%]){}(?=['\"`)])" if name.isalpha() and name.islower() else r"(?<![^\W_]){}(?![^\W_])"
        message = re.sub(bare.format(re.escape(name)), "0", message)
    tokens = re.findall(r"\w+", _VARYING.sub(" ", message))
    return " ".join([word for word in tokens if len(word) > 1 and not re.search(r"\d", word)][:_WORDS])


def names_in(model: bytes) -> set[str]:
    """Those of its graphs, nodes, attributes, values and dims. A node named after its op leaves that in a message."""

    def names(graph: onnx.GraphProto) -> Iterator[str]:
        yield from (item.name for item in (graph, *graph.input, *graph.initializer))
        yield from (dim.dim_param for port in graph.input for dim in port.type.tensor_type.shape.dim)
        for node in graph.node:
            yield from (name for name in (node.name, *node.output) if name != node.op_type)
            yield from (attr.name for attr in node.attribute if attr.name.isalpha())
            yield from (name for attr in node.attribute if attr.HasField("g") for name in names(attr.g))

    return set(names(onnx.load_model_from_string(model).graph))


def of_exception(error: BaseException, names: Collection[str]) -> tuple[str, str]:
    """What to say of the first exception in a chain, and its symptom."""
    while error.__cause__ and error.__cause__.__traceback__:
        error = error.__cause__
    frame, kind = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
    place = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
    symptom = _raised(kind, str(error), frame.name, frame.line or "", names)
    return f"it raised {kind} at {place}: {_shown(str(error))}", symptom


def of_output(output: str, names: Collection[str]) -> tuple[str, str]:
    """The message among all that a failing program wrote, and its gist.

    That is the end of a Python traceback, or else the last few complaints, each with the line after it, or else the
    last line. One complaint would not do: the first may come on every run, and the last may only sum up.
    """
    if frames := _FRAME.findall(output):
        function, code, text = frames[0]
        kind, _, message = text.partition(":")
        return _shown(text), _raised(kind, message, function, code.strip(), names)
    lines = [line for line in output.splitlines() if line.strip() and not re.search(r"\bwarn", line, re.IGNORECASE)]
    starts = [i for i, line in enumerate(lines) if complains(line)][-_COMPLAINTS:] or [len(lines) - 1]
    said = {gist(line, names): line for i in starts for line in lines[i : i + 2]}
    return _shown(" ".join(said.values())), " ".join(filter(None, said))


def of_misfit(complaint: str) -> str:
    """The symptom of a node that onnx's checker cannot fit to its schema, or "" for another complaint.

    Mostly it is spelled for another opset. Which operand or attribute shows that depends on the graph.
    """
    match = _MISFIT.search(complaint)
    return f"schema of {match[1] or match[2]}" if match else ""


def complains(text: str) -> bool:
    return bool(_COMPLAINT.search(text))


def _raised(kind: str, message: str, function: str, code: str, names: Collection[str]) -> str:
    """An author's own message tells where it comes from. For Python's, or a short one, the function has to."""
    words = of_misfit(message) or gist(message, names)
    is_own = code.startswith(("raise ", "assert ")) and len(words.split()) >= _TELLING
    is_native = re.search(r"\.(?:cc|cpp|h):\d", message)
    return " ".join(filter(None, [kind, "" if is_own or is_native else f"in {function.strip('<>')}", words]))


def _shown(text: str) -> str:
    return " ".join(text.split())[:_SHOWN]
