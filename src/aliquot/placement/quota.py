"""Limits on the device memory and compute that a namespace's jobs may hold together."""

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

Spending = Counter[tuple[str, Measure]]  # by kind of device, and by measure
_Size = tuple[str, int, int]  # a kind of device, MiB of its memory, and percent of its compute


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
        if self.operator == "In":
            return value in self.values
        if self.operator == "NotIn":
            return value not in self.values
        if self.operator == "Exists":
            return value is not None
        return value is None


class QuotaLimit(NamedTuple):
    """One line of a ResourceQuota."""

    quota: str  # the ResourceQuota's name
    resource: str  # as the quota spells it
    kind: str
    measure: Measure
    limit: int
    scope: tuple[Requirement, ...] = ()

    def covers(self, account: Account) -> bool:
        return all(term.is_met(account.traits) for term in self.scope)


class Quotas:
    """Every namespace's limits, and what its jobs hold."""

    def __init__(self) -> None:
        self.limits: dict[str, dict[str, tuple[QuotaLimit, ...]]] = {}  # by namespace, and then by quota
        self._spent: dict[str, dict[Account, Spending]] = {}  # by namespace first

    def set(self, namespace: str, quota: str, limits: tuple[QuotaLimit, ...]) -> bool:
        """Replace a quota's limits, or remove it if there are none. Return whether anything changed."""
        quotas = self.limits.setdefault(namespace, {})
        before = quotas.pop(quota, ())
        if limits:
            quotas[quota] = limits
        elif not quotas:
            del self.limits[namespace]
        return limits != before

    def charge(self, account: Account, grants: Iterable[Grant], sign: int = 1) -> None:
        """Charge a job's grants to the account. A `sign` of -1 refunds them."""
        accounts = self._spent.setdefault(account.namespace, {})
        spent = accounts.setdefault(account, Counter())
        for key, amount in spending(grants).items():
            spent[key] += sign * amount
        if not any(spent.values()):
            del accounts[account]
            if not accounts:
                del self._spent[account.namespace]

    def only(self, namespace: str) -> "Quotas":
        """Return a copy of one namespace's limits and charges, to try changes on."""
        twin = Quotas()
        twin.limits[namespace] = dict(self.limits.get(namespace, {}))
        twin._spent[namespace] = {account: spent.copy() for account, spent in self._spent.get(namespace, {}).items()}
        return twin

    def used(self, namespace: str, limit: QuotaLimit) -> int:
        accounts = self._spent.get(namespace, {})
        return sum(spent[limit.kind, limit.measure] for account, spent in accounts.items() if limit.covers(account))

    def every_limit(self) -> Iterator[tuple[str, QuotaLimit, int]]:
        """Yield a namespace, one of its limits and how much of that is used, in order of namespace and quota."""
        for namespace, quotas in sorted(self.limits.items()):
            for _, limits in sorted(quotas.items()):
                for limit in limits:
                    yield namespace, limit, self.used(namespace, limit)

    def limited(self, job: JobRequest, account: Account) -> JobRequest:
        """Return the job, held to what its account has left."""
        if account.namespace not in self.limits:
            return job
        kinds = {container.request.kind for container in job.containers}
        remaining = []
        for limits in self.limits[account.namespace].values():
            for limit in limits:
                if limit.kind in kinds and limit.covers(account):
                    left = limit.limit - self.used(account.namespace, limit)
                    remaining.append(QuotaRemaining(limit.quota, limit.kind, limit.measure, limit.limit, left))
        return replace(job, quota_remaining=tuple(remaining))


def spending(grants: Iterable[Grant]) -> Spending:
    """Return what one job's grants are charged."""
    containers = []
    for grant in grants:
        sizes = [(piece.kind, piece.memory_mib, piece.cores) for piece in grant.slices]
        containers.append((grant.role, sizes))
    return _peak(containers)


def least_spending(job: JobRequest, rules: Mapping[str, FitRule]) -> Spending:
    """Return what a job is charged whichever devices it gets. A size that depends on the device counts as none."""
    containers = []
    for container in job.containers:
        request = container.request
        memory_mib = rules[request.kind].least_memory_mib(request)
        size = (request.kind, memory_mib * request.count, request.cores * request.count)
        containers.append((container.role, [size]))
    return _peak(containers)


def overspent(quotas: Iterable[QuotaRemaining], spent: Spending) -> NodeFitFailure | None:
    """Return a failure for the first quota that has too little left, if any has."""
    for quota in quotas:
        need = spent[quota.kind, quota.measure]
        left = max(0, quota.left)
        # A limit of 0 bars even a job with no compute cap, which is charged nothing.
        if need > left or quota.limit == 0:
            return NodeFitFailure(DeviceFitFailure(Reason.ResourceQuotaNotFit, left, need), quota=quota)
    return None


def _peak(containers: Sequence[tuple[Role, list[_Size]]]) -> Spending:
    """Return the most that the containers which run together ever take."""
    peak: Spending = Counter()
    for phase in phases(containers):
        total: Spending = Counter()
        for sizes in phase:
            for kind, memory_mib, cores in sizes:
                total[kind, "memory"] += memory_mib
                total[kind, "cores"] += cores
        peak |= total  # The union of counters has the greater of each count.
    return peak
