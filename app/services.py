"""The parts of a running API, built once."""

import threading
from dataclasses import dataclass, field

from geoshot.app.keys import Keyring
from geoshot.app.live import Live
from geoshot.app.metrics import Metrics
from geoshot.app.predictor import Predictor
from geoshot.app.projects import prepare_default_project
from geoshot.app.reviews import Reviews
from geoshot.app.store import Store


@dataclass(frozen=True)
class Services:
    store: Store
    keys: Keyring
    live: Live
    metrics: Metrics
    predictor: Predictor
    reviews: Reviews
    # Set when the server is stopping, and requests should wait for no job any longer.
    leaving: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def start(cls, store: Store) -> Services:
        keys = Keyring(store)
        prepare_default_project(store)
        live = Live(store, keys)
        live.start()
        metrics = Metrics(live)
        return cls(
            store, keys, live, metrics, Predictor(store.settings, live.device, live.cores, metrics), Reviews(store)
        )
