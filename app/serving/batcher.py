"""Dynamic batching for the GPU: whatever arrives during one run goes into the next."""

import queue
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future


class Batcher[Key: Hashable, Item, Result]:
    """It never waits for a batch to fill, so a lone request loses nothing. Only items of one key share a run."""

    def __init__(self, run: Callable[[Key, list[Item]], list[Result]], size: int) -> None:
        self._run, self._size = run, size
        self._waiting: queue.SimpleQueue[tuple[Key, Item, Future[Result]]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, key: Key, item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        self._waiting.put((key, item, future))
        return future

    def _serve(self) -> None:
        while True:
            self._serve_once()

    def _serve_once(self) -> None:
        taken = [self._waiting.get()]
        while len(taken) < self._size and not self._waiting.empty():
            taken.append(self._waiting.get())
        groups: dict[Key, list[tuple[Item, Future[Result]]]] = {}
        for key, item, future in taken:
            if future.set_running_or_notify_cancel():
                groups.setdefault(key, []).append((item, future))
        for key, group in groups.items():
            try:
                results = self._run(key, [item for item, _ in group])
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    future.set_result(result)
