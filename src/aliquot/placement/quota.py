"""Caps on the device memory and compute that a namespace's jobs may hold together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Grant
from aliquot.model.request import JobRequest, Measure, QuotaRemaining, Role
from aliquot.placement.reasons import NodeFitFailure
from aliquot.podspec.pod import phases
from aliquot.vendors.fit_rule import FitRule

Spending = Counter[tuple[str, Measure]]  # by kind of device


class Account(NamedTuple):
    """Whom a job is charged to."""

    namespace: str
    traits: tuple[tuple[str, str], ...] = ()  # the scopes that it is in, each with its value


class Requirement(NamedTuple):
    """One term of a Kubernetes selector."""

    key: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def is_met(self, pairs: Iterable[tuple[str, str]]) -> bool:
        value = next((value for key, value in pairs if key == self.key), None)
        found = value in self.values if self.operator in ("In", "NotIn") else value is not None
        return found == (self.operator in ("In", "Exists"))


class QuotaLimit(NamedTuple):
    quota: str
    resource: str  # as the quota spells it
    kind: str
    measure: Measure
    limit: int
    scope: tuple[Requirement, ...] = ()

    def covers(self, account: Account) -> bool:
        return all(term.is_met(account.traits) for term in self.scope)


class Quotas:
    def __init__(self) -> None:
        self.limits: dict[str, dict[str, tuple[QuotaLimit, ...]]] = {}  # by namespace, and then by quota
        self._spent: dict[str, dict[Account, Spending]] = {}

    def set(self, namespace: str, quota: str, caps: tuple[QuotaLimit, ...]) -> bool:
        """Returns whether anything changed."""
        own = self.limits.setdefault(namespace, {})
        before = own.pop(quota, ())
        if caps:
            own[quota] = caps
        elif not own:
            del self.limits[namespace]
        return caps != before

    def charge(self, account: Account, grants: Iterable[Grant], sign: int = 1) -> None:
        accounts = self._spent.setdefault(account.namespace, {})
        spent = accounts.setdefault(account, Counter())
        for key, amount in spending(grants).items():
            spent[key] += sign * amount
        if not any(spent.values()):
            del accounts[account]
            if not accounts:
                del self._spent[account.namespace]

    def used(self, namespace: str, cap: QuotaLimit) -> int:
        accounts = self._spent.get(namespace, {})
        return sum(spent[cap.kind, cap.measure] for account, spent in accounts.items() if cap.covers(account))

    def every_limit(self) -> Iterator[tuple[str, QuotaLimit, int]]:
        """With its namespace and its use."""
        for namespace, quotas in sorted(self.limits.items()):
            for cap in (cap for _, caps in sorted(quotas.items()) for cap in caps):
                yield namespace, cap, self.used(namespace, cap)

    def limited(self, demand: JobRequest, account: Account) -> JobRequest:
        """The demand, held to what its account has left."""
        if account.namespace not in self.limits:
            return demand
        kinds = {claim.request.kind for claim in demand.containers}
        allowances = (
            QuotaRemaining(cap.quota, cap.kind, cap.measure, cap.limit, cap.limit - self.used(account.namespace, cap))
            for caps in self.limits[account.namespace].values()
            for cap in caps
            if cap.kind in kinds and cap.covers(account)
        )
        return replace(demand, quota_remaining=tuple(allowances))


def spending(grants: Iterable[Grant]) -> Spending:
    return _peak([(grant.role, [(p.kind, p.memory_mib, p.cores) for p in grant.slices]) for grant in grants])


def least_spending(demand: JobRequest, rules: Mapping[str, FitRule]) -> Spending:
    """On whatever devices: a size that depends on the device counts as none."""
    sizes = []
    for claim in demand.containers:
        request = claim.request
        memory_mib = rules[request.kind].least_memory_mib(request)
        sizes.append((claim.role, [(request.kind, memory_mib * request.count, request.cores * request.count)]))
    return _peak(sizes)


def overspent(allowances: Iterable[QuotaRemaining], spent: Spending) -> NodeFitFailure | None:
    for allowance in allowances:
        need = spent[allowance.kind, allowance.measure]
        # A limit of 0 bars even a job with no compute cap, which is charged nothing.
        if need > max(0, allowance.left) or not allowance.limit:
            return NodeFitFailure(
                DeviceFitFailure(Reason.ResourceQuotaNotFit, max(0, allowance.left), need), quota=allowance
            )
    return None


def _peak(containers: Sequence[tuple[Role, list[tuple[str, int, int]]]]) -> Spending:
    peak: Spending = Counter()
    for phase in phases(containers):
        total: Spending = Counter()
        for kind, memory_mib, cores in (size for sizes in phase for size in sizes):
            total[kind, "memory"] += memory_mib
            total[kind, "cores"] += cores
        peak |= total
    return peak
