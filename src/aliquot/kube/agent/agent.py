"""Keeps a node's inventory true, and its device plugins registered."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import grpc

from aliquot.config.config import Config
from aliquot.drivers.discovery import Discovery, Scan, unhealthy
from aliquot.kube.agent.inherited import withhold_doubtful
from aliquot.kube.agent.limiter import install_limiter
from aliquot.kube.agent.plugin import Plugin, socket_path
from aliquot.kube.agent.rivals import is_listening, rival_resource
from aliquot.kube.agent.runtime_watcher import RuntimeWatcher
from aliquot.kube.agent.sweeper import Sweeper
from aliquot.kube.client import kubelet
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import LIVE_PODS, Mirror, pages
from aliquot.kube.hami.nodes import registrations
from aliquot.kube.objects.device_hold import change_annotations, held_devices, lifting_if_lapsed
from aliquot.kube.objects.hand_off import HandOffs
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.device import INVENTORY_ANNOTATION, Device, encode_inventory
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import AliquotError, InputError
from aliquot.vendors.nvidia.kinds import NVIDIA

T = TypeVar("T")

_DRIVER_TIMEOUT_S = 30
_log = logging.getLogger(__name__)


class AgentSettings(NamedTuple):
    node: str
    plugin_dir: Path
    pod_resources: Path
    interval_s: float
    limiter: Path
    host_dir: Path
    host_root: Path = Path("/")


class Agent:
    def __init__(self, api: Api, config: Config, settings: AgentSettings) -> None:
        self._api = api
        self._config = config
        self._settings = settings
        self._node_path = f"/api/v1/nodes/{quote(settings.node, safe='')}"
        self._pod_selector = f"spec.nodeName={settings.node},{LIVE_PODS}"
        self._discovery = Discovery(config, config.offer_on(settings.node))
        self._reader = PodReader(config)
        self._sweeper = Sweeper(self._reader, self._list_pods)
        self._runtimes = RuntimeWatcher(api, config, settings.node, settings.host_root)
        self._pods = Mirror(Pod, lambda pod: pod.metadata.uid)
        self._nodes = Mirror(NodeObject, lambda node: node.metadata.name)
        self._plugins: dict[str, Plugin] = {}
        self._scanning: asyncio.Future[Scan] | None = None
        self._scan = Scan((), {}, ())
        self._said: set[str] = set()

    async def run(self) -> None:
        await self._check_start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.run(self._api, "/api/v1/pods", self._pod_selector))
            tasks.create_task(self._nodes.run(self._api, "/api/v1/nodes", f"metadata.name={self._settings.node}"))
            await self._pods.synced.wait()
            await self._nodes.synced.wait()
            while True:
                await self._rescan()
                self._report()
                try:
                    await self._lift_lapsed_hold()
                    # Before the plugins: a node must not look ready under an inventory from before a restart.
                    devices = withhold_doubtful(await self._sweep(), self._pods.objects.values(), self._reader)
                    await self._publish(encode_inventory(devices, await self._hand_offs(tasks)))
                    self._advertise(tasks)
                except ApiError as error:
                    _log.warning("%s", error)
                    await asyncio.sleep(error.retry_after_s)
                await asyncio.sleep(self._settings.interval_s)
                await self._yield_to_hami()
                await self._refuse_rivals()

    async def _check_start(self) -> None:
        folder = self._settings.plugin_dir
        if not folder.is_dir():
            raise InputError(
                f"--plugin-dir: {folder} is not a folder. Run the agent on a node, or mount the kubelet's."
            )
        if any(is_listening(socket_path(folder, kind)) for kind in self._config.kinds.values()):
            raise AliquotError("another Aliquot agent is running on this node. Stop it first.")
        await self._rescan()
        self._report()
        if not self._scan.devices:
            raise AliquotError("no NVIDIA GPU or Ascend chip to offer. Check the driver with aliquot devices.")
        node = await self._api.get(self._node_path, NodeObject)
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
        """Its plugin advertises the same IDs as ours, so the kubelet's list doesn't show that it is back."""
        node = self._nodes.objects.get(self._settings.node)
        if node and registrations(node.metadata.annotations, self._config):
            await self._publish(None)
            raise AliquotError("HAMi's device plugin has registered this node. Remove it or this agent from the node.")

    async def _refuse_rivals(self) -> bool:
        """Raises if another plugin offers our devices. False if the kubelet didn't say."""
        ours = {plugin.kind.resources.count: plugin.tokens for plugin in self._plugins.values()}
        # The kubelet takes a moment to notice that a plugin, such as our own last run, has gone.
        for _ in range(4):
            try:
                allocatable = await kubelet.allocatable_devices(self._settings.pod_resources)
            except grpc.RpcError:
                return False
            if (resource := rival_resource(allocatable, ours, self._scan.devices, self._config)) is None:
                return True
            await asyncio.sleep(0.5)
        await self._publish(None)
        raise AliquotError(f"another device plugin offers this node's devices as {resource}. Remove it from the node.")

    async def _rescan(self) -> None:
        self._scanning = self._scanning or _in_background(self._discovery.scan)
        if (await asyncio.wait([self._scanning], timeout=_DRIVER_TIMEOUT_S))[0]:
            self._scan, self._scanning = self._scanning.result(), None
        else:
            devices = tuple(unhealthy(device, "the driver has stopped answering") for device in self._scan.devices)
            self._scan = Scan(devices, {}, ("the driver has stopped answering",))

    def _report(self) -> None:
        notes = (f"{device.model} {device.id}: {note}" for device in self._scan.devices for note in device.notes)
        current = {*self._scan.problems, *notes}
        for line in sorted(current - self._said):
            _log.warning("%s", line)
        for line in sorted(self._said - current):
            _log.info("no longer: %s", line)
        self._said = current

    def _annotations(self) -> dict[str, str]:
        node = self._nodes.objects.get(self._settings.node)
        return node.metadata.annotations if node else {}

    async def _lift_lapsed_hold(self) -> None:
        """That of a selftest which was killed."""
        lifting = partial(lifting_if_lapsed, now=time.time())
        if lifting(self._annotations()):
            await change_annotations(self._api, self._settings.node, lifting)
            _log.info("lifted a selftest's hold on devices, which had lapsed")

    async def _sweep(self) -> tuple[Device, ...]:
        dcmi, npus = self._discovery.dcmi, self._scan.npus
        held = held_devices(self._annotations())  # A selftest's vNPUs belong to no pod, and are not leaked.
        return tuple(
            [
                await self._sweeper.sweep(dcmi, device, npus[device.id], self._pods.objects.values())
                if dcmi and device.id in npus and device.id not in held
                else device
                for device in self._scan.devices
            ]
        )

    async def _hand_offs(self, tasks: asyncio.TaskGroup) -> HandOffs | None:
        uuids = [device.id for device in self._scan.devices if device.kind == NVIDIA]
        if not uuids:
            return None
        return await self._runtimes.look(tasks, self._nodes.objects.get(self._settings.node), uuids)

    async def _list_pods(self) -> list[Pod]:
        return [pod async for _, page in pages(self._api, "/api/v1/pods", self._pod_selector, Pod) for pod in page]

    async def _publish(self, inventory: str | None) -> None:
        node = self._nodes.objects.get(self._settings.node)
        if node is None or node.metadata.annotations.get(INVENTORY_ANNOTATION) != inventory:
            patch = {"metadata": {"annotations": {INVENTORY_ANNOTATION: inventory}}}
            self._nodes.objects[self._settings.node] = await self._api.patch(self._node_path, patch, NodeObject)
            _log.info("published the inventory" if inventory else "withdrew the inventory")

    def _advertise(self, tasks: asyncio.TaskGroup) -> None:
        for name in dict.fromkeys(device.kind for device in self._scan.devices):
            if name not in self._plugins:
                mounts = install_limiter(self._settings.limiter, self._settings.host_dir) if name == NVIDIA else []
                self._plugins[name] = Plugin(self._config.kinds[name], self._settings.plugin_dir, mounts)
                tasks.create_task(self._plugins[name].run())
            self._plugins[name].advertise(device for device in self._scan.devices if device.kind == name)


def _in_background(work: Callable[[], T]) -> asyncio.Future[T]:
    """On a daemon thread, since a driver call that hangs would keep an executor from ever shutting down."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
