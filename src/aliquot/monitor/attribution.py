"""Divides a device's use among its owners. No I/O.

Each process counts for one owner or for none, so slices and the unowned rest add up to the device.
"""

from collections.abc import Sequence

from aliquot.model.holding import Holding, Owner
from aliquot.model.readings import Missing, Process, Unit, total
from aliquot.model.shares import Shares, SliceUse
from aliquot.monitor.owners import Ownership
from aliquot.support.quantity import MIB

# A device's own figure is a little above its processes' sum. Any process that it left out would be larger than this.
_UNLISTED_BYTES = 64 * MIB
_UNLISTED_BYTES_EACH = 16 * MIB


def divide(unit: Unit, ownership: Ownership) -> Shares:
    processes = _processes_by_owner(unit, ownership)
    holdings = _holdings(unit, ownership, running=list(processes))
    has_hidden = _has_hidden_processes(unit, ownership)
    _gather_sharers(processes, holdings, has_hidden)
    # Each process's samples are rounded and timed apart, so together they can pass the whole.
    overshoot = max(1.0, sum(process.busy_ratio or 0 for process in unit.processes or ()))

    def memory_and_compute(owner: Owner | None) -> tuple[int | None, float | None]:
        if has_hidden and (owner is None or owner not in processes):
            return None, None
        own = processes.get(owner, ())
        memory = total(process.memory_bytes for process in own)
        busy = total(process.busy_ratio for process in own)
        return memory, None if busy is None else busy / overshoot

    unowned_memory, unowned_compute = memory_and_compute(None)
    has_one_user = len(holdings) == 1 and None not in processes
    slices = []
    for holding in holdings:
        memory, compute = memory_and_compute(holding.owner)
        if memory is None:
            memory = holding.used_bytes
        if holding.start is not None:
            compute = None  # Only the whole instance is measured, and a process may come and go between two samples.
        # Whatever runs on it is this owner's, if nobody else is given any or seen on it.
        if has_one_user and not holding.template and (holding.whole or not has_hidden):
            if memory is None:
                memory = unit.used_bytes
            if compute is None and unit.busy_ratio is not None and unit.share is not None:
                compute = unit.busy_ratio * unit.share
            if memory is not None:
                unowned_memory = 0
                unowned_compute = 0.0
        slices.append(_slice(unit, holding, memory, compute))

    why_missing = Missing.NOT_SUPPORTED
    if has_hidden and unit.processes is not None:
        why_missing = Missing.HIDDEN_PROCESSES
    return Shares(tuple(slices), unowned_memory, unowned_compute, why_missing, holdings)


def add_up(partitions: Sequence[Shares]) -> Shares:
    """Return a device's shares, given those of its partitions."""
    return Shares(
        slices=tuple(use for shares in partitions for use in shares.slices),
        unowned_memory_bytes=total(shares.unowned_memory_bytes for shares in partitions),
        unowned_compute_ratio=total(shares.unowned_compute_ratio for shares in partitions),
        why_missing=min(shares.why_missing for shares in partitions),  # hidden_processes, if any has that
        holdings=tuple(holding for shares in partitions for holding in shares.holdings),
    )


def _processes_by_owner(unit: Unit, ownership: Ownership) -> dict[Owner | None, list[Process]]:
    """Those under None are nobody's. Those that may be anyone's are left out."""
    by_owner: dict[Owner | None, list[Process]] = {}
    for process in unit.processes or ():
        if process.pid not in ownership.unknown:
            owner = ownership.pids.get(process.pid)
            by_owner.setdefault(owner, []).append(process)
    return by_owner


def _holdings(unit: Unit, ownership: Ownership, running: Sequence[Owner | None]) -> tuple[Holding, ...]:
    """Return one for each owner, though its sources may list it under several of the unit's names."""
    by_owner = {}
    for name in unit.names:
        for holding in ownership.holdings.get(name, ()):
            if _is_placed_on(holding, unit, running):
                by_owner[holding.owner] = holding
    listed = {user for holding in by_owner.values() for user in holding.users}
    # A privileged pod, or a Slurm job at a site with no prolog, is known by its processes alone.
    for owner in running:
        if owner and owner not in listed:
            by_owner[owner] = Holding(owner, device=unit.names[0])
    return tuple(by_owner.values())


def _is_placed_on(holding: Holding, unit: Unit, running: Sequence[Owner | None]) -> bool:
    """Tell apart the MIG instances of one profile. Their ids can't, since the driver gives those out again."""
    if holding.start is None:
        return True
    if unit.start is None:  # The driver tells positions only to a privileged process.
        return any(user in running for user in holding.users)
    return holding.start == unit.start


def _gather_sharers(
    processes: dict[Owner | None, list[Process]], holdings: Sequence[Holding], has_hidden: bool
) -> None:
    """Move the processes of all the containers that share a slice to the first of them."""
    for holding in holdings:
        if not holding.sharers:
            continue
        of_each = [processes.pop(user, []) for user in holding.users]
        # A container that seems to have none may have the hidden ones, and then the slice's use is unknown.
        if any(of_each) and (all(of_each) or not has_hidden):
            processes[holding.owner] = [process for its_own in of_each for process in its_own]


def _has_hidden_processes(unit: Unit, ownership: Ownership) -> bool:
    """Outside the host's PID namespace a driver lists ids that mean nothing here, or leaves those processes out."""
    if unit.processes is None or any(process.pid in ownership.unknown for process in unit.processes):
        return True
    listed = total(process.memory_bytes for process in unit.processes)
    if listed is None or unit.used_bytes is None or not unit.idles_at_zero:
        return False
    return unit.used_bytes - listed > _UNLISTED_BYTES + _UNLISTED_BYTES_EACH * len(unit.processes)


def _slice(unit: Unit, holding: Holding, memory: int | None, compute: float | None) -> SliceUse:
    memory_limit = unit.total_bytes if holding.whole else None
    if holding.memory_mib:
        memory_limit = holding.memory_mib * MIB
    compute_limit = unit.share if holding.whole else None
    if holding.cores:
        compute_limit = holding.cores / 100
    return SliceUse(
        owner=holding.owner,
        memory_used_bytes=memory,
        memory_limit_bytes=memory_limit,
        compute_used_ratio=compute,
        compute_limit_ratio=compute_limit,
        part=unit.profile or holding.template or "",
        part_id=unit.partition_id,
        claim=holding.claim,
        memory_guaranteed_bytes=None if holding.guaranteed_mib is None else holding.guaranteed_mib * MIB,
    )
