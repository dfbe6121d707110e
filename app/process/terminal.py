"""Progress and messages on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Python calls these unprintable, but they belong in names: the joiner of emoji, and three kinds of space.
_HARMLESS = "\u200d\u3000\xa0\u202f"


def as_text(text: str) -> str:
    """Escapes control characters, so that a name can neither start a line of its own nor steer the terminal."""
    return "".join(c if c.isprintable() or c in _HARMLESS else repr(c)[1:-1] for c in text)


def note(message: str) -> None:
    print(as_text(message), file=sys.stderr)


@contextmanager
def progress_display() -> Iterator[Callable[[str, float, float], None]]:
    """One bar for the current phase on a terminal, and a line for each quarter of a phase elsewhere."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    last_phase = ""
    last_quarter = 0
    with Progress(console=console, transient=True, disable=not console.is_terminal) as display:
        task = display.add_task("Starting", total=None)

        def show(phase: str, done: float, total: float) -> None:
            nonlocal last_phase, last_quarter
            if phase != last_phase:
                last_phase = phase
                last_quarter = 0
                display.reset(task, description=phase)
            display.update(task, completed=done, total=total)
            quarter = int(4 * done / total) if total else 0
            if quarter not in (0, last_quarter) and not console.is_terminal:
                note(f"{phase}: {25 * quarter}%")
            last_quarter = quarter

        yield show
