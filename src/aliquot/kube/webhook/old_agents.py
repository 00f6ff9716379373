"""Notices the chart's agents that mount no file for the limiter's counters, as those of release 2b1c49c don't.

An upgrade replaces the scheduler in seconds and the agents over minutes. A pod is admitted before its node is known, so
while any such agent is left, each device container has to bring a volume for its counters.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from operator import attrgetter

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.identity import own_namespace
from aliquot.kube.client.watch import LIVE_PODS, Watch
from aliquot.podspec.pod import ApiObject, Metadata

MOUNTS_COUNTERS_LABEL = "aliquot.io/mounts-counters"  # The chart puts it on its agents' pods.
OLD_AGENTS = f"app.kubernetes.io/name=aliquot,app.kubernetes.io/component=agent,!{MOUNTS_COUNTERS_LABEL}"

_FIRST_ANSWER_S = 5
_RETRY_S = 2
_log = logging.getLogger(__name__)


class _AgentPod(ApiObject, frozen=True):
    metadata: Metadata


class OldAgents:
    def __init__(self) -> None:
        self._names: set[str] = set()  # of their pods. One that is terminating may still answer the kubelet.
        self._watch = Watch(_AgentPod, attrgetter("metadata.name"), self._found, self._left, self._listed)

    def may_exist(self) -> bool:
        """Also true while the answer isn't known, since a pod with the volume works under either kind of agent."""
        is_known = self._watch.synced.is_set() and self._watch.problem is None
        return bool(self._names) or not is_known

    @asynccontextmanager
    async def following(self, api: Api) -> AsyncIterator[None]:
        """Keep the answer up to date. Entering waits for the first one, but not for long."""
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self._follow(api))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._watch.synced.wait(), _FIRST_ANSWER_S)
            yield
            task.cancel()

    async def _follow(self, api: Api) -> None:
        namespace = await ask_for_namespace(api)
        await self._watch.run(api, f"/api/v1/namespaces/{namespace}/pods", LIVE_PODS, labels=OLD_AGENTS)

    def _found(self, pod: _AgentPod) -> None:
        if not self._names:
            _log.info(
                "the agent %s is of an earlier release. Until all such are replaced, new device pods get an emptyDir.",
                pod.metadata.name,
            )
        self._names.add(pod.metadata.name)

    def _left(self, name: str) -> None:
        if self._names == {name}:
            _log.info("no agent of an earlier release is left, so new device pods get no emptyDir.")
        self._names.discard(name)

    def _listed(self, names: set[str], began: float) -> None:
        for name in self._names - names:
            self._left(name)


async def ask_for_namespace(api: Api) -> str:
    problem = None
    while True:
        try:
            return await own_namespace(api)
        except ApiError as error:
            if str(error) != problem:
                problem = str(error)
                _log.warning("can't tell our namespace, so device pods get an emptyDir and no right-sizing: %s", error)
        await asyncio.sleep(_RETRY_S)
