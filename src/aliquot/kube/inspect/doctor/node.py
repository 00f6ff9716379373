"""What can be told only on a node: its devices, their drivers and its container runtime."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.base import CgroupLimiter, Driver, Scan
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.errors import DriverError
from aliquot.drivers.host_files import HostFiles
from aliquot.kube.agent.resizing.cgroups import CGROUP_DIR, why_unlimitable
from aliquot.kube.client.api import connect
from aliquot.kube.inspect.doctor.dra import RUNTIME_CHECK, check_mig, needs_dra_for_mig
from aliquot.kube.inspect.doctor.gke import check_gke_node
from aliquot.kube.inspect.doctor.hand_offs import check_this_node
from aliquot.kube.objects.nodes import NodeInfo, NodeObject
from aliquot.kube.runtimes.cdi_support import judge_cdi
from aliquot.model.check import Check
from aliquot.support.errors import AliquotError


class ThisNode(NamedTuple):
    name: str
    host_root: Path
    cdi_dir: str
    kubeconfig: Path | None


class _Choice(NamedTuple):
    """Which hand-off the settings choose for this node."""

    uses_dra: bool | None  # None if that can't be told
    info: NodeInfo = NodeInfo()
    check: Check | None = None


def check_node(config: Config, node: ThisNode, remote_engine: str | None) -> Iterator[Check]:
    choice = _choose_hand_off(config, node)
    offer = replace(config.offer_on(node.name), cuts_mig=choice.uses_dra is not False)
    discovery = Discovery(config, offer)
    scan = discovery.scan()
    yield _check_devices(scan, discovery.drivers)
    yield from check_gke_node(HostFiles(node.host_root), uses_dra=choice.uses_dra)
    if choice.uses_dra is False:
        yield from check_mig([f"GPU {device.index}" for device in scan.devices if needs_dra_for_mig(device)])
    present = [driver for driver in discovery.drivers if driver.is_present(scan)]
    for driver in present:
        yield from driver.sharing_checks(scan)
    for driver in present:
        yield from driver.checks(remote_engine)
        if driver.cgroup_limiter:
            yield _check_driver_limit(driver.cgroup_limiter, node)

    if choice.check:
        yield choice.check
    if choice.uses_dra:
        verdict = asyncio.run(judge_cdi(HostFiles(node.host_root), choice.info, node.cdi_dir))
        yield Check(RUNTIME_CHECK, verdict.status, verdict.detail, verdict.fix)
    elif choice.uses_dra is False:
        yield from _check_vendors_runtimes(config, node, present, scan)


def _check_driver_limit(limiter: CgroupLimiter, node: ThisNode) -> Check:
    try:
        obstacle = why_unlimitable([limiter], node.host_root / CGROUP_DIR)
    except DriverError as error:
        return Check("driver's limit", "skipped", str(error), "See the check of the driver.")
    if obstacle:
        return Check("driver's limit", "ok", f"only the limiter holds slices here: {obstacle}")
    detail = "an agent can set it for pods, but not aliquot run, whose jobs have neither a cgroup nor root's rights"
    return Check("driver's limit", "ok", detail)


def _choose_hand_off(config: Config, node: ThisNode) -> _Choice:
    """The node's labels and its kubelet's version are known only to the API server, which is asked only for DRA."""
    if not config.dra.enabled:
        return _Choice(uses_dra=False)
    try:
        found = asyncio.run(_get_node(node))
    except AliquotError as error:
        unknown = "the kubelet's version is" if config.dra.is_everywhere else "its hand-off is"
        detail = f"the Node can't be read, so {unknown} unknown: {error}"
        fix = "Run this in the agent's pod, or give --node NAME and --kubeconfig."
        check = Check("hand-off", "skipped", detail, fix)
        return _Choice(uses_dra=True if config.dra.is_everywhere else None, check=check)
    uses_dra = config.dra.is_used_on(found.metadata.labels)
    detail = "DRA" if uses_dra else "the device plugin, since the node lacks dra.nodeLabels"
    return _Choice(uses_dra, found.status.node_info, Check("hand-off", "ok", detail))


async def _get_node(node: ThisNode) -> NodeObject:
    async with connect(node.kubeconfig) as api:
        return await api.get(f"/api/v1/nodes/{quote(node.name.lower(), safe='')}", NodeObject, timeout_s=10)


def _check_vendors_runtimes(config: Config, node: ThisNode, drivers: list[Driver], scan: Scan) -> Iterator[Check]:
    for driver in drivers:
        if driver.vendor.reports_hand_offs:
            device_ids = [device.id for device in driver.own_devices(scan)]
            yield check_this_node(node.host_root, driver, device_ids, config.gpu_names_on(node.name))
        yield from driver.runtime_checks(node.host_root)


def _check_devices(scan: Scan, drivers: list[Driver]) -> Check:
    faults = list(scan.problems)
    for device in scan.devices:
        if not device.healthy and not needs_dra_for_mig(device):  # which has a check of its own, with its own fix
            state = device.notes[0] if device.notes else "unhealthy"
            faults.append(f"{device.model} {device.index} is {state}")
    if faults:
        commands = " or ".join(driver.status_command for driver in drivers if driver.status_command)
        return Check("devices", "failed", "; ".join(faults), f"See {commands}, and the kernel's log.")
    if not scan.devices:
        fix = "Install the driver. In a pod, check the chart's driver paths."
        return Check("devices", "failed", "no driver with devices was found", fix)
    return Check("devices", "ok", f"{len(scan.devices)} found")
