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

from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.progress import no_progress
from geoshot.training.stage1.few_shot import few_shot_accuracy
from geoshot.training.stage1.trainer import Classifier, Stage1

_ROWS_FOR_A_CENTRE = 256


@dataclass(frozen=True)
class Trial:
    """Trials with the same seed see the same batches. `length` multiplies the usual number of steps."""

    loss: LossSettings
    seed: int = 0
    length: int = 1

    @property
    def key(self) -> str:
        return f"{self.seed} {self.length} {self.loss.model_dump_json(exclude={'search'})}"


@dataclass(frozen=True)
class TrialSetup:
    """All that the trials of a search have in common. The `val` classes are numbered after the training classes."""

    stage: Stage1
    start: Classifier
    train: Rows
    val: Rows
    rate: float
    steps: int

    def reward(self, trial: Trial) -> float:
        stage = replace(self.stage, loss=trial.loss, seed=trial.seed, progress=no_progress)
        top = stage.fit(self.start, self.train, self.rate, self.steps * trial.length).top
        features = stage.activations.features(top, self.val.rows)
        if not features.isfinite().all():
            return 0.0
        if stage.from_scratch:  # `train` centres the features of such a network.
            features -= stage.activations.features(top, self.train.even_sample(_ROWS_FOR_A_CENTRE).rows).mean(0)
        return few_shot_accuracy(features, self.val.labels - stage.classes)


class TrialRunner:
    """Runs trials side by side. Each reward is written to `log` at once, and no trial in the log is run again."""

    def __init__(self, pool: ProcessPoolExecutor, log: Path) -> None:
        self._pool = pool
        self._log = log
        self._rewards: dict[str, float] = {}
        for line in log.read_bytes().splitlines() if log.exists() else []:
            with suppress(ValueError):  # An interruption may have cut a line short.
                self._rewards |= json.loads(line)

    def rewards(self, trials: list[Trial]) -> Iterator[float]:
        new_trials = {trial.key: trial for trial in trials if trial.key not in self._rewards}
        new_rewards = self._pool.map(_reward_in_worker, new_trials.values())
        for trial in trials:
            if trial.key not in self._rewards:
                self._rewards[trial.key] = next(new_rewards)
                with self._log.open("a") as file:
                    file.write("\n" + json.dumps({trial.key: self._rewards[trial.key]}))
            yield self._rewards[trial.key]


@contextmanager
def trial_runner(setup: TrialSetup, workers: int, threads_each: int, log: Path) -> Iterator[TrialRunner]:
    """The worker processes map one file of the images or activations, so that memory holds them once."""
    rows_file = log.with_suffix(".npy")
    np.save(rows_file, setup.stage.activations.tensor.cpu().numpy())
    no_rows = copy.copy(setup.stage.activations)
    no_rows.tensor = torch.empty(0)
    # Pickled here, since torch would pass the tensors through /dev/shm, of which a container has little.
    pickled = pickle.dumps(replace(setup, stage=replace(setup.stage, activations=no_rows, progress=no_progress)))
    spawning = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawning, _start_worker, (pickled, rows_file, threads_each))
    try:
        yield TrialRunner(pool, log)
    finally:
        pool.shutdown(cancel_futures=True)
        rows_file.unlink()


_setup_of_worker: TrialSetup


def _start_worker(pickled_setup: bytes, rows_file: Path, threads: int) -> None:
    global _setup_of_worker
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends a worker without a traceback.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    _setup_of_worker = pickle.loads(pickled_setup)
    _setup_of_worker.stage.activations.hold(np.load(rows_file, mmap_mode="c"))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _reward_in_worker(trial: Trial) -> float:
    return _setup_of_worker.reward(trial)
