"""Checks of what sharing and monitoring need, each with its fix."""

_MOST_NAMES = 3


def first_few(names: list[str]) -> str:
    """Return a list for a sentence, such as "a, b, c and 2 more"."""
    shown = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        return f"{shown} and {len(names) - _MOST_NAMES} more"
    return shown
