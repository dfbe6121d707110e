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
from geoshot.model.devices import start_on_device
from geoshot.model.sessions import Device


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

        def start_live(device: Device) -> Live:
            live = Live(store, keys, device)
            live.start()
            return live

        live = start_on_device(store.settings.device, start_live)
        metrics = Metrics(live)
        return cls(
            store, keys, live, metrics, Predictor(store.settings, live.device, live.cores, metrics), Reviews(store)
        )
