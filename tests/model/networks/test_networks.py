import copy
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download

from geoshot.model.errors import InputError
from geoshot.model.graphs import export
from geoshot.model.graphs.cache import graph_folder, read_graphs
from geoshot.model.graphs.export import build_graphs, export_trunk, graphs_of
from geoshot.model.graphs.fusion import fuse_attention
from geoshot.model.graphs.precision import to_fp16
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import open_trunk
from geoshot.model.images import decode
from geoshot.model.networks.backbones import SHORT_NAMES, arrays_of, load_pretrained, split, split_checked
from geoshot.model.vectors import unit
from helpers import photo

SIZE = 224
PIXELS = np.stack([decode(photo(subject), SIZE) for subject in ("coins", "grass", "immunohistochemistry")])


@pytest.fixture(scope="module", params=["siglip2-b", "vit-s", "dinov2-s", "resnet18", "convnext-t"])
def networks(request):
    backbone, whole = load_pretrained(request.param, SIZE)
    return whole.eval(), split(backbone, copy.deepcopy(whole))


@pytest.fixture(scope="module")
def vit():
    return split(*load_pretrained("vit-s", SIZE))


@torch.no_grad()
def in_torch(network, top=None):
    return unit((top or network.top)(network.trunk(torch.tensor(PIXELS)))).numpy()


def in_onnx(graphs, top, device="cpu", alone=False):
    runtime = Runtime(graphs, device, 2, for_latency=True)
    session = runtime.open_top(arrays_of(top))
    return np.concatenate([runtime.features(pixels[None], [session], alone)[0] for pixels in PIXELS])


@torch.no_grad()
def test_trunk_and_top_add_up_to_the_whole_network(networks):
    whole, network = networks
    mean, std = torch.tensor(network.backbone.mean), torch.tensor(network.backbone.std)
    normalised = ((torch.tensor(PIXELS) / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = whole.forward_head(whole.forward_features(normalised), pre_logits=True)
    torch.testing.assert_close(network.top(network.trunk(torch.tensor(PIXELS))), expected, atol=2e-3, rtol=1e-3)
    assert sum(map(torch.numel, network.top.parameters())) < sum(map(torch.numel, whole.parameters())) / 2


def test_onnx_agrees_with_torch_for_weights_supplied_later(networks, tmp_path):
    network = networks[1]
    graphs, tuned = build_graphs(network, tmp_path, "cpu", "fp32"), copy.deepcopy(network.top)
    torch.manual_seed(0)
    for name, value in tuned.state_dict().items():
        if value.is_floating_point() and "running_var" not in name:
            value += 0.01 * torch.randn_like(value)
    assert np.abs(in_torch(network, tuned) - in_torch(network)).max() > 1e-3
    np.testing.assert_allclose(in_onnx(graphs, tuned), in_torch(network, tuned), atol=1e-4)


def test_the_trunk_that_serves_agrees_with_fp32_and_gives_a_map(networks, cache_dir):
    network = networks[1]
    graphs = graphs_of(network, cache_dir, "cpu")
    assert (in_onnx(graphs, network.top) * in_torch(network)).sum(1).mean() > 0.97
    runtime = Runtime(graphs, "cpu", 1)
    [(_, where)] = runtime.explain(PIXELS[0], [runtime.open_top(arrays_of(network.top))])
    assert where.shape[0] == where.shape[1] >= 7


def test_a_vit_serves_in_int8_with_the_same_result_on_any_number_of_threads(vit, cache_dir):
    graphs = graphs_of(vit, cache_dir, "cpu")
    assert graphs.report.precision == "int8"
    np.testing.assert_allclose(in_onnx(graphs, vit.top, alone=True), in_onnx(graphs, vit.top), atol=1e-5)


def test_int8_is_dropped_where_it_disagrees(vit, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", 0.999999)
    graphs = build_graphs(vit, tmp_path, "cpu")
    assert graphs.report.precision == "fp32"
    np.testing.assert_allclose(in_onnx(graphs, vit.top), in_torch(vit), atol=1e-4)


def operators(graph):
    return Counter(node.op_type for node in onnx.load_from_string(graph).graph.node)


def test_every_block_of_the_int8_trunk_is_fused_and_quantised(vit, cache_dir):
    counts, blocks = operators(graphs_of(vit, cache_dir, "cpu").trunk), len(vit.trunk.blocks())
    assert (counts["Softmax"], counts["MatMul"], counts["Gelu"]) == (0, 0, 0)
    assert (counts["Attention"], counts["ReduceMax"], counts["DynamicQuantizeMatMul"]) == (blocks, blocks, 4 * blocks)


def test_graphs_hold_no_path_of_the_machine_that_built_them(vit, cache_dir):
    graphs = graphs_of(vit, cache_dir, "cpu", "fp32")
    assert b"vit.py" not in graphs.trunk + graphs.top


@torch.no_grad()
def test_the_fp16_graph_is_fused_and_agrees_with_torch(vit):
    graph = to_fp16(fuse_attention(export_trunk(vit), "fp16"))
    assert operators(graph)["MultiHeadAttention"] == len(vit.trunk.blocks())
    [activations] = open_trunk(graph, "cpu", 2).run(None, {"pixels": PIXELS[:1]})
    assert unit(vit.top(torch.tensor(activations))).numpy()[0] @ in_torch(vit)[0] > 0.999


def test_damaged_graphs_count_as_missing(vit, tmp_path, cache_dir):
    graphs = graphs_of(vit, cache_dir, "cpu")
    folder = graph_folder(cache_dir, vit.trunk_id(), "cpu", None)
    (tmp_path / "report.json").write_bytes((folder / "report.json").read_bytes())
    (tmp_path / "top.onnx").write_bytes(graphs.top)
    (tmp_path / "trunk.onnx").write_bytes(graphs.trunk[:5000] + b"x" + graphs.trunk[5001:])
    assert read_graphs(folder) is not None
    assert read_graphs(tmp_path) is None
    (tmp_path / "trunk.onnx").write_bytes(graphs.trunk)
    assert read_graphs(tmp_path) is not None
    (tmp_path / "report.json").write_text((folder / "report.json").read_text().replace(":224", ":324"))
    assert read_graphs(tmp_path) is None


def test_a_folder_of_weights_stands_in_for_the_hub(vit, tmp_path):
    with pytest.raises(InputError, match=r"model\.safetensors is missing"):
        load_pretrained("vit-s", SIZE, tmp_path)
    (folder := tmp_path / SHORT_NAMES["vit-s"]).mkdir()
    (folder / "model.safetensors").symlink_to(hf_hub_download(f"timm/{folder.name}", "model.safetensors"))
    assert split_checked(*load_pretrained("vit-s", SIZE, tmp_path)).trunk_id() == vit.trunk_id()


@pytest.mark.parametrize(
    ("name", "size", "cause"), [("vit-z", 224, "Unknown backbone"), ("vit-s", 100, "multiple of 16")]
)
def test_a_backbone_that_cannot_be_had_is_named(name, size, cause):
    with pytest.raises(InputError, match=cause):
        load_pretrained(name, size)


def test_on_cuda_fp16_agrees_with_torch_whatever_shares_the_batch(cuda, networks, tmp_path):
    network = networks[1]
    graphs = build_graphs(network, tmp_path, "cuda")
    runtime = Runtime(graphs, "cuda", 2)
    [together] = runtime.features(PIXELS, [runtime.open_top(arrays_of(network.top))])
    assert graphs.report.precision == "fp16"
    assert (together * in_torch(network)).sum(1).min() > 0.995
    assert (together * in_onnx(graphs, network.top, "cuda")).sum(1).min() > 0.999
