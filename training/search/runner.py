"""Runs trials, side by side where that helps, and remembers their rewards."""

import copy
import json
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from geoshot.training.search.trials import Trial, TrialSetup

type RunAll = Callable[[Iterable[Trial]], Iterator[float]]


class TrialRunner:
    """Each reward is written to `log` at once, and no trial in the log is run again."""

    def __init__(self, run_all: RunAll, log: Path) -> None:
        self._run_all = run_all
        self._log = log
        self._rewards: dict[str, float] = {}
        for line in log.read_bytes().splitlines() if log.exists() else []:
            with suppress(ValueError):  # An interruption may have cut a line short.
                self._rewards |= json.loads(line)

    def rewards(self, trials: list[Trial]) -> Iterator[float]:
        new_trials = {trial.key: trial for trial in trials if trial.key not in self._rewards}
        new_rewards = self._run_all(new_trials.values())
        for trial in trials:
            if trial.key not in self._rewards:
                self._rewards[trial.key] = next(new_rewards)
                with self._log.open("a") as file:
                    file.write("\n" + json.dumps({trial.key: self._rewards[trial.key]}))
            yield self._rewards[trial.key]


@contextmanager
def trial_runner(setup: TrialSetup, workers: int, threads_each: int, log: Path) -> Iterator[TrialRunner]:
    """Memory holds the images or activations once, however many trials run.

    On the CPU, the worker processes map one file of them. On a GPU each process would need a copy, and would only
    take turns with the others, so all trials run in this one.
    """
    stage = setup.prepared.stage
    if workers == 1 or stage.activations.device.type == "cuda":
        torch.set_num_threads(workers * threads_each)
        yield TrialRunner(partial(map, setup.reward), log)
        return

    rows_file = log.with_suffix(".npy")
    np.save(rows_file, stage.activations.tensor.numpy())
    no_rows = copy.copy(stage.activations)
    no_rows.tensor = torch.empty(0)
    # Pickled here, since torch would pass the tensors through /dev/shm, of which a container has little.
    pickled = pickle.dumps(replace(setup, prepared=replace(setup.prepared, stage=replace(stage, activations=no_rows))))
    spawning = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawning, _start_worker, (pickled, rows_file, threads_each))
    torch.set_num_threads(1)  # The cores are for the trials.
    try:
        yield TrialRunner(partial(pool.map, _reward_in_worker), log)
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
    _setup_of_worker.prepared.stage.activations.hold(np.load(rows_file, mmap_mode="c"))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _reward_in_worker(trial: Trial) -> float:
    return _setup_of_worker.reward(trial)
