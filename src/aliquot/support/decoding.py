"""The one place where the bytes of a user's file become text."""

from aliquot.support.errors import InputError


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16 that has a byte order mark, or Windows-1252. Raise InputError for anything else."""
    import charset_normalizer

    match = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=1.0,
        # Don't judge by how natural the text looks. That takes short UTF-8, such as "1,°C", for Windows-1252.
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError("not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
