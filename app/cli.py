"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from geoshot.model.errors import GpuError, InputError

if TYPE_CHECKING:
    from geoshot.app.client import Client
    from geoshot.app.settings import Settings

app = typer.Typer(
    help="An image classifier that learns new classes from a few photos while it runs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Config = Annotated[Path | None, Option(help="A JSON file of settings.", metavar="FILE")]
DataDir = Annotated[Path | None, Option(help="Where everything is kept.  [default: ~/.local/share/geoshot]")]
DatabaseUrl = Annotated[str | None, Option(help="postgresql://...  [default: SQLite in the data folder]")]
StorageUrl = Annotated[str | None, Option(help="s3://bucket/prefix, or a folder.  [default: in the data folder]")]
WeightsDir = Annotated[Path | None, Option(help="Read DIR/<network>/model.safetensors, not the hub.", metavar="DIR")]
Device = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="[default: auto]")]
Precision = Annotated[Literal["auto", "fp32"] | None, Option(help="auto is int8 on the CPU and fp16 on CUDA.")]
Method = Annotated[Literal["calibrated", "published"], Option(help="published is the paper's method, unchanged.")]
Flip = Annotated[
    bool | None,
    Option("--flip/--no-flip", help="Train on mirror images too.  [default: unless a mirror image is another class]"),
]
StarterNetwork = Annotated[
    str | None, Option(metavar="siglip2-b|vit-s", help="The network of imagenet and none.  [default: siglip2-b]")
]
CacheDir = Annotated[Path | None, Option(help="Keep trunk activations here, to make later runs quick.")]
Backbone = Annotated[
    str | None,
    Option(
        help="Pretrained: siglip2-b, vit-s, vit-s-21k, dinov2-s, dinov2-b, convnext-t, resnet50, resnet18 or a timm "
        "name. From scratch: c64f, c64f-dropout, resnet-s, resnet10, resnet10-dropout or resnet12.  "
        "[default: siglip2-b or vit-s, whichever suits the images]",
        metavar="NAME",
    ),
]
ImageSize = Annotated[int | None, Option(min=28, max=1024, help="[default: 224, or 84 for the small networks]")]
LearningRate = Annotated[float | None, Option(min=0, help="[default: chosen on held-out classes]")]
Seed = Annotated[int, Option(min=0)]
Url = Annotated[str | None, Option(help="[default: the server on this machine]")]
Key = Annotated[str | None, Option(help="[default: the admin key of the server on this machine]")]
Project = Annotated[str, Option()]
Wait = Annotated[bool, Option(help="Wait until the fine-tuned version serves.")]
Paths = Annotated[list[Path], Argument(help="Images, or folders of them.", exists=True, metavar="PATH...")]
Folder = Annotated[Path, Argument(help="One sub-folder of images for each class.", exists=True, file_okay=False)]


@app.command()
def serve(
    host: Annotated[str | None, Option(help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="[default: 8000]")] = None,
    data_dir: DataDir = None,
    base: Annotated[
        str | None, Option(metavar="FILE|imagenet|none", help="Acts only when it differs from the last one given.")
    ] = None,
    backbone: StarterNetwork = None,
    worker: Annotated[bool | None, Option("--worker/--no-worker", help="Run a worker beside the API.")] = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    root_path: Annotated[str | None, Option(help="The path prefix under which a reverse proxy serves it.")] = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    precision: Precision = None,
    config: Config = None,
) -> None:
    """Serve the API and the dashboard, with one worker."""
    settings = _settings(**locals())
    from geoshot.app import server

    server.serve(settings)


@app.command()
def worker(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    device: Device = None,
    precision: Precision = None,
    config: Config = None,
) -> None:
    """Run a worker alone."""
    settings = _settings(**locals())
    from geoshot.app.worker import run_worker

    run_worker(settings)


