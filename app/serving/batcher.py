"""Dynamic batching for the GPU: whatever arrives during one run goes into the next."""

import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass


@dataclass(frozen=True)
class _Waiting[Key, Item, Result]:
    key: Key
    item: Item
    future: Future[Result]


class Batcher[Key: Hashable, Item, Result]:
    """It never waits for a batch to fill, so a lone request loses nothing. Only items of one key share a run."""

    def __init__(self, run: Callable[[Key, list[Item]], list[Result]], size: int) -> None:
        self._run = run
        self._size = size
        self._queue = queue.SimpleQueue[_Waiting[Key, Item, Result]]()
        threading.Thread(target=self._serve, name="batcher", daemon=True).start()

    def submit(self, key: Key, item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        self._queue.put(_Waiting(key, item, future))
        return future

    def _serve(self) -> None:
        while True:
            # A method of its own, so that no variable keeps an old version in memory while the thread waits.
            self._serve_what_waits()

    def _serve_what_waits(self) -> None:
        taken = [self._queue.get()]
        while len(taken) < self._size and not self._queue.empty():
            taken.append(self._queue.get())
        batches = defaultdict(list)
        for waiting in taken:
            if waiting.future.set_running_or_notify_cancel():
                batches[waiting.key].append(waiting)
        for key, batch in batches.items():
            self._run_batch(key, batch)

    def _run_batch(self, key: Key, batch: list[_Waiting[Key, Item, Result]]) -> None:
        try:
            results = self._run(key, [waiting.item for waiting in batch])
        except Exception as error:
            for waiting in batch:
                waiting.future.set_exception(error)
        else:
            for waiting, result in zip(batch, results, strict=True):
                waiting.future.set_result(result)
