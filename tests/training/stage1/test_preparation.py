import numpy as np
import torch
from PIL import Image

from geoshot.model.box import Crop, parse_box
from geoshot.model.networks.backbones import new_network
from geoshot.model.version import Shot
from geoshot.training.stage1.context import TrainingContext, TrainOptions
from geoshot.training.stage1.preparation import Preparation
from helpers import encode


def test_a_whole_network_is_trained_on_a_shots_box_and_not_on_its_photo(tmp_path):
    red_then_blue = np.zeros((64, 128, 3), np.uint8)
    red_then_blue[:, :64, 0] = 255
    red_then_blue[:, 64:, 2] = 255
    data = encode(Image.fromarray(red_then_blue), "PNG")
    boxes = {"red": "0,0,64,64", "blue": "64,0,128,64"}
    shots = [Shot(name, name, name, Crop("file", "digest", parse_box(box))) for name, box in boxes.items()]
    context = TrainingContext(torch.device("cpu"), lambda shot: data, None, tmp_path)
    prepared = Preparation(shots, [], TrainOptions(), context).on_pixels(new_network("c64f", 32))
    mean_colours = prepared.stage.activations.tensor.float().mean((1, 2))
    assert mean_colours.tolist() == [[255, 0, 0], [0, 0, 255]]
