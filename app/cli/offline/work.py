"""The commands that need no server: `train` and `evaluate`."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.table import Table

from geoshot.app.process.terminal import as_text, note, progress_display
from geoshot.app.settings import Settings
from geoshot.model.base import Base, read_base
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError
from geoshot.model.graphs.devices import choose_device, start_on_device
from geoshot.model.graphs.encoder import ActivationCache, Encoder
from geoshot.model.graphs.export import graphs_of
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Device
from geoshot.model.names import name_key
from geoshot.model.networks.backbones import Network, load_network, new_network
from geoshot.model.starters import DEFAULT_BACKBONE, STARTERS
from geoshot.model.version import Recipe, Shot
from geoshot.training.data.activations import torch_device
from geoshot.training.data.datasets import Dataset, Progress, load_dataset, load_unlabelled, no_progress, read_file
from geoshot.training.evaluation.episodes import METRIC_NAMES, Estimate, TestSet, draw_episodes, summarise
from geoshot.training.evaluation.paper_protocol import PAPER_NAMES
from geoshot.training.process_group import ALONE, ProcessGroup, joined_process_group
from geoshot.training.stage1.backbone_choice import best_backbone, compare_backbones
from geoshot.training.stage1.new_base import train_base
from geoshot.training.stage1.preparation import TrainOptions, Workplace
from geoshot.training.stage1.starter import make_starter
from geoshot.training.stage2.enrolment import Enroller


@dataclass(frozen=True)
class Start:
    """What `train` and `search-loss` start from. With `backbone` None, the images choose."""

    folder: Path
    backbone: str | None
    image_size: int | None
    cache: Path | None

    def network(self, settings: Settings, shots: list[Shot], seed: int, at: Workplace) -> Network:
        def load(name: str) -> Network:
            torch.manual_seed(seed)
            return new_network(name, self.image_size, settings.weights_dir)

        if self.backbone:
            return load(self.backbone)
        accuracies = at.team.from_leader(compare_backbones(shots, load, seed, at) if at.team.leads else {})
        chosen = best_backbone(accuracies)
        if at.team.leads and accuracies:
            results = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in accuracies.items())
            note(f"Chose {chosen}. Few-shot accuracy before training: {results}")
        return load(chosen)


@dataclass(frozen=True)
class Protocol:
    """`cases` are pairs of classes and shots."""

    cases: list[tuple[int, int]]
    episodes: int
    seed: int
    recipe: Recipe
    novel_prior: float | None
    queries: int | None = None
    fine_tune: bool = True


def train(settings: Settings, start: Start, out: Path, options: TrainOptions) -> None:
    with joined_process_group(settings.device) as team, progress_display() as display:
        if team.leads:
            check_writable(out)
        progress = display if team.leads else no_progress
        with workplace(settings, out, start.cache, progress, team) as at:
            data = (
                load_with_notes(start.folder, progress) if team.leads else load_dataset(start.folder, with_test=False)
            )
            network = start.network(settings, data.train, options.seed, at)
            result = train_base(network, data, out, options, at)
    if result is None:
        return
    shutil.rmtree(at.folder, ignore_errors=True)
    header, how = result.base.header, f"{at.device.type}, {team.size} process{'es' * (team.size > 1)}"
    print(f"Trained {len(header.labels)} classes on {result.images:,} images ({how})")
    print(
        f"Learning rate: {header.learning_rate:g}"
        + ("" if header.learning_rate else " (class means, with no fine-tuning)")
    )
    if result.accuracy is None:
        print("Validation accuracy: not measured, as no class has the three images needed to hold one out")
    else:
        frozen = result.class_means_accuracy
        beside = "" if frozen is None else f" (frozen class means: {frozen:.1%})"
        print(f"Validation accuracy: {result.accuracy:.1%} of {result.validation_images:,} held-out images{beside}")
    print(as_text(f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB). Serve it with: geoshot serve --base {out}"))


@contextmanager
def workplace(
    settings: Settings, out: Path, cache: Path | None, progress: Progress, team: ProcessGroup = ALONE
) -> Iterator[Workplace]:
    """The leader's folder lies beside `out`, and outlasts an interruption. Hidden, it cannot pass for a class."""
    torch.set_num_threads(team.cores)
    with tempfile.TemporaryDirectory() as scratch:
        folder = out.with_name(f".{out.name}.resume") if team.leads else Path(scratch)
        if team.leads and folder.exists():
            note(f"Resuming from {folder}")
        folder.mkdir(exist_ok=True)

        def encoder(network: Network) -> Encoder:
            # The trunk of a network from scratch runs about as quickly as a file is read.
            keep = cache is not None or (team.leads and not network.from_scratch)
            return open_encoder(settings, network, cache or folder / "cache", keep, team.cores)

        try:
            yield Workplace(torch_device(choose_device(settings.device)), encoder, folder, progress, team)
        finally:
            if not any(folder.iterdir()):
                folder.rmdir()


