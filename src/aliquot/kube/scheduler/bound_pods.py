"""The little that the scheduler keeps of each bound pod. No I/O."""

from functools import lru_cache
from sys import intern

from msgspec import Struct

from aliquot.podspec.pod import Pod

Labels = tuple[tuple[str, str], ...]


class BoundPod(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    node: str
    priority: int
    created: str
    labels: Labels
    ready: bool
    terminating: bool


class BoundPods(dict[str, BoundPod]):
    """The bound pods by UID, with an index by node."""

    def __init__(self) -> None:
        self._by_node: dict[str, set[str]] = {}

    def on(self, node: str) -> set[str]:
        """Return the UIDs of a node's pods."""
        return self._by_node.get(node, set())

    def add(self, pod: Pod) -> None:
        metadata = pod.metadata
        node = intern(pod.spec.node_name)
        self._by_node.setdefault(node, set()).add(metadata.uid)
        self[metadata.uid] = BoundPod(
            namespace=intern(metadata.namespace),
            name=metadata.name,
            node=node,
            priority=pod.spec.priority,
            created=metadata.creation_timestamp or "",
            labels=_intern_labels(tuple(metadata.labels.items())),
            ready=any(condition.type == "Ready" and condition.status == "True" for condition in pod.status.conditions),
            terminating=metadata.deletion_timestamp is not None,
        )

    def remove(self, uid: str) -> BoundPod | None:
        bound = self.pop(uid, None)
        if bound is None:
            return None
        on_node = self._by_node[bound.node]
        on_node.remove(uid)
        if not on_node:
            del self._by_node[bound.node]
        return bound


@lru_cache(maxsize=4096)
def _intern_labels(labels: Labels) -> Labels:
    """Return a shared copy, since a workload's pods have the same labels, and most labels recur."""
    return tuple((intern(key), intern(value)) for key, value in labels)
