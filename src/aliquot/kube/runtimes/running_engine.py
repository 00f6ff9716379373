"""Finds the container engine that runs a node's pods."""

import grpc

from aliquot.drivers.engines import CONTAINERD, DOCKER, INSTALLATIONS, Engine, engine_from_files, engine_from_status
from aliquot.drivers.host_files import HostFiles
from aliquot.kube.client import kubelet
from aliquot.support.errors import InputError


async def find_engine(host: HostFiles, name: str | None = None) -> Engine | None:
    """Return the engine, of that name if one is given. Raise InputError if its settings can't be read."""
    installations = [each for each in INSTALLATIONS if name in (None, each.engine)]
    for installation in installations:
        if not host.exists(installation.socket):
            continue
        if installation.engine != CONTAINERD:
            return _doubted_if_stale(host, installation.socket, engine_from_files(host, installation))
        # Its files may have changed since it started, and its versions merge them in different ways.
        if engine := await _ask_containerd(host, installation.socket):
            return engine
        return engine_from_files(host, installation)._replace(doubt="doesn't tell its settings")

    # None is running. Docker comes last, since many nodes have its settings and few run pods with it.
    for installation in sorted(installations, key=lambda each: each.engine == DOCKER):
        if any(host.glob(pattern) for pattern in installation.file_patterns):
            return engine_from_files(host, installation)._replace(doubt=f"has no socket at {installation.socket}")
    return None


def _doubted_if_stale(host: HostFiles, socket: str, engine: Engine) -> Engine:
    # An engine reads its files as it starts, which is when it makes its socket.
    started_at = host.changed_at(socket)
    for path in engine.files:
        if host.changed_at(path) > started_at:
            return engine._replace(doubt=f"was started before {path} last changed")
    return engine


async def _ask_containerd(host: HostFiles, socket: str) -> Engine | None:
    request = kubelet.MESSAGES["StatusRequest"](verbose=True)
    try:
        reply = await kubelet.call(host.local(socket), "/runtime.v1.RuntimeService/Status", request, "StatusResponse")
        info = {entry.key: entry.value for entry in reply.info}
        return engine_from_status(info.get("config", ""))
    except (grpc.RpcError, InputError):
        return None
