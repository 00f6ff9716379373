"""What a session and its driver tell each other, each in a pickled file. Both run the same Aliquot."""

from pathlib import Path
from typing import Literal, NamedTuple

from aliquot.flow.tasks import LaunchOptions

ORDER = "order"
REPLY = "reply"
SNAPSHOT_FILE = "__session__.py"  # No such file is written.


class Order(NamedTuple):
    file: Path  # the workflow's, or a notebook's name
    workflow: str
    options: LaunchOptions
    arguments: bytes
    search_path: list[str]  # the session's sys.path
    constants: dict[str, dict[str, str]]  # the plain globals of the session's modules, by each module's file
    snapshot: str | None = None  # the text to run in the file's place
    expected: dict[str, str] | None = None  # what a script's globals must be for its file to stand for it


class Reply(NamedTuple):
    kind: Literal["result", "mistake", "failure", "error", "cancelled", "differs"]
    message: str = ""
    value: bytes = b""
    search_path: tuple[str, ...] = ()  # the project's folders, where the value's classes may be
