"""The watches that keep the scheduler's cache in step with the cluster."""

import asyncio
from operator import attrgetter

from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import LIVE_PODS, Watch
from aliquot.kube.objects.budgets import BUDGETS, BudgetObject
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QUOTAS, QuotaObject
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.podspec.pod import Pod

PODS = "/api/v1/pods"


async def sync_cache(api: Api, cache: SchedulerCache, tasks: asyncio.TaskGroup) -> Watch[Pod]:
    """Start the watches, and wait until each has listed its objects. Return the watch of pods."""
    budgets = cache.preemption.budgets
    pod_watch = Watch(Pod, attrgetter("metadata.uid"), cache.pod_changed, cache.remove_pod, cache.pods_listed)
    node_watch = Watch(
        NodeObject, attrgetter("metadata.name"), cache.node_changed, cache.node_deleted, cache.nodes_listed
    )
    quota_watch = Watch(QuotaObject, attrgetter("key"), cache.quota_changed, cache.quota_deleted, cache.quotas_listed)
    budget_watch = Watch(BudgetObject, attrgetter("key"), budgets.changed, budgets.deleted, budgets.listed)
    tasks.create_task(pod_watch.run(api, PODS, LIVE_PODS))
    tasks.create_task(node_watch.run(api, "/api/v1/nodes"))
    tasks.create_task(quota_watch.run(api, QUOTAS))
    tasks.create_task(budget_watch.run(api, BUDGETS))
    for watch in (pod_watch, node_watch, quota_watch, budget_watch):
        await watch.synced.wait()
    return pod_watch
