"""Text that came from users."""


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it can't drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plural(count: int, noun: str) -> str:
    """Such as 1 chip, or 2 chips."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def comma_list(text: str) -> list[str]:
    """Split at commas, leaving out spaces and empty items."""
    return [item.strip() for item in text.split(",") if item.strip()]
