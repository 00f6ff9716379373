"""Makes the state folder the service's own, in place, and gives it back.

Until a folder is ours, any user may be changing it. So each is first closed to them, and only then looked into.
What the files hold is carried over as it is, and is as little to be trusted as before.
"""

import fcntl
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aliquot.host.daemon.folder import SET_ASIDE, Folder, is_ours, make_ours, open_folder
from aliquot.host.daemon.store import Store
from aliquot.host.database import writing
from aliquot.host.folders.trust import MOST_LINKS, WRITABLE_BY_OTHERS, why_foreign, why_replaceable
from aliquot.host.ledger.index import LEDGER_FILE, LEDGER_VERSION, SCHEMA, Index
from aliquot.host.state import STATE_VARIABLE, state_path
from aliquot.support.errors import BusyError, InputError
from aliquot.support.native import BOARD_DIR, BOARD_FILE
from aliquot.support.quantity import MIB

MOST_COPIED_BYTES = 128 * MIB  # A full history takes a few MiB.
LOCK_WAIT_S = 5.0

_SERVICE = "service"
_FINISHED = "taken-over"  # in the service's folder. From then on, a ledger that is not ours is a squatter's.
_LEDGER = "ledger"
_JOBS = "jobs"
_BOARD = Path(BOARD_FILE).name
_HISTORY_FILE = "history.sqlite"
_FILE_MODES = {LEDGER_FILE: 0o600, _HISTORY_FILE: 0o644, "profiling-paused.json": 0o644}

_VERSION = slice(60, 64)  # where an SQLite file has its user_version

_STATE_MODE = 0o1777
_CLOSED = 0o755
_BEING_CLOSED = 0o1755  # as closed, but shows after a crash that the work on the folder has to be done again
_OPEN = 0o777
_SHARED_FILE = 0o666


def take_over(state: Path) -> None:
    """Make the ledger writable only by us. Where all is already right, this only looks."""
    with _explained(state), _own_state(state) as top:
        if not is_ours(top.status(_SERVICE), stat.S_IFDIR, _CLOSED):
            _make_afresh(top, _SERVICE)
        with top.folder(_SERVICE) as service:
            if service.status(_FINISHED):
                _take_ledger(top, may_adopt=False)
                return
            # Clients now turn to the service. One that is already in a transaction holds this lock.
            _wait_for(lambda: fcntl.flock(top.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB), LOCK_WAIT_S)
            _take_ledger(top, may_adopt=True)
            service.write(_FINISHED, b"", 0o644)


def mend_folders() -> None:
    """The service calls this before it writes. Its folders may have been deleted, and their names taken by a user."""
    try:
        take_over(state_path())
    except InputError as error:
        raise BusyError(str(error)) from None  # Jobs wait for an administrator to put it right.


def hand_back(state: Path) -> None:
    """Open the ledger to all users again. The service must have stopped."""
    with _explained(state):
        if not _shows_a_service(state):
            return
    take_over(state)  # An unfinished takeover may have left a user's links.
    with _explained(state), _own_state(state) as top:
        stored = Store(top.path).load()
        with top.folder(_LEDGER) as ledger:
            for name in (LEDGER_FILE, f"{LEDGER_FILE}-journal", f"{LEDGER_FILE}-wal", f"{LEDGER_FILE}-shm"):
                ledger.clear(name)
            if stored:
                _hand_count_back(ledger, stored.last_id)
            with suppress(FileNotFoundError), ledger.file(_HISTORY_FILE) as history:
                os.fchmod(history, _SHARED_FILE)
            for name in (_JOBS, BOARD_DIR):
                with ledger.folder(name) as inner:
                    os.fchmod(inner.descriptor, _OPEN)
            os.fchmod(ledger.descriptor, _OPEN)
        shutil.rmtree(_SERVICE, dir_fd=top.descriptor)


def _hand_count_back(ledger: Folder, last_id: int) -> None:
    """The homes alone would give a forgotten job's number out again. On a full disk, they have to do."""
    with suppress(OSError, sqlite3.Error), writing(ledger.path / LEDGER_FILE, SCHEMA, timeout_s=1) as database:
        Index(database).set_last_id(last_id)


