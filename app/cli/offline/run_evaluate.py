"""The work of `geoshot evaluate`."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.cli.offline.paths import check_writable, load_with_notes
from geoshot.app.process.terminal import note, progress_display
from geoshot.app.settings import Settings
from geoshot.model.base import Base
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.model.version import Recipe, Shot
from geoshot.training.data.datasets import load_unlabelled
from geoshot.training.evaluation.episodes import draw_episodes, run_episodes
from geoshot.training.evaluation.fair_images import choose_test_images
from geoshot.training.evaluation.measuring import TestSet
from geoshot.training.evaluation.metrics import METRIC_TITLES, Estimate, Metrics, summarise
from geoshot.training.evaluation.paper_protocol import PAPER_TITLES
from geoshot.training.progress import Progress, no_progress
from geoshot.training.stage2.enrolment import Enroller


@dataclass(frozen=True)
class EvaluationImages:
    """Shots come from `folder`, and test images too unless there is a `test`."""

    folder: Path
    test: Path | None = None
    unrelated: Path | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)


class Case(NamedTuple):
    classes: int
    shots: int

    def __str__(self) -> str:
        return f"{self.classes} classes, {self.shots} shots"


@dataclass(frozen=True)
class EvaluationOptions:
    """Each of the `cases` gets that many `episodes`, each tested on `queries` images of a class, or on all."""

    cases: list[Case]
    episodes: int
    seed: int
    recipe: Recipe
    novel_prior: float | None = None
    queries: int | None = None
    fine_tune: bool = True


type Results = dict[Case, dict[str, Estimate]]


def run_evaluate(
    settings: Settings,
    base_name: str,
    images: EvaluationImages,
    options: EvaluationOptions,
    json_file: Path | None,
    cache: Path | None,
) -> None:
    if json_file:
        check_writable(json_file)
    encoding = images.reading.encoding
    with progress_display() as progress, open_base(settings, base_name, cache, encoding) as (base, enroller):
        pool, test_images = shots_and_tests(base, images, progress)
        # Before the trunk's long pass, since a case may ask for more than the folder has.
        episodes = {case: draw_episodes(pool, base, *case, options.episodes, options.seed) for case in options.cases}
        tests = TestSet(base, enroller.encoder, test_images, progress)
        results = {
            case: _run_case(enroller, tests, own, options, partial(progress, f"Episodes of {case}"))
            for case, own in episodes.items()
        }
    _print_table(results, options.episodes)
    if json_file:
        _write_json(json_file, results, options, base_name, tests.runtime.report.precision)


def shots_and_tests(
    base: Base, images: EvaluationImages, progress: Progress = no_progress
) -> tuple[list[Shot], list[Shot]]:
    """The images to draw shots from, and those to test on."""
    data = load_with_notes(images.folder, images.reading, progress)
    test_data = load_with_notes(images.test, images.reading, progress) if images.test else data
    unrelated = load_unlabelled(images.unrelated, images.reading.encoding, progress) if images.unrelated else []
    return data.train, choose_test_images(base, test_data, unrelated, note)


def _run_case(
    enroller: Enroller,
    tests: TestSet,
    episodes: list[list[Shot]],
    options: EvaluationOptions,
    on_progress: Callable[[int, int], None],
) -> dict[str, Estimate]:
    draw = np.random.default_rng(options.seed)

    def measure(shots: list[Shot]) -> Iterator[tuple[str, Metrics]]:
        asked = tests.sample(shots, options.queries, draw) if options.queries else tests
        if options.fine_tune:
            novel = enroller.enrol(shots, None, options.recipe).novel
        else:
            novel = tests.without_fine_tuning(shots, options.recipe)
        yield "geoshot", asked.measure(novel, shots, options.novel_prior)

    return summarise(run_episodes(episodes, measure, on_progress)["geoshot"])


def _print_table(results: Results, episodes: int) -> None:
    table = Table("", *map(str, results), box=None, pad_edge=False)
    for name, title in (METRIC_TITLES | PAPER_TITLES).items():
        if any(name in estimates for estimates in results.values()):
            table.add_row(title, *(str(estimates.get(name, "")) for estimates in results.values()))
    Console(width=max(120, 24 * len(results) + 40), highlight=False).print(table)
    print(f"Percentages, with 95% intervals over {episodes} episodes.")


def _write_json(path: Path, results: Results, options: EvaluationOptions, base_name: str, precision: str) -> None:
    cases = [
        case._asdict() | {name: asdict(estimate) for name, estimate in estimates.items()}
        for case, estimates in results.items()
    ]
    document = {
        "base": base_name,
        "method": options.recipe.method,
        "fine_tuned": options.fine_tune,
        "queries": options.queries,
        "episodes": options.episodes,
        "seed": options.seed,
        "precision": precision,
        "cases": cases,
    }
    path.write_text(json.dumps(document, indent=1))
