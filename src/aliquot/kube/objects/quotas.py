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


def read_caps(quota: QuotaObject, reader: PodReader) -> tuple[QuotaLimit, ...]:
    spec, name = quota.spec, quota.metadata.name
    terms = (Requirement(term.scope_name, term.operator, term.values) for term in spec.scope_selector.match_expressions)
    scope = (*map(Requirement, spec.scopes), *terms)
    caps = []
    for key, text in spec.hard.items():
        resource = key.removeprefix("limits.")
        if resource == key or not reader.names.is_ours(resource):
            continue
        try:
            kind, role = reader.names.resolve(resource, (), [])
            if role not in _MEASURES:
                raise InputError("only device memory and cores can be limited this way.")
            limit = _amount(text, reader.config.kinds[kind].memory_factor if role == "memory" else None)
            caps.append(QuotaLimit(name, resource, kind, _MEASURES[role], limit, scope))
        except InputError as error:
            _log.warning("ResourceQuota %s/%s: %s has no effect: %s", quota.metadata.namespace, name, key, error)
    return tuple(caps)


def _amount(text: str, memory_factor: int | None) -> int:
    """A team's MiB run into millions, which the API server spells 2M, so the rule for pods won't do."""
    quantity = parse_quantity(text)
    if memory_factor and quantity.value >= (MIB if quantity.suffix.endswith("i") else _LEAST_BYTES):
        return math.floor(quantity.value / MIB)
    return math.floor(quantity.value * (memory_factor or 1))


def account_of(pod: Pod) -> Account:
    spec = pod.spec
    traits = [
        ("NotTerminating" if spec.active_deadline_seconds is None else "Terminating", ""),
        ("BestEffort" if pod.status.qos_class == "BestEffort" else "NotBestEffort", ""),
    ]
    if spec.priority_class_name:
        traits.append(("PriorityClass", spec.priority_class_name))
    if spec.has_affinity_across_namespaces():
        traits.append(("CrossNamespacePodAffinity", ""))
    return _shared(pod.metadata.namespace, tuple(traits))


_shared = lru_cache(maxsize=4096)(Account)  # One object serves a namespace's thousands of pods.
