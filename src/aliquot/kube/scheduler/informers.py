"""The watches that keep the scheduler's cache in step with the cluster."""

import asyncio
from operator import attrgetter
from typing import Any, NamedTuple

from aliquot.kube.client.api import Api
from aliquot.kube.client.catch_up import CatchUp
from aliquot.kube.client.watch import LIVE_PODS, Watch
from aliquot.kube.objects.budgets import BUDGETS, BudgetObject
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QUOTAS, QuotaObject
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.podspec.pod import Pod

PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"


class CatchUps(NamedTuple):
    """One for each of the cache's watches."""

    pods: CatchUp
    others: list[CatchUp]


async def sync_cache(api: Api, cache: SchedulerCache, tasks: asyncio.TaskGroup) -> CatchUps:
    """Start the watches, and wait until each has listed its objects."""
    budgets = cache.preemption.budgets
    pod_watch = Watch(Pod, attrgetter("metadata.uid"), cache.pod_changed, cache.remove_pod, cache.pods_listed)
    node_watch = Watch(
        NodeObject, attrgetter("metadata.name"), cache.node_changed, cache.node_deleted, cache.nodes_listed
    )
    quota_watch = Watch(QuotaObject, attrgetter("key"), cache.quota_changed, cache.quota_deleted, cache.quotas_listed)
    budget_watch = Watch(BudgetObject, attrgetter("key"), budgets.changed, budgets.deleted, budgets.listed)

    def start(watch: Watch[Any], path: str, selector: str = "") -> CatchUp:
        tasks.create_task(watch.run(api, path, selector))
        return CatchUp(api, watch, path, selector)

    pods = start(pod_watch, PODS, LIVE_PODS)
    others = [start(node_watch, NODES), start(quota_watch, QUOTAS), start(budget_watch, BUDGETS)]
    for watch in (pod_watch, node_watch, quota_watch, budget_watch):
        await watch.synced.wait()
    return CatchUps(pods, others)
