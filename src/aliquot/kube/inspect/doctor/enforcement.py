"""What enforces a cluster's slices, and whether they can be resized. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from aliquot.config.config import Config
from aliquot.kube.inspect.doctor import first_few
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.inspect.slice_status import SliceStatus, driver_limit_on, slices_by_device
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.check import Check
from aliquot.model.device import INVENTORY_ANNOTATION, DriverLimitUse, agent_resizes
from aliquot.support.text import plural
from aliquot.vendors.enforcement import Enforcer

_IN_WORDS: dict[Enforcer, str] = {
    "hardware": "the hardware",
    "limiter+driver": "the limiter and the driver",
    "limiter": "the limiter",
    "hami": "HAMi's library",
    "nothing": "nothing, having a whole device",
}


def check_enforcement(snapshot: Snapshot, config: Config) -> Iterator[Check]:
    nodes = [node for node in snapshot.nodes if snapshot.fleet.state(node.metadata.name).node.devices]
    if not nodes:
        return
    by_device = slices_by_device(snapshot.pods, snapshot, config)
    slices = [piece for pieces in by_device.values() for piece in pieces]
    yield _count_enforcers(slices)
    yield from _check_driver_limits(nodes, slices)
    yield _check_resizing(nodes)


def _count_enforcers(slices: Sequence[SliceStatus]) -> Check:
    counts = Counter(piece.enforced_by for piece in slices)
    parts = [f"{plural(counts[name], 'slice')} by {words}" for name, words in _IN_WORDS.items() if counts[name]]
    return Check("enforcement", "ok", "; ".join(parts) or "no device on offer has a slice")


def _check_driver_limits(nodes: Sequence[NodeObject], slices: Sequence[SliceStatus]) -> Iterator[Check]:
    """A node without them is in order, since they only back the limiter up."""
    names_by_use: dict[DriverLimitUse, list[str]] = defaultdict(list)
    for node in nodes:
        if use := driver_limit_on(node):
            names_by_use[use].append(node.metadata.name)
    for use, names in names_by_use.items():
        yield Check("driver's limit", "ok", f"on {first_few(names)} it is {use.in_words}")

    if failed := [piece for piece in slices if piece.driver_limit_problem]:
        pods = sorted({f"{piece.namespace}/{piece.pod}" for piece in failed})
        detail = f"it can't be set for {first_few(pods)}: {failed[0].driver_limit_problem}"
        fix = "The limiter still holds those pods. See their agents' logs, or turn agent.driverLimits off."
        yield Check("driver's limit", "warning", detail, fix)


def _check_resizing(nodes: Sequence[NodeObject]) -> Check:
    unable = [
        node.metadata.name for node in nodes if not agent_resizes(node.metadata.annotations[INVENTORY_ANNOTATION])
    ]
    if not unable:
        return Check("resizing", "ok", "every node's agent can resize pods")
    detail = f"the agent on {first_few(unable)} can't resize pods or lend them memory"
    return Check("resizing", "warning", detail, "Upgrade it. Pods that it has started stay at their size.")
