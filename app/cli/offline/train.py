"""`geoshot train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from geoshot.app.cli.catalogue_options import ClassColumn, ClassFromOption, Encoding
from geoshot.app.cli.offline.options import Backbone, CacheDir, Flip, Folder, ImageSize, LearningRate, Method, Seed
from geoshot.app.cli.options import Device, Precision, WeightsDir, settings_from
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.model.errors import InputError


def train(
    folder: Folder,
    out: Annotated[Path, Option(help="The base file to write.", dir_okay=False, metavar="FILE")],
    backbone: Backbone = None,
    epochs: Annotated[int | None, Option(min=0, help="[default: from the number of images]")] = None,
    image_size: ImageSize = None,
    blocks: Annotated[str, Option(help="How many of a pretrained network's last blocks learn.", metavar="N|all")] = "1",
    loss: Annotated[Path | None, Option(help="A JSON file of loss settings.", metavar="FILE")] = None,
    learning_rate: LearningRate = None,
    method: Method = "calibrated",
    class_from: ClassFromOption = None,
    class_column: ClassColumn = None,
    encoding: Encoding = "utf-8",
    flip: Flip = None,
    seed: Seed = 0,
    cache_dir: CacheDir = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Train a base on a folder of classes (stage 1)."""
    from geoshot.app.settings import read_json_object, validated

    settings = settings_from(None, weights_dir=weights_dir, device=device, precision=precision)
    loss_values = read_json_object(loss) if loss else {}
    block_count = _block_count(blocks)
    from geoshot.app.cli.offline.run_train import run_train
    from geoshot.app.cli.offline.training_setup import NetworkOptions
    from geoshot.training.losses.objective import LossSettings
    from geoshot.training.stage1.context import TrainOptions

    loss_settings = validated(LossSettings, loss_values, str(loss))
    options = TrainOptions(epochs, learning_rate, method, flip, seed, loss_settings, block_count)
    reading = ReadOptions(class_from, class_column, encoding)
    run_train(settings, folder, reading, out, NetworkOptions(backbone, image_size, cache_dir), options)


def _block_count(blocks: str) -> int | None:
    if blocks == "all":
        return None
    if not blocks.isdecimal() or int(blocks) < 1:
        raise InputError(f"--blocks takes a number from 1 up, or all, and not {blocks!r}.")
    return int(blocks)
