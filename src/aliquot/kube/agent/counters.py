"""The files on a node in which each container's limiter keeps its counters.

They are mounted by the device plugin, because a volume that a pod can write to either stops `kubectl drain` or breaks
Pod Security. Allocate doesn't name the pod, so a file is named after one of the container's tokens. The kubelet gives a
token to a second pod only once the first has ended, and that is how a file is known to be finished with.
"""

import hashlib
import logging
import os
import re
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers.limiter import make_resizable, reset_counters
from aliquot.kube.agent.limiter import Mount
from aliquot.kube.agent.selinux import share_with_containers
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError
from aliquot.support.native import COUNTERS_FILE, POD_LIMITER_DIR
from aliquot.support.quantity import MIB

# An init container passes its tokens on to its pod's later containers, whose files are all made in one admission.
ADMISSION_S = 600
MAX_BYTES = MIB  # The limiter uses about a quarter of this.

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_NAME = re.compile(r"(?P<token>[0-9a-f]{16})-(?P<made>[0-9]+)-[0-9a-f]{16}")
_BLOCK_BYTES = 512
_log = logging.getLogger(__name__)


class _File(NamedTuple):
    path: Path
    token: str  # as a digest
    made_s: int


class CounterFiles:
    def __init__(self, host_dir: Path) -> None:
        """Prepare the folder. Raise InputError if it can't be written."""
        self._folder = host_dir / COUNTERS_FILE  # whose name ends in the format's version
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # Any user of a container may write its file. The node's own users can't list them, or guess a name.
            self._folder.chmod(0o711)
            share_with_containers(host_dir, [self._folder])
            self._empty_after_reboot()
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}. Check --host-dir.") from None

    def create(self, tokens: Iterable[str]) -> Mount:
        """Make the file for a new container. The kubelet mounts the same one each time the container restarts."""
        digest = hashlib.sha256(min(tokens, default="").encode()).hexdigest()[:16]
        path = self._folder / f"{digest}-{int(time.time())}-{secrets.token_hex(8)}"
        create_counters(path)
        share_with_containers(self._folder, [path])
        return Mount(str(POD_LIMITER_DIR / COUNTERS_FILE), str(path), read_only=False)

    def sweep(self) -> None:
        """Remove the files whose token has gone to another pod, and cut back any that a container has filled."""
        try:
            files = self._files()
            newest_s = {file.token: file.made_s for file in sorted(files, key=lambda file: file.made_s)}
            for file in files:
                if newest_s[file.token] - file.made_s > ADMISSION_S:
                    file.path.unlink()
                else:
                    cut_back(file.path)
        except OSError as error:
            _log.warning("can't sweep the limiter's counters: %s", error)

    def _empty_after_reboot(self) -> None:
        """A job's compute debt is an instant on a clock that starts again at boot, so an old one would stall it."""
        record = self._folder / "boot"
        boot_id = _BOOT_ID.read_bytes()
        if record.exists() and record.read_bytes() == boot_id:
            return
        for file in self._files():
            reset_counters(file.path)
            share_with_containers(self._folder, [file.path])
        write_atomically(record, boot_id, 0o644)

    def _files(self) -> list[_File]:
        files = []
        for path in self._folder.iterdir():
            # A container engine makes a folder in place of a mount's missing file.
            if (name := _NAME.fullmatch(path.name)) and path.is_file():
                files.append(_File(path, name["token"], int(name["made"])))
        return files


def create_counters(path: Path) -> None:
    """Make a file that any user of a container may write, and through which its limits can be changed."""
    draft = path.with_name(f".{path.name}")  # A kill must not leave a file that passes for an older release's.
    try:
        draft.touch()
        draft.chmod(0o666)
        make_resizable(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cut_back(path: Path) -> None:
    """Shorten a counters file that its container has filled, so that it can't fill the node's disk."""
    status = path.stat()
    # Space can be reserved past a file's end. The filesystem's own blocks are counted too, hence the margin.
    if status.st_size > MAX_BYTES or status.st_blocks * _BLOCK_BYTES > 2 * MAX_BYTES:
        os.truncate(path, MAX_BYTES)
        _log.warning("cut back %s, which its container had filled", path)
