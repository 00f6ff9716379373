"""Puts the exporter together from its flags."""

import asyncio
import logging
import os
import re
import signal
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import TYPE_CHECKING
from urllib.parse import quote

from aiohttp import web

from aliquot.cli.inputs import STDIN, load_config, read_file
from aliquot.cli.sources import boards, owner_sources, profiling_paused
from aliquot.kube.client.api import Api, connect
from aliquot.kube.server.serving import Address, listening, systemd_socket
from aliquot.model.hami_metrics import hami_names
from aliquot.monitor import counters
from aliquot.monitor.counters import CountersSource
from aliquot.monitor.metrics import Naming
from aliquot.monitor.sampler import Sampler, SamplerSettings
from aliquot.monitor.selection import Selection
from aliquot.monitor.server import Exporter
from aliquot.podspec.pod import ApiObject
from aliquot.support.errors import InputError, located

if TYPE_CHECKING:
    from aliquot.kube.owners.owners import PodOwners

_BUILT_IN = Path(counters.__file__).with_name("default_counters.csv")
# dcgm-exporter's image has these, so a deployment may name one without mounting it.
_STOCK = [Path("/etc/dcgm-exporter", name) for name in ("default-counters.csv", "dcp-metrics-included.csv")]


class _ConfigMap(ApiObject, frozen=True):
    data: dict[str, str] = {}


async def export(flags: Flags) -> None:
    hostname, interval_s = _hostname(flags), flags.collect_interval / 1000
    naming = _naming(flags, hostname)
    with located("--address"):
        address = systemd_socket() if flags.web_systemd_socket else Address.parse(flags.address)
    app, tls = web.Application(), None
    if flags.web_config_file:
        from aliquot.monitor.web_config import WebConfig

        data = read_file(flags.web_config_file)
        with located(str(flags.web_config_file)):
            config = WebConfig(data, flags.web_config_file.parent)
        app, tls = web.Application(middlewares=[config.guard]), config.tls

    async with AsyncExitStack() as stack:
        source = None if flags.slices_only else await _counters(flags, stack)
        pods = await _pods(flags, stack) if flags.kubernetes else None
        windows = flags.xid_count_window_size, flags.clock_events_count_window_size
        settings = SamplerSettings(
            interval_s, flags.remote_hostengine_info or None, naming.gpus, *windows, boards(flags.host_dir)
        )
        sampler = Sampler(settings, source, owner_sources(pods, flags.hpc_job_mapping_dir), profiling_paused)
        exporter = Exporter(sampler, naming, hostname, interval_s)
        exporter.add_routes(app)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, sampler.wake)
        await stack.enter_async_context(listening(app, address, tls))
        if isinstance(address, Address):
            host = f"[{address.host}]" if ":" in address.host else address.host or "localhost"
            logging.info(
                "the page is at http%s://%s:%d/, and the metrics at /metrics", "s" * bool(tls), host, address.port
            )
        async with asyncio.TaskGroup() as tasks:
            if pods:
                tasks.create_task(pods.follow())
                await pods.settled()
            await exporter.run()


def _hostname(flags: Flags) -> str:
    if name := os.environ.get("NODE_NAME"):
        return name
    remote = re.sub(r"(?<!:):\d+$", "", flags.remote_hostengine_info or "").strip("[]")
    is_local = flags.kubernetes or remote in ("", "localhost", "127.0.0.1", "::1") or "/" in remote
    return os.uname().nodename if is_local else remote


def _naming(flags: Flags, hostname: str) -> Naming:
    selections = []
    for flag in ("devices", "switch-devices", "cpu-devices"):
        with located(f"--{flag}"):
            selections.append(Selection.parse(getattr(flags, flag.replace("-", "_"))))
    try:
        allowed = tuple(map(re.compile, flags.kubernetes_pod_label_allowlist_regex or [""]))
    except re.error as error:
        raise InputError(f"--kubernetes-pod-label-allowlist-regex: {error.pattern!r}: {error}. Correct it.") from None
    return Naming(
        None if flags.no_hostname else hostname,
        flags.use_old_namespace,
        flags.replace_blanks_in_model_name,
        flags.kubernetes_enable_pod_uid,
        allowed if flags.kubernetes_enable_pod_labels else (),
        flags.kubernetes_virtual_gpus,
        hami_names(flags.hami_metrics, flags.hami_legacy_metrics),
        *selections,
    )


async def _counters(flags: Flags, stack: AsyncExitStack) -> CountersSource:
    if flags.configmap_data not in (None, "", "none"):
        source = _configmap(flags.configmap_data, await stack.enter_async_context(connect(flags.kubeconfig)))
    else:
        path = flags.collectors or _STOCK[0]
        path = _BUILT_IN if path in _STOCK and not path.exists() else path
        # A pipe can be read only once.
        once = None if path != STDIN and path.is_file() else read_file(path)
        source = CountersSource(str(path), lambda: read_file(path) if once is None else once)
    await asyncio.to_thread(source.refresh)
    return source


def _configmap(reference: str, api: Api) -> CountersSource:
    namespace, _, name = reference.partition(":")
    if not namespace or not name:
        raise InputError(f"--configmap-data: {reference!r} names no ConfigMap. Write NAMESPACE:NAME.")
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/{quote(name, safe='')}"
    loop = asyncio.get_running_loop()

    def read() -> bytes:
        return (
            asyncio.run_coroutine_threadsafe(api.get(path, _ConfigMap), loop).result().data.get("metrics", "").encode()
        )

    return CountersSource(f"ConfigMap {reference}, key metrics", read)


async def _pods(flags: Flags, stack: AsyncExitStack) -> "PodOwners":
    from aliquot.kube.owners.owners import PodOwners
    from aliquot.podspec.pod_requests import PodReader

    reader = PodReader(load_config(flags.config))
    api: Api | InputError
    try:
        api = await stack.enter_async_context(connect(flags.kubeconfig))
    except InputError as error:
        if flags.kubeconfig:
            raise
        api = error  # dcgm-exporter is often deployed without an account. The kubelet alone names whole devices' pods.
    node = os.environ.get("NODE_NAME") or os.uname().nodename.lower()
    return PodOwners(node, flags.pod_resources_kubelet_socket.absolute(), flags.nvidia_resource_names, api, reader)
