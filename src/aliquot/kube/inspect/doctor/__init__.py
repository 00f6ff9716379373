"""Checks of what sharing and monitoring need, each with its fix."""


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
