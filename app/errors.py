"""Why a request was not carried out. `app/http/problems.py` gives each of these its status code.

Input that is wrong in itself raises `InputError` or `LimitError`, from `model/errors.py`.
"""


class DomainError(Exception):
    """Its message is written for the user."""


class NotFoundError(DomainError):
    """There is no such thing."""


class GoneError(DomainError):
    """There was such a thing, but it is no longer kept."""


class DamagedError(GoneError):
    """A stored file is missing, or is not what was stored."""


class ConflictError(DomainError):
    """It cannot be done in the state that things are in."""


class UnavailableError(DomainError):
    """Nothing was changed, and the same request may work in a moment."""


class InDoubtError(DomainError):
    """The change may or may not be stored. Making it again is harmless."""
