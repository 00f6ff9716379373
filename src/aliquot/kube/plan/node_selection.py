"""The nodes that a pod's nodeSelector and tolerations allow, without a pass over them all for each pod."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from aliquot.kube.plan.node_file import DescribedNode
from aliquot.podspec.pod import PodSpec, Toleration

_HOSTNAME = "kubernetes.io/hostname"
_MOST_CACHED_SELECTIONS = 256

_Label = tuple[str, str]


class Selection(tuple[str, ...]):
    """Some nodes' names, in the order that they were described. Asking whether it has one takes no search."""

    _without: "tuple[Mapping[str, str], Selection] | None" = None  # the last one asked for

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def without(self, closed: Mapping[str, str]) -> "Selection":
        if not closed:
            return self
        if self._without is None or self._without[0] is not closed:
            self._without = (closed, Selection([name for name in self if name not in closed]))
        return self._without[1]


class NodeSelector:
    def __init__(self, nodes: Sequence[DescribedNode]) -> None:
        self._nodes = nodes
        self.names = [each.node.name for each in nodes]
        # An entry's nodes share one mapping of labels, which is read once however many they are.
        groups: dict[int, list[int]] = defaultdict(list)
        for position, each in enumerate(nodes):
            groups[id(each.labels)].append(position)
        self._groups_with: dict[_Label, list[list[int]]] = defaultdict(list)
        for positions in groups.values():
            labels = nodes[positions[0]].labels
            for label in labels.items():
                self._groups_with[label].append(positions)
            if _HOSTNAME not in labels:
                for position in positions:
                    self._groups_with[_HOSTNAME, self.names[position]].append([position])
        self.label_keys = {key for key, _ in self._groups_with}
        self._select = lru_cache(_MOST_CACHED_SELECTIONS)(self._find)

    def select(self, wanted: Mapping[str, str], tolerations: tuple[Toleration, ...]) -> Selection:
        return self._select(frozenset(wanted.items()), tolerations)

    def _find(self, wanted: frozenset[_Label], tolerations: tuple[Toleration, ...]) -> Selection:
        positions: Sequence[int] = range(len(self._nodes))
        if wanted:
            rarest = min((self._groups_with.get(label, []) for label in wanted), key=_node_count)
            positions = sorted(position for group in rarest for position in group)
        spec = PodSpec(containers=(), tolerations=tolerations)
        allowed = [self._nodes[position] for position in positions]
        return Selection([each.node.name for each in allowed if _has_all(each, wanted) and spec.tolerates(each.taints)])


def _node_count(groups: list[list[int]]) -> int:
    return sum(map(len, groups))


def _has_all(described: DescribedNode, wanted: frozenset[_Label]) -> bool:
    for key, value in wanted:
        default = described.node.name if key == _HOSTNAME else None
        if described.labels.get(key, default) != value:
            return False
    return True
