"""An episode enrols some classes from a few shots each, and measures the result."""

import random
from collections.abc import Callable, Iterable, Sequence

from geoshot.model.base import Base
from geoshot.model.errors import InputError
from geoshot.model.names import name_key
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Shot
from geoshot.training.evaluation.metrics import Metrics


def draw_episodes(pool: list[Shot], base: Base, classes: int, shots: int, count: int, seed: int) -> list[list[Shot]]:
    """Each episode's shots, of classes that the base lacks. Classes are dealt like cards, so each comes up as often."""
    base_names = {name_key(label) for label in base.header.labels}
    groups = group_shots(pool)
    names = [name for name in sorted(groups) if name_key(name) not in base_names and len(groups[name]) >= shots]
    if len(names) < classes:
        raise InputError(
            f"An episode needs {classes} classes that are not in the base and have {shots} images; "
            f"there are {len(names)}."
        )
    draw = random.Random(seed)
    deck: list[str] = []
    episodes = []
    for _ in range(count):
        if len(deck) < classes:
            deck = draw.sample(names, len(names))
        dealt = [deck.pop() for _ in range(classes)]
        episodes.append([shot for name in dealt for shot in draw.sample(groups[name], shots)])
    return episodes


def sample_of_each_class(images: list[Shot], count: int | None) -> list[Shot]:
    """Up to `count` images of each class, the same ones every time. All of them for None."""
    if count is None:
        return images
    groups = group_shots(images)
    return [image for name, own in groups.items() for image in random.Random(name).sample(own, len(own))[:count]]


def run_episodes[Episode](
    episodes: Sequence[Episode],
    measure: Callable[[Episode], Iterable[tuple[str, Metrics]]],
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, list[Metrics]]:
    """`measure` gives a title and metrics for each thing that it compares. Gives each title's metrics, by episode."""
    results: dict[str, list[Metrics]] = {}
    for done, episode in enumerate(episodes, 1):
        for title, metrics in measure(episode):
            results.setdefault(title, []).append(metrics)
        if on_progress:
            on_progress(done, len(episodes))
    return results
