"""An object in a namespace, as a flag names it."""

import re

from aliquot.support.errors import InputError


def split_name(text: str, kind: str) -> tuple[str, str]:
    """Split NAMESPACE:NAME. `kind` is what the error calls the object."""
    match = re.fullmatch(r"([a-z0-9-]{1,63}):([a-z0-9-]{1,63})", text)
    if match is None:
        raise InputError(f"{text!r} names no {kind}. Write NAMESPACE:NAME, as aliquot-system:aliquot-scheduler.")
    return match[1], match[2]
