"""The state of a training loop on disk, so that an interrupted run goes on where it was."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from geoshot.model.files import write_atomically
from geoshot.model.version import Shot
from geoshot.training.process_group import ProcessGroup

_LEAST_SECONDS_BETWEEN = 2
# Saving takes no more than one part in this many of the time.
_WORK_PER_SAVE = 50


def fingerprint(shots: list[Shot], *settings: object) -> str:
    """Names all that decides a run's result, so that another run's state is never taken up."""
    return hashlib.sha256(repr(([(shot.group, shot.digest) for shot in shots], settings)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    run: str

    def of(self, phase: str) -> "Checkpoint":
        return Checkpoint(self.folder / f"{fingerprint([], self.run, phase)}.checkpoint")


class Checkpoint:
    """Only a team's leader reads and writes the file."""

    def __init__(self, path: Path) -> None:
        self._path, self._due = path, time.monotonic() + _LEAST_SECONDS_BETWEEN

    def restore(self, values: list[Tensor], optimiser: torch.optim.Optimizer, team: ProcessGroup) -> int:
        """Gives the number of steps that were done."""
        data = team.from_leader(self._path.read_bytes() if team.leads and self._path.exists() else None)
        if data is None:
            return 0
        stored, state = load(data), optimiser.state_dict()
        for name, tensor in stored.items():
            kind, number, *key = name.split(".")
            if kind == "value":
                values[int(number)].detach().copy_(tensor)
            elif kind == "optimiser":
                state["state"].setdefault(int(number), {})[key[0]] = tensor
        optimiser.load_state_dict(state)
        return int(stored["steps.done"])

    def keep(self, values: list[Tensor], optimiser: torch.optim.Optimizer, done: int, last: bool) -> None:
        if (began := time.monotonic()) < self._due and not last:
            return
        tensors = {f"value.{number}": value for number, value in enumerate(values)} | {"steps.done": torch.tensor(done)}
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{number}.{key}": tensor for key, tensor in state.items()}
        write_atomically(self._path, save({name: tensor.detach().contiguous() for name, tensor in tensors.items()}))
        self._due = began + max(_LEAST_SECONDS_BETWEEN, _WORK_PER_SAVE * (time.monotonic() - began))
