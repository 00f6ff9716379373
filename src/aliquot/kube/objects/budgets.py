"""PodDisruptionBudgets: which one an eviction would draw on, and how many more each allows. No I/O."""

from collections.abc import Hashable, Sequence

from aliquot.placement.quota import Requirement
from aliquot.podspec.pod import ApiObject

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


class _Term(ApiObject, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Selector(ApiObject, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Term, ...] = ()


class _Metadata(ApiObject, frozen=True):
    namespace: str
    name: str
    generation: int = 0


class _Spec(ApiObject, frozen=True):
    selector: _Selector | None = None


class _Status(ApiObject, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class BudgetObject(ApiObject, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


class Budgets:
    def __init__(self) -> None:
        # The API server refuses to evict a pod that several budgets select.
        self.allowed: dict[Hashable, int] = {"several": 0}
        self.version = 0
        self._selectors: dict[str, dict[str, tuple[Requirement, ...]]] = {}

    def changed(self, budget: BudgetObject) -> None:
        self.deleted(budget.key)
        if (selector := budget.spec.selector) is not None:
            self._selectors.setdefault(budget.metadata.namespace, {})[budget.key] = (
                *(Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()),
                *(Requirement(term.key, term.operator, term.values) for term in selector.match_expressions),
            )
            is_current = budget.status.observed_generation >= budget.metadata.generation
            self.allowed[budget.key] = budget.status.disruptions_allowed if is_current else 0

    def deleted(self, key: str) -> None:
        self.version += 1
        self.allowed.pop(key, None)
        self._selectors.get(key.partition("/")[0], {}).pop(key, None)

    def listed(self, keys: set[str], began: float) -> None:
        for key in {key for selectors in self._selectors.values() for key in selectors} - keys:
            self.deleted(key)

    def covering(self, namespace: str, labels: Sequence[tuple[str, str]]) -> str | None:
        selectors = self._selectors.get(namespace, {})
        keys = [key for key, terms in selectors.items() if all(term.is_met(labels) for term in terms)]
        return "several" if len(keys) > 1 else keys[0] if keys else None
