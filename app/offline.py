"""The commands that need no server: `train` and `evaluate`."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from geoshot.app.settings import Settings
from geoshot.app.terminal import as_text, note, progress_display
from geoshot.model.backbones import Network, load_network, load_pretrained, split_checked
from geoshot.model.base import STARTERS, Base, read_base
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError
from geoshot.model.export import graphs_of
from geoshot.model.names import name_key
from geoshot.model.novel import Recipe, Shot
from geoshot.model.runtime import Runtime
from geoshot.model.sessions import choose_device
from geoshot.training.datasets import Progress, load_dataset, load_unlabelled, read_file
from geoshot.training.encoder import ActivationCache, Encoder
from geoshot.training.enrolment import Enroller
from geoshot.training.evaluation import METRIC_NAMES, Estimate, TestSet, draw_episodes, summarise
from geoshot.training.new_base import TrainOptions, train_base
from geoshot.training.starter import make_starter


@dataclass(frozen=True)
class Protocol:
    """`cases` are pairs of classes and shots."""

    cases: list[tuple[int, int]]
    episodes: int
    seed: int
    recipe: Recipe
    novel_prior: float | None


def train(
    settings: Settings,
    folder: Path,
    out: Path,
    backbone: str,
    image_size: int,
    options: TrainOptions,
    cache: Path | None,
) -> None:
    _check_writable(out)
    with progress_display() as progress, tempfile.TemporaryDirectory() as scratch:
        network = split_checked(*load_pretrained(backbone, image_size, settings.weights_dir))
        data = load_dataset(folder, progress, with_test=False)
        for line in data.notes:
            note(line)
        encoder = open_encoder(settings, network, cache or Path(scratch), keep_activations=cache is not None)
        result = train_base(network, encoder, data, out, options, progress)
    header, how = result.base.header, f"{encoder.runtime.device}, {encoder.runtime.report.precision}"
    print(f"Trained {len(header.labels)} classes on {result.images:,} images ({how})")
    print(
        f"Learning rate: {header.learning_rate:g}"
        + ("" if header.learning_rate else " (class means, with no fine-tuning)")
    )
    if result.accuracy is None:
        print("Validation accuracy: not measured, as no class has the three images needed to hold one out")
    else:
        print(f"Validation accuracy: {result.accuracy:.1%} of {result.validation_images:,} held-out images", end=" ")
        print(f"(frozen class means: {result.class_means_accuracy:.1%})")
    print(as_text(f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB). Serve it with: geoshot serve --base {out}"))


def evaluate(
    settings: Settings,
    base_name: str,
    folder: Path,
    test: Path | None,
    unrelated: Path | None,
    protocol: Protocol,
    json_file: Path | None,
    cache: Path | None,
) -> None:
    if json_file:
        _check_writable(json_file)
    results = {}
    with progress_display() as progress, open_base(settings, base_name, cache) as (base, enroller):
        pool, images = shots_and_tests(base, folder, test, progress)
        images += load_unlabelled(unrelated, progress) if unrelated else []
        drawn = {
            case: list(draw_episodes(pool, base, *case, protocol.episodes, protocol.seed)) for case in protocol.cases
        }
        tests = TestSet(base, enroller.encoder, images, progress)
        for (ways, count), episodes in drawn.items():
            measured = []
            for shots in episodes:
                novel = enroller.enrol(shots, None, protocol.recipe).novel
                measured.append(tests.measure(novel, shots, protocol.novel_prior))
                progress(f"Episodes of {ways} classes, {count} shots", len(measured), len(episodes))
            results[ways, count] = summarise(measured)
    _print_table(results, protocol.episodes)
    if json_file:
        cases = [
            {"classes": ways, "shots": count, **{name: asdict(value) for name, value in estimates.items()}}
            for (ways, count), estimates in results.items()
        ]
        about = {
            "base": base_name,
            "method": protocol.recipe.method,
            "episodes": protocol.episodes,
            "seed": protocol.seed,
        }
        json_file.write_text(
            json.dumps(about | {"precision": tests.runtime.report.precision, "cases": cases}, indent=1)
        )


def open_encoder(settings: Settings, network: Network, cache: Path, keep_activations: bool = True) -> Encoder:
    """The trunk that serving would run, so that what is learnt and measured here holds there."""
    torch.set_num_threads(usable_cores())
    device = choose_device(settings.device)
    graphs = graphs_of(network, cache, device, settings.forced_precision)
    activations = ActivationCache(cache / "photos", network.trunk_id(), graphs.report.precision)
    return Encoder(Runtime(graphs, device, usable_cores()), read_file, activations if keep_activations else None)


@contextmanager
def open_base(settings: Settings, name: str, cache: Path | None) -> Iterator[tuple[Base, Enroller]]:
    with tempfile.TemporaryDirectory() as scratch:
        if name in STARTERS:
            base, network = make_starter(name == "imagenet", Path(scratch, name), settings.weights_dir)
        else:
            base = read_base(Path(name))
            network = load_network(base)
        yield base, Enroller(base, network.top, open_encoder(settings, network, cache or Path(scratch)))


def shots_and_tests(base: Base, folder: Path, test: Path | None, progress: Progress) -> tuple[list[Shot], list[Shot]]:
    data = load_dataset(folder, progress)
    images, notes = data.test or data.val, data.notes
    if test:
        other = load_dataset(test, progress)
        images, notes = other.test or other.val or other.train, notes + other.notes
    elif not images:
        in_base = {name_key(label) for label in base.header.labels} if base.arrays("anchors") else set()
        images = [shot for shot in data.train if name_key(shot.group) not in in_base]
        if len(images) < len(data.train):
            notes.append("Base accuracy needs images that the base was not trained on: give --test")
    for line in notes:
        note(line)
    return data.train, images


def _print_table(results: dict[tuple[int, int], dict[str, Estimate]], episodes: int) -> None:
    table = Table("", *(f"{ways} classes, {count} shots" for ways, count in results), box=None, pad_edge=False)
    for name, title in METRIC_NAMES.items():
        if any(name in estimates for estimates in results.values()):
            table.add_row(title, *(str(estimates.get(name, "")) for estimates in results.values()))
    Console(width=max(120, 24 * len(results) + 40), highlight=False).print(table)
    print(f"Percentages, with 95% intervals over {episodes} episodes.")


def _check_writable(path: Path) -> None:
    """Before the long part, not after it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write to {path.parent}.")
