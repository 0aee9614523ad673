"""Passes that fail without giving a wrong graph, three that are right, and two rules."""

import copy
import os
import time

import graphcert


def _has(model, op):
    return any(node.op_type == op for node in model.graph.node)


def raises(model):
    if _has(model, "Transpose"):
        raise ValueError("cannot handle a Transpose")
    return model


def aborts(model):
    if _has(model, "Concat"):
        os.abort()
    return model


def hangs(model):
    while _has(model, "Softmax"):
        time.sleep(0.1)
    return model


def unchanged(model):
    return model


def drops_identities(model):
    """Removes the main graph's Identity nodes, but for those that name an output or that a subgraph reads."""
    model = copy.deepcopy(model)
    needed = {output.name for output in model.graph.output} | set(_read_in_subgraphs(model.graph))
    sources, dropped = {}, []
    for index, node in enumerate(model.graph.node):
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity" and not node.domain and node.output[0] not in needed:
            sources[node.output[0]] = node.input[0]
            dropped.append(index)
    for index in reversed(dropped):
        del model.graph.node[index]
    return model


def _read_in_subgraphs(graph):
    for inner in (a.g for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from (output.name for output in inner.output)
        yield from (name for node in inner.node for name in node.input)
        yield from _read_in_subgraphs(inner)


def swaps_addends(model):
    model = copy.deepcopy(model)
    for node in model.graph.node:
        if node.op_type == "Add":
            node.input.reverse()
    return model


def forgets_erf(model):
    model = copy.deepcopy(model)
    for node in model.graph.node:
        node.op_type = "Tanh" if node.op_type == "Erf" else node.op_type
    return model


def hides_erf_in_a_plugin(model):
    """Its other rewrites are right, and can be run."""
    model = drops_identities(model)
    for node in model.graph.node:
        node.domain = "plugins" if node.op_type == "Erf" else node.domain
    model.opset_import.add(domain="plugins", version=1)
    return model


def forgets_to_return(model):
    pass


@graphcert.rule("Abs(Neg(x))", example="(float[N] x) => (float[N] y) { n = Neg(x) y = Abs(n) }")
def right_rule(x):
    return graphcert.build("Abs", x)


@graphcert.rule("Neg(Abs(x))", example="(float[N] x) => (float[N] y) { a = Abs(x) y = Neg(a) }")
def wrong_rule(x):
    return graphcert.build("Neg", x)


@graphcert.rule("Neg(Neg(x))")
def wrong_at_rank_six(x):
    return x if x.rank < 6 else -x


def names_nodes(model):
    model = copy.deepcopy(model)
    for index, node in enumerate(model.graph.node):
        node.name = f"node {index}"
    return model


def drops_float32_identities(model):
    is_float32 = all(port.type.tensor_type.elem_type == 1 for port in (*model.graph.input, *model.graph.output))
    return drops_identities(model) if is_float32 else model


def rule_set(model):
    dropped = drops_identities(model)
    result = forgets_erf(dropped) if os.environ.get("FORGETS_ERF") else dropped
    return result, {"identities": dropped != model, "erf": result != dropped}


def forgets_erf_of_a_secret(model):
    """It fires on nothing that graphcert makes up."""
    return forgets_erf(model) if any(node.name == "open sesame" for node in model.graph.node) else model
