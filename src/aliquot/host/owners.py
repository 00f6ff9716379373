"""Tells monitoring what `aliquot run` jobs hold."""

import os
from collections.abc import Collection

from msgspec.structs import replace

from aliquot.drivers import procfs
from aliquot.drivers.limiter import read_limits
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.ledger.reader import LedgerReader
from aliquot.model.holding import Holding, Owner, OwnerReport, holding_of_slice


class RunJobs:
    def __init__(self) -> None:
        self._ledger = LedgerReader()
        self._keepers: dict[Owner, int] = {}  # remembered, so that each job's file is read once

    def report(self, pids: Collection[int]) -> OwnerReport:
        jobs = self._ledger.started()
        if jobs is None:
            return OwnerReport([], {})
        holdings: list[Holding] = []
        owner_by_root: dict[int, Owner] = {}  # A process belongs to the job of the nearest root above it.
        keepers: dict[Owner, int] = {}
        names: dict[Owner, str] = {}
        for job in jobs:
            folder = folder_of(job)
            counters = folder.counters()
            if not counters.pids and not folder.is_alive():
                continue
            owner = Owner(user=procfs.user_name(job.uid), job_id=str(job.id))
            if job.name:
                names[owner] = job.name
            is_limited = bool(counters.pids) or os.path.lexists(folder.counters_file)
            if job.resizable and job.asked_for_whole:
                is_limited = read_limits(folder.counters_file, job.slices) is not None  # It has been resized.
            for piece, used_bytes in zip(job.slices_in_force, counters.used_bytes, strict=False):
                holding = holding_of_slice(owner, piece, whole=not is_limited)
                holdings.append(replace(holding, used_bytes=used_bytes if is_limited else None))
            for pid in counters.pids:
                owner_by_root[pid] = owner
            keeper = self._keepers.get(owner) or folder.keeper_pid()
            if keeper:
                keepers[owner] = keeper
        self._keepers = keepers
        for owner, keeper in keepers.items():
            owner_by_root[keeper] = owner

        owner_by_pid = {}
        for pid in pids:
            if root := _nearest_root(pid, owner_by_root):
                owner_by_pid[pid] = owner_by_root[root]
        return OwnerReport(holdings, owner_by_pid, problems={"ledger": None}, leaders=keepers, names=names)


def _nearest_root(pid: int | None, roots: Collection[int]) -> int | None:
    """Return the process itself or its closest ancestor, if that is among the roots."""
    while pid and pid not in roots:
        pid = procfs.parent(pid)
    return pid
