"""Starts and stops the node's device plugins, of which each kind of device has one."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress

from aliquot.config.config import Config
from aliquot.kube.agent.counters import CounterFiles
from aliquot.kube.agent.limiter import install_limiter
from aliquot.kube.agent.plugin import Plugin
from aliquot.kube.agent.settings import AgentSettings
from aliquot.model.device import Device, decode_inventory
from aliquot.support.errors import InputError


class TokenPlugins:
    def __init__(self, config: Config, settings: AgentSettings) -> None:
        self._config = config
        self._settings = settings
        self._may_have_soft_slices = config.offer_on(settings.node).soft_chips
        self._plugins: dict[str, Plugin] = {}  # by kind
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._counters: CounterFiles | None = None  # once a plugin needs the limiter
        self.advertised: dict[str, list[str]] = {}  # by resource. The kubelet lists a stopped plugin's for a moment.

    @property
    def running_kinds(self) -> Collection[str]:
        return self._plugins.keys()

    def serve(self, devices: Sequence[Device], tasks: asyncio.TaskGroup) -> None:
        """Advertise tokens for these devices, and stop the plugin of any other kind."""
        devices_by_kind: dict[str, list[Device]] = {}
        for device in devices:
            devices_by_kind.setdefault(device.kind, []).append(device)
        for kind in self._plugins.keys() - devices_by_kind.keys():
            del self._plugins[kind]
            self._tasks.pop(kind).cancel()
        for kind, its_devices in devices_by_kind.items():
            plugin = self._plugins.get(kind) or self._start(kind, tasks)
            plugin.advertise(its_devices)
            self.advertised[plugin.kind.resources.count] = plugin.tokens

    def note_earlier_inventory(self, inventory: str | None) -> None:
        """A pod that was given a soft slice under it may be yet to start, and must not start with no limiter."""
        with suppress(InputError):
            self._may_have_soft_slices |= any(device.soft for device in decode_inventory(inventory or ""))

    def _needs_limiter(self, kind: str) -> bool:
        """Allocate doesn't name the pod, so either all of a kind's containers get the limiter or none does."""
        vendor = self._config.vendor_of(kind)
        return vendor.needs_limiter or ("soft" in vendor.modes and self._may_have_soft_slices)

    def sweep_counters(self) -> None:
        if self._counters:
            self._counters.sweep()

    def _start(self, kind: str, tasks: asyncio.TaskGroup) -> Plugin:
        settings = self._settings
        if self._needs_limiter(kind):
            mounts = install_limiter(settings.limiter, settings.host_dir)
            self._counters = self._counters or CounterFiles(settings.host_dir)
            plugin = Plugin(self._config.kinds[kind], settings.plugin_dir, mounts, self._counters)
        else:
            plugin = Plugin(self._config.kinds[kind], settings.plugin_dir)
        self._plugins[kind] = plugin
        self._tasks[kind] = tasks.create_task(plugin.run())
        return plugin
