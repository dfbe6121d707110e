"""Finds the objects in a photo. A pretrained network that knows no classes proposes boxes, and others name them."""

PROPOSER = "owlvit-b32"
REPOSITORY = "google/owlvit-base-patch32"
REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
IMAGE_SIZE = 768
