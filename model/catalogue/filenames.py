"""What the name of a file or a folder says about it."""

import re
from pathlib import PurePosixPath

from geoshot.model.catalogue.contents import Split

MANIFEST = "geoshot-manifest.json"
# Hidden, so that other tools do not take them for classes.
NEGATIVES = ".negatives"
TEST_PHOTOS = ".tests"
BOXED_PHOTOS = ".boxes"
OUR_FOLDERS = {NEGATIVES, TEST_PHOTOS, BOXED_PHOTOS}

PHOTO_ENDINGS = r"\.(?:jpe?g|jpe|jfif|png|webp|avif|hei[cf]|tiff?|bmp|gif)"
_PHOTO_ENDING = re.compile(f"{PHOTO_ENDINGS}$", re.I)
_TABLE_ENDINGS = {".csv", ".tsv"}
_WORKBOOK_ENDINGS = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}
# Any other file is tried as an image, since photos often have a wrong ending or none.
_OTHER_ENDINGS = {
    *(".txt", ".md", ".pdf", ".doc", ".docx", ".html", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".py", ".ipynb"),
    *(".xmp", ".aae", ".mov", ".mp4", ".zip"),
}
_CLUTTER = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"),
    "sample_submission.csv",  # A Kaggle data set gives made-up labels in it.
}

_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation)?|dev|eval)|(?P<test>test(?:ing)?))"
    r"[ _-]?(?:set|data|images|\d+)?",
    re.I,
)
_COLLECTION = (
    r"(?:all|my|raw|product|jpeg)?[ _-]?(?:images?|imgs?|photos?|fotos?|pictures?|pics|jpe?gs?|files|data|dataset|dcim"
    r"|products|items|catalog(?:ue)?|range|(?:pack[ _-]?)?shots|packs|uploads|export)"
)
_OCCASION = (
    r"(?:batch|part|day|week|session|shoot|cam|camera|set|take|v)[ _-]?\d+|(?:19|20)\d\d(?:[ _.-]?\d\d){0,2}"
    r"|\d{3}[a-z_]{5}|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
)
_SIDE_MATTER = r"docs?|misc|assets|extras?|more|old|new|originals?|front|back|side|top|bottom|left|right"
_COLLECTION_NAME = re.compile(rf"{_COLLECTION}[ _-]?\d*", re.I)
_STORAGE_NAME = re.compile(rf"{_OCCASION}|{_SIDE_MATTER}", re.I)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that file managers and spreadsheets make for themselves."""
    if name in OUR_FOLDERS:
        return False
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def is_table(path: PurePosixPath) -> bool:
    return path.suffix.lower() in _TABLE_ENDINGS


def is_workbook(path: PurePosixPath) -> bool:
    return path.suffix.lower() in _WORKBOOK_ENDINGS


def may_be_photo(path: PurePosixPath) -> bool:
    if is_table(path) or is_workbook(path):
        return False
    return path.name not in ("README", "LICENSE") and path.suffix.lower() not in _OTHER_ENDINGS


def has_photo_ending(name: str) -> bool:
    return bool(_PHOTO_ENDING.search(name))


def without_photo_ending(name: str) -> str:
    """Unlike a path's `stem`, it leaves the dot in `Milk 1.5%` alone."""
    return _PHOTO_ENDING.sub("", name)


def split_named(name: str) -> Split | None:
    match = _SPLIT.fullmatch(name)
    if match is None:
        return None
    if match["train"]:
        return "train"
    return "val" if match["val"] else "test"


def names_a_collection(folder: str) -> bool:
    """Whether it is a name such as `images` or `train`, which people give to photos of many classes."""
    return bool(_COLLECTION_NAME.fullmatch(folder) or split_named(folder))


def names_storage(folder: str) -> bool:
    """Whether it is a name such as `images`, `batch 2` or `front`, which does not say what the photos show."""
    return names_a_collection(folder) or bool(_STORAGE_NAME.fullmatch(folder))
