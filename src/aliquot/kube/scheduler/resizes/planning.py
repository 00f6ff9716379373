"""Works out the step that serves a request or a wish, or why there is none. No I/O."""

import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects import resizes
from aliquot.kube.objects.resizes import Request, Step, Wish
from aliquot.kube.scheduler.resizes.accounts import LoanAccounts
from aliquot.kube.scheduler.resizes.loans import Loans
from aliquot.kube.scheduler.resizes.pods import ResizingPod
from aliquot.model.device import Device
from aliquot.model.grant import Grant, Slice
from aliquot.model.request import QuotaRemaining
from aliquot.model.resize import ResizeRefusedError, Size, resized, with_limits
from aliquot.model.team import WHOLE_DEVICE
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.placement.growth import why_cannot_grow
from aliquot.placement.quota import Spending
from aliquot.podspec import elastic

UNDO_REASON = "it reached the limit that right-sizing had cut it to"

# A loan is an eighth more than was wished for, in whole units, so that a growing job doesn't wait at each allocation.
_EXTRA_SHARE = 8
_LOAN_UNIT_MIB = 256


class Planner:
    """Its methods raise ResizeRefusedError."""

    def __init__(self, config: Config, fleet: Fleet, loans: Loans, accounts: LoanAccounts) -> None:
        self._config = config
        self._fleet = fleet
        self._loans = loans
        self._accounts = accounts
        self.able_nodes: set[str] = set()  # whose agents carry resizes out

    def devices_of(self, node: str) -> tuple[Device, ...]:
        return self._fleet.state(node).node.devices

    def for_request(self, resizing: ResizingPod, request: Request) -> Step:
        grant = resizes.grant_named(resizing.grants, request.container)
        for piece in grant.slices:
            if reason := self._config.vendor_of(piece.kind).why_fixed(piece.mode, piece.template):
                raise ResizeRefusedError("impossible", f"{reason}. Change its request, and create it again.")
        if request.memory_mib is None and request.cores is None:
            raise ResizeRefusedError("impossible", "the request has no size. Give memory_mib, cores or both.")
        if resizing.node not in self.able_nodes:
            raise ResizeRefusedError(
                "impossible", f"the agent on {resizing.node} can't resize. Upgrade it, and create the pod again."
            )
        if resizing.pod.metadata.deletion_timestamp:
            raise ResizeRefusedError("impossible", "it is being deleted.")
        if resizing.is_evicted:
            raise ResizeRefusedError("impossible", "it is being evicted.")
        if resizing.pod.status.phase != "Running":
            raise ResizeRefusedError("busy", "it has not started yet.")
        return replace(self._guaranteed_step(resizing, grant, request.size), request=request.id, reason=request.reason)

    def for_wish(self, resizing: ResizingPod, wish: Wish) -> Step:
        grant = resizing.grant_of(wish.container)
        if grant is None or len(wish.limits_mib) != len(grant.slices):
            raise ResizeRefusedError("impossible", "the wish doesn't match its grant.")
        pairs = list(zip(grant.slices, wish.limits_mib, strict=True))
        if all(limit_mib <= piece.memory_mib for piece, limit_mib in pairs):
            return replace(yielding_step(resizing, grant, wish.limits_mib), wish=wish.number)
        if resizing.is_evicted:
            raise ResizeRefusedError("impossible", "it is being evicted.")
        needs_mib = [max(piece.memory_mib, limit_mib) for piece, limit_mib in pairs]
        step = self._undoing(resizing, grant, max(needs_mib)) or self._lending(resizing, grant, needs_mib)
        return replace(step, wish=wish.number)

    def _guaranteed_step(self, resizing: ResizingPod, grant: Grant, size: Size) -> Step:
        """Check the new size as a new request would be checked, in the place of the old."""
        changed = replace(grant, slices=resized(grant.slices, size))
        changed = elastic.with_ceiling(changed, resizing.pod.metadata.annotations, self._config)
        step = _next_step(resizing, grant, changed.slices)
        old = self._fleet.allocations[resizing.uid]
        new = replace(old, grants=tuple(each.guaranteed() for each in resizes.set_aside(resizing.grants, step)))
        if refusal := why_cannot_grow(self._fleet.state(resizing.node), old, new):
            raise ResizeRefusedError(refusal.cause, refusal.message)
        self._check_quotas(old, self._fleet.spent_by(new) - self._fleet.spent_by(old), counts_loans=False)
        return step

    def _undoing(self, resizing: ResizingPod, grant: Grant, need_mib: int) -> Step | None:
        """Give a container that right-sizing has cut all of its memory back, or else as much as it needs."""
        annotations = resizing.pod.metadata.annotations
        former_mib = elastic.cut_from_mib(annotations, grant.container)
        if need_mib > former_mib:
            return None
        # An allocation waits, and can't outwait an eviction. So a smaller size that is free comes first.
        for memory_mib in (former_mib, min(former_mib, _generous(need_mib)), need_mib):
            if not self._loans.needs_lent_memory(_growth_to(memory_mib, resizing.node, grant)):
                with suppress(ResizeRefusedError):
                    return self._undoing_step(resizing, grant, memory_mib)
        with suppress(ResizeRefusedError):
            return self._undoing_step(resizing, grant, min(former_mib, _generous(need_mib)))
        if need_mib <= elastic.loan_ceiling_mib(annotations, grant.container):
            return None
        return self._undoing_step(resizing, grant, need_mib)

    def _undoing_step(self, resizing: ResizingPod, grant: Grant, memory_mib: int) -> Step:
        return replace(self._guaranteed_step(resizing, grant, Size(memory_mib)), reason=UNDO_REASON)

    def _lending(self, resizing: ResizingPod, grant: Grant, needs_mib: Sequence[int]) -> Step:
        ceiling_mib = elastic.loan_ceiling_mib(resizing.pod.metadata.annotations, grant.container)
        spare = self._loans.spare_mib(resizing.node)
        limits_mib = []
        for piece, need_mib in zip(grant.slices, needs_mib, strict=True):
            if need_mib == piece.memory_mib:
                limits_mib.append(need_mib)
                continue
            if need_mib > ceiling_mib:
                raise ResizeRefusedError("impossible", f"{need_mib} MiB is over its ceiling.")
            most_mib = piece.memory_mib + spare[piece.id]
            if need_mib > most_mib:
                raise ResizeRefusedError(
                    "no-room", f"it needed {need_mib} MiB of device {piece.index}, and could have {most_mib}."
                )
            limits_mib.append(min(_generous(need_mib), ceiling_mib, most_mib))
        with suppress(ResizeRefusedError):
            return self._loan_step(resizing, grant, limits_mib)
        return self._loan_step(resizing, grant, needs_mib)

    def _loan_step(self, resizing: ResizingPod, grant: Grant, limits_mib: Sequence[int]) -> Step:
        step = _next_step(resizing, grant, with_limits(grant.slices, limits_mib))
        held = self._fleet.allocations[resizing.uid]
        before = self._fleet.spent_by(replace(held, grants=resizing.grants))
        after = self._fleet.spent_by(replace(held, grants=resizes.set_aside(resizing.grants, step)))
        self._check_quotas(held, after - before, counts_loans=True)
        return step

    def _check_quotas(self, held: Allocation, more: Spending, *, counts_loans: bool) -> None:
        """A loan must fit in what a quota has left beside other loans. No loan keeps a guarantee out of it."""
        if held.account is None:
            return
        for allowance in self._fleet.quotas.allowances([held.account]):
            need = allowance.charged(held.account, more)
            if not need:
                continue
            left = allowance.quota.left
            if counts_loans:
                left -= self._accounts.lent_under(allowance)
            if need > left:
                raise ResizeRefusedError("no-room", _over_quota(allowance.quota, max(0, left), need))


