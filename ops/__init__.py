"""Each ONNX op's meaning over a few primitives, and the shape analysis that follows from it."""
