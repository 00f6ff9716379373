"""Writes a file so that a reader sees the old content or the new, and never a part."""

import os
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace a file. With no `mode`, the umask decides. Whoever has the old file open or mapped keeps it."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb") as file:  # In a folder that others can write to, a link must not be followed.
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
