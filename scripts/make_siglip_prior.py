"""Writes model/siglip/prior.safetensors from SigLIP 2's text tower. No photo goes into it.

usage: python scripts/make_siglip_prior.py      (needs the `bench` extra, and downloads 1.5 GB)

Images and sentences share one space. So sentences that name different things show which directions tell things apart,
and sentences that put one thing in different scenes show which directions say nothing about the thing.
"""

import random
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from timm.data.imagenet_info import ImageNetInfo
from transformers import AutoTokenizer, SiglipTextModel

from geoshot.model.networks import siglip
from geoshot.model.networks.siglip import prior
from geoshot.model.vectors import unit
from geoshot.training.stage1.starter import imagenet_labels

SCENES = [
    "a photo of a {}.",
    "a product photo of a {} on a white background.",
    "a {} on a shelf in a shop.",
    "a hand holding a {}.",
    "a pile of {}s.",
    "many {}s in a box.",
    "a single {}.",
    "a close-up of a {}.",
    "a blurry photo of a {}.",
    "a dark photo of a {}.",
    "a {} on a table.",
    "a {} outdoors.",
    "a {} seen from above.",
    "the back of a {}.",
    "the side of a {}.",
    "a tilted {}.",
    "a small {} far away.",
    "a {} on the floor.",
    "a phone snapshot of a {} indoors.",
    "a {} with a price label.",
    "a stock image of a {}, isolated.",
    "a person with a {}.",
    "a {} in a warehouse.",
    "a low resolution picture of a {}.",
]
THINGS_IN_SCENES = 16
FIRST_ARTEFACT = 400  # ImageNet's earlier classes are animals, which most of the scenes do not suit.


def text_encoder():
    tokenizer = AutoTokenizer.from_pretrained(siglip.REPOSITORY, revision=siglip.REVISION)
    tower = SiglipTextModel.from_pretrained(siglip.REPOSITORY, revision=siglip.REVISION, dtype=torch.bfloat16)

    @torch.no_grad()
    def embed(sentences):
        # It was trained on lower case, padded to 64 tokens.
        tokens = tokenizer([text.lower() for text in sentences], padding="max_length", max_length=64, truncation=True)
        batches = torch.tensor(tokens["input_ids"]).split(32)
        return unit(torch.cat([tower(batch).pooler_output for batch in batches]).float().numpy())

    return embed


def rescaling(deviations, floor, power):
    """Scales each principal direction by (1 + variance / (floor * mean variance)) ** power."""
    variances, directions = np.linalg.eigh(deviations.T @ deviations)
    return directions * (1 + variances.clip(0) / (floor * variances.mean())) ** power @ directions.T


def main():
    embed = text_encoder()
    labels = imagenet_labels()
    named = embed([f"a photo of a {label}." for label in labels])
    # A name such as "kite" needs its definition.
    wordnet = ImageNetInfo()
    definitions = [wordnet.index_to_description(index, detailed=True).partition(": ")[2] for index in range(1000)]
    defined = embed([f"a photo of a {label}, {text}." for label, text in zip(labels, definitions, strict=True)])

    things = random.Random(0).sample(labels[FIRST_ARTEFACT:], THINGS_IN_SCENES)
    in_scenes = np.stack([embed([scene.format(thing) for scene in SCENES]) for thing in things])
    by_scene = np.concatenate(in_scenes - in_scenes.mean(1, keepdims=True))
    by_thing = named - named.mean(0)
    metric = rescaling(by_scene, floor=0.4, power=-0.5) @ rescaling(by_thing, floor=0.1, power=0.27)

    arrays = {"metric": metric, "imagenet": unit(named + defined)}
    out = Path(prior.__file__).with_name(prior.FILE)
    save_file({name: np.ascontiguousarray(array, np.float16) for name, array in arrays.items()}, out)


if __name__ == "__main__":
    main()
