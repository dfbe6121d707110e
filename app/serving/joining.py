"""Makes a snapshot, by joining a version to what its project holds today."""

from dataclasses import replace
from functools import partial

from geoshot.app.projects.contents import Contents
from geoshot.app.projects.versions import shot_ids_of
from geoshot.app.serving.loaded import LoadedVersion
from geoshot.app.serving.quality.error_cap import cap_for
from geoshot.app.serving.quality.measuring import measure
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.damage import with_intact
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import group_shots, initial_class, with_classes
from geoshot.model.version import ClassWeights, Shot

# An initial weight is needed at once, and more shots than this add little to it.
INITIAL_SHOTS = 8


def join(store: Store, project: ProjectRow, version: LoadedVersion, contents: Contents) -> Snapshot:
    """Mask the classes that are gone or held, and give those that the version lacks their initial weights."""
    groups = group_shots([shot for shot in contents.shots if shot.id not in contents.held])
    learnt_as = version.novel.shots.groups_by_id()
    kept = []
    lacking = []
    for group, shots in sorted(groups.items()):
        # A class that has none of the shots it was trained on any more is in truth a new one.
        if any(learnt_as.get(shot.id) == group for shot in shots):
            kept.append(group)
        else:
            lacking.append([shot for shot in shots if shot.id not in contents.damaged][:INITIAL_SHOTS])
    novel = with_classes(version.novel, kept, _initial_classes(store, project, version, lacking))

    base_classes = version.base.classes.with_names(contents.names)
    labels = list(version.base.labels)
    for class_id, column in base_classes.namesakes.items():
        labels[column] = contents.names[class_id]
    labels += [contents.names[class_id] for class_id in novel.classes.ids[~novel.classes.negative]]

    scorer = make_scorer(base_classes, novel, project.novel_prior)
    snapshot = Snapshot(project, contents, version, novel, scorer, labels)
    if project.max_error is None or project.threshold is not None:
        return snapshot
    cap = cap_for(measure(store, snapshot), project.max_error, snapshot.derived_threshold)
    return replace(snapshot, capped_threshold=cap.threshold)


def join_as_if_activated(store: Store, project: ProjectRow, version: LoadedVersion, contents: Contents) -> Snapshot:
    return join(store, project, version, contents.as_if_activated(shot_ids_of(version.novel)))


def _initial_classes(
    store: Store, project: ProjectRow, version: LoadedVersion, lacking: list[list[Shot]]
) -> list[ClassWeights]:
    remembered = version.remembered.initial_classes
    unknown = [shot for shots in lacking if tuple(shots) not in remembered for shot in shots]
    fresh = with_intact(store, project.id, unknown, partial(_weigh, version)) or {}
    classes = {}
    for shots in filter(None, lacking):
        if weights := remembered.get(tuple(shots)) or fresh.get(shots[0].group):
            classes[tuple(shots)] = weights
    remembered.clear()
    remembered.update(classes)
    return list(classes.values())


def _weigh(version: LoadedVersion, shots: list[Shot]) -> dict[str, ClassWeights]:
    """By class. The shots of all classes go through the network together, which keeps every core busy."""
    features = version.features_of(shots)
    rows = {shot: row for row, shot in enumerate(shots)}
    classes = {}
    for group, own_shots in group_shots(shots).items():
        own_rows = [rows[shot] for shot in own_shots]
        classes[group] = initial_class(version.novel, own_shots, features[0][own_rows], features[-1][own_rows])
    return classes
