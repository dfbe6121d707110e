import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

from geoshot.model.base import read_base, write_base
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import load_network


def test_a_base_file_holds_its_labels_and_unit_weights(trained_base):
    base = read_base(trained_base)
    assert base.header.labels == ["astronaut", "cat", "coffee", "rocket"]
    np.testing.assert_allclose(np.linalg.norm(base.arrays("head")["weights"], axis=1), 1, atol=1e-5)


def test_a_file_that_is_no_usable_base_is_refused_with_the_cause(trained_base, tmp_path):
    (tmp_path / "half").write_bytes(trained_base.read_bytes()[:5_000_000])
    (tmp_path / "pickle").write_bytes(pickle.dumps({"weights": [1]}))
    (tmp_path / "empty").touch()
    save_file({"w": np.zeros(1)}, tmp_path / "foreign")
    save_file({"w": np.zeros(1)}, tmp_path / "newer", {"geoshot": json.dumps({"format": 3})})
    causes = {"half": "truncated", "pickle": "not a geoshot base", "empty": "truncated", "missing": "no base file"}
    for name, cause in (causes | {"foreign": "not a base file", "newer": "format 3.*Upgrade"}).items():
        with pytest.raises(InputError, match=cause) as refusal:
            read_base(tmp_path / name)
        assert name in str(refusal.value)


def test_a_base_with_a_changed_trunk_or_a_remote_backbone_is_not_loaded(trained_base, tmp_path):
    base = read_base(trained_base)
    groups = {group: base.arrays(group) for group in ("trunk", "top", "head")}
    remote = base.header.backbone.model_copy(update={"name": "hf-hub:someone/something"})
    with pytest.raises(InputError, match="lacks"):
        load_network(write_base(tmp_path / "base", base.header.model_copy(update={"backbone": remote}), **groups))
    next(iter(groups["trunk"].values())).flat[0] += 1
    with pytest.raises(InputError, match="checksum"):
        load_network(write_base(tmp_path / "base", base.header, **groups))


def test_the_core_count_follows_a_container_quota(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == unlimited
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert usable_cores(tmp_path) == 1
