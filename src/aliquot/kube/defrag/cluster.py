"""One look at all that a plan depends on. Unlike `aliquot status`, it can do without none of it."""

from typing import NamedTuple

from aliquot.config.config import Config
from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import LIVE_PODS
from aliquot.kube.defrag.pods import FullPod
from aliquot.kube.inspect.live import list_all
from aliquot.kube.objects.budgets import BUDGETS, BudgetObject
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QUOTAS, QuotaObject
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.placement.policy import policy_named
from aliquot.podspec.pod import ApiObject
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.quantity import parse_quantity


class _QuotaStatus(ApiObject, frozen=True):
    hard: dict[str, str] = {}
    used: dict[str, str] = {}


class FullQuota(QuotaObject, frozen=True):
    status: _QuotaStatus = _QuotaStatus()

    def exceeded(self) -> list[str]:
        """Return what Kubernetes itself counts more of than the quota allows, as it does after one is lowered."""
        used = self.status.used
        hard = self.status.hard
        return [
            key for key in hard if key in used and parse_quantity(used[key]).value > parse_quantity(hard[key]).value
        ]


class Cluster(NamedTuple):
    nodes: dict[str, NodeObject]  # by name
    pods: dict[str, FullPod]  # by UID
    quotas: list[FullQuota]
    cache: SchedulerCache


async def read_cluster(api: Api, config: Config) -> Cluster:
    nodes = await list_all(api, "/api/v1/nodes", NodeObject)
    pods = await list_all(api, "/api/v1/pods", FullPod, LIVE_PODS)
    quotas = await list_all(api, QUOTAS, FullQuota)
    budgets = await list_all(api, BUDGETS, BudgetObject)
    return cluster_of(config, nodes, pods, quotas, budgets)


def cluster_of(
    config: Config, nodes: list[NodeObject], pods: list[FullPod], quotas: list[FullQuota], budgets: list[BudgetObject]
) -> Cluster:
    """See these objects as the scheduler would."""
    cache = SchedulerCache(PodReader(config), policy_named("binpack"))
    for node in nodes:
        cache.node_changed(node)
    for quota in quotas:
        cache.quota_changed(quota)
    for budget in budgets:
        cache.preemption.budgets.changed(budget)
    for pod in pods:
        cache.pod_changed(pod)
    by_name = {node.metadata.name: node for node in nodes}
    by_uid = {pod.metadata.uid: pod for pod in pods}
    return Cluster(by_name, by_uid, quotas, cache)
