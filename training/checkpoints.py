"""The state of a training loop on disk, so that an interrupted run goes on where it was."""

import hashlib
import io
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from geoshot.model.files import write_atomically
from geoshot.model.version import Shot
from geoshot.training.process_group import ProcessGroup

_LEAST_SECONDS_BETWEEN_SAVES = 2
# Between two saves, training runs this many times as long as a save takes.
_WORK_PER_SAVE = 50


def fingerprint(shots: list[Shot], *settings: object) -> str:
    """A hash of all that decides a run's result, so that a run never resumes from the state of a different one."""
    content = [(shot.group, shot.digest) for shot in shots]
    return hashlib.sha256(repr((content, settings)).encode()).hexdigest()[:32]


class Checkpoint:
    """Of one loop. Only the leader of a process group reads and writes the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._next_save = time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer, processes: ProcessGroup) -> int:
        """Gives the number of steps that were done."""
        data = processes.from_leader(self._path.read_bytes() if processes.is_leader and self._path.exists() else None)
        if data is None:
            return 0
        state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        return int(state["steps_done"])

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, steps_done: int) -> None:
        began = time.monotonic()
        file = io.BytesIO()
        torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "steps_done": steps_done}, file)
        write_atomically(self._path, file.getvalue())
        seconds = time.monotonic() - began
        self._next_save = began + max(_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * seconds)


@dataclass(frozen=True)
class Checkpoints:
    """A run has one checkpoint for each of its phases. `run` is its fingerprint."""

    folder: Path
    run: str

    def of(self, phase: str) -> Checkpoint:
        return Checkpoint(self.folder / f"{fingerprint([], self.run, phase)}.pt")
