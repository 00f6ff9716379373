"""A job's own files: the lock that shows it is alive, and what its limiter reads."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path

from aliquot.host.counters import Counters, read_counters
from aliquot.model.grant import CorePolicy, Slice, encode_slices
from aliquot.support.errors import AliquotError
from aliquot.support.native import BOARD_DIR, COUNTERS_FILE, GRANT_FILE, INHERIT, LIMITER, NATIVE_DIR, VARIABLES_FILE


class JobFolder:
    """Create files here only under `open_to_all`, so that any user can clear up after any other."""

    def __init__(self, ledger_dir: Path, job_id: int) -> None:
        self._ledger_dir = ledger_dir
        self.path = ledger_dir / "jobs" / str(job_id)
        self.lock = self.path / "lock"
        self.counters_file = self.path / COUNTERS_FILE

    def create(self) -> int:
        """Make the folder, and return the locked descriptor.

        The kernel drops the lock with its last holder, and at a reboot.
        """
        self.remove()
        self.path.mkdir()
        descriptor = os.open(self.lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    def install_limiter(self, slices: tuple[Slice, ...], core_policy: CorePolicy) -> Path:
        """Return the path to preload. The limiter finds its other files beside that, as it does in a pod."""
        board_dir = self._ledger_dir / BOARD_DIR
        for path in (self.counters_file, board_dir / "v1"):
            path.parent.mkdir(exist_ok=True)
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666))
        (self.path / BOARD_DIR).symlink_to(board_dir)
        return self.install_guard(slices, core_policy)

    def install_guard(self, slices: tuple[Slice, ...], core_policy: CorePolicy) -> Path:
        """Install the limiter with no counters, which only keeps a job with whole GPUs off the others.

        Every reader of the ledger, of any version, takes a job with counters for one that has a slice.
        """
        (self.path / GRANT_FILE).parent.mkdir(exist_ok=True)
        self._write(GRANT_FILE, encode_slices(slices, core_policy).encode())
        return self._link(LIMITER)

    def install_inheritance(self, limiter: Path, variables: Mapping[str, str]) -> list[Path]:
        """Have the job's processes pass the limiter and these variables on. Return all that is to be preloaded."""
        libraries = [limiter, self._link(INHERIT)]
        entries = {"LD_PRELOAD": ":".join(map(str, libraries)), **variables}
        self._write(VARIABLES_FILE, b"".join(os.fsencode(f"{name}={value}\0") for name, value in entries.items()))
        return libraries

    def _write(self, name: str, content: bytes) -> None:
        descriptor = os.open(self.path / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
        with open(descriptor, "wb") as file:
            file.write(content)

    def _link(self, library: str) -> Path:
        if not (NATIVE_DIR / library).exists():  # The loader would only warn, and the job would have no limit.
            raise AliquotError(f"{NATIVE_DIR / library} is missing. Install Aliquot again.")
        (self.path / library).symlink_to(NATIVE_DIR / library)
        return self.path / library

    def is_alive(self) -> bool:
        try:
            with self.lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        # With its keeper killed, a daemon that holds device memory still counts.
        return bool(self.counters().pids)

    def counters(self) -> Counters:
        return read_counters(self.counters_file)

    def keeper_pid(self) -> int | None:
        try:
            return int(self.lock.read_text())
        except (OSError, ValueError):
            return None

    def touched_at(self) -> float:
        """Return when the job last showed that it is still waiting."""
        try:
            return self.lock.stat().st_mtime
        except FileNotFoundError:
            return 0

    def remove(self) -> None:
        if self.path.exists():
            import shutil  # here, since it is slow to import and most jobs remove nothing

            shutil.rmtree(self.path, ignore_errors=True)
