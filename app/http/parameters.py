"""Refuses query parameters that a route would ignore, such as a mistyped `treshold`."""

import difflib
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin

from fastapi import Request, params
from fastapi.dependencies.utils import get_dependant, get_flat_params
from fastapi.routing import APIRoute

from geoshot.model.errors import InputError

# People open these in a browser, often from links to which other programs have added parameters of their own.
_PAGES = ("/", "/admin")


async def refuse_ignored_parameters(request: Request) -> None:
    """A dependency of every route. A parameter may come twice only if the route takes a list."""
    route: APIRoute = request.scope["route"]
    if not request.scope["query_string"] or route.path in _PAGES:
        return
    known = _parameters_of(route.endpoint, route.path)
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            raise InputError(f"There is no parameter {name[:100]!r} here. {_advice(name[:100], list(known))}")
        if count > 1 and not _is_list(known[name]):
            raise InputError(f"The parameter {name!r} is given {count} times, and takes one value.")


@cache
def _parameters_of(endpoint: Callable[..., Any], path: str) -> dict[str, Any]:
    """Each query parameter's type, by its name."""
    fields = get_flat_params(get_dependant(path=path, call=endpoint))
    return {field.alias: field.field_info.annotation for field in fields if isinstance(field.field_info, params.Query)}


def _advice(typed: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(typed.lower(), known, 1):
        return f"Did you mean {close[0]!r}?"
    return f"This route takes {', '.join(known) or 'none'}."


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))
