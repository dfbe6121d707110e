import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save

from geoshot.model.base import FORMAT_VERSION, read_base, write_base
from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import load_network

TENSORS = {"weights": np.zeros(1)}


def test_a_base_file_holds_its_labels_and_unit_weights(trained_base):
    base = read_base(trained_base)
    assert base.header.labels == ["astronaut", "cat", "coffee", "rocket"]
    np.testing.assert_allclose(np.linalg.norm(base.arrays("head")["weights"], axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (save(TENSORS)[:-1], "truncated"),
        (pickle.dumps({"weights": [1]}), "not a geoshot base"),
        (save(TENSORS), "not a base file"),
        (save(TENSORS, {"geoshot": json.dumps({"format": FORMAT_VERSION + 1})}), "Upgrade geoshot"),
        (save(TENSORS, {"geoshot": json.dumps({"format": FORMAT_VERSION})}), "damaged header"),
    ],
    ids=["empty", "cut", "pickle", "foreign", "newer", "incomplete"],
)
def test_a_file_that_is_no_usable_base_is_refused_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "shop.geoshot"
    with pytest.raises(InputError, match="no base file"):
        read_base(path)
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"shop.geoshot.*{cause}"):
        read_base(path)


def test_a_base_with_a_changed_trunk_or_a_remote_backbone_is_not_loaded(tiny_base, tmp_path):
    base = read_base(tiny_base)
    groups = {group: base.arrays(group) for group in ("trunk", "top", "head")}
    remote = base.header.backbone.model_copy(update={"name": "hf-hub:someone/something"})
    with pytest.raises(InputError, match="lacks"):
        load_network(write_base(tmp_path / "base", base.header.model_copy(update={"backbone": remote}), **groups))
    next(iter(groups["trunk"].values())).flat[0] += 1
    with pytest.raises(InputError, match="checksum"):
        load_network(write_base(tmp_path / "base", base.header, **groups))


def test_a_base_that_lacks_an_array_of_its_head_is_refused(tiny_base, tmp_path):
    base = read_base(tiny_base)
    write_base(tmp_path / "base", base.header, head={"weights": base.arrays("head")["weights"]})
    with pytest.raises(InputError, match=r"head\.held_out"):
        read_base(tmp_path / "base")
