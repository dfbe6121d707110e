"""`geoshot evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from geoshot.app.cli.catalogue_options import ClassColumn, ClassFromOption, Encoding
from geoshot.app.cli.offline.options import CacheDir, Flip, Folder, Method, Seed
from geoshot.app.cli.options import Device, Precision, StarterNetwork, WeightsDir, settings_from
from geoshot.model.catalogue.contents import ReadOptions


def evaluate(
    folder: Folder,
    base: Annotated[str, Option(metavar="FILE|imagenet|none")] = "none",
    backbone: StarterNetwork = None,
    test: Annotated[
        Path | None,
        Option(help="Test images.  [default: FOLDER's test or val split, else its images that are no shots]"),
    ] = None,
    unrelated: Annotated[Path | None, Option(help="Photos that should all be called unknown.", exists=True)] = None,
    classes: Annotated[
        list[int] | None, Option(min=1, help="Classes in an episode; may be repeated.  [default: 5]")
    ] = None,
    shots: Annotated[list[int] | None, Option(min=1, help="Shots of each; may be repeated.  [default: 5]")] = None,
    episodes: Annotated[int, Option(min=1)] = 20,
    queries: Annotated[
        int | None, Option(min=1, help="Test on this many images of each base and enrolled class.  [default: on all]")
    ] = None,
    fine_tune: Annotated[bool, Option(help="Without it, classes keep their initial weights.")] = True,
    method: Method = "calibrated",
    novel_prior: Annotated[
        float | None,
        Option(min=0.001, max=0.999, help="For Both with prior [default: 0.8], and all of the published method."),
    ] = None,
    json: Annotated[Path | None, Option(help="Also write the results here.", dir_okay=False, metavar="FILE")] = None,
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
    """Measure enrolment of FOLDER's classes against a base, over seeded episodes."""
    settings = settings_from(None, backbone=backbone, weights_dir=weights_dir, device=device, precision=precision)
    from geoshot.app.cli.offline.run_evaluate import Case, EvaluationImages, EvaluationOptions, run_evaluate
    from geoshot.model.version import Recipe

    cases = [Case(class_count, shot_count) for class_count in classes or [5] for shot_count in shots or [5]]
    recipe = Recipe(method=method, flip=flip)
    options = EvaluationOptions(cases, episodes, seed, recipe, novel_prior, queries, fine_tune)
    images = EvaluationImages(folder, test, unrelated, ReadOptions(class_from, class_column, encoding))
    run_evaluate(settings, base, images, options, json, cache_dir)
