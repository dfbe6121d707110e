"""What a version stores: the novel top, and a record of each class and shot. Reading it needs no torch."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from safetensors.numpy import load, save

from geoshot.model.base import Arrays
from geoshot.model.box import Crop
from geoshot.model.errors import InputError
from geoshot.model.vectors import Floats

FORMAT_VERSION = 2

Method = Literal["calibrated", "published"]


class Recipe(BaseModel):
    """The settings of a project that change what stage 2 learns. With `flip` None, the shots decide for each class."""

    model_config = ConfigDict(frozen=True)

    method: Method = "calibrated"
    flip: bool | None = None


@dataclass(frozen=True)
class Shot:
    """`label` is the id of its class, or None for a negative. `digest` is the SHA-256 of the file.

    A shot with a `crop` is a box in a photo, and its digest stands for the two together.
    """

    id: str
    label: str | None
    digest: str
    crop: Crop | None = None

    @property
    def group(self) -> str:
        """Each negative is learnt as a class of its own, since negatives need have nothing in common."""
        return self.label or self.id


@dataclass(frozen=True)
class ClassWeights:
    """One row a class or negative.

    `weights` belong to the novel top and `prototypes` to the whitened base top. `cohesion` is the base top's mean
    cosine between two of its shots, and NaN if it has only one.
    """

    ids: NDArray[np.str_]
    negative: NDArray[np.bool_]
    shots: NDArray[np.int64]
    weights: Floats
    prototypes: Floats
    cohesion: Floats


@dataclass(frozen=True)
class ShotRecords:
    """One row a shot: its unit features `before` and `after` fine-tuning, and how it fared when left out.

    `taken_for` is the class or base label that it then went to, empty if none. `tested` is false for an only shot.
    """

    ids: NDArray[np.str_]
    groups: NDArray[np.str_]
    before: NDArray[np.float16]
    after: NDArray[np.float16]
    tested: NDArray[np.bool_]
    taken_for: NDArray[np.str_]

    def groups_by_id(self) -> dict[str, str]:
        return dict(zip(self.ids.tolist(), self.groups.tolist(), strict=True))


class TrainingRecord(BaseModel):
    """How the version was made. The defaults also stand in for what a file of format 1 does not say."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT_VERSION
    recipe: Recipe = Recipe()
    trained_shots: int = Field(default=0, description="How many shots the top was trained on")
    retraining_due: bool = Field(default=False, description="The top was kept to save time, and should be trained anew")
    distance_kept: float = Field(default=1, description="How much of a left-out shot's distance whitening leaves")


@dataclass(frozen=True)
class VersionWeights:
    """`top` is empty while it equals the base's. `directions` whiten the base top's features for the prototypes.

    `held_out` are the novel top's features of the base's held-out anchors.
    """

    classes: ClassWeights
    shots: ShotRecords
    directions: Floats
    held_out: Floats
    top: Arrays = field(default_factory=dict)
    training: TrainingRecord = field(default_factory=TrainingRecord)

    def due_for_retraining(self) -> Self:
        return replace(self, training=self.training.model_copy(update={"retraining_due": True}))

    def to_bytes(self) -> bytes:
        """A safetensors file. That holds only numbers, so text is stored as its bytes, with one line for each row."""
        training = self.training.model_copy(update={"format": FORMAT_VERSION})
        tensors = {"directions": self.directions, "held_out": self.held_out, "fit": _bytes(training.model_dump_json())}
        tensors |= {f"top.{name}": array for name, array in self.top.items()}
        for prefix, table in (("classes", self.classes), ("shots", self.shots)):
            for name, column in vars(table).items():
                is_text = column.dtype.kind == "U"
                tensors[f"{prefix}.{name}"] = _bytes("".join(f"{text}\n" for text in column)) if is_text else column
        return save({name: np.ascontiguousarray(array) for name, array in tensors.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = load(data)
        training = TrainingRecord.model_validate_json(tensors["fit"].tobytes())
        if training.format > FORMAT_VERSION:
            raise InputError(f"This version has format {training.format}, which needs a newer geoshot.")

        def table(prefix: str, kind: Any) -> Any:
            columns = (tensors[f"{prefix}.{column.name}"] for column in fields(kind))
            return kind(*(_texts(array) if array.dtype == np.uint8 else array for array in columns))

        classes = table("classes", ClassWeights)
        shots = table("shots", ShotRecords)
        top = {name.removeprefix("top."): array for name, array in tensors.items() if name.startswith("top.")}
        return cls(classes, shots, tensors["directions"], tensors["held_out"], top, training)

    @classmethod
    def empty(cls, held_out: Floats, recipe: Recipe) -> Self:
        width = held_out.shape[1]
        text = np.zeros(0, np.str_)
        flags = np.zeros(0, np.bool_)
        vectors = np.zeros((0, width), np.float32)
        halves = vectors.astype(np.float16)
        classes = ClassWeights(text, flags, np.zeros(0, np.int64), vectors, vectors, np.zeros(0, np.float32))
        records = ShotRecords(text, text, halves, halves, flags, text)
        return cls(classes, records, np.zeros((width, 0), np.float32), held_out, training=TrainingRecord(recipe=recipe))


def rows_of[Table: (ClassWeights, ShotRecords)](table: Table, rows: Any) -> Table:
    """`rows` is anything that indexes an array. Tables are never changed, so a whole one needs no copy."""
    if isinstance(rows, np.ndarray) and rows.dtype == np.bool_ and rows.all():
        return table
    return type(table)(*(column[rows] for column in vars(table).values()))


def joined[Table: (ClassWeights, ShotRecords)](*tables: Table) -> Table:
    if len(tables) == 1:
        return tables[0]
    columns = (np.concatenate([getattr(table, column.name) for table in tables]) for column in fields(tables[0]))
    return type(tables[0])(*columns)


def _bytes(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def _texts(array: NDArray[np.uint8]) -> NDArray[np.str_]:
    return np.array(array.tobytes().decode().split("\n")[:-1], np.str_)
