"""Follows how this node's container runtime takes GPUs, for the inventory."""

import asyncio
import logging
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import Mirror
from aliquot.kube.objects.hand_off import HandOff, HandOffs
from aliquot.kube.objects.nodes import RUNTIME_CLASSES, NodeObject, RuntimeClass
from aliquot.drivers.host_files import HostFiles
from aliquot.kube.runtimes.inspection import Inspection
from aliquot.vendors.nvidia.kinds import NVIDIA

_log = logging.getLogger(__name__)


class RuntimeWatcher:
    def __init__(self, api: Api, config: Config, node: str, host_root: Path) -> None:
        self._api = api
        self._config = config
        self._names = config.gpu_names_on(node)
        self._host = HostFiles(host_root)
        self._classes = Mirror(RuntimeClass, lambda each: each.metadata.name)
        self._is_watching = False
        self._confirmed: HandOffs | None = None  # the last report that came from the running engine
        self._said: HandOff | None = None

    async def look(self, tasks: asyncio.TaskGroup, node: NodeObject | None, uuids: Collection[str]) -> HandOffs:
        handlers = await self._handlers(tasks)
        inspection = Inspection(self._host, uuids, self._names)
        report = await inspection.run(handlers, node.engine if node else None)
        if inspection.engine and inspection.engine.is_running:
            self._confirmed = report
        elif inspection.engine and self._confirmed:
            # While the engine restarts, as the GPU Operator makes it do, a node that was closed must not open.
            report = self._confirmed
        if not self._config.avoids_failing_runtimes:
            opened = {name: replace(hand_off, closed=False) for name, hand_off in report.by_class.items()}
            report = replace(report, by_class=opened, other=replace(report.other, closed=False))
        self._say(report.of(self._config.kinds[NVIDIA].runtime_class))
        return report

    async def _handlers(self, tasks: asyncio.TaskGroup) -> dict[str, str] | None:
        """By RuntimeClass. None while they can't be listed, as under the role of an older release."""
        if not self._is_watching:
            self._is_watching = True
            tasks.create_task(self._classes.run(self._api, RUNTIME_CLASSES))
            while not (self._classes.synced.is_set() or self._classes.problem):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        if not self._classes.synced.is_set():
            return None
        return {name: each.handler for name, each in self._classes.objects.items()}

    def _say(self, hand_off: HandOff) -> None:
        if hand_off != self._said:
            level = logging.INFO if hand_off.status == "ok" else logging.WARNING
            _log.log(level, "NVIDIA's runtime: %s", f"{hand_off.detail}. {hand_off.fix}".strip())
        self._said = hand_off
