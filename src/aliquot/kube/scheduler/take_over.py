"""Turns a standby's cache, which may lag, into one that a leader can decide on.

Afterwards the cache has every bind that an earlier leader made, and no other bind of that leader's can succeed. The
same goes for the resizes that it began. The unbound pods come from the cache, since an API server may have to read
every pod to find them.
"""

import asyncio
import logging
from collections.abc import Collection

from aliquot.kube.client.api import ApiError
from aliquot.kube.client.catch_up import CatchUp
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.podspec.pod import Pod

_RETRY_S = 1
_log = logging.getLogger(__name__)


async def bring_up_to_date(catch_up: CatchUp, since: float) -> None:
    """Wait until the watch has shown every change that was made before `since`, which is not in the future."""
    if not catch_up.has_listed_since(since):
        await catch_up.to([await _present_version(catch_up)])


async def take_over(cache: SchedulerCache, catch_up: CatchUp, activator: PodActivator, since: float) -> None:
    """`catch_up` is for the pods, and `since` is the time after which no earlier leader can have begun a bind."""
    versions = []
    if not catch_up.has_listed_since(since):
        versions.append(await _present_version(catch_up))

    # Changing the known pods first also gives the watch of an idle cluster something to arrive at.
    known = _contested(cache)
    versions += await _void_binds(known.values(), activator)
    await catch_up.to(versions)

    # The cache now has every pod that an earlier leader could have been asked about.
    missed = [pod for uid, pod in _contested(cache).items() if uid not in known]
    await catch_up.to(await _void_binds(missed, activator))


def _contested(cache: SchedulerCache) -> dict[str, Pod]:
    """Return the pods to which an earlier leader could be giving room, by a bind or by a resize."""
    return cache.unbound | cache.resizer.may_grow()


async def _present_version(catch_up: CatchUp) -> str:
    while True:
        try:
            return await catch_up.present_version()
        except ApiError as error:
            _log.warning("taking over: %s", error)
            await asyncio.sleep(max(_RETRY_S, error.retry_after_s))


async def _void_binds(pods: Collection[Pod], activator: PodActivator) -> list[str]:
    """Return the versions by which the watch will have shown whether each pod was bound after all."""
    changed = await asyncio.gather(*(activator.void_binds(pod.metadata) for pod in pods))
    # A pod that has ended holds nothing, and the watch doesn't show its changes.
    return [pod.metadata.resource_version for pod in changed if pod and not pod.ended]
