"""Error messages for a name that is not in a table, shared by packages that do not import each other."""

import difflib
from collections.abc import Iterable


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a hint with the entry of `known_names` closest to `name`, or with all entries if none is close."""
    known_names = list(known_names)
    if matches := difflib.get_close_matches(name.lower(), known_names, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(known_names)}."


def format_unknown_name(kind: str, name: object, known_names: Iterable[str]) -> str:
    """Return the message that `name` is not among the `known_names` of a `kind`, such as "network", with a hint."""
    return f"Unknown {kind} {name!r}. {suggest_name(str(name), known_names)}"
