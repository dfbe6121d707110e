"""A trial of a loss: a short stage 1, scored by few-shot accuracy on classes that it never saw."""

import copy
import json
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from geoshot.training.data.datasets import no_progress
from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.stage1.trainer import Stage1, Trained, few_shot_accuracy

_ROWS_FOR_A_CENTRE = 256


@dataclass(frozen=True)
class Request:
    """Trials with one seed see the same batches. `length` multiplies the steps."""

    loss: LossSettings
    seed: int = 0
    length: int = 1

    @property
    def key(self) -> str:
        return f"{self.seed} {self.length} {self.loss.model_dump_json(exclude={'search'})}"


@dataclass(frozen=True)
class Trial:
    stage: Stage1
    start: Trained
    train: Rows
    val: Rows
    rate: float
    steps: int

    def reward(self, request: Request) -> float:
        stage = replace(self.stage, loss=request.loss, seed=request.seed, progress=no_progress)
        top = stage.fit(self.start, self.train, self.rate, self.steps * request.length).top
        features, labels = stage.activations.features(top, self.val.rows), self.val.labels - stage.classes
        if not features.isfinite().all():
            return 0.0
        if stage.from_scratch:  # As `train` would centre it.
            features = features - stage.activations.features(top, self.train.spread(_ROWS_FOR_A_CENTRE).rows).mean(0)
        return few_shot_accuracy(features, labels, torch.ones(int(labels.max()) + 1, dtype=torch.bool))


class Trials:
    """Runs trials side by side. Each result is written to `log` at once, and no trial in it is run again."""

    def __init__(self, pool: ProcessPoolExecutor, log: Path) -> None:
        self._pool, self._log, self._known = pool, log, dict[str, float]()
        for line in log.read_bytes().splitlines() if log.exists() else []:
            with suppress(ValueError):  # The last line may have been cut short.
                self._known |= json.loads(line)

    def rewards(self, requests: list[Request]) -> Iterator[float]:
        keys = [request.key for request in requests]
        fresh = {request.key: request for request in requests if request.key not in self._known}
        results = self._pool.map(_reward, fresh.values())
        for key in keys:
            if key not in self._known:
                self._known[key] = next(results)
                with self._log.open("a") as file:
                    file.write("\n" + json.dumps({key: self._known[key]}))
            yield self._known[key]


@contextmanager
def running_trials(trial: Trial, processes: int, threads: int, log: Path) -> Iterator[Trials]:
    """The processes map one file of the images or activations, so that memory holds them once."""
    rows, store = log.with_suffix(".npy"), copy.copy(trial.stage.activations)
    rows.parent.mkdir(parents=True, exist_ok=True)
    np.save(rows, store.tensor.cpu().numpy())
    store.tensor = torch.empty(0)
    # Pickled here, since torch would pass its tensors through /dev/shm, of which a container has little.
    light = pickle.dumps(replace(trial, stage=replace(trial.stage, activations=store, progress=no_progress)))
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _begin, (light, rows, threads))
    try:
        yield Trials(pool, log)
    finally:
        pool.shutdown(cancel_futures=True)
        rows.unlink()


_trial: Trial


def _begin(light: bytes, rows: Path, threads: int) -> None:
    global _trial
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    _trial = pickle.loads(light)
    _trial.stage.activations.hold(np.load(rows, mmap_mode="c"))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _reward(request: Request) -> float:
    return _trial.reward(request)
