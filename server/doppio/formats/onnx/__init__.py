"""ONNX files. Importing the `onnx` package is slow, so `discovery` does without it and the rest is imported late."""

PLATFORM = "onnxruntime_onnx"  # what Triton's clients and repositories call an ONNX model
