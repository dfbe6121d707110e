"""Networks as ONNX graphs: building them, caching them and running them."""
