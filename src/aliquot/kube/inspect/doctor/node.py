"""What can be told only on a node: its devices, their drivers and its container runtime."""

from collections.abc import Iterator
from pathlib import Path

from aliquot.config.config import Config
from aliquot.drivers.base import Driver, Scan
from aliquot.drivers.discovery import Discovery
from aliquot.kube.inspect.doctor.hand_offs import check_this_node
from aliquot.model.check import Check


def check_node(config: Config, name: str, host_root: Path, remote_engine: str | None) -> Iterator[Check]:
    discovery = Discovery(config, config.offer_on(name))
    scan = discovery.scan()
    yield _check_devices(scan, discovery.drivers)
    present = [driver for driver in discovery.drivers if driver.is_present(scan)]
    for driver in present:
        yield from driver.sharing_checks(scan)
    for driver in present:
        yield from driver.checks(remote_engine)
    for driver in present:
        if driver.vendor.reports_hand_offs:
            device_ids = [device.id for device in driver.own_devices(scan)]
            yield check_this_node(host_root, driver, device_ids, config.gpu_names_on(name))
        yield from driver.runtime_checks(host_root)


def _check_devices(scan: Scan, drivers: list[Driver]) -> Check:
    faults = list(scan.problems)
    for device in scan.devices:
        if not device.healthy:
            state = device.notes[0] if device.notes else "unhealthy"
            faults.append(f"{device.model} {device.index} is {state}")
    if faults:
        commands = " or ".join(driver.status_command for driver in drivers if driver.status_command)
        return Check("devices", "failed", "; ".join(faults), f"See {commands}, and the kernel's log.")
    if not scan.devices:
        fix = "Install the driver. In a pod, check the chart's driver paths."
        return Check("devices", "failed", "no driver with devices was found", fix)
    return Check("devices", "ok", f"{len(scan.devices)} found")
