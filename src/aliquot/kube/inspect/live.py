"""One look at a running cluster, for commands that only read it."""

from typing import NamedTuple, TypeVar

from aliquot.config.config import Config
from aliquot.config.hami_config import parse_config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import LIVE_PODS, pages
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QUOTAS, QuotaObject
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.placement.fleet import Fleet
from aliquot.placement.policy import policy_named
from aliquot.podspec.pod import ApiObject, Metadata, Pod
from aliquot.podspec.pod_requests import PodReader

T = TypeVar("T")
NAME_LABEL, COMPONENT_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/component"


class _ConfigMap(ApiObject, frozen=True):
    metadata: Metadata
    data: dict[str, str] = {}


class _ConfigMaps(ApiObject, frozen=True):
    items: list[_ConfigMap]


class Installed(NamedTuple):
    config: Config = Config()
    policy: str | None = None
    warning: str = ""


class Snapshot(NamedTuple):
    nodes: list[NodeObject]
    pods: list[Pod]
    fleet: Fleet  # Its holdings are by pod UID, and count every pod's CPU and memory.


async def list_all(api: Api, path: str, shape: type[T], selector: str = "") -> list[T]:
    return [item async for _, page in pages(api, path, selector, shape) for item in page]


async def installed_settings(api: Api) -> Installed:
    """What the chart gave the scheduler."""
    try:
        query = {"labelSelector": f"{NAME_LABEL}=aliquot,{COMPONENT_LABEL}=config"}
        found = (await api.get("/api/v1/configmaps", _ConfigMaps, query)).items
    except ApiError as error:
        if error.status != 403:
            raise
        return Installed(
            warning="you may not read Aliquot's ConfigMap, so the built-in settings are assumed. See --config."
        )
    if not found:
        return Installed()
    meta, files = found[0].metadata, sorted(found[0].data.items())
    config = parse_config((f"ConfigMap {meta.namespace}/{meta.name}: {key}", text.encode()) for key, text in files)
    return Installed(config, meta.annotations.get("aliquot.io/policy") or None)


async def look(api: Api, config: Config) -> Snapshot:
    nodes, pods = await list_all(api, "/api/v1/nodes", NodeObject), await list_all(api, "/api/v1/pods", Pod, LIVE_PODS)
    bookings = SchedulingCycle(PodReader(config), policy_named(None))
    for node in nodes:
        bookings.node_changed(node)
    try:
        for quota in await list_all(api, QUOTAS, QuotaObject):
            bookings.quota_changed(quota)
    except ApiError as error:
        if error.status != 403:
            raise
    for pod in pods:
        bookings.pod_changed(pod)
    return Snapshot(nodes, pods, bookings.fleet)
