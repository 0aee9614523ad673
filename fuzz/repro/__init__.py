"""The script that shows a finding to the target's authors, with nothing but onnx, NumPy and the target."""
