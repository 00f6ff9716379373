"""Where one request fits on this machine, and what its slices count as. No I/O."""

import math
from collections.abc import Sequence
from functools import cache

from aliquot.config.config import Config
from aliquot.host.job import Job
from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Grant, Slice
from aliquot.model.request import ContainerRequest, JobRequest, Preferences, Request, Selector
from aliquot.placement.fleet import Allocation, Fleet, Node, NodeState, Rules
from aliquot.placement.policy import POLICIES
from aliquot.placement.search import Fit, fit
from aliquot.vendors.registry import all_vendors

_POLICY = POLICIES["binpack"]  # which keeps whole devices free for those who need one


def machine_state(devices: tuple[Device, ...], taken: Sequence[Slice] = ()) -> NodeState:
    vendor_names = tuple(vendor.name for vendor in all_vendors())
    state = NodeState(Node("", devices), _fit_rules(vendor_names))
    state.add(as_allocation(taken))
    return state


@cache
def _fit_rules(vendor_names: tuple[str, ...]) -> Rules:
    """They take longer to make than a plan does. The names are only the cache's key, since a vendor can be added."""
    return Fleet(Config()).rules


def slices_for(state: NodeState, request: Request, candidates: frozenset[str]) -> tuple[Slice, ...] | DeviceFitFailure:
    """Fit the request on the devices that have those ids."""
    if request.kind not in state.rules:  # It is the job of a user whose Aliquot knows more kinds.
        return DeviceFitFailure(Reason.NoSuchDevice)
    if request.kind in state.rules and request.count % state.rules[request.kind].module_size(request):
        return _part_of_a_module(state, request, candidates)
    # An empty selector allows every device, so no candidates is said with an id that no device has.
    selector = Selector(ids=candidates or frozenset({""}))
    container = ContainerRequest(container="", request=request)
    job_request = JobRequest(containers=(container,), preferences=Preferences(selectors={request.kind: selector}))
    result = fit(state, job_request, _POLICY)
    return result.allocation.grants[0].slices if isinstance(result, Fit) else result.cause


def _part_of_a_module(
    state: NodeState, request: Request, candidates: frozenset[str]
) -> tuple[Slice, ...] | DeviceFitFailure:
    """Placement gives paired chips only in pairs. The selftest also holds a chip that has lost its partner."""
    rule = state.rules[request.kind]
    idle = []
    for device, used in zip(state.node.devices, state.used, strict=True):
        if device.id in candidates and device.kind == request.kind and device.healthy and not used.slots:
            idle.append(device)
    if len(idle) < request.count:
        return DeviceFitFailure(Reason.NodeInsufficientDevice, len(idle), request.count)
    return tuple(rule.cut(device, request) for device in idle[: request.count])


def devices_held(slices: Sequence[Slice], devices: Sequence[Device]) -> float:
    """Return how many devices the slices count as, towards a user's limit."""
    sizes_mib = {device.id: device.memory_mib for device in devices}
    total = 0.0
    for piece in slices:
        memory_share = piece.guaranteed_mib / sizes_mib.get(piece.id, math.inf)
        total += max(memory_share, piece.cores / 100)
    return total


def least_devices_for(job: Job, devices: Sequence[Device]) -> float:
    """Return the least that a job could count as towards its user's limit, which is on the largest devices."""
    request = job.request
    memory_shares = [request.memory_on(each) / each.memory_mib for each in devices if each.id in job.candidates]
    memory_share = min(memory_shares, default=0)
    return request.count * max(memory_share, request.cores / 100)


def as_allocation(slices: Sequence[Slice]) -> Allocation:
    return Allocation("", (Grant(container="", role="app", slices=tuple(slices)),))
