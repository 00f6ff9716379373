"""Why a request doesn't fit, in numbers."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import ContainerRequest, QuotaRemaining, Request
from aliquot.vendors.ascend.rings import explain_counts
from aliquot.vendors.nvidia.kinds import NVIDIA


class NodeFitFailure(NamedTuple):
    """Why one node won't do."""

    cause: DeviceFitFailure
    container: ContainerRequest | None = None
    beside_others: bool = False  # it would fit, but for the pod's other containers
    quota: QuotaRemaining | None = None


_TEXTS = {
    Reason.NodeSelectorMismatch: "the node's labels don't match the pod",
    Reason.NoSuchDevice: "the node offers none",
    Reason.NodeHasUnknownHolders: "the node runs pods whose devices are unknown, which aliquot status names",
    Reason.NodeInsufficientCpu: "the pod needs {need}m CPU, and the most free is {free}m",
    Reason.NodeInsufficientMemory: "the pod needs {need} MiB of host memory, and the most free is {free} MiB",
    Reason.CardNotHealth: "0 are healthy",
    Reason.CardCordoned: "0 are healthy and not cordoned",
    Reason.CardTypeMismatch: "0 are of a model that its annotations allow",
    Reason.CardUuidMismatch: "0 have a UUID that its annotations allow",
    Reason.CardNotSliceable: "the chips can only be given whole, and aliquot doctor --node says why",
    Reason.CardTimeSlicingExhausted: "0 of a device's {need} slots are free",
    Reason.CardInsufficientMemory: "it takes {need} MiB of a device, and the most free is {free} MiB",
    Reason.CardInsufficientCore: "the most compute free beside that memory is {free}%",
    Reason.CardInsufficientAiCore: "it takes {need} AI cores, and the most free is {free}",
    Reason.CardInsufficientAiCpu: "it takes {need} AI CPUs, and the most free is {free}",
    Reason.CardInsufficientGroup: "it takes {need} core groups, and the most free is {free}",
    Reason.ExclusiveDeviceAllocateConflict: "it must be alone on a device, and 0 are idle",
    Reason.CardComputeUnitsExhausted: "the most compute free beside that memory is 0%",
    Reason.CardModeConflict: "the two chips of an Atlas 300I Duo must be both sliced or both whole",
    Reason.NodeInsufficientDevice: "the most that fit on one node is {free}",
    Reason.NumaNotFit: "the most that fit on one NUMA node is {free}",
    Reason.HccsRingNotFit: "the most that fit in one HCCS ring is {free}",
    Reason.HccsPairsNotFit: "the most that fit as pairs across two HCCS rings is {free}",
    Reason.ResourceQuotaNotFit: "the pod needs {need}, and {free} are left",
}


def describe_request(request: Request) -> str:
    if request.kind != NVIDIA:
        if request.template:
            return f"a {request.template} slice ({request.memory_mib} MiB) of an {request.kind}"
        return f"{request.count} whole {request.kind}"
    memory = f"{request.memory_mib} MiB" if request.memory_mib else f"{request.memory_percent}% of the memory"
    compute = f" and {request.cores}% compute" if request.cores else ""
    return (
        f"1 GPU with {memory}{compute}" if request.count == 1 else f"{request.count} GPUs, each with {memory}{compute}"
    )


def describe_device_failure(misfit: DeviceFitFailure) -> str:
    if misfit.reason == Reason.HccsCountNotAllowed:
        return explain_counts(ring_size=misfit.free)
    if misfit.reason == Reason.CardTimeSlicingExhausted and misfit.need == 1:
        return "a device is in use, and it takes one job at a time"
    return _TEXTS[misfit.reason].format(free=misfit.free, need=misfit.need)


def describe(shortfall: NodeFitFailure) -> str:
    misfit, claim = shortfall.cause, shortfall.container
    text = describe_device_failure(misfit)
    if allowance := shortfall.quota:
        unit = " MiB of memory" if allowance.measure == "memory" else "% of compute"
        text = (
            f'ResourceQuota "{allowance.quota}" allows {allowance.limit}{unit} on {allowance.kind} devices'
            + f": {text}" * bool(allowance.limit)
        )
    elif claim:
        beside = " beside the pod's other containers" if shortfall.beside_others else ""
        text = f'container "{claim.container}" needs {describe_request(claim.request)}{beside}: {text}'
    return f"{text} ({misfit.reason.name})"


def by_cause(shortfalls: Mapping[str, NodeFitFailure]) -> list[tuple[str, list[str]]]:
    """One sentence per cause with its nodes, the nearest miss first. Its figures are the best among those nodes."""
    causes: dict[tuple[Reason, ContainerRequest | None], list[str]] = {}
    for node, shortfall in shortfalls.items():
        causes.setdefault((shortfall.cause.reason, shortfall.container), []).append(node)
    ranked = sorted(causes.items(), key=lambda cause: -cause[0][0])
    return [(describe(_closest(shortfalls[node] for node in nodes)), nodes) for _, nodes in ranked]


def summarize(shortfalls: Mapping[str, NodeFitFailure]) -> str:
    causes = by_cause(shortfalls)
    telling = [cause for cause in causes if shortfalls[cause[1][0]].cause.reason != Reason.NoSuchDevice]
    sentences = [f"{len(nodes)} node{'s' * (len(nodes) > 1)}: {text}" for text, nodes in telling or causes]
    return "; ".join(sentences) or "there are no nodes"


def _closest(shortfalls: Iterable[NodeFitFailure]) -> NodeFitFailure:
    return max(shortfalls, key=lambda shortfall: shortfall.cause.free)
