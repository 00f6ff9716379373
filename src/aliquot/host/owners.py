"""Tells monitoring what `aliquot run` jobs hold."""

from collections.abc import Collection

from aliquot.drivers import procfs
from aliquot.host.job_folder import JobFolder
from aliquot.host.ledger import LedgerReader
from aliquot.model.holding import Holding, Owner, OwnerReport


class RunJobs:
    def __init__(self) -> None:
        self._ledger = LedgerReader()
        self._keepers: dict[Owner, int] = {}

    def report(self, pids: Collection[int]) -> OwnerReport:
        jobs = self._ledger.started()
        if jobs is None:
            return OwnerReport([], {})
        holdings: list[Holding] = []
        roots: dict[int | None, Owner] = {}
        folders: list[tuple[JobFolder, Owner]] = []
        for job, folder in jobs:
            counters = folder.counters()
            if not counters.pids and not folder.is_alive():
                continue
            owner = Owner(user=procfs.user_name(job.uid), job_id=str(job.id))
            limited = bool(counters.pids) or folder.counters_file.exists()
            holdings += [
                Holding(owner, piece.id, not limited, piece.memory_mib, piece.cores, used if limited else None)
                for piece, used in zip(job.slices, counters.used_bytes, strict=False)
            ]
            roots |= dict.fromkeys(counters.pids - {0}, owner)
            folders.append((folder, owner))
        keepers = {owner: pid for folder, owner in folders if (pid := self._keepers.get(owner) or folder.keeper_pid())}
        self._keepers = keepers
        roots |= {pid: owner for owner, pid in keepers.items()}
        found = {pid: roots[root] for pid in pids if (root := _nearest(pid, roots))}
        return OwnerReport(holdings, found, problems={"ledger": None}, leaders=keepers)


def _nearest(pid: int | None, roots: Collection[int | None]) -> int | None:
    while pid and pid not in roots:
        pid = procfs.parent(pid)
    return pid
