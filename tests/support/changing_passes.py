"""Passes that change an interface or a precision on purpose, or that have the faults which $FAULTS names.

As a program, it runs `has_faults` on a file: `python changing_passes.py IN OUT`. It needs nothing but onnx.
"""

import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator


def drops_unused_inputs(model):
    read = {name for node in model.graph.node for name in node.input}
    for port in [port for port in model.graph.input if port.name not in read]:
        model.graph.input.remove(port)
    return has_faults(model)


def freezes_defaults(model):
    given = {tensor.name for tensor in model.graph.initializer}
    for port in [port for port in model.graph.input if port.name in given]:
        model.graph.input.remove(port)
    return has_faults(model)


def takes_defaults_for_constants(model):
    for tensor in list(model.graph.initializer):
        model.graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(tensor), f"{tensor.name}_fixed"))
        for node in model.graph.node:
            node.input[:] = [f"{name}_fixed" if name == tensor.name else name for name in node.input]
    return has_faults(model)


def renames(model):
    graph = model.graph
    for item in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        item.name += "_new"
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and f"{name}_new" for name in names]
    return has_faults(model)


def reorders(model):
    model.graph.input.reverse()
    model.graph.output.reverse()
    return has_faults(model)


def fixes_dims(model):
    for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim if dim.dim_param):
        dim.dim_value = 3
    return has_faults(model)


def ties_dims(model):
    for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim if dim.dim_param):
        dim.dim_param = "N"
    return has_faults(model)


def widens(model):
    for node in model.graph.node:
        if node.op_type == "Cast" and node.output[0] == "half":
            node.attribute[0].i = onnx.TensorProto.FLOAT
    return has_faults(model)


def narrows(model):
    for node in model.graph.node:
        if node.op_type == "Cast" and node.output[0] == "half":
            node.attribute[0].i = onnx.TensorProto.FLOAT16
    return model


def folds_windows(model):
    """With the error that a float32 cosine leaves, or with the wrong window."""
    for node in [node for node in model.graph.node if node.op_type == "HannWindow"]:
        window = np.float32([0.08 if "window" in _faults() else 3e-8, 0.5, 1, 0.5])
        for sign in [other for other in model.graph.node if other.op_type == "Sign"]:
            window, node.output[0] = np.sign(window) * (-1 if "sign" in _faults() else 1), sign.output[0]
            model.graph.node.remove(sign)
        model.graph.initializer.append(numpy_helper.from_array(window, node.output[0]))
        model.graph.node.remove(node)
    return model


def folds_in_float32(model):
    """A graph without inputs, as a norm's `stash_type` allows."""
    (y,) = ReferenceEvaluator(model).run(None, {})
    del model.graph.node[:]
    model.graph.initializer.append(numpy_helper.from_array(y.astype(np.float32).astype(y.dtype), "folded"))
    model.graph.node.append(onnx.helper.make_node("Identity", ["folded"], ["y"]))
    return model


