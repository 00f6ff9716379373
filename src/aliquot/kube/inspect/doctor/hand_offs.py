"""Whether GPU pods get their GPUs: by a look at this node, or by every agent's report."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from aliquot.config.config import Config, GpuNames
from aliquot.kube.inspect.doctor import some
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.objects.hand_off import HandOff, read_hand_offs
from aliquot.drivers.host_files import HostFiles
from aliquot.kube.runtimes.inspection import Inspection
from aliquot.model.check import Check
from aliquot.vendors.nvidia.kinds import NVIDIA

_NAME = "NVIDIA runtime"
_NO_REPORT = HandOff(
    "skipped", "its agent is too old to report it", "Upgrade the agent, or run aliquot doctor --node on the node."
)


def check_this_node(root: Path, runtime_class: str | None, uuids: Collection[str], names: GpuNames | None) -> Check:
    report = asyncio.run(Inspection(HostFiles(root), uuids, names).run(None))
    hand_off = report.of(runtime_class)
    return Check(_NAME, hand_off.status, hand_off.detail, hand_off.fix)


def reported_hand_offs(snapshot: Snapshot, config: Config) -> dict[str, HandOff]:
    """For each node that offers GPUs, what becomes of a pod that names no RuntimeClass itself."""
    found = {}
    for node in snapshot.nodes:
        name = node.metadata.name
        if any(device.kind == NVIDIA for device in snapshot.fleet.state(name).node.devices):
            report = read_hand_offs(node.metadata.annotations)
            found[name] = report.of(config.kinds[NVIDIA].runtime_class) if report else _NO_REPORT
    return found


def check_reports(snapshot: Snapshot, config: Config) -> Iterator[Check]:
    """One check for each set-up. While any node is in doubt, none is `ok`."""
    nodes: dict[HandOff, list[str]] = defaultdict(list)
    for name, hand_off in reported_hand_offs(snapshot, config).items():
        nodes[hand_off].append(name)
    troubled = [hand_off for hand_off in nodes if hand_off.status != "ok"]
    for hand_off in troubled or nodes:
        yield Check(_NAME, hand_off.status, f"on {some(nodes[hand_off])}: {hand_off.detail}", hand_off.fix)
