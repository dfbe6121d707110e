"""The one rule for class names."""

import unicodedata

from geoshot.model.errors import InputError

MAX_LENGTH = 200
# Unicode's categories of characters.
_CONTROLS_AND_LINE_BREAKS = {"Cc", "Zl", "Zp"}
_INVISIBLE = {"Zs", "Cf"}
_SURROGATE = "Cs"  # Python keeps a byte that is not UTF-8 as one of these.
# These reorder the text around them, so a name could disguise the rest of a log line or a page.
_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def clean_name(typed: str) -> str:
    """The name as it is shown: as typed, less its outer spaces."""
    for character in typed:
        category = unicodedata.category(character)
        if category == _SURROGATE:
            raise InputError("A class name must be UTF-8 text.")
        if category in _CONTROLS_AND_LINE_BREAKS or unicodedata.bidirectional(character) in _BIDI_CONTROLS:
            raise InputError(f"A class name cannot hold a control character, and this one has U+{ord(character):04X}.")
    name = typed.strip()
    if all(unicodedata.category(character) in _INVISIBLE for character in name):
        raise InputError("A class name cannot be blank.")
    if name in (".", ".."):
        raise InputError(f"A class cannot be named {name!r}: clients remove that from a URL.")
    length = len(unicodedata.normalize("NFC", name))
    if length > MAX_LENGTH:
        raise InputError(f"A class name has at most {MAX_LENGTH} characters, and this one has {length}.")
    return name


def name_key(name: str) -> str:
    """What two spellings of one class have in common: Unicode's canonical caseless form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip()).casefold())
