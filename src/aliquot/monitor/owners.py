"""Asks each source of owners who holds what, and whose each process is."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from aliquot.model.holding import Holding, Owner, OwnerReport, PodDetails
from aliquot.monitor.collector import Problems
from aliquot.drivers.workers import Worker
from aliquot.support.errors import AliquotError


class OwnerSource(Protocol):
    def claims(self, pids: Collection[int]) -> OwnerReport: ...


class Ownership(NamedTuple):
    holdings: dict[str, list[Holding]]  # by the name that their source has for the device
    pids: dict[int, Owner]
    unknown: Collection[int]  # processes that may be anyone's. The rest are nobody's.
    details: dict[Owner, PodDetails] = {}


class Owners:
    """A process belongs to the first source that claims it, so give the innermost first.

    But a job inside a pod or a Slurm job that holds devices is part of that, or the same room would be counted twice.
    """

    def __init__(self, sources: Mapping[str, OwnerSource], patience_s: float) -> None:
        self._sources = [(source, Worker(name, patience_s)) for name, source in sources.items()]
        self._before: dict[int, Owner] = {}
        self._looked_up: set[int] = set()  # leaders that no outer source knows

    def ask(self, pids: set[int], problems: Problems) -> Ownership:
        found = Ownership({}, {}, (), {})
        complete = True
        leaders: dict[Owner, int] = {}
        inside: dict[int, Owner] = {}
        for source, worker in self._sources:
            sought = (pids - found.pids.keys()) | (set(leaders.values()) - self._looked_up)
            claims = worker.start(partial(source.claims, sought))()
            if isinstance(claims, AliquotError):
                problems[worker.name], complete = str(claims), False
                continue
            problems |= claims.problems
            complete &= claims.complete
            inside |= {pid: claims.pids[pid] for pid in leaders.values() if pid in claims.pids}
            leaders |= claims.leaders
            found.pids.update({pid: owner for pid, owner in claims.pids.items() if pid in pids})
            found.details.update(claims.details)
            for holding in claims.holdings:
                found.holdings.setdefault(holding.device, []).append(holding)
        self._looked_up = set(leaders.values()) - inside.keys() if complete else set()
        _absorb(found, {owner: inside[pid] for owner, pid in leaders.items() if pid in inside})
        unclaimed = pids - found.pids.keys()
        unseen = {pid for pid in unclaimed if not os.path.exists(f"/proc/{pid}")}
        # One that exited a moment ago is still its owner's, if that has other processes or a holding left.
        alive = {*found.pids.values(), *(h.owner for held in found.holdings.values() for h in held)} if unseen else ()
        found.pids.update({pid: self._before[pid] for pid in unseen if self._before.get(pid) in alive})
        self._before = found.pids
        return found._replace(unknown=(unseen if complete else unclaimed) - found.pids.keys())


def _absorb(found: Ownership, outer: dict[Owner, Owner]) -> None:
    holders = {holding.owner for held in found.holdings.values() for holding in held} if outer else ()
    if outer := {inner: owner for inner, owner in outer.items() if owner in holders}:
        found.pids.update({pid: outer.get(owner, owner) for pid, owner in found.pids.items()})
        for held in found.holdings.values():
            held[:] = [holding for holding in held if holding.owner not in outer]
