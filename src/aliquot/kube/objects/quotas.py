"""Reads ResourceQuotas, under HAMi's keys, and which of their scopes a pod is in."""

import logging
import math
from functools import lru_cache

from aliquot.model.request import Measure
from aliquot.placement.quota import Account, QuotaLimit, Requirement
from aliquot.podspec.pod import ApiObject, Metadata, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError
from aliquot.support.quantity import MIB, parse_quantity

QUOTAS = "/api/v1/resourcequotas"

_MEASURES: dict[str, Measure] = {"memory": "memory", "cores": "cores"}
_LEAST_BYTES = 10**9  # as MiB, that would be a petabyte
_log = logging.getLogger(__name__)


class _ScopeTerm(ApiObject, frozen=True):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class _ScopeSelector(ApiObject, frozen=True):
    match_expressions: tuple[_ScopeTerm, ...] = ()


class _QuotaSpec(ApiObject, frozen=True):
    hard: dict[str, str] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class QuotaObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: _QuotaSpec = _QuotaSpec()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


def read_limits(quota: QuotaObject, reader: PodReader) -> tuple[QuotaLimit, ...]:
    """Return the quota's limits on device memory and cores. One that can have no effect is logged."""
    name = quota.metadata.name
    scope = _scope(quota.spec)
    limits = []
    for key, text in quota.spec.hard.items():
        resource = key.removeprefix("limits.")
        if not key.startswith("limits.") or not reader.names.is_ours(resource):
            continue
        try:
            kind, role = reader.names.resolve(resource, (), [])
            if role == "memory":
                amount = _memory_mib(text, reader.config.kinds[kind].memory_factor)
            elif role == "cores":
                amount = math.floor(parse_quantity(text).value)
            else:
                raise InputError("only device memory and cores can be limited this way.")
            limits.append(QuotaLimit(name, resource, kind, _MEASURES[role], amount, scope))
        except InputError as error:
            _log.warning("ResourceQuota %s/%s: %s has no effect: %s", quota.metadata.namespace, name, key, error)
    return tuple(limits)


def _scope(spec: _QuotaSpec) -> tuple[Requirement, ...]:
    requirements = [Requirement(scope_name) for scope_name in spec.scopes]
    for term in spec.scope_selector.match_expressions:
        requirements.append(Requirement(term.scope_name, term.operator, term.values))
    return tuple(requirements)


def _memory_mib(text: str, memory_factor: int) -> int:
    """Read a limit that is either in bytes, such as 16Gi, or in the resource's own unit.

    A team's MiB run into millions, which the API server spells 2M, so a suffix alone doesn't mean bytes.
    """
    quantity = parse_quantity(text)
    least_bytes = MIB if quantity.suffix.endswith("i") else _LEAST_BYTES
    if quantity.value >= least_bytes:
        return math.floor(quantity.value / MIB)
    return math.floor(quantity.value * memory_factor)


def account_of(pod: Pod) -> Account:
    """Return the pod's namespace, with the quota scopes that the pod is in."""
    spec = pod.spec
    traits = [
        ("NotTerminating" if spec.active_deadline_seconds is None else "Terminating", ""),
        ("BestEffort" if pod.status.qos_class == "BestEffort" else "NotBestEffort", ""),
    ]
    if spec.priority_class_name:
        traits.append(("PriorityClass", spec.priority_class_name))
    if spec.has_affinity_across_namespaces():
        traits.append(("CrossNamespacePodAffinity", ""))
    return _shared_account(pod.metadata.namespace, tuple(traits))


_shared_account = lru_cache(maxsize=4096)(Account)  # One object serves a namespace's thousands of pods.
