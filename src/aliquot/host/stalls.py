"""Why a job that has room on the devices has not started."""

import os
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from aliquot.drivers.limiter import COUNTERS_BYTES
from aliquot.host.folders.home import Homes
from aliquot.host.job import Job
from aliquot.host.ledger.client import ServiceClient
from aliquot.host.ledger.presence import ServiceDownError, has_service
from aliquot.host.state import state_path

_ROOM_FOR_A_JOB_BYTES = 2 * COUNTERS_BYTES
_FILES_FOR_A_JOB = 16
_LONGEST_START_S = 10
_SERVICE_TIMEOUT_S = 1.5


def disk_shortage(path: Path) -> str | None:
    """Return why a job's files would not fit there, in words that can follow "the disk"."""
    try:
        disk = os.statvfs(path)
    except OSError:
        return None
    if disk.f_bavail * disk.f_frsize < _ROOM_FOR_A_JOB_BYTES:
        return "is full"
    if disk.f_files and disk.f_favail < _FILES_FOR_A_JOB:  # A filesystem with no such limit counts none.
        return "has run out of inodes"
    return None


class Stalls:
    def why_not_started(self, job: Job) -> str | None:
        """Return None if nothing seems to be wrong."""
        if self._is_service_down:
            return "it has room, but the service is down"
        for path in (state_path(), Path(job.home or state_path())):
            if shortage := disk_shortage(path):
                return f"it has room, but the disk of {path} {shortage}"
        has_had_room_s = time.time() - max(job.submitted_at, self._last_end_at)
        if job.detached and has_had_room_s > _LONGEST_START_S:
            return f"it has room, but has not started. Its owner may find why in {job.home}/dispatcher.log"
        return None

    @cached_property
    def _is_service_down(self) -> bool:
        if not has_service():
            return False
        try:
            ServiceClient(timeout_s=_SERVICE_TIMEOUT_S, patience_s=0).running()
        except ServiceDownError:
            return True
        return False

    @cached_property
    def _last_end_at(self) -> float:
        """Nothing records when a job got room, but it usually comes of another's end."""
        last_at = 0.0
        for home in Homes().all():
            with suppress(OSError):
                last_at = max(last_at, (home.path / "ended").lstat().st_mtime)
        return last_at
