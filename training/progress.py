"""How long work tells its caller where it is."""

from collections.abc import Callable, Iterable, Iterator

# Called with the name of a phase, the work done and the work there is.
type Progress = Callable[[str, float, float], None]


def no_progress(phase: str, done: float, total: float) -> None:
    pass


def counted[Row](
    rows: Iterable[Row], total: int, progress: Progress, phase: str = "Running the trunk"
) -> Iterator[Row]:
    """The same rows, reporting each one as it passes."""
    for done, row in enumerate(rows, 1):
        progress(phase, done, total)
        yield row
