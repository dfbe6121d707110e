"""The clients that keep the cluster busy, and note what they are told."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from enum import Enum

import httpx

from fault_run.record import DAMAGE, NEVER, PREDICT, TRACES, VERSIONS, Class, Repeater, Shot
from stack import swatch

_COLOURS = ("red", "green", "blue", "yellow", "purple", "white")
_CLASSES = 4
_MOST_SHOTS_IN_A_CLASS = 8
_FAULTS_FOR_EACH_KEPT_SHOT = 10
_PREDICTIONS_OF_ONE_PHOTO = 100


class Outcome(Enum):
    DONE = "done"
    REFUSED = "refused"
    MISSING = "refused, as there is no such thing"
    UNKNOWN = "it may or may not be stored"


class Editor(Repeater):
    """Enrols, renames and deletes in one project, through any replica, and posts damaged photos again."""

    pause = 0.3

    def __init__(self, cluster, tally, project, seed):
        super().__init__()
        self.project = project
        self.shots = []
        self.jobs = set()
        self.refused_names = set()
        self.deleted_classes = []
        self.deleted_names = {}  # The replica that deleted each, and when.
        # This class only grows, so some shots have to outlast the whole run. The faults damage its files.
        self.kept = Class({"kept"}, "black")
        self.mending = threading.Lock()
        self._cluster = cluster
        self._tally = tally
        self._random = random.Random(f"{seed} {project}")
        self._serial = itertools.count()
        self._classes = []

    def step(self):
        draw = self._random.random()
        chosen = self._random.choice(self._classes or [None])
        damaged = [shot for shot in self.kept.shots if shot.is_damaged]
        if len(self.intact_kept_shots()) < 2 + self._tally.faults.total() // _FAULTS_FOR_EACH_KEPT_SHOT - len(damaged):
            self._enrol(self.kept, 1)
        elif len(damaged) > 1 and draw > 0.8:  # One stays damaged, for the audit at the end.
            self.post_again(damaged[0])
        elif len(self._classes) < _CLASSES:
            self._enrol_new_class(spoilt=draw < 0.2)
        elif draw < 0.08 or len(chosen.names) > 1 or len(chosen.shots) > _MOST_SHOTS_IN_A_CLASS:
            self._delete_class(chosen)
        elif draw < 0.55:
            self._enrol(chosen, self._random.randint(1, 3), spoilt=draw < 0.15)
        elif draw < 0.7:
            self._rename(chosen)
        else:
            self._delete_a_shot(chosen)

    def intact_kept_shots(self):
        return [shot for shot in self.kept.shots if shot.id and not shot.is_damaged]

    def post_again(self, shot):
        """Which must mend its file."""
        with self.mending:
            outcome, answer = self._send("POST", "/classes/kept/shots", files={"files": (shot.filename, shot.data)})
            if outcome is Outcome.DONE:
                same = answer["shots"][0]["id"] == shot.id
                self._tally.check(DAMAGE, shot.filename, same, f"{shot.filename} became a second shot")
                self._tally.counts["damaged photos posted again"] += 1
                shot.is_damaged = False

    def _send(self, method, path, **body):
        """The outcome, and the answer if the change was made."""
        self._replica = self._random.choice(self._cluster.live_replicas() or self._cluster.replicas)
        try:
            response = self._replica.http.request(method, f"/projects/{self.project}{path}", **body)
        except httpx.TransportError as error:
            self._tally.counts["changes with no answer"] += 1
            return Outcome.REFUSED if isinstance(error, httpx.ConnectError) else Outcome.UNKNOWN, None
        status = response.status_code
        self._tally.counts[f"changes answered {status}"] += 1
        self._tally.check(TRACES, "status", status != 500, f"{method} {path} was answered 500: see {self._replica.log}")
        if not response.is_success:
            return {404: Outcome.MISSING, 504: Outcome.UNKNOWN}.get(status, Outcome.REFUSED), None
        answer = response.json()
        if answer.get("job"):
            self.jobs.add(answer["job"]["id"])
        return Outcome.DONE, answer

    def _new_name(self):
        """No name is a part of another, so that a search for what is left of one finds only that."""
        return f"{self.project}-class-{next(self._serial)}-name"

    def _enrol(self, target, count, spoilt=False):
        """A `spoilt` post also holds a file that is no image, so all of it must be refused."""
        [name] = target.names
        post = next(self._serial)
        filenames = [f"{self.project}-{post}-{number}.png" for number in range(count)]
        shots = [Shot(filename, swatch(target.colour, filename), target.names) for filename in filenames]
        self.shots += shots
        files = [("files", (shot.filename, shot.data)) for shot in shots]
        if spoilt:
            files.append(("files", ("x.png", b"text")))
        outcome, answer = self._send("POST", f"/classes/{name}/shots", files=files)
        for number, shot in enumerate(shots):
            if outcome is Outcome.DONE:
                shot.id = answer["shots"][number]["id"]
                shot.acknowledged = time.time()
            elif outcome is not Outcome.UNKNOWN:
                shot.refused = time.time()
        if outcome in (Outcome.DONE, Outcome.UNKNOWN):
            target.shots += shots
        if outcome is Outcome.DONE:
            with suppress(httpx.TransportError):  # This leaves a thumbnail, which a deletion then has to erase.
                self._replica.http.get(f"/projects/{self.project}/shots/{shots[0].id}/image?size=64")
        return outcome

    def _enrol_new_class(self, spoilt):
        new = Class({self._new_name()}, self._random.choice(_COLOURS))
        if self._enrol(new, self._random.randint(1, 3), spoilt) is Outcome.REFUSED:
            self.refused_names |= new.names
        else:
            self._classes.append(new)

    def _rename(self, target):
        [old] = target.names
        new = self._new_name()
        target.names.add(new)
        outcome, _ = self._send("PATCH", f"/classes/{old}", json={"name": new})
        if outcome is Outcome.DONE:
            target.names.remove(old)
            target.former_names.add(old)
        elif outcome is not Outcome.UNKNOWN:
            target.names.remove(new)
            self.refused_names.add(new)

    def _delete_class(self, target):
        for name in sorted(target.names):
            outcome = self._delete(target.shots, f"/classes/{name}")
            if outcome is not Outcome.MISSING:
                break
        if outcome is Outcome.DONE:
            target.deleted = time.time()
            self.deleted_classes.append(target)
            self.deleted_names[name] = (self._replica, target.deleted)
        if outcome is not Outcome.REFUSED:
            self._classes.remove(target)

    def _delete_a_shot(self, target):
        stored = [shot for shot in target.shots if shot.must_be_stored]
        if stored:
            shot = self._random.choice(stored)
            self._delete([shot], f"/shots/{shot.id}")

    def _delete(self, shots, path):
        shots = [shot for shot in shots if shot.deletion_sent == NEVER]
        for shot in shots:
            shot.deletion_sent = time.time()
        outcome, _ = self._send("DELETE", path)
        for shot in shots:
            if outcome is Outcome.DONE:
                shot.deleted = time.time()
            elif outcome is not Outcome.UNKNOWN:
                shot.deletion_sent = NEVER
        return outcome


class Predictor(Repeater):
    """Asks each live replica about each project in turn."""

    def __init__(self, cluster, tally, editors):
        super().__init__()
        self.photos = set()
        self._cluster = cluster
        self._tally = tally
        self._turns = enumerate(itertools.cycle(itertools.product(editors, cluster.replicas)))
        self._last_versions = Counter()

    def step(self):
        number, (editor, replica) = next(self._turns)
        life = self._cluster.life_of(replica)
        if life is None:
            return
        outages = self._cluster.outages()
        image = swatch("red", number // _PREDICTIONS_OF_ONE_PHOTO)
        self.photos.add(image)
        sent = time.time()
        try:
            answer = replica.http.post(f"/projects/{editor.project}/predict?top_k=100", content=image, timeout=30)
            problem = None if answer.status_code == 200 else answer.text
        except httpx.TransportError as error:
            problem = repr(error)
        if problem and self._cluster.life_of(replica) != life:  # It was killed on purpose.
            return
        self._tally.check(PREDICT, number, problem is None, problem)
        self._tally.counts.update(f"predictions with {outage}" for outage in outages & self._cluster.outages())
        self._tally.seconds["prediction"].append(round(time.time() - sent, 4))
        if problem is None:
            self._check_answer(editor, replica, answer.json(), sent)

    def _check_answer(self, editor, replica, answer, sent):
        version = (editor.project, answer["version"])
        went_back = answer["version"] < self._last_versions[editor, replica]
        self._tally.check(VERSIONS, version, not went_back, f"{replica.url} went back to {version}")
        self._last_versions[editor, replica] = answer["version"]
        for entry in answer["results"][0]["top"]:
            through, when = editor.deleted_names.get(entry["label"], (None, NEVER))
            is_deleted = through is replica and when < sent
            self._tally.check(VERSIONS, version, not is_deleted, f"{entry['label']} was deleted, and is predicted")
            is_number = entry["cosine"] is not None and abs(entry["cosine"]) < 1.01
            self._tally.check(VERSIONS, version, is_number, f"{version} gives the cosine {entry['cosine']}")
