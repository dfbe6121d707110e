"""`geoshot search-loss`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from geoshot.app.cli.catalogue_options import ClassColumn, ClassFromOption, Encoding
from geoshot.app.cli.offline.options import Backbone, CacheDir, Flip, Folder, ImageSize, LearningRate, Seed
from geoshot.app.cli.options import Device, Precision, WeightsDir, settings_from
from geoshot.model.catalogue.contents import ReadOptions


def search_loss(
    folder: Folder,
    out: Annotated[Path, Option(help="The loss file to write, for train --loss.", dir_okay=False, metavar="FILE")],
    trials: Annotated[int, Option(min=1, help="A larger number goes on from an earlier search.")] = 200,
    validation: Annotated[
        Path | None,
        Option(help="Other classes to score on.  [default: a quarter of FOLDER's]", exists=True),
    ] = None,
    alone: Annotated[bool, Option("--alone", help="Without the cosine and WCFC losses, as in the paper.")] = False,
    strategy: Literal["lstm", "random"] = "lstm",
    reward: Annotated[
        Literal["means", "fine-tuned"], Option(help="fine-tuned trains on the shots first, as in the paper.")
    ] = "means",
    steps: Annotated[int | None, Option(min=1, help="Of the first trials.  [default: from the images]")] = None,
    epochs: Annotated[int | None, Option(min=1, help="Of a full run, as for train.")] = None,
    parallel: Annotated[
        int | None, Option(min=1, help="Trials at once on the CPU.  [default: one a core, up to 8]")
    ] = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    learning_rate: LearningRate = None,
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
    """Search for the loss that best prepares a base for new classes. Run it again to resume."""
    settings = settings_from(None, weights_dir=weights_dir, device=device, precision=precision)
    from geoshot.app.cli.offline.run_search import SearchOptions, run_search
    from geoshot.app.cli.offline.training_setup import NetworkOptions
    from geoshot.training.stage1.context import TrainOptions

    network_options = NetworkOptions(backbone, image_size, cache_dir)
    training = TrainOptions(epochs, learning_rate, flip=flip, seed=seed)
    options = SearchOptions(trials, steps, alone, strategy, parallel, validation, reward)
    reading = ReadOptions(class_from, class_column, encoding)
    run_search(settings, folder, reading, out, network_options, training, options)
