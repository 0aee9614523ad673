"""A fuser of attention that graphcert is measured beside, as a process of its own: `fusers.py NAME IN OUT`."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

NAMES = ("onnxruntime:bert", "onnxruntime:gpt2", "onnxruntime:bart", "onnxscript")
"""onnxruntime's must be told which family to look for, so each is tried."""


def fuse(name: str, source: str, target: str) -> None:
    if name == "onnxscript":
        from onnxscript import ir
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        model = ir.load(source)
        optimize_for_ort(model)
        ir.save(model, target)
    else:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(source, name.partition(":")[2], opt_level=0).save_model_to_file(target)


if __name__ == "__main__":
    fuse(*sys.argv[1:])