def yielding_step(resizing: ResizingPod, grant: Grant, limits_mib: Sequence[int]) -> Step:
    return replace(_next_step(resizing, grant, with_limits(grant.slices, limits_mib)), yielding=True)


def trial_step(resizing: ResizingPod, grant: Grant, request: str) -> Step:
    """Return a step that yields nothing, which only a limiter that can't be changed refuses."""
    return replace(_next_step(resizing, grant, grant.slices), yielding=True, trial_for=request)


def _growth_to(memory_mib: int, node: str, grant: Grant) -> Allocation:
    """Return the room that a container needs, beside what it has, for this limit."""
    more = (replace(piece.guaranteed(), memory_mib=max(0, memory_mib - piece.memory_mib)) for piece in grant.slices)
    return Allocation(node, (replace(grant, slices=tuple(more)),))


def _next_step(resizing: ResizingPod, grant: Grant, slices: tuple[Slice, ...]) -> Step:
    return Step(resizing.record.steps + 1, grant.container, slices)


def _generous(need_mib: int) -> int:
    wanted_mib = need_mib + need_mib // _EXTRA_SHARE
    return math.ceil(wanted_mib / _LOAN_UNIT_MIB) * _LOAN_UNIT_MIB


def _over_quota(quota: QuotaRemaining, left: int, need: int) -> str:
    if quota.measure == "share":
        devices = f"{need / WHOLE_DEVICE:.2f} devices more, and {left / WHOLE_DEVICE:.2f} are left"
        return f"it needs {devices} under the ceiling of the team {quota.quota}."
    unit = " MiB" if quota.measure == "memory" else "% of a device's compute"
    return f"it needs {need}{unit} more, and the ResourceQuota {quota.quota} has {left} left."