@app.command()
def key(
    reset: Annotated[bool, Option("--reset", help="Replace the key. The old one stops working at once.")] = False,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Print the admin key and a login link."""
    from geoshot.app.admin_key import ensure_admin_key, local_url

    settings = _settings(config, data_dir=data_dir)
    admin_key = ensure_admin_key(settings, reset)
    print(admin_key, flush=True)
    # Not on standard output, so that $(geoshot key) is the key alone.
    print(f"Dashboard: {local_url(settings)}/admin/#key={admin_key}", file=sys.stderr)


@app.command()
def secrets(folder: Annotated[Path, Argument(help="Gets the files password and pgpass.", file_okay=False)]) -> None:
    """Make a random password for a new PostgreSQL server, unless the folder has one."""
    from geoshot.app.database_password import ensure_database_password

    ensure_database_password(folder)


@app.command("restore", help="Copy a backup into a new data folder, or an empty database and file store.")
@app.command("backup", help="Copy all projects, shots and versions to a new folder. The server may be running.")
def copy_store(
    context: typer.Context,
    folder: Annotated[Path, Argument(help="The backup.", file_okay=False)],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    config: Config = None,
) -> None:
    settings = _settings(config, data_dir=data_dir, database_url=database_url, storage_url=storage_url)
    from geoshot.app.backup import back_up, restore

    print((back_up if context.info_name == "backup" else restore)(settings, folder).summary())


@app.command()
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
    flip: Flip = None,
    seed: Seed = 0,
    cache_dir: CacheDir = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Train a base on a folder of classes (stage 1)."""
    from geoshot.app.settings import read_json_object, validated

    settings = _settings(None, weights_dir=weights_dir, device=device, precision=precision)
    loss_values = read_json_object(loss) if loss else {}
    if blocks != "all" and not (blocks.isdecimal() and int(blocks)):
        raise InputError(f"--blocks takes a number from 1 up, or all, and not {blocks!r}.")
    from geoshot.app import offline
    from geoshot.training.objective import LossSettings
    from geoshot.training.preparation import TrainOptions

    terms, depth = validated(LossSettings, loss_values, str(loss)), None if blocks == "all" else int(blocks)
    options = TrainOptions(epochs, learning_rate, method, flip, seed, terms, depth)
    offline.train(settings, offline.Start(folder, backbone, image_size, cache_dir), out, options)


@app.command()
def search_loss(
    folder: Folder,
    out: Annotated[Path, Option(help="The loss file to write, for train --loss.", dir_okay=False, metavar="FILE")],
    trials: Annotated[int, Option(min=1, help="A larger number goes on from an earlier search.")] = 200,
    validation: Annotated[
        Path | None,
        Option(help="Other classes to score on.  [default: a quarter of FOLDER's]", exists=True, file_okay=False),
    ] = None,
    alone: Annotated[bool, Option("--alone", help="Without the cosine and WCFC losses, as in the paper.")] = False,
    strategy: Literal["lstm", "random"] = "lstm",
    steps: Annotated[int | None, Option(min=1, help="Of each trial.  [default: from the number of images]")] = None,
    parallel: Annotated[int | None, Option(min=1, help="Trials at once.  [default: one a core, up to 8]")] = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    learning_rate: LearningRate = None,
    flip: Flip = None,
    seed: Seed = 0,
    cache_dir: CacheDir = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Search for the loss that best prepares a base for new classes. Run it again to resume."""
    settings = _settings(None, weights_dir=weights_dir, device=device, precision=precision)
    from geoshot.app import offline, search_command
    from geoshot.training.preparation import TrainOptions

    start = offline.Start(folder, backbone, image_size, cache_dir)
    options = search_command.SearchOptions(trials, steps, alone, strategy, parallel, validation)
    search_command.search_loss(settings, start, out, TrainOptions(None, learning_rate, flip=flip, seed=seed), options)


@app.command()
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
    flip: Flip = None,
    seed: Seed = 0,
    cache_dir: CacheDir = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Measure enrolment of FOLDER's classes against a base, over seeded episodes."""
    settings = _settings(None, backbone=backbone, weights_dir=weights_dir, device=device, precision=precision)
    from geoshot.app import offline
    from geoshot.model.novel import Recipe

    cases = [(ways, count) for ways in classes or [5] for count in shots or [5]]
    protocol = offline.Protocol(
        cases, episodes, seed, Recipe(method=method, flip=flip), novel_prior, queries, fine_tune
    )
    offline.evaluate(settings, base, folder, test, unrelated, protocol, json, cache_dir)


@app.command()
def enroll(
    name: Annotated[str, Argument(help="The class.")],
    paths: Paths,
    wait: Wait = True,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Post photos of a class to a running server."""
    _client(url, key, project, data_dir, config).enroll(name, paths, wait)


@app.command()
def predict(
    paths: Paths,
    top_k: Annotated[int, Option(min=1, max=100, help="How many candidates --json lists.")] = 5,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="Least score for a label; 0 turns unknown off.")
    ] = None,
    json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Classify photos with a running server."""
    _client(url, key, project, data_dir, config).predict(paths, top_k, threshold, json)


@app.command("import")
def import_(
    path: Annotated[Path, Argument(help="A zip of class folders, or a folder of them.", exists=True)],
    wait: Wait = True,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Enrol many classes at once on a running server."""
    _client(url, key, project, data_dir, config).import_shots(path, wait)


@app.command()
def export(
    path: Annotated[Path, Argument(help="The zip to write.", dir_okay=False)],
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Save all shots of a running server as a zip of class folders."""
    _client(url, key, project, data_dir, config).export_shots(path)


def main() -> None:
    # NumPy's products here are small, and its idle threads would spin on the cores that the network needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub is asked for weights, and told nothing more.
    try:
        _command()()
    except (GpuError, InputError, OSError) as error:
        sys.exit(f"Error: {error}")


def _command() -> Any:
    """With an environment variable for each option."""
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        for parameter in command.params:
            if parameter.param_type_name == "option":
                parameter.envvar = f"GEOSHOT_{parameter.name.upper()}"
    return group


def _settings(config: Path | None, **options: Any) -> "Settings":
    from geoshot.app.logs import set_up_logging
    from geoshot.app.settings import load_settings, warn_of_mistyped_variables

    settings = load_settings(config, **options)
    set_up_logging(settings.log_format, settings.admin_key)
    warn_of_mistyped_variables({option.name for command in _command().commands.values() for option in command.params})
    return settings


def _client(url: str | None, key: str | None, project: str, data_dir: Path | None, config: Path | None) -> "Client":
    from geoshot.app.client import Client

    return Client(_settings(config, data_dir=data_dir), url, key, project)
