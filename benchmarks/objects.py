"""F1 of /detect from five shots a class, or with --peer of OWL-ViT's own one-shot detection.

usage: python benchmarks/objects.py [--cards DIR] [--grocery DIR] [--blood-cells DIR] [--everyday DIR] [--peer]

It needs a running server, whose admin key is in GEOSHOT_KEY. docs/boxes.md has the protocol and the data.
"""

import argparse
import io
import os
import statistics
import time
import uuid
import zipfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import object_sets

from geoshot.model.boxes.geometry import intersection_over_union

HIT_OVERLAP = 0.5


def hits(scene, found):
    """For each found object, surest first: whether it is the first to name a true one and to overlap it by half."""
    left = list(scene.objects)
    results = []
    for each in found:
        same_name = [truth for truth in left if truth[0] == each["label"]]
        true_boxes = np.array([box for _, box in same_name], np.float32).reshape(-1, 4)
        [overlaps] = intersection_over_union(np.array([each["box"]], np.float32), true_boxes)
        results.append(overlaps.max(initial=0) >= HIT_OVERLAP)
        if results[-1]:
            left.remove(same_name[overlaps.argmax()])
    return results


def score(scenes, found, least_confidence=0):
    """F1, precision and recall."""
    kept = [[each for each in objects if each["confidence"] >= least_confidence] for objects in found]
    right = sum(sum(hits(scene, objects)) for scene, objects in zip(scenes, kept, strict=True))
    given = sum(map(len, kept))
    present = sum(len(scene.objects) for scene in scenes)
    return 2 * right / (given + present), right / max(given, 1), right / present


def best_cut(scenes, found):
    """The least confidence that gives the best F1 on these very scenes, which flatters the peer."""
    outcomes = []
    for scene, objects in zip(scenes, found, strict=True):
        outcomes += zip((each["confidence"] for each in objects), hits(scene, objects), strict=True)
    confidences, is_hit = np.array(sorted(outcomes, reverse=True)).T
    present = sum(len(scene.objects) for scene in scenes)
    return confidences[(is_hit.cumsum() / (np.arange(1, len(is_hit) + 1) + present)).argmax()]


@contextmanager
def taught_server(url, shots):
    """Gives a function from a photo to its objects, in a new project with default settings."""
    headers = {"Authorization": f"Bearer {os.environ['GEOSHOT_KEY']}"}
    name = f"objects-{uuid.uuid4().hex[:8]}"
    with httpx.Client(base_url=f"{url}/projects", headers=headers, timeout=1800, trust_env=False) as http:

        def detect(data):
            return http.post(f"/{name}/detect", content=data).raise_for_status().json()["results"][0]["objects"]

        http.post(f"{url}/projects", json={"name": name}).raise_for_status()
        try:
            job = http.post(f"/{name}/import", content=as_zip(shots)).raise_for_status().json()["job"]
            while job["finished_at"] is None:
                time.sleep(1)
                job = http.get(f"/{name}/jobs/{job['id']}").raise_for_status().json()
            assert job["status"] == "succeeded", job
            yield detect
        finally:
            http.delete(f"/{name}")


def as_zip(shots):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        lines = ["filename,class,xmin,ymin,xmax,ymax" if shots[0].box else "filename,class"]
        for number, shot in enumerate(shots):
            archive.writestr(f"{number}.jpg", shot.data)
            lines.append(f"{number}.jpg,{shot.label}" + (f",{shot.box}" if shot.box else ""))
        archive.writestr("labels.csv", "\n".join(lines))
    return file.getvalue()


def measure(detect, object_set, empty_scenes, choose_cut):
    """Prints a row for each kind of scene. With `choose_cut`, only the objects over the best cut count."""
    in_empty = [detect(scene.data) for scene in empty_scenes]
    for kind, scenes in object_set.scenes.items():
        found = []
        seconds = []
        for scene in scenes:
            started = time.perf_counter()
            found.append(detect(scene.data))
            seconds.append(time.perf_counter() - started)
        cut = best_cut(scenes, found) if choose_cut else 0
        shares = [f"{100 * share:.1f}" for share in score(scenes, found, cut)]
        claimed = sum(any(each["confidence"] >= cut for each in objects) for objects in in_empty)
        with_five = [took for took, scene in zip(seconds, scenes, strict=True) if len(scene.objects) == 5]
        median = f"{statistics.median(with_five):.2f}" if with_five else ""
        size = f"{len(scenes)}, {sum(len(scene.objects) for scene in scenes)}"
        print("|", " | ".join([kind, size, *shares, f"{claimed} of {len(in_empty)}", median]), "|", flush=True)


def read_sets(options):
    drawing = (options.split, options.seed, options.scenes)
    if options.cards:
        yield object_sets.cards(options.cards, *drawing)
    if options.grocery:
        yield object_sets.groceries(options.grocery, *drawing, options.products)
    if options.blood_cells:
        yield object_sets.blood_cells(options.blood_cells, *drawing)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cards", type=Path, help="The folder that has train_labels.csv")
    parser.add_argument("--grocery", type=Path, help="The folder that has train.txt")
    parser.add_argument("--blood-cells", type=Path, help="The folder that has Annotations")
    parser.add_argument("--everyday", type=Path, help="JPEG files with none of the objects in them")
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=int, default=100, help="The most scenes of each set")
    parser.add_argument("--empty-scenes", type=int, default=100)
    parser.add_argument("--products", type=int, default=81)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()

    empty_scenes = object_sets.empty_scenes(options.everyday, options.empty_scenes) if options.everyday else []
    if options.peer:
        from owlvit_peer import OneShotDetector

        peer = OneShotDetector()
    print("| Scenes | Photos, objects | F1 | Precision | Recall | Empty photos with an object | Seconds for five |")
    for object_set in read_sets(options):
        with peer.taught(object_set.shots) if options.peer else taught_server(options.url, object_set.shots) as detect:
            measure(detect, object_set, empty_scenes, choose_cut=options.peer)


if __name__ == "__main__":
    main()
