"""Errors whose message is written for the user."""


class InputError(Exception):
    """Something the user supplied cannot be used. The message names the cause."""


class LimitError(InputError):
    """Something the user supplied is past a stated limit."""


class GpuError(RuntimeError):
    """A network cannot start on the GPU. The message ends with that of the library that failed."""
