"""DCGM's field names. DCGM has renamed many fields and renumbered none, so everything else goes by id."""

from collections.abc import Iterator, Mapping
from pathlib import Path

MEMORY_FIELDS = range(250, 255)  # DCGM_FI_DEV_FB_*
PROFILING_FIELDS = range(1001, 1100)

MIG_MODE = 67
CLOCK_EVENT_REASONS = 112
GPU_TEMP = 150
POWER_USAGE = 155
GPU_UTIL = 203
MEM_COPY_UTIL = 204
XID_ERRORS = 230
FB_TOTAL = 250
FB_USED = 252
GR_ENGINE_ACTIVE = 1001


def _spellings(word: str) -> Iterator[str]:
    """Yield the full names that one word of fields.txt stands for."""
    if word.islower():
        yield word
        return
    name = "DCGM_FI_" + word.removesuffix("*")
    yield name
    if word.endswith("*"):
        yield name.replace("DCGM_FI_DEV_", "DCGM_").lower()


def _table() -> dict[str, int]:
    ids = {}
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if line.startswith("#"):
            continue
        number, *words = line.split()
        for word in words:
            for name in _spellings(word):
                ids[name] = int(number)
    return ids


FIELD_IDS: Mapping[str, int] = _table()


def field_id(name: str) -> int:
    """Return the id of the field DCGM_FI_<name>."""
    return FIELD_IDS[f"DCGM_FI_{name}"]
