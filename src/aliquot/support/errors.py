"""Errors whose text is written for the user."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class AliquotError(Exception):
    """Something the user can act on. Commands print it without a traceback."""

    exit_status = 1


class InputError(AliquotError):
    """A file, flag or request that can't be used as it is."""

    exit_status = 2


class BusyError(AliquotError):
    """Something that may work if it is tried again later."""

    exit_status = 75  # EX_TEMPFAIL


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix any InputError raised inside with where it happened."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def closest(word: str, choices: Iterable[str], likeness: float = 0.7) -> str | None:
    """Return the choice that a word most resembles, in any letter case, if one is at least this alike."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=likeness)
    return by_lower[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean X?" for the closest choice, or nothing."""
    choice = closest(word, choices)
    return f" Did you mean {choice}?" if choice else ""


def one_of(choices: Iterable[str]) -> str:
    """Return the choices as a sentence lists them: "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def choice_advice(word: str, choices: Collection[str]) -> str:
    """Return what to tell someone who chose a wrong word: the right ones, and the closest."""
    return f"Choose {one_of(choices)}.{suggestion(word, choices)}"


def install_advice(extra: str) -> str:
    return f"Install Aliquot's {extra} extra: pip install '.[{extra}]' in its folder."
