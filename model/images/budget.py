"""Shares memory between all the threads of a process that decode pictures, and lets small pictures pass large ones."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

_MB = 1_000_000
_SMALL_UP_TO = 48 * _MB
_MEDIUM_UP_TO = 256 * _MB
# For medium and large pictures together. One that needs more takes more, but has it to itself.
_SHARED = 640 * _MB
# Unpacking a byte of a file takes about as long as writing this many bytes of pixels.
WORK_PER_FILE_BYTE = 8


class Lane(IntEnum):
    """Pictures wait apart by their size, so that the quick ones need not queue behind the slow."""

    SMALL = 0  # Such as a JPEG from a phone.
    MEDIUM = 1  # Such as a HEIC from a phone.
    LARGE = 2  # It can take seconds.

    @classmethod
    def of(cls, work: float) -> "Lane":
        """`work` is the number of bytes that decoding handles, which stands for both its time and its memory."""
        if work <= _SMALL_UP_TO:
            return cls.SMALL
        return cls.MEDIUM if work <= _MEDIUM_UP_TO else cls.LARGE


@dataclass(frozen=True)
class Demand:
    """What it takes to decode a picture."""

    memory: int  # In bytes, at the peak.
    lane: Lane


class Budget:
    def __init__(self, total: int) -> None:
        self._free = total
        self._changed = threading.Condition()
        # Only the thread that holds this may take memory, so one that needs much is not passed for ever.
        self._next_in_line = threading.Lock()

    @contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        with self._next_in_line, self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify()


_for_small = Budget(256 * _MB)
_for_the_rest = Budget(_SHARED)
_one_large_at_a_time = threading.Lock()


@contextmanager
def memory_for(demand: Demand) -> Iterator[None]:
    """Waits until the picture fits beside those that other threads are decoding."""
    if demand.lane is Lane.LARGE:
        with _one_large_at_a_time, _for_the_rest.hold(min(demand.memory, _SHARED)):
            yield
    else:
        budget = _for_small if demand.lane is Lane.SMALL else _for_the_rest
        with budget.hold(demand.memory):
            yield