def load_with_notes(folder: Path, progress: Progress) -> Dataset:
    data = load_dataset(folder, progress, with_test=False)
    for line in data.notes:
        note(line)
    return data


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
        check_writable(json_file)
    results = {}
    with progress_display() as progress, open_base(settings, base_name, cache) as (base, enroller):
        pool, images = shots_and_tests(base, folder, test, progress)
        images += load_unlabelled(unrelated, progress) if unrelated else []
        drawn = {
            case: list(draw_episodes(pool, base, *case, protocol.episodes, protocol.seed)) for case in protocol.cases
        }
        tests = TestSet(base, enroller.encoder, images, progress)
        for (ways, count), episodes in drawn.items():
            measured, draw = [], np.random.default_rng(protocol.seed)
            for shots in episodes:
                if protocol.fine_tune:
                    novel = enroller.enrol(shots, None, protocol.recipe).novel
                else:
                    novel = tests.without_fine_tuning(shots, protocol.recipe)
                asked = tests.sample(shots, protocol.queries, draw) if protocol.queries else tests
                measured.append(asked.measure(novel, shots, protocol.novel_prior))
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
            "fine_tuned": protocol.fine_tune,
            "queries": protocol.queries,
            "episodes": protocol.episodes,
            "seed": protocol.seed,
        }
        json_file.write_text(
            json.dumps(about | {"precision": tests.runtime.report.precision, "cases": cases}, indent=1)
        )


def open_encoder(
    settings: Settings, network: Network, cache: Path, keep_activations: bool = True, cores: int | None = None
) -> Encoder:
    """The trunk that serving would run, so that what is learnt and measured here holds there."""
    torch.set_num_threads(cores := cores or usable_cores())

    def open_runtime(device: Device) -> Runtime:
        return Runtime(graphs_of(network, cache, device, settings.forced_precision), device, cores)

    runtime = start_on_device(settings.device, open_runtime)
    activations = ActivationCache(cache / "photos", network.trunk_id(), runtime.report.precision)
    return Encoder(runtime, read_file, activations if keep_activations else None)


@contextmanager
def open_base(settings: Settings, name: str, cache: Path | None) -> Iterator[tuple[Base, Enroller]]:
    with tempfile.TemporaryDirectory() as scratch:
        if name in STARTERS:
            backbone = settings.starter_backbone or DEFAULT_BACKBONE
            base, network = make_starter(name, backbone, Path(scratch, name), settings.weights_dir)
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
    for name, title in (METRIC_NAMES | PAPER_NAMES).items():
        if any(name in estimates for estimates in results.values()):
            table.add_row(title, *(str(estimates.get(name, "")) for estimates in results.values()))
    Console(width=max(120, 24 * len(results) + 40), highlight=False).print(table)
    print(f"Percentages, with 95% intervals over {episodes} episodes.")


def check_writable(path: Path) -> None:
    """Before the long part, not after it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write to {path.parent}.")
