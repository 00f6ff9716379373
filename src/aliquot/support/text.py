"""Text that came from users."""

import re


def printable(text: str) -> str:
    """Spell out the control characters in a user's text, so that it can't drive the terminal."""
    if text.isprintable():
        return text
    return "".join(_spelled_out(character) for character in text)


def _spelled_out(character: str) -> str:
    return character if character.isprintable() else ascii(character).strip("'")


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 chip" or "2 chips"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def comma_list(text: str) -> list[str]:
    """Split at commas, leaving out spaces and empty items."""
    return [item.strip() for item in text.split(",") if item.strip()]


def with_unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def without_file_marks(text: str) -> str:
    """Remove the byte order marks of files that were joined with `cat`, and the Ctrl-Z that DOS editors end with."""
    return re.sub(r"(?m)^\ufeff+", "", text).rstrip("\x1a")


def duration_text(seconds: float) -> str:
    """Return a duration as a flag would take it, such as 1h30m."""
    text = ""
    for unit, unit_s in (("d", 86400), ("h", 3600), ("m", 60)):
        count, seconds = divmod(seconds, unit_s)
        if count:
            text += f"{count:.0f}{unit}"
    if seconds or not text:
        text += f"{round(seconds, 3):g}s"
    return text
