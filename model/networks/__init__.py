"""The backbones as torch modules, and their split into a trunk and a top."""