def folds_on_onnxruntime(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    del model.graph.node[:]
    model.graph.initializer.append(numpy_helper.from_array(y + ("off" in _faults()), "folded"))
    model.graph.node.append(onnx.helper.make_node("Identity", ["folded"], ["y"]))
    return model


def drops_first_outputs(model):
    """Of each node that has several, as if it had been folded, so that the others move up."""
    values = ReferenceEvaluator(model).run(None, {}, intermediate=True)
    for node in [node for node in model.graph.node if len(node.output) > 1]:
        model.graph.initializer.append(numpy_helper.from_array(values[node.output[0]], node.output[0]))
        del node.output[0]
    return model


def stores_doubles(model):
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    return model


def folds_factors(model):
    """Mul(Conv(x, w), k) becomes Conv(x, w * k)."""
    (conv, mul), (w, k) = model.graph.node, map(numpy_helper.to_array, model.graph.initializer)
    with np.errstate(over="ignore"):
        model.graph.initializer.append(numpy_helper.from_array(w * k * (1 + ("off" in _faults())), "folded"))
    conv.input[1], conv.output[0] = "folded", mul.output[0]
    model.graph.node.remove(mul)
    return model


def folds_first_node(model):
    """On onnxruntime, whose results differ from the standard's in last bits and in disputed forms."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    node, part = model.graph.node[0], onnx.ModelProto.FromString(model.SerializeToString())
    del part.graph.node[1:], part.graph.input[:], part.graph.output[:]
    part.graph.output.add(name=node.output[0])
    (y,) = onnxruntime.InferenceSession(part.SerializeToString()).run(None, {})
    model.graph.initializer.append(numpy_helper.from_array(y + np.float32("off" in _faults()) / 1e4, node.output[0]))
    model.graph.node.remove(node)
    return model


def folds_windows_in_branches(model):
    for attribute in model.graph.node[0].attribute:
        folds_windows(SimpleNamespace(graph=attribute.g))
    return model


def drops_all_nodes(model):
    del model.graph.node[:]
    return model


def drops_small_terms(model):
    node = model.graph.node[0]
    if node.op_type in ("Add", "Sub"):
        node.op_type, node.input[:] = "Identity", node.input[:1]
    return model


def doubles_kernels(model):
    """A Conv of either kind gets weights of the wrong type."""
    node = model.graph.node[0]
    if node.op_type.startswith("Conv"):
        model.graph.node.insert(0, onnx.helper.make_node("Cast", node.input[1:2], ["wide"], to=onnx.TensorProto.DOUBLE))
        model.graph.node[1].input[1] = "wide"
        model.graph.node[1].attribute.append(onnx.helper.make_attribute("auto_pad", "VALID"))
    return model


def loses_defaults(model):
    del model.graph.initializer[:]
    return model


def loses_shapes(model):
    """It rewrites the first node, and then takes its result for a scalar."""
    first, shape = model.graph.node
    first.op_type = "Identity"
    model.graph.initializer.append(numpy_helper.from_array(np.int64([]), "none"))
    shape.op_type, shape.input[0] = "Identity", "none"
    del model.graph.output[0].type.tensor_type.shape.dim[:]
    model.graph.output[0].type.tensor_type.shape.dim.add()
    return model


def spells_hard_swish(model):
    """As the standard's function does, with a float32 for 1/6."""
    node = model.graph.node[0]
    gate = onnx.helper.make_node("HardSigmoid", node.input, ["gate"], alpha=0.1667 if "off" in _faults() else 1 / 6)
    node.op_type, node.input[:] = "Mul", [*node.input, "gate"]
    model.graph.node.insert(0, gate)
    return model


def ties_inner_dims(model):
    first = model.graph.node[0].output[0]
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(first, onnx.TensorProto.FLOAT, ["N"]))
    return model


def nudges_constants(model):
    for tensor in model.graph.initializer:
        x = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(x * (1 + float(os.environ["NUDGE"])), tensor.name))
    return model


def has_faults(model):
    for node in model.graph.node:
        for fault in _faults():
            op, _, what = fault.partition(":")
            if op in (node.op_type, "*"):
                _FAULTS[what](node)
    return model


def runs_with_faults(model, inputs):
    return ReferenceEvaluator(has_faults(onnx.ModelProto.FromString(model.SerializeToString()))).run(None, inputs)


def _faults():
    return os.environ.get("FAULTS", "").split()


def _retype(node):
    node.op_type = "Not"
    del node.attribute[:]


def _raise(node):
    raise ValueError(f"cannot fuse {node.output[0]!r} of rank {len(node.output[0])} at {hex(id(node))}")


def _name(node):
    raise ValueError(f"the scale of {node.output[0]} is not constant")


def _lack(node):
    raise ValueError("required undefined attribute 'axis'")


def _refuse(node):
    raise ValueError("the operand has no static shape")


def _complain(node):
    print(f"pass 3 of 7\n/src/fuse.cc:{os.getpid()}: error: no layout for {node.output[0]}\ngiving up", file=sys.stderr)
    sys.exit(3)


def _garble(node):
    with open(sys.argv[2], "w") as file:
        file.write("not a model")
    sys.exit(0)


_FAULTS = {
    "wrong": lambda node: setattr(node, "op_type", "Sin"),
    "dangle": lambda node: node.input.__setitem__(0, "missing"),
    "misspell": lambda node: node.attribute.append(onnx.helper.make_attribute("newer", 1)),
    "overfeed": lambda node: node.input.append(node.input[0]),
    "retype": _retype,
    "rename": lambda node: setattr(node, "name", "fused"),
    "raise": _raise,
    "name": _name,
    "lack": _lack,
    "refuse": _refuse,
    "complain": _complain,
    "chatter": lambda node: os.write(2, b"at work\n"),
    "segfault": lambda node: os.kill(os.getpid(), 11),
    "decline": lambda node: sys.exit(77),
    "quit": lambda node: sys.exit(0),
    "garble": _garble,
}

if __name__ == "__main__":
    onnx.save(has_faults(onnx.load(sys.argv[1])), sys.argv[2])
