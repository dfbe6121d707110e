"""Keeps a job's progress callback called through every long phase, since raising from it is how a job is stopped."""

from collections.abc import Iterator

from geoshot.training.progress import Progress

# No step of this many rows takes long, even with ten thousand classes.
_ROWS_AT_ONCE = 500


class Reporter:
    """Progress must never go back, so a phase that has no count of its own repeats the last report."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._last: tuple[str, float, float] = ("Starting", 0, 1)

    def __call__(self, phase: str, done: float, total: float) -> None:
        self._last = (phase, done, total)
        self._progress(phase, done, total)

    def slices(self, rows: int) -> Iterator[slice]:
        """Cuts work on so many rows into steps, and reports before each."""
        for start in range(0, rows, _ROWS_AT_ONCE):
            self._progress(*self._last)
            yield slice(start, start + _ROWS_AT_ONCE)
