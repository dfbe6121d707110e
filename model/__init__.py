"""Decoding, backbones and their split, the base file, ONNX export, the runtime and scoring."""
