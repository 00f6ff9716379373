"""Decides which device plugins a DRA node still needs, and retires them when that is safe.

A kubelet passes over a resource that it has never heard of. But once a plugin has offered one, the kubelet fails each
new pod that asks for it while the plugin is away. It forgets the resource five minutes after the plugin has gone, and
then leaves it in the node's status as 0, which fails such pods too until somebody removes it.
"""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import grpc

from aliquot.kube.agent import checkpoint
from aliquot.kube.agent.settings import AgentSettings
from aliquot.kube.client import kubelet
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.dra.node_claims import STATE_DIR
from aliquot.kube.objects.device_hold import node_path
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.hand_off import HandOff
from aliquot.podspec.pod import Pod

_log = logging.getLogger(__name__)


class TokenPlan(NamedTuple):
    resources: frozenset[str]  # whose tokens are to be served
    hand_off: HandOff | None = None  # if there is anything to say


class Retirement:
    def __init__(self, api: Api, settings: AgentSettings) -> None:
        self._api = api
        self._settings = settings
        self._marker = settings.host_dir / STATE_DIR / "retiring-v1"  # so that a restart doesn't begin the wait anew
        self._has_closed_node = False

    async def plan(
        self, node: NodeObject, pods: Iterable[Pod], resources: Collection[str], served: Collection[str]
    ) -> TokenPlan:
        """`resources` count the node's devices, and `served` are those of them whose plugins run now."""
        remembered = checkpoint.remembered_resources(self._settings.plugin_dir)
        listed = node.status.capacity.keys() | node.status.allocatable.keys()
        known = frozenset(resources) & {*listed, *served, *(remembered or ())}
        if not known:
            self.call_off()
            return TokenPlan(known)
        if remembered is None:
            cause = f"its kubelet's {checkpoint.FILE} is unreadable"
            detail = f"the node still serves {_names(known)} as a device plugin, as {cause}"
            return TokenPlan(known, HandOff("warning", detail, "Replace the node to be rid of the plugin."))

        has_users = _asked_for(pods, known) or await self._has_given_out(known)
        if known.isdisjoint({*remembered, *served}) and not has_users:
            return await self._remove_from_status(known)
        if has_users or not (node.spec.unschedulable or self._marker.exists()):
            self.call_off()
            return TokenPlan(known, _still_serving(known))

        closed = HandOff(
            "failed",
            f"the node is waiting for its kubelet to forget the device plugin for {_names(known)}",
            "Wait: it opens five minutes after the plugin stopped.",
            closed=True,
        )
        # The plugins go on for one more round, for any pod that was bound before the scheduler saw the node close.
        if served and not self._has_closed_node:
            self._has_closed_node = True
            return TokenPlan(frozenset(served), closed)
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        self._marker.touch()
        return TokenPlan(frozenset(), closed)

    def call_off(self) -> None:
        self._has_closed_node = False
        if self._marker.exists():
            self._marker.unlink()

    async def _has_given_out(self, resources: Collection[str]) -> bool:
        """This call also makes the kubelet drop the tokens of ended pods, which would keep a resource in its mind."""
        try:
            pods = await kubelet.pod_resources(self._settings.pod_resources, timeout_s=5)
        except grpc.RpcError:
            return not self._marker.exists()  # Nothing begins while it is away, and nothing is called off.
        held = {entry.resource_name for pod in pods for container in pod.containers for entry in container.devices}
        return not held.isdisjoint(resources)

    async def _remove_from_status(self, resources: frozenset[str]) -> TokenPlan:
        nothing: Mapping[str, None] = dict.fromkeys(resources)
        patch = {"status": {"capacity": nothing, "allocatable": nothing}}
        try:
            await self._api.patch(f"{node_path(self._settings.node)}/status", patch, NodeObject)
        except ApiError as error:
            detail = f"{_names(resources)} can't be removed from the node's status: {str(error)[:500]}"
            return TokenPlan(frozenset(), HandOff("failed", detail, "Apply this release's RBAC rules.", closed=True))
        _log.info("removed %s, which the kubelet has forgotten, from the node's status", _names(resources))
        return TokenPlan(frozenset())


def _asked_for(pods: Iterable[Pod], resources: Collection[str]) -> bool:
    containers = (container for pod in pods for container, _ in pod.spec.in_start_order())
    limits = (container.resources.limits for container in containers)
    return any(str(each.get(resource, 0)) != "0" for each in limits for resource in resources)


def _still_serving(resources: Collection[str]) -> HandOff:
    return HandOff(
        "warning",
        f"the node still serves {_names(resources)} as a device plugin, so its kubelet fails pods that arrive while "
        "the agent is down",
        "Drain the node once. The agent then retires the plugin, which takes five minutes, and you can uncordon it.",
    )


def _names(resources: Collection[str]) -> str:
    return ", ".join(sorted(resources))