def _shows_a_service(state: Path) -> bool:
    if os.path.lexists(state / _SERVICE):
        return True
    return os.path.lexists(state / _LEDGER) and is_ours((state / _LEDGER).lstat(), stat.S_IFDIR, _CLOSED)


@contextmanager
def _explained(state: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f" ({error.filename})" if isinstance(error.filename, str) else ""
        advice = "Run this as root" if isinstance(error, PermissionError) and os.geteuid() else "Put that right"
        raise _unfit(state, f"{error.strerror}{place}", advice) from None


def _unfit(state: Path, problem: str, advice: str) -> InputError:
    return InputError(
        f"{state} can't be the service's folder: {problem}. {advice}, "
        f"or set {STATE_VARIABLE} to the same other folder for all users."
    )


@contextmanager
def _own_state(state: Path) -> Iterator[Folder]:
    path = _real_place(state)
    with suppress(FileExistsError):
        path.mkdir(_CLOSED)
    with open_folder(path) as top:
        status = os.fstat(top.descriptor)
        if not is_ours(status, stat.S_IFDIR, _STATE_MODE):
            _check_is_only_aliquots(top, status)
            make_ours(top.descriptor, _STATE_MODE)
        if not os.path.samestat(status, path.lstat()):  # In /var/tmp, its owner could still do that.
            raise _unfit(state, "a user has just put another in its place", "Try again")
        yield top


def _real_place(state: Path) -> Path:
    """Return where the state folder is, past any link that an administrator has made. Make its missing parents."""
    path = state.absolute()
    for _ in range(MOST_LINKS):
        for parent in reversed(path.parents):
            if not os.path.lexists(parent):
                with open_folder(parent.parent.resolve()) as outer:
                    outer.make_folder(parent.name, _CLOSED)
            if problem := why_replaceable(parent):
                raise _unfit(state, f"{problem}, who could replace it", "Leave that folder to root alone")
        if not path.is_symlink():
            return path
        status = path.lstat()
        if why_foreign(path, status) or status.st_nlink > 1:
            raise _unfit(state, f"{path} is a link that another user made", "Remove it")
        path = path.parent / path.readlink()
    raise _unfit(state, "its links run in a circle", "Remove them")


def _check_is_only_aliquots(top: Folder, status: os.stat_result) -> None:
    """A slip in the variable must not open a folder such as /etc, or somebody's home, to all users."""
    if status.st_mode & (stat.S_IWOTH | stat.S_ISVTX):
        return
    for name in top.names():
        if name not in (_LEDGER, _SERVICE, "lost+found") and not name.startswith(("user-", SET_ASIDE)):
            raise _unfit(top.path, f"it would be opened to all users, and it holds {name[:80]!r}", "Move that away")


def _make_afresh(top: Folder, name: str) -> None:
    with suppress(FileExistsError):
        top.make_folder(name, _CLOSED)
        return
    os.fchmod(top.descriptor, _BEING_CLOSED)  # or the squatter could take the name again as soon as it is free
    try:
        top.clear(name)
        top.make_folder(name, _CLOSED)
    finally:
        os.fchmod(top.descriptor, _STATE_MODE)


def _take_ledger(top: Folder, may_adopt: bool) -> None:
    if not _can_keep_ledger(top, may_adopt):
        _make_afresh(top, _LEDGER)
    with _closing(top, _LEDGER, keep={_JOBS, BOARD_DIR, *_FILE_MODES}) as (ledger, was_open):
        for name, mode in _FILE_MODES.items():
            status = ledger.status(name)
            if status and (was_open or not is_ours(status, stat.S_IFREG, mode)):
                _renew(ledger, name, status, mode)
        for name in (_JOBS, BOARD_DIR):
            status = ledger.status(name)
            if not (status and stat.S_ISDIR(status.st_mode)):
                ledger.clear(name)
                ledger.make_folder(name, _CLOSED)
        with ledger.folder(_JOBS) as jobs:
            if not is_ours(jobs.status(), stat.S_IFDIR, _CLOSED):
                make_ours(jobs.descriptor, _CLOSED)
        with _closing(ledger, BOARD_DIR, keep={_BOARD}) as (board, _):
            _take_board(board)


def _can_keep_ledger(top: Folder, may_adopt: bool) -> bool:
    status = top.status(_LEDGER)
    if status is None or not stat.S_ISDIR(status.st_mode):
        return False
    if not may_adopt:
        return status.st_uid == os.geteuid()
    # Before the state folder was sticky, anyone could give this name to another user's own folder.
    if status.st_mode & WRITABLE_BY_OTHERS or is_ours(status, stat.S_IFDIR, _BEING_CLOSED):
        return True
    with top.folder(_LEDGER) as ledger:
        return bool(ledger.status(LEDGER_FILE) or ledger.status(BOARD_DIR))


@contextmanager
def _closing(parent: Folder, name: str, keep: Collection[str]) -> Iterator[tuple[Folder, bool]]:
    """Close a folder to other users, and clear away what they left. Give it, and whether it was open until now."""
    with parent.folder(name) as folder:
        if is_ours(folder.status(), stat.S_IFDIR, _CLOSED):
            yield folder, False
            return
        os.fchmod(folder.descriptor, _BEING_CLOSED)  # also first, so that it never looks finished too early
        make_ours(folder.descriptor, _BEING_CLOSED)
        status = parent.status(name)
        if not (status and os.path.samestat(status, os.fstat(folder.descriptor))):
            raise InputError(f"{folder.path}: a user has just put another folder in its place. Try again.")
        for entry in folder.names():
            if entry not in keep and not entry.startswith(SET_ASIDE):
                folder.clear(entry)
        yield folder, True
        os.fchmod(folder.descriptor, _CLOSED)


def _renew(ledger: Folder, name: str, status: os.stat_result, mode: int) -> None:
    """Replace a file with a copy of ours, which no earlier descriptor or hard link reaches."""
    if not stat.S_ISREG(status.st_mode):
        ledger.clear(name)
        return
    if mode & stat.S_IROTH and not status.st_mode & stat.S_IROTH:  # It may be a hard link to a secret.
        ledger.set_aside(name, "it is private and a copy would be public")
        return
    try:
        with ledger.file(name) as descriptor, open(descriptor, "rb", closefd=False) as file:
            # An earlier release knows only SQLite's locks, and may be in the middle of a write.
            _wait_for(lambda: fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB), LOCK_WAIT_S / 5)
            content = file.read(MOST_COPIED_BYTES + 1)
    except BlockingIOError:
        ledger.set_aside(name, "a user holds a lease on it")
        return
    if len(content) > MOST_COPIED_BYTES:
        ledger.set_aside(name, f"it is larger than {MOST_COPIED_BYTES // MIB} MiB")
        return
    # The service believes a file in its own format, so it must never come by one that a user could write.
    if name == LEDGER_FILE and content.startswith(b"SQLite") and int.from_bytes(content[_VERSION]) > LEDGER_VERSION:
        ledger.set_aside(name, "users could write it and its format is not theirs")
        return
    ledger.write(name, content, mode)


def _take_board(board: Folder) -> None:
    """Keep the board that running jobs have open, unless it may be another file under that name."""
    status = board.status(_BOARD)
    if is_ours(status, stat.S_IFREG, _SHARED_FILE):
        return
    if status and status.st_mode == stat.S_IFREG | _SHARED_FILE and status.st_nlink == 1:
        with suppress(BlockingIOError), board.file(_BOARD) as descriptor:
            make_ours(descriptor, _SHARED_FILE)
            return
    board.clear(_BOARD)
    board.write(_BOARD, b"", _SHARED_FILE)


def _wait_for(lock: Callable[[], object], most_s: float) -> None:
    """Go on without the lock in the end, since any user can hold it for ever."""
    deadline = time.monotonic() + most_s
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            lock()
            return
        time.sleep(0.02)
