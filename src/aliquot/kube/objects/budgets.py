"""PodDisruptionBudgets: which one an eviction would draw on, and how many more each allows. No I/O."""

from collections.abc import Hashable, Sequence

from aliquot.placement.quota import Requirement
from aliquot.podspec.pod import ApiObject

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"

# Stands for the budget of a pod that several select, which the API server refuses to evict.
SEVERAL_BUDGETS = "several"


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
        self.allowed: dict[Hashable, int] = {SEVERAL_BUDGETS: 0}  # how many more evictions, by the budget's key
        self.version = 0  # It grows with every change.
        self._selectors: dict[str, dict[str, tuple[Requirement, ...]]] = {}  # by namespace, and then by key

    def changed(self, budget: BudgetObject) -> None:
        self.deleted(budget.key)
        if budget.spec.selector is None:  # It selects no pod, whereas an empty one selects all.
            return
        in_namespace = self._selectors.setdefault(budget.metadata.namespace, {})
        in_namespace[budget.key] = _requirements(budget.spec.selector)
        is_current = budget.status.observed_generation >= budget.metadata.generation
        self.allowed[budget.key] = budget.status.disruptions_allowed if is_current else 0

    def deleted(self, key: str) -> None:
        self.version += 1
        self.allowed.pop(key, None)
        namespace, _, _ = key.partition("/")
        self._selectors.get(namespace, {}).pop(key, None)

    def listed(self, keys: set[str], began: float) -> None:
        for in_namespace in self._selectors.values():
            for key in in_namespace.keys() - keys:
                self.deleted(key)

    def covering(self, namespace: str, labels: Sequence[tuple[str, str]]) -> str | None:
        """Return the key in `allowed` that evicting a pod with these labels draws on, if any."""
        keys = []
        for key, requirements in self._selectors.get(namespace, {}).items():
            if all(requirement.is_met(labels) for requirement in requirements):
                keys.append(key)
        if len(keys) > 1:
            return SEVERAL_BUDGETS
        return keys[0] if keys else None


def _requirements(selector: _Selector) -> tuple[Requirement, ...]:
    labels = [Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
    expressions = [Requirement(term.key, term.operator, term.values) for term in selector.match_expressions]
    return (*labels, *expressions)
