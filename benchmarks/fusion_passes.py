"""Fusions of onnxscript and onnxruntime, each as a function from ModelProto to ModelProto.

graphcert certify benchmarks/fusion_passes.py:rms_norm
"""

import logging
import os
from collections.abc import Callable

import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxruntime.transformers.fusion_layernorm import FusionLayerNormalization
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_by_fusion
from onnxscript import ir
from onnxscript.rewriter.ort_fusions import optimize_for_ort
from onnxscript.rewriter.ort_fusions import rms_normalization as ort_rms_normalization
from onnxscript.rewriter.ort_fusions import rotary_embedding as ort_rotary_embedding
from onnxscript.rewriter.rules.fusion import _gqa, _rms_normalization, _rotary_embedding

logging.disable(logging.WARNING)


def _with_rules(model: onnx.ModelProto, fuse: Callable[[ir.Model], int], since: int = 1) -> onnx.ModelProto:
    """`since` is the first opset that has the fused op."""
    loaded = ir.from_proto(_copy(model))
    return ir.to_proto(loaded) if loaded.opset_imports[""] >= since and fuse(loaded) else model


def rms_norm(model: onnx.ModelProto) -> onnx.ModelProto:
    return _with_rules(model, _rms_normalization.fuse_rms_normalization, 23)


def rotary(model: onnx.ModelProto) -> onnx.ModelProto:
    return _with_rules(model, _rotary_embedding.fuse_rotary_embedding, 23)


def gqa(model: onnx.ModelProto) -> onnx.ModelProto:
    return _with_rules(model, _gqa.fuse_gqa, 23)


def rms_norm_for_onnxruntime(model: onnx.ModelProto) -> onnx.ModelProto:
    return _with_rules(model, ort_rms_normalization.fuse_rms_normalization)


def rotary_for_onnxruntime(model: onnx.ModelProto) -> onnx.ModelProto:
    return _with_rules(model, ort_rotary_embedding.fuse_rotary_embedding)


def gqa_for_onnxruntime(model: onnx.ModelProto) -> onnx.ModelProto:
    """The rule matches what earlier fusions leave, so all of them are run."""
    return _with_rules(model, lambda loaded: optimize_for_ort(loaded)[1]["gqa"])


def _if_gained(op: str, model: onnx.ModelProto, fused: OnnxModel) -> onnx.ModelProto:
    if len(fused.get_nodes_by_op_type(op)) <= sum(node.op_type == op for node in model.graph.node):
        return model
    fused.prune_graph()
    fused.topological_sort()
    return fused.model


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.SerializeToString())


def layer_norm(model: onnx.ModelProto) -> onnx.ModelProto:
    fused = OnnxModel(_copy(model))
    FusionLayerNormalization(fused).apply()
    return _if_gained("LayerNormalization", model, fused)


def attention(model: onnx.ModelProto) -> onnx.ModelProto:
    """With the other fusions for BERT, which it builds on. A model in which it finds no attention is left as it was."""
    return _if_gained("Attention", model, optimize_by_fusion(_copy(model), "bert"))
