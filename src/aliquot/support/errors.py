"""Errors whose text is written for the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class AliquotError(Exception):
    """Something the user can act on. Commands print it without a traceback."""

    exit_status = 1


class InputError(AliquotError):
    """A file, flag or request that can't be used as it is."""

    exit_status = 2


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix any InputError raised inside with where it happened."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """' Did you mean X?' for the closest choice, or nothing."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""


def install_advice(extra: str) -> str:
    return f"Install Aliquot's {extra} extra: pip install '.[{extra}]' in its folder."
