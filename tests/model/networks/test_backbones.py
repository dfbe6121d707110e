import copy

import pytest
import timm
import torch

from geoshot.model.base import Backbone
from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import load_pretrained, split, split_checked
from geoshot.model.probes import probe_pixels


@pytest.mark.parametrize(
    "name", [pytest.param("siglip2-b", marks=pytest.mark.slow), "vit-s", "dinov2-s", "resnet18", "convnext-t"]
)
@torch.no_grad()
def test_trunk_and_top_add_up_to_the_whole_network(name):
    backbone, whole = load_pretrained(name, 224)
    pixels = torch.tensor(probe_pixels(224)[:2])
    normalised = (pixels / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)
    expected = whole.eval().forward_head(whole.forward_features(normalised.permute(0, 3, 1, 2)), pre_logits=True)
    all_weights = sum(map(torch.numel, whole.parameters()))

    network = split(backbone, whole)

    torch.testing.assert_close(network.top(network.trunk(pixels)), expected, atol=2e-3, rtol=1e-3)
    assert sum(map(torch.numel, network.top.parameters())) < all_weights / 2


def test_a_network_whose_parts_do_not_add_up_is_refused():
    backbone = Backbone(name="test_vit", image_size=160, mean=(0.5,) * 3, std=(0.5,) * 3)
    whole = timm.create_model(backbone.name)
    split_checked(backbone, copy.deepcopy(whole))
    whole.blocks[0].register_forward_hook(lambda block, inputs, tokens: -tokens)  # A step that the trunk leaves out.
    with pytest.raises(InputError, match="cannot be split"):
        split_checked(backbone, whole)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("vit-z", 224, "Unknown backbone"),
        ("resnet18.no_such_weights", 224, "Unknown backbone"),
        ("hf-hub:timm/resnet18.a1_in1k", 224, "Unknown backbone"),
        ("vit-s", 100, "multiple of 16, such as 96"),
    ],
)
def test_a_backbone_that_cannot_be_had_is_named(name, size, cause):
    with pytest.raises(InputError, match=cause):
        load_pretrained(name, size)
