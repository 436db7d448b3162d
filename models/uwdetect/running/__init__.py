"""The ways to run a network: PyTorch, our own engine, and ONNX Runtime."""
