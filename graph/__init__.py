"""The immutable IR, symbolic dims, and ONNX files."""
