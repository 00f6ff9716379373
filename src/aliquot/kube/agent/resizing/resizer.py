"""Gives each of a node's pods that has a grant a keeper, so that no pod can hold up another."""

import asyncio

from aliquot.kube.agent.resizing.keeper import Keeper, NodeParts
from aliquot.kube.objects.injection import is_grant_key
from aliquot.podspec.pod import Pod


class Resizer:
    def __init__(self, node: NodeParts, pods_changed: asyncio.Event) -> None:
        self._node = node
        self._pods_changed = pods_changed
        self._keepers: dict[str, Keeper] = {}  # by the pod's UID
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._node.driver_limits.follow_containers(self._wake))
            while True:
                self._pods_changed.clear()
                self._follow_pods(tasks)
                await self._pods_changed.wait()

    def _follow_pods(self, tasks: asyncio.TaskGroup) -> None:
        pods = {uid: pod for uid, pod in self._node.live_pods().items() if _has_grant(pod)}
        for uid in self._keepers.keys() - pods.keys():
            del self._keepers[uid]
            self._tasks.pop(uid).cancel()
        for uid, pod in pods.items():
            if uid not in self._keepers:
                self._keepers[uid] = Keeper(self._node, pod)
                self._tasks[uid] = tasks.create_task(self._keepers[uid].run())
            self._keepers[uid].follow(pod)

    def _wake(self, uid: str) -> None:
        if keeper := self._keepers.get(uid):
            keeper.wake()


def _has_grant(pod: Pod) -> bool:
    return any(is_grant_key(key) for key in pod.metadata.annotations)
