"""The log that native/recorder writes as a task runs.

Each event ends with a NUL. It has a letter, a letter for the type of its file, perhaps a statement's number, and then,
with a space before each, the file's size, mtime and ctime in nanoseconds, and its path or other text.
"""

import os
from collections.abc import Iterable

BEGAN = "B"  # with the name of the attempt's launch
OURS = "I"
TEMPORARY = "T"
READ = "r"
READ_SCRIPT = "s"
IMPORTED = "m"
RAN = "x"
LOOKED = "k"
LISTED = "l"
WALKED = "t"
FOLLOWED = "f"
WROTE = "w"
CHANGED = "a"
MADE_FOLDER = "d"
MADE_PRIVATE = "D"
LINKED = "n"
SOUGHT_LIBRARY = "L"
VARIABLE = "v"
COMMAND = "c"
UNSEEN = "u"
# These come only from Python.
SOUGHT_MODULE = "p"
MISSED_MODULE = "i"
LOADED = "o"  # one of the user's modules, from the snapshot
LOADED_BY_NAME = "O"  # by a name that was computed, so anything may be taken from it
ENTERED = "N"  # a module's name, a space and the name of a function or class in it
STATEMENT = "("
GATHER = "["
STOP_GATHERING = "]"

ABSENT = "-"
FILE = "f"
FOLDER = "d"

MESSAGE = "/dev/null/aliquot/"
_CHUNK_BYTES = 2**16


class Event:
    __slots__ = ("letter", "statement", "status", "text", "type")

    def __init__(self, line: str) -> None:
        head, size, mtime_ns, ctime_ns, self.text = line.split(" ", 4)
        self.letter = head[0]
        self.type = head[1]
        self.statement = head[2:]  # the one at the top of a module of the user's that caused it, if any
        self.status = (int(size), int(mtime_ns), int(ctime_ns))

    @property
    def size(self) -> int:
        return self.status[0]

    @property
    def ctime_ns(self) -> int:
        return self.status[2]


def read_log(path: str) -> list[str]:
    """Return the text of each distinct event, or none at all if the log is cut short. Many processes may repeat one."""
    lines: dict[bytes, None] = {}
    rest = b""
    try:
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                *whole, rest = (rest + chunk).split(b"\0")
                lines.update(dict.fromkeys(whole))
    except OSError:
        return []
    return [] if rest or not lines else os.fsdecode(b"\0".join(lines)).split("\0")


def parse_events(lines: Iterable[str]) -> list[Event]:
    """Return no events at all if any is damaged."""
    try:
        return [Event(line) for line in lines]
    except (ValueError, IndexError):
        return []


def tell(letter: str, text: str = "") -> None:
    """From a task's process, add an event to its log. The recorder knows this path for a message."""
    os.access(f"{MESSAGE}{letter}{text}", os.F_OK)
