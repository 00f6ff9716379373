"""All of NVIDIA's GPUs are one kind."""

from aliquot.model.device import Device
from aliquot.model.kind import Kind, Offer, Resources

NVIDIA = "nvidia"  # the name of the vendor, and of its one kind

GPU_RESOURCES = Resources(
    count="nvidia.com/gpu",
    memory="nvidia.com/gpumem",
    cores="nvidia.com/gpucores",
    memory_percent="nvidia.com/gpumem-percentage",
    priority="nvidia.com/priority",
)


class GpuKind(Kind, frozen=True, kw_only=True):
    name: str = NVIDIA
    vendor: str = NVIDIA
    resources: Resources = GPU_RESOURCES
    # For a container that leaves them out. 0 means no default.
    default_count: int = 1
    default_memory_mib: int = 0
    default_cores: int = 0


def offer_gpu(offer: Offer, id: str, model: str, index: int, memory_mib: int) -> Device:
    """Return a GPU of that real size, as a node offers it."""
    offered_mib = max(1, int(memory_mib * offer.memory_scaling))
    return Device(
        id=id,
        kind=NVIDIA,
        model=model,
        index=index,
        memory_mib=offered_mib,
        slots=offer.gpu_slots,
        cores=max(1, round(100 * offer.core_scaling)),
        unbacked_mib=max(0, offered_mib - memory_mib),
    )


def is_gpu_hidden(offer: Offer, device: Device) -> bool:
    return device.id in offer.hidden_ids or device.index in offer.hidden_gpu_indices
