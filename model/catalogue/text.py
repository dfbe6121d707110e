"""Turns bytes into text in the encoding that the user has named. Nothing is guessed."""

from geoshot.model.errors import InputError


def decode_text(data: bytes, encoding: str, subject: str) -> str:
    try:
        text = data.decode(encoding)
        text.encode()  # A few codecs, such as UTF-7, can give halves of characters, which could not be stored.
    except UnicodeError:
        raise wrong_encoding(subject, encoding) from None
    except (LookupError, ValueError):
        raise InputError(f"There is no `encoding` {encoding!r}. Examples are cp1252, gbk and utf-16.") from None
    return text


def wrong_encoding(subject: str, encoding: str) -> InputError:
    return InputError(
        f"{subject} is not valid {encoding}. Set `encoding` to the one that it was saved in, "
        "such as cp1252 (Western Windows), gbk (Chinese Windows) or utf-16."
    )
