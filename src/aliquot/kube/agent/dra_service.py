"""Runs the DRA driver within the agent, and judges whether the node can deliver claims."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.errors import DriverError
from aliquot.drivers.host_files import HostFiles
from aliquot.kube.agent.claim_files import ClaimFiles
from aliquot.kube.agent.settings import AgentSettings
from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import Mirror
from aliquot.kube.dra.hardware import DriverHungError, Hardware
from aliquot.kube.dra.node_claims import NodeClaims, NodePaths
from aliquot.kube.dra.plugin import DraPlugin
from aliquot.kube.dra.pods import is_served_by_dra
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.runtimes.cdi_support import judge_cdi
from aliquot.model.device import Device
from aliquot.model.hand_off import HandOff
from aliquot.podspec.pod import Pod
from aliquot.support.errors import InputError

REGISTRATION_PATIENCE_S = 10  # A kubelet that is up takes a second or two.

_WAKE_CHECK_S = 0.25
_log = logging.getLogger(__name__)


class DraService:
    def __init__(
        self,
        api: Api,
        config: Config,
        settings: AgentSettings,
        hardware: Hardware,
        pods: Mirror[Pod],
        wake: Callable[[], None],
    ) -> None:
        """`wake` is called when the report may have changed."""
        self._config = config
        self._settings = settings
        self._hardware = hardware
        self._pods = pods
        self.files = ClaimFiles(settings.limiter, settings.host_dir)
        paths = NodePaths(settings.kubelet_dir, settings.cdi_dir, settings.host_dir, settings.host_root)
        self.claims = NodeClaims(api, settings.node, paths, hardware, self.files, lambda: pods.objects)
        self._plugin = DraPlugin(settings.kubelet_dir, self.claims, self._note_registration)
        self._wake = wake
        self._started_at: float | None = None
        self._closed_by_engine: HandOff | None = None
        self._logged: HandOff | None = None

    @property
    def is_started(self) -> bool:
        return self._started_at is not None

    @property
    def is_needed(self) -> bool:
        """Whether the node has claims to serve, as it may after DRA was turned off."""
        return self.claims.has_records or any(is_served_by_dra(pod) for pod in self._pods.objects.values())

    def start(self, tasks: asyncio.TaskGroup) -> None:
        """It serves until the agent ends, since the kubelet may yet unprepare a claim that it failed to prepare."""
        try:
            self.claims.recover(self._hardware.last_scan)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}. Check --host-dir and --cdi-dir.") from None
        self._started_at = time.monotonic()
        tasks.create_task(self._plugin.run())
        tasks.create_task(self._tend())
        tasks.create_task(self._wake_pods())

    def _note_registration(self) -> None:
        self.claims.waker.note_registration()
        self._wake()

    async def _wake_pods(self) -> None:
        while True:
            await self.claims.waker.wake_those_due()
            await asyncio.sleep(_WAKE_CHECK_S)

    async def _tend(self) -> None:
        while True:
            self._pods.changed.clear()
            await self.claims.tend()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.interval_s):
                    await self._pods.changed.wait()

    def sweep_counters(self) -> None:
        self.files.sweep()

    async def report(self, node: NodeObject, devices: Sequence[Device], of_tokens: HandOff | None) -> HandOff | None:
        """Return the worst that there is to say, or None while the kubelet is about to register the driver."""
        of_engine = await self._judge_engine(node)
        of_plugin = None
        if not self._plugin.is_registered and not of_engine.closed:
            if time.monotonic() < (self._started_at or 0) + REGISTRATION_PATIENCE_S:
                return None
            detail = f"the DRA driver is not registered: {self._plugin.problem or 'the kubelet has not called it'}"
            of_plugin = _failure(detail, "Check that the kubelet runs, and that --kubelet-dir is its folder.")

        findings = [each for each in (of_engine, of_plugin, await self._judge_files(devices), of_tokens) if each]
        worst = max(findings, key=lambda each: (each.closed, each.status != "ok"))
        if worst != self._logged:
            level = logging.INFO if worst.status == "ok" else logging.WARNING
            _log.log(level, "DRA: %s", f"{worst.detail}. {worst.fix}".strip())
        self._logged = worst
        return worst

    async def _judge_engine(self, node: NodeObject) -> HandOff:
        host = HostFiles(self._settings.host_root)
        hand_off = await judge_cdi(host, node.status.node_info, str(self._settings.cdi_dir))
        if not self._config.avoids_failing_runtimes:
            return replace(hand_off, closed=False)
        if hand_off.status != "warning":
            self._closed_by_engine = hand_off if hand_off.closed else None
        # While the engine restarts it can't be asked, and a node that was closed must not open.
        return self._closed_by_engine or hand_off

    async def _judge_files(self, devices: Sequence[Device]) -> HandOff | None:
        """Try out one device of each vendor, since the driver's files are the same for all."""
        samples = {self._config.vendor_of(device.kind): device for device in devices if device.healthy}
        for vendor, device in samples.items():
            if vendor.needs_limiter or device.soft:
                self.files.install()
            try:
                await self.claims.deliverer.try_out(device)
            except DriverHungError:
                return None  # The next scan reports it.
            except (DriverError, OSError) as error:
                return _failure(str(error).removesuffix("."), f"Check the node's {vendor.brand} driver.")
        return None


def _failure(detail: str, fix: str) -> HandOff:
    return HandOff("failed", detail[:1000], fix, closed=True)
