"""The names of the bases that need no training: a set of labels on a pretrained network."""

from typing import Literal, get_args

Starter = Literal["imagenet", "none"]
StarterBackbone = Literal["siglip2-b", "vit-s"]

STARTERS: tuple[Starter, ...] = get_args(Starter)
STARTER_BACKBONES: tuple[StarterBackbone, ...] = get_args(StarterBackbone)
DEFAULT_BACKBONE: StarterBackbone = "siglip2-b"
