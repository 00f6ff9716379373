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
    leaving: bool


class Residents(dict[str, BoundPod]):
    """By UID."""

    def __init__(self) -> None:
        self._by_node: dict[str, set[str]] = {}

    def on(self, node: str) -> set[str]:
        return self._by_node.get(node, set())

    def enter(self, pod: Pod) -> None:
        meta, node = pod.metadata, intern(pod.spec.node_name)
        self._by_node.setdefault(node, set()).add(meta.uid)
        self[meta.uid] = BoundPod(
            intern(meta.namespace),
            meta.name,
            node,
            pod.spec.priority,
            meta.creation_timestamp or "",
            _shared(tuple(meta.labels.items())),
            any(condition.type == "Ready" and condition.status == "True" for condition in pod.status.conditions),
            meta.deletion_timestamp is not None,
        )

    def leave(self, uid: str) -> BoundPod | None:
        if resident := self.pop(uid, None):
            self._by_node[resident.node].remove(uid)
            if not self._by_node[resident.node]:
                del self._by_node[resident.node]
        return resident


@lru_cache(maxsize=4096)
def _shared(labels: Labels) -> Labels:
    """A workload's pods have the same labels, and most labels recur."""
    return tuple((intern(key), intern(value)) for key, value in labels)
