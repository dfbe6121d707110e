"""What a version's row says about it: how it differs from the version that was active, and what it has learnt."""

from typing import Any

from geoshot.app.worker.task import Task
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.training.stage2.enrolment import Outcome
from geoshot.training.stage2.quality import recall_by_class

_CLASSES_NAMED = 20


def summarise(task: Task, base_classes: BaseClasses, outcome: Outcome) -> dict[str, Any]:
    recall = recall_by_class(outcome.novel)
    measured = [value for value in recall.values() if value is not None]
    return _changes(task) | {
        "classes": len(recall),
        "shots": len(task.shots),
        "method": task.recipe.method,
        "fine_tuned": outcome.fine_tuned,
        "continued": outcome.continued,
        "threshold": max(0, make_scorer(base_classes, outcome.novel).calibration.threshold),
        "anchors_changed": outcome.anchors_changed,
        "mean_recall": sum(measured) / len(measured) if measured else None,
        "recall": recall,
    }


def _changes(task: Task) -> dict[str, Any]:
    old = task.active
    changes = {"previous": old.row.number, "base_replaced": old.row.base_id != task.project.base_id}
    if old.damaged:  # Nobody can tell what it had.
        return changes | {"rebuilt": True}
    before = set(old.weights.shots.groups_by_id().items()) if old.weights else set()
    after = {(shot.id, shot.group) for shot in task.shots}
    old_classes = set(old.weights.classes.ids[~old.weights.classes.negative].tolist()) if old.weights else set()
    classes = {shot.label for shot in task.shots if shot.label}
    changed = {group for _, group in before ^ after} | set(old.row.summary.get("thinned_classes", []))
    names = task.contents.names
    # Removals are counted from the old row, since erasure may have taken them out of the old file already.
    return changes | {
        "shots_added": len(after - before),
        "shots_removed": old.row.summary.get("shots", 0) - len(before & after),
        "classes_added": len(classes - old_classes),
        "classes_removed": old.row.summary.get("classes", 0) - len(old_classes & classes),
        "changed_class_ids": sorted(changed & names.keys(), key=names.__getitem__)[:_CLASSES_NAMED],
    }
