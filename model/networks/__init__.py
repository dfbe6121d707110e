"""The backbones as torch modules, and their split into a trunk and a top."""

# Only this format is read: unlike a pickle, it cannot hold code.
WEIGHTS_FILE = "model.safetensors"
