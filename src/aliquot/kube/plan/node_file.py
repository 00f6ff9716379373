"""The file that describes an imagined cluster to `aliquot plan`."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from aliquot.config.config import Config, Offer
from aliquot.model.device import CORDON_ANNOTATION, Device, Natural
from aliquot.placement.fleet import Node
from aliquot.podspec.annotations import comma_list
from aliquot.podspec.pod import Taint
from aliquot.support.documents import convert, load_documents
from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.quantity import RawQuantity, device_memory_mib, parse_quantity
from aliquot.vendors.ascend.catalog import Chip

MAX_NODES = 20_000
MAX_DEVICES_PER_NODE = 64


class _Devices(Struct, forbid_unknown_fields=True):
    model: Annotated[str, Meta(min_length=1)]
    count: Annotated[int, Meta(ge=0, le=MAX_DEVICES_PER_NODE)] = 1
    memory: RawQuantity | None = None
    numa: Natural | None = None
    group: Natural | None = None
    uuids: list[str] = []
    healthy: bool = True


class _Nodes(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1)]
    count: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 1
    cpu: RawQuantity | None = None
    memory: RawQuantity | None = None
    devices: list[_Devices] = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    virtual_machine: bool = False


class _File(Struct, forbid_unknown_fields=True):
    nodes: list[_Nodes]


class _NamedChip(NamedTuple):
    chip: Chip
    variant: str | None = None
    is_duo: bool = False


class DescribedNode(NamedTuple):
    node: Node
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()


def parse_nodes(data: bytes, config: Config) -> list[DescribedNode]:
    entries = [entry for document in load_documents(data) for entry in convert(document, _File).nodes]
    total = sum(entry.count for entry in entries)
    if not 0 < total <= MAX_NODES:
        raise InputError(f"it describes {total:,} nodes. List from 1 to {MAX_NODES:,} under the key nodes.")
    described: dict[str, DescribedNode] = {}
    for entry in entries:
        with located(f'node "{entry.name}"'):
            for name in (f"{entry.name}-{index}" for index in range(entry.count)):
                if name in described:
                    raise InputError(f"there is already a node {name}. Give each entry its own name.")
                offer = config.node_offers.get(name) or config.offer_on(entry.name)
                described[name] = DescribedNode(_node(name, entry, config, offer), entry.labels)
    return list(described.values())


def _node(name: str, entry: _Nodes, config: Config, offer: Offer) -> Node:
    devices: list[Device] = []
    for group in entry.devices:
        with located(f'devices "{group.model}"'):
            if group.uuids and (len(group.uuids) != group.count or entry.count > 1):
                raise InputError("uuids needs one UUID per device, on an entry for a single node. Correct the counts.")
            for position in range(group.count):
                id = group.uuids[position] if group.uuids else f"{name}/{len(devices)}"
                devices.append(_device(id, group, devices, config, offer, entry.virtual_machine))
    if len(devices) > MAX_DEVICES_PER_NODE or len({device.id for device in devices}) < len(devices):
        raise InputError(f"list at most {MAX_DEVICES_PER_NODE} devices, each with its own UUID.")
    with located("cpu"):
        cpu_milli = None if entry.cpu is None else int(parse_quantity(entry.cpu).value * 1000)
    with located("memory"):
        memory_bytes = None if entry.memory is None else int(parse_quantity(entry.memory).value)
    cordoned = frozenset(comma_list(entry.annotations.get(CORDON_ANNOTATION, "")))
    hidden = {device.id for device in devices if offer.hides(device)}
    return Node(name, tuple(devices), cordoned | hidden, cpu_milli, memory_bytes)


def _device(id: str, group: _Devices, earlier: list[Device], config: Config, offer: Offer, in_vm: bool) -> Device:
    with located("memory"):
        memory_mib = None if group.memory is None else device_memory_mib(parse_quantity(group.memory))
        if memory_mib == 0:
            raise InputError("0 is no size. Give the device's memory in MiB.")
    if named := _chip_named(group.model, config):
        index = sum(device.kind == named.chip.word for device in earlier)
        can_slice = config.always_slice or not in_vm or named.chip.slices_in_a_vm
        device = offer.npu(
            id, named.chip.word, index, named.chip, memory_mib, variant=named.variant, can_slice=can_slice
        )
        if named.is_duo:
            device = replace(device, duo_card=sum(other.duo_card is not None for other in earlier) // 2)
    elif group.model.lower().startswith("ascend"):
        hint = suggestion(group.model, config.chip_words())
        raise InputError(f"no such Ascend chip. Choose from {', '.join(config.chips)}.{hint}")
    elif memory_mib is None:
        raise InputError("a GPU needs its size. Add memory, in MiB, such as memory: 24576.")
    else:
        device = offer.gpu(id, group.model, sum(device.ai_cores is None for device in earlier), memory_mib)
    linked = device.group if group.group is None else group.group
    return replace(device, numa=group.numa, group=linked, healthy=group.healthy)


def _chip_named(model: str, config: Config) -> _NamedChip | None:
    """A chip's word may be followed by a variant, as in Ascend910C-9382, or for a 310P by -Duo."""
    spelled = "ascend" + model.lower().replace(" ", "").removeprefix("ascend")
    for word, own in config.chip_words().items():
        chip = config.kinds[own].chip
        if chip is None:
            continue
        name = "ascend" + word.lower().removeprefix("ascend")
        if spelled == name:
            return _NamedChip(chip)
        if spelled == f"{name}-duo" and "310P" in chip.name:
            return _NamedChip(chip, is_duo=True)
        for variant in chip.variants:
            if spelled == f"{name}-{variant.name}":
                return _NamedChip(chip, variant.name)
    return None
