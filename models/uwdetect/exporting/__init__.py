"""ONNX and portable files."""
