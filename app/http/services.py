"""The parts of a running API, built once."""

import threading
from dataclasses import dataclass, field

from geoshot.app.http.bodies.admission import Admission
from geoshot.app.projects.keys import Keyring
from geoshot.app.projects.lifecycle import prepare_default_project
from geoshot.app.projects.reviews import Reviews
from geoshot.app.serving.detection.detector import Detector
from geoshot.app.serving.detection.proposing import LazyProposer
from geoshot.app.serving.live import LiveProjects
from geoshot.app.serving.metrics import Metrics
from geoshot.app.serving.predictor import Predictor
from geoshot.app.serving.quality.reports import Reports
from geoshot.app.store.store import Store
from geoshot.model.graphs.devices import start_on_device
from geoshot.model.graphs.sessions import Device


@dataclass(frozen=True)
class Services:
    store: Store
    keys: Keyring
    live: LiveProjects
    metrics: Metrics
    admission: Admission
    predictor: Predictor
    detector: Detector
    reviews: Reviews
    reports: Reports
    # Set when the server is stopping, and requests should wait for no job any longer.
    leaving: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def start(cls, store: Store) -> Services:
        keys = Keyring(store)
        prepare_default_project(store)

        def start_live(device: Device) -> LiveProjects:
            live = LiveProjects(store, keys, device)
            live.start()
            return live

        live = start_on_device(store.settings.device, start_live)
        reports = Reports(store)
        metrics = Metrics(live, reports)
        admission = Admission(store.settings, metrics)
        predictor = Predictor(store.settings, live.loader.device, live.loader.cores, metrics)
        proposer = LazyProposer(store.settings, live.loader.device, live.loader.cores)
        detector = Detector(store, proposer, predictor, metrics)
        return cls(store, keys, live, metrics, admission, predictor, detector, Reviews(store), reports)
