"""Each slice of a cluster: whose it is, its sizes, and what enforces them. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from aliquot.config.config import Config
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.objects import resizes
from aliquot.kube.objects.driver_limits import DriverLimit, read_driver_limits
from aliquot.kube.objects.injection import read_grants
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.resizes import Record
from aliquot.model.device import INVENTORY_ANNOTATION, DriverLimitUse, driver_limit_use
from aliquot.model.grant import Slice
from aliquot.model.request import Mode
from aliquot.podspec.claims import is_claimed, users_of
from aliquot.podspec.pod import Pod
from aliquot.vendors.enforcement import Enforcer, enforcer


class NextSize(Struct):
    memory_mib: int
    cores: int


class SliceStatus(Struct):
    namespace: str
    pod: str
    container: str  # the first, if several share it
    memory_mib: int  # the limit in force
    cores: int
    template: str | None  # or its MIG profile
    start: int | None  # a MIG instance's first position
    claim: str | None  # CLAIM.REQUEST, if the pod's author wrote a claim for it
    containers: list[str]  # all that use it
    mode: Mode
    guaranteed_mib: int
    borrowed_mib: int
    ceiling_mib: int | None
    resizing_to: NextSize | None
    enforced_by: Enforcer
    driver_limit_problem: str | None  # why the driver's own limit is not as it should be


SlicesByDevice = dict[tuple[str, str], list[SliceStatus]]  # by the node's name and the device's id


def slices_by_device(pods: Iterable[Pod], snapshot: Snapshot, config: Config) -> SlicesByDevice:
    in_use = DriverLimitUse(obstacle=None)
    limiting_nodes = {node.metadata.name for node in snapshot.nodes if driver_limit_on(node) == in_use}
    slices: SlicesByDevice = defaultdict(list)
    for pod in pods:
        if pod.metadata.uid in snapshot.fleet.allocations:
            # A pod keeps its annotation when its node goes back to an older driver or agent.
            driver_limits = read_driver_limits(pod.metadata.annotations) if pod.spec.node_name in limiting_nodes else {}
            for device_id, status in _slices_of(pod, snapshot, config, driver_limits):
                slices[pod.spec.node_name, device_id].append(status)
    return slices


def driver_limit_on(node: NodeObject) -> DriverLimitUse | None:
    return driver_limit_use(node.metadata.annotations.get(INVENTORY_ANNOTATION, ""))


def _slices_of(
    pod: Pod, snapshot: Snapshot, config: Config, driver_limits: dict[str, DriverLimit]
) -> Iterator[tuple[str, SliceStatus]]:
    counted = snapshot.fleet.allocations[pod.metadata.uid].grants
    if not counted:
        return
    own_grants = read_grants(pod)  # They have the loans, which the fleet doesn't count.
    device_mib = {device.id: device.memory_mib for device in snapshot.fleet.state(pod.spec.node_name).node.devices}
    for grant in own_grants or counted:
        containers = users_of(pod, grant.container)
        limits = [driver_limits[name] for name in containers if name in driver_limits]
        for piece in grant.slices:
            if piece.id not in device_mib:
                continue  # It is not on offer, as while its agent is down.
            enforced_by = enforcer(
                config.vendor_of(piece.kind),
                piece,
                device_mib[piece.id],
                has_driver_limit=bool(limits) and all(_holds(limit, piece) for limit in limits),
            )
            status = SliceStatus(
                namespace=pod.metadata.namespace,
                pod=pod.metadata.name,
                container=containers[0] if containers else grant.container,
                memory_mib=piece.memory_mib,
                cores=piece.cores,
                template=piece.template,
                start=piece.start,
                claim=grant.container if is_claimed(grant.container) else None,
                containers=containers,
                mode=piece.mode,
                guaranteed_mib=piece.guaranteed_mib,
                borrowed_mib=piece.borrowed_mib,
                ceiling_mib=piece.usable_ceiling_mib,
                resizing_to=_next_size(pod, grant.container, piece),
                enforced_by="hami" if enforced_by == "limiter" and not own_grants else enforced_by,
                driver_limit_problem=next((limit.problem for limit in limits if limit.problem), None),
            )
            yield piece.id, status


def _holds(limit: DriverLimit, piece: Slice) -> bool:
    """After a problem, what is left may be the limit of a much larger size."""
    return piece.id in limit.limits_mib and limit.problem is None


def _next_size(pod: Pod, holder: str, piece: Slice) -> NextSize | None:
    record = resizes.readable(Record, pod.metadata.annotations)
    if record is None or record.step is None or record.step.container != holder:
        return None
    return next((NextSize(new.memory_mib, new.cores) for new in record.step.slices if new.id == piece.id), None)
