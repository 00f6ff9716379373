"""Keeps a node's inventory true, its device plugins or its DRA driver registered, and its pods at their sizes."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

import grpc
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.base import Scan
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.health import unhealthy
from aliquot.kube.agent.dra_service import DraService
from aliquot.kube.agent.inherited import withhold_doubtful
from aliquot.kube.agent.partitions import with_blocked_positions
from aliquot.kube.agent.plugin import socket_path
from aliquot.kube.agent.resizing.driver_limits import DriverLimits
from aliquot.kube.agent.resizing.finder import CountersFinder
from aliquot.kube.agent.resizing.keeper import NodeParts
from aliquot.kube.agent.resizing.resizer import Resizer
from aliquot.kube.agent.retirement import Retirement
from aliquot.kube.agent.rivals import is_listening, rival_driver, rival_resource
from aliquot.kube.agent.runtime_watcher import RuntimeWatcher
from aliquot.kube.agent.settings import AgentSettings
from aliquot.kube.agent.sweeper import Sweeper
from aliquot.kube.agent.token_plugins import TokenPlugins
from aliquot.kube.client import kubelet
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import LIVE_PODS, Mirror, pages
from aliquot.kube.dra.hardware import DriverHungError, Hardware
from aliquot.kube.dra.plugin import REGISTRY_DIR, service_socket
from aliquot.kube.hami.nodes import registrations
from aliquot.kube.objects.device_hold import change_annotations, held_devices, lifting_if_lapsed, node_path
from aliquot.kube.objects.hand_off import HAND_OFFS_VERSION, HandOffs
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.device import INVENTORY_ANNOTATION, Device, encode_inventory
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import AliquotError, InputError
from aliquot.vendors.registry import all_vendors

_RIVAL_ATTEMPTS = 4
_RIVAL_RETRY_S = 0.5
_log = logging.getLogger(__name__)


class Agent:
    def __init__(self, api: Api, config: Config, settings: AgentSettings) -> None:
        self._api = api
        self._config = config
        self._settings = settings
        self._node_path = node_path(settings.node)
        self._pod_selector = f"spec.nodeName={settings.node},{LIVE_PODS}"
        self._discovery = Discovery(config, replace(config.offer_on(settings.node), switches_chips=True))
        self._hardware = Hardware(self._discovery)
        self._reader = PodReader(config)
        self._runtimes = RuntimeWatcher(api, config, settings.node, settings.host_root)
        self._pods = Mirror(Pod, lambda pod: pod.metadata.uid)
        self._nodes = Mirror(NodeObject, lambda node: node.metadata.name)
        self._tokens = TokenPlugins(config, settings)
        self._retirement = Retirement(api, settings)
        self._woken = asyncio.Event()
        self._dra = DraService(api, config, settings, self._hardware, self._pods, self._woken.set)
        self._sweeper = Sweeper(self._reader, self._list_pods, self._dra.claims.cutter)
        self._driver_limits = DriverLimits(settings, self._hardware, self._live_pods)
        finder = CountersFinder(settings.plugin_dir, settings.host_dir, self._dra.claims.ledger, self._dra.files)
        parts = NodeParts(api, finder, self._hardware, self._driver_limits, self._live_pods, settings.interval_s)
        self._resizer = Resizer(parts, self._pods.subscribe())
        self._uses_dra = False
        self._scan = Scan()
        self._records = self._dra.claims.ledger.records  # as they were at that scan
        self._logged_problems: set[str] = set()

    async def run(self) -> None:
        await self._check_start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.run(self._api, "/api/v1/pods", self._pod_selector))
            tasks.create_task(self._nodes.run(self._api, "/api/v1/nodes", f"metadata.name={self._settings.node}"))
            await self._pods.synced.wait()
            await self._nodes.synced.wait()
            await self._driver_limits.judge()
            tasks.create_task(self._resizer.run())
            while True:
                self._woken.clear()
                await self._follow_mode(tasks)
                await self._rescan()
                await self._driver_limits.judge()
                self._log_problems()
                self._tokens.sweep_counters()
                self._dra.sweep_counters()
                try:
                    await self._lift_lapsed_hold()
                    await (self._offer_through_dra if self._uses_dra else self._offer_through_plugins)(tasks)
                except ApiError as error:
                    _log.warning("%s", error)
                    await asyncio.sleep(error.retry_after_s)
                except OSError as error:  # as on a full disk, where running pods still need the agent
                    _log.warning("%s", error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), self._settings.interval_s)
                await self._yield_to_hami()
                await self._refuse_rivals()

    async def _follow_mode(self, tasks: asyncio.TaskGroup) -> None:
        if node := self._node():
            self._uses_dra = self._config.dra.is_used_on(node.metadata.labels)
        if not self._dra.is_started and (self._uses_dra or self._dra.is_needed):
            self._discovery.offer = replace(self._discovery.offer, cuts_mig=True)
            await self._rescan()
            self._dra.start(tasks)

    async def _offer_through_plugins(self, tasks: asyncio.TaskGroup) -> None:
        devices = tuple(_without_mig(device) for device in await self._audited_devices())
        # Before the plugins: a node must not look ready under an inventory from before a restart.
        await self._publish(self._inventory(devices, await self._hand_offs(tasks), dra=False))
        self._retirement.call_off()
        self._tokens.serve(self._scan.devices, tasks)

    async def _offer_through_dra(self, tasks: asyncio.TaskGroup) -> None:
        node = self._node()
        if node is None:
            return
        devices = await self._audited_devices()
        resources = {device.kind: self._config.kinds[device.kind].resources.count for device in devices}
        served = [resources[kind] for kind in self._tokens.running_kinds]
        plan = await self._retirement.plan(node, list(self._pods.objects.values()), resources.values(), served)
        self._tokens.serve([device for device in devices if resources[device.kind] in plan.resources], tasks)
        if hand_off := await self._dra.report(node, devices, plan.hand_off):
            by_class = await self._runtimes.unserved_classes(tasks, node)
            report = HandOffs(HAND_OFFS_VERSION, by_class, other=hand_off, dra=True)
            await self._publish(self._inventory(devices, report, dra=True))

    def _inventory(self, devices: tuple[Device, ...], hand_offs: HandOffs | None, *, dra: bool) -> str:
        return encode_inventory(devices, hand_offs, dra=dra, resizes=True, driver_limit=self._driver_limits.use)

    async def _check_start(self) -> None:
        folder = self._settings.plugin_dir
        if not folder.is_dir():
            raise InputError(
                f"--plugin-dir: {folder} is not a folder. Run the agent on a node, or mount the kubelet's."
            )
        sockets = [socket_path(folder, kind) for kind in self._config.kinds.values()]
        if any(is_listening(socket) for socket in (*sockets, service_socket(self._settings.kubelet_dir))):
            raise AliquotError("another Aliquot agent is running on this node. Stop it first.")
        node = await self._api.get(self._node_path, NodeObject)
        self._uses_dra = self._config.dra.is_used_on(node.metadata.labels)
        if self._uses_dra or self._dra.is_needed:
            self._discovery.offer = replace(self._discovery.offer, cuts_mig=True)
        self._tokens.note_earlier_inventory(node.metadata.annotations.get(INVENTORY_ANNOTATION))
        await self._rescan()
        self._log_problems()
        if not self._scan.devices:
            wanted = " or ".join(vendor.title for vendor in all_vendors())
            problem = f"no {wanted} to offer. Check the driver with aliquot devices."
            # A pod with a prepared claim can't end without us, and a node with a broken driver has to be drained.
            if not self._dra.is_needed:
                raise AliquotError(problem)
            _log.warning("%s", problem)
        if not await self._refuse_rivals():
            raise AliquotError(
                f"the kubelet doesn't answer at {self._settings.pod_resources}, so other plugins can't be ruled out. "
                "Check --pod-resources."
            )
        # HAMi's plugin has gone, but leaves these behind, and its scheduler would go on sending pods here.
        if stale := registrations(node.metadata.annotations, self._config):
            await self._api.patch(self._node_path, {"metadata": {"annotations": dict.fromkeys(stale)}}, NodeObject)
            _log.info("took the node over from HAMi. Restart HAMi's scheduler, which remembers it.")

    async def _yield_to_hami(self) -> None:
        """Stop if HAMi's plugin is back. It advertises the same IDs as ours, so the kubelet's list doesn't show it."""
        if registrations(self._annotations(), self._config):
            await self._publish(None)
            raise AliquotError("HAMi's device plugin has registered this node. Remove it or this agent from the node.")

    async def _refuse_rivals(self) -> bool:
        """Raise if another plugin offers our devices. Return whether the kubelet answered."""
        registry_dir = self._settings.kubelet_dir / REGISTRY_DIR
        if self._uses_dra and (driver := rival_driver(registry_dir, self._scan.devices, self._config)):
            await self._publish(None)
            raise AliquotError(f"the DRA driver {driver} offers this node's devices. Remove it from the node.")
        # The kubelet takes a moment to notice that a plugin, such as our own last run, has gone.
        for _ in range(_RIVAL_ATTEMPTS):
            try:
                allocatable = await kubelet.allocatable_devices(self._settings.pod_resources)
            except grpc.RpcError:
                return False
            resource = rival_resource(allocatable, self._tokens.advertised, self._scan.devices, self._config)
            if resource is None:
                return True
            await asyncio.sleep(_RIVAL_RETRY_S)
        await self._publish(None)
        raise AliquotError(f"another device plugin offers this node's devices as {resource}. Remove it from the node.")

    async def _rescan(self) -> None:
        try:
            self._scan = await (self._dra.claims.cutter.survey() if self._dra.is_started else self._hardware.scan())
        except DriverHungError as error:
            devices = tuple(unhealthy(device, str(error)) for device in self._scan.devices)
            self._scan = Scan(devices=devices, problems=(str(error),))
        except OSError as error:
            self._scan = self._hardware.last_scan._replace(problems=(f"can't update the record of claims: {error}",))
        self._records = self._dra.claims.ledger.records

    def _log_problems(self) -> None:
        current = set(self._scan.problems)
        for device in self._scan.devices:
            current.update(f"{device.model} {device.id}: {note}" for note in device.notes)
        for line in sorted(current - self._logged_problems):
            _log.warning("%s", line)
        for line in sorted(self._logged_problems - current):
            _log.info("no longer: %s", line)
        self._logged_problems = current

    def _live_pods(self) -> dict[str, Pod]:
        return self._pods.objects

    def _node(self) -> NodeObject | None:
        return self._nodes.objects.get(self._settings.node)

    def _annotations(self) -> dict[str, str]:
        node = self._node()
        return node.metadata.annotations if node else {}

    async def _lift_lapsed_hold(self) -> None:
        """Lift the hold on devices that a selftest left behind when it was killed."""
        lifting = partial(lifting_if_lapsed, now=time.time())
        if lifting(self._annotations()):
            await change_annotations(self._api, self._settings.node, lifting)
            _log.info("lifted a selftest's hold on devices, which had lapsed")

    async def _audited_devices(self) -> tuple[Device, ...]:
        swept = tuple([await self._sweep(device) for device in self._scan.devices])
        return withhold_doubtful(swept, self._pods.objects.values(), self._reader)

    async def _sweep(self, device: Device) -> Device:
        partitioner = self._discovery.driver_of(device).partitioner
        partitions = self._scan.partitions.get(device.id)
        # A selftest's partitions belong to no pod, and are not leaked.
        if partitioner is None or partitions is None or device.id in held_devices(self._annotations()):
            return device
        device = replace(device, notes=(*device.notes, *self._dra.claims.cutter.notes_on(device)))
        pods = self._pods.objects.values()
        if device.mig:
            return with_blocked_positions(device, partitions, pods, self._records)
        return await self._sweeper.sweep(partitioner, device, partitions, pods, self._records)

    async def _hand_offs(self, tasks: asyncio.TaskGroup) -> HandOffs | None:
        """The inventory has room for one report, which the first vendor that makes one gets."""
        for driver in self._discovery.drivers:
            devices = driver.own_devices(self._scan)
            if devices and driver.vendor.reports_hand_offs:
                return await self._runtimes.report(tasks, self._node(), driver, devices)
        return None

    async def _list_pods(self) -> list[Pod]:
        pods: list[Pod] = []
        async for _, page in pages(self._api, "/api/v1/pods", self._pod_selector, Pod):
            pods += page
        return pods

    async def _publish(self, inventory: str | None) -> None:
        """Put the inventory on the node, unless it is there already. None withdraws it."""
        node = self._node()
        if node is None or node.metadata.annotations.get(INVENTORY_ANNOTATION) != inventory:
            patch = {"metadata": {"annotations": {INVENTORY_ANNOTATION: inventory}}}
            self._nodes.objects[self._settings.node] = await self._api.patch(self._node_path, patch, NodeObject)
            _log.info("published the inventory" if inventory else "withdrew the inventory")


def _without_mig(device: Device) -> Device:
    """After DRA is turned off, a GPU in MIG mode is scanned for the claims that are left, but can't be offered."""
    if not device.mig:
        return device
    return unhealthy(replace(device, mig=(), mig_blocked=()), "it is in MIG mode, which needs DRA")
