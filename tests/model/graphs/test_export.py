"""The graphs against the torch networks that they come from."""

import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import onnx
import pytest
import timm
import torch

from geoshot.model.base import Backbone
from geoshot.model.graphs import export
from geoshot.model.graphs.export import build_graphs, export_top, export_trunk, graphs_of
from geoshot.model.graphs.fusion import fuse_attention
from geoshot.model.graphs.precision import to_fp16
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import open_top, open_trunk
from geoshot.model.images import decode
from geoshot.model.networks.backbones import arrays_of, new_network, split
from geoshot.model.vectors import unit
from helpers import photo

pytestmark = pytest.mark.slow


@cache
def network_named(name):
    """timm's `test_` networks are tiny, and are left untrained."""
    if not name.startswith("test_"):
        return new_network(name, None)
    torch.manual_seed(0)
    return split(Backbone(name=name, image_size=160, mean=(0.5,) * 3, std=(0.5,) * 3), timm.create_model(name))


@pytest.fixture(scope="module", autouse=True)
def forget_networks():
    yield
    activations_of.cache_clear()
    network_named.cache_clear()


def photos_for(name):
    size = network_named(name).backbone.image_size
    return np.stack([decode(photo(subject), size) for subject in ("coins", "grass", "immunohistochemistry")])


@cache
@torch.no_grad()
def activations_of(name):
    return network_named(name).trunk(torch.tensor(photos_for(name)))


@torch.no_grad()
def in_torch(name):
    return unit(network_named(name).top(activations_of(name))).numpy()


def opened(name, graphs, device="cpu"):
    runtime = Runtime(graphs, device, 2, for_latency=True)
    return runtime, runtime.open_top(arrays_of(network_named(name).top))


def one_by_one(name, runtime, top, alone=False):
    return np.concatenate([runtime.features(pixels[None], [top], alone)[0] for pixels in photos_for(name)])


def operators(graph):
    return Counter(node.op_type for node in onnx.load_from_string(graph).graph.node)


@pytest.mark.parametrize("name", ["siglip2-b", "test_vit", "resnet18", "test_convnext"])
@torch.no_grad()
def test_a_top_agrees_with_torch_for_weights_supplied_later(name):
    network = network_named(name)
    activations = activations_of(name).half()
    graph, weight_names = export_top(network, activations[:2])
    tuned = copy.deepcopy(network.top)
    torch.manual_seed(0)
    for weight_name, weight in tuned.state_dict().items():
        if weight.is_floating_point() and "running_var" not in weight_name:
            weight += 0.01 * torch.randn_like(weight)
    expected = unit(tuned(activations.float())).numpy()
    assert np.abs(expected - in_torch(name)).max() > 1e-3

    weights = arrays_of(tuned)
    session = open_top(graph, "cpu", {weight_name: weights[weight_name] for weight_name in weight_names})
    [features] = session.run(["features"], {"activations": activations.numpy()})
    np.testing.assert_allclose(unit(features), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "grid"), [("siglip2-b", 14), ("vit-s", 14), ("test_resnet", 5), ("test_convnext", 5)])
def test_a_trunk_serves_in_int8_agrees_with_torch_and_gives_a_map(name, grid, cache_dir):
    graphs = graphs_of(network_named(name), cache_dir, "cpu")
    runtime, top = opened(name, graphs)
    features = one_by_one(name, runtime, top)
    assert graphs.report.precision == "int8"
    assert (features * in_torch(name)).sum(1).mean() > 0.97
    np.testing.assert_allclose(one_by_one(name, runtime, top, alone=True), features, atol=1e-5)
    [(_, where)] = runtime.explain(photos_for(name)[0], [top])
    assert where.shape[:2] == (grid, grid)


def test_a_photo_has_the_same_features_from_its_cached_activations(cache_dir):
    runtime, top = opened("test_vit", graphs_of(network_named("test_vit"), cache_dir, "cpu"))
    with ThreadPoolExecutor(2) as pool:
        cached = np.stack(list(runtime.encode(list(photos_for("test_vit")), pool)))
    assert cached.dtype == np.float16
    np.testing.assert_allclose(runtime.top_features(cached, top), one_by_one("test_vit", runtime, top), atol=2e-6)


def test_int8_is_dropped_where_it_disagrees(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", 0.9999999)
    graphs = build_graphs(network_named("test_vit"), tmp_path, "cpu")
    assert graphs.report.precision == "fp32"
    # Activations are still rounded to fp16 between the trunk and the top.
    np.testing.assert_allclose(one_by_one("test_vit", *opened("test_vit", graphs)), in_torch("test_vit"), atol=3e-4)
    # Graphs go out in downloaded models, so they must hold no path of the machine that built them.
    assert b"vit.py" not in graphs.trunk + graphs.top


def test_every_block_of_the_int8_trunk_is_fused_and_quantised(cache_dir):
    network = network_named("vit-s")
    blocks = len(network.trunk.blocks())
    counts = operators(graphs_of(network, cache_dir, "cpu").trunk)
    assert (counts["Softmax"], counts["MatMul"], counts["Gelu"]) == (0, 0, 0)
    assert (counts["Attention"], counts["ReduceMax"], counts["DynamicQuantizeMatMul"]) == (blocks, blocks, 4 * blocks)


def test_the_fp16_trunk_is_fused_and_agrees_with_torch():
    network = network_named("test_vit")
    graph = to_fp16(fuse_attention(export_trunk(network), "fp16"))
    assert operators(graph)["MultiHeadAttention"] == len(network.trunk.blocks())
    [activations] = open_trunk(graph, "cpu", 1).run(None, {"pixels": photos_for("test_vit")[:1]})
    np.testing.assert_allclose(activations, activations_of("test_vit")[:1], atol=0.02)


@pytest.mark.parametrize("name", ["siglip2-b", "vit-s", "dinov2-s", "resnet18", "convnext-t"])
def test_on_cuda_fp16_agrees_with_torch_whatever_shares_the_batch(cuda, name, cache_dir):
    graphs = graphs_of(network_named(name), cache_dir, "cuda")
    runtime, top = opened(name, graphs, "cuda")
    [together] = runtime.features(photos_for(name), [top])
    assert graphs.report.precision == "fp16"
    assert (together * in_torch(name)).sum(1).min() > 0.995
    assert (together * one_by_one(name, runtime, top)).sum(1).min() > 0.999
