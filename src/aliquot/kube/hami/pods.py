"""Reads what HAMi recorded on the pods that it placed. No I/O.

A pod's owner could edit its record until our policy was installed, so it is believed only where it agrees with
the pod's limits, which can't change.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from aliquot.config.config import Config
from aliquot.kube.hami.instances import MIG_RECORD, as_instances
from aliquot.model.device import Device
from aliquot.model.grant import Grant, Slice
from aliquot.model.request import ContainerRequest, Request
from aliquot.podspec.pod import Container, Metadata, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError, located
from aliquot.vendors.ascend.annotations import NPU_MODE, asked_mode
from aliquot.vendors.ascend.catalog import Chip, Template
from aliquot.vendors.ascend.kinds import ASCEND, ChipKind
from aliquot.vendors.nvidia.annotations import GPU_MODE
from aliquot.vendors.nvidia.kinds import NVIDIA, GpuKind

# On a namespace, "true" keeps Aliquot's webhooks away from its pods.
LEAVE_LABEL = "aliquot.io/leave-to-hami"
RECORD_KEYS = "^hami[.]io/(vgpu|Ascend.*)-devices-allocated$"  # for the admission policy

_NODE = "hami.io/vgpu-node"
# ID,TYPE,MiB,CORES. An older MIG record's ID ends in [...], and so doesn't match.
_DEVICE = re.compile(r"([\w./-]{1,128}),[^,]*,([0-9]{1,9}),([0-9]{1,3})", re.ASCII)
_PLACEHOLDER = ",,0,0"  # Older releases write this for a container with no device.
# HAMi and we may read a GPU's size a little apart.
_SIZE_TOLERANCE = 0.02
_NO_INDEX = 0  # A device's index is needed only to start a container, and HAMi's plugin has seen to that.


class _Entry(NamedTuple):
    id: str
    memory_mib: int
    cores: int


class _Vnpu(Struct):
    id: str = field(name="UUID")
    temp: str = ""


def hami_grants(pod: Pod, reader: PodReader) -> tuple[Grant, ...]:
    """Raises InputError if the pod asks for devices, and its record doesn't say which it has."""
    slices: dict[str, list[Slice]] = {}
    for asker, pieces in _read(pod, reader):
        slices.setdefault(asker.container, []).extend(pieces)
    grants = []
    for container, role in pod.spec.in_start_order():
        if container.name in slices:
            grants.append(Grant(container.name, role, tuple(slices[container.name])))
    return tuple(grants)


def check_on_node(pod: Pod, reader: PodReader, devices: Iterable[Device]) -> None:
    """The checks that need the node's devices. Raises InputError."""
    known = {(device.kind, device.id): device for device in devices}
    for asker, pieces in _read(pod, reader):
        for piece in pieces:
            device = known.get((piece.kind, piece.id))
            if device is None:
                raise InputError(f"it names {piece.id}, which is not on offer here")
            if (piece.mode == "mig") != bool(device.mig):
                raise InputError(f"{piece.id} is {'' if device.mig else 'not '}in MIG mode, unlike in its record")
            if device.mig:
                continue
            asked_mib = asker.request.memory_on(device)
            has_any_size = piece.kind == NVIDIA or piece.mode == "soft"
            if has_any_size and abs(piece.memory_mib - asked_mib) > 1 + asked_mib * _SIZE_TOLERANCE:
                raise InputError(f"{piece.memory_mib} MiB is not {asker.request.memory_percent}% of {piece.id}")


def _read(pod: Pod, reader: PodReader) -> Iterator[tuple[ContainerRequest, list[Slice]]]:
    annotations = pod.metadata.annotations
    # The modes decide how the limits are read. Preferences no longer matter, valid or not.
    modes = {key: annotations[key] for key in (GPU_MODE, NPU_MODE) if key in annotations}
    # A pod that names no mode has a template's record even if HAMi gave it a soft slice. A template is the safe guess.
    modes[NPU_MODE] = modes.get(NPU_MODE, "").strip() or "template"
    job_request = reader.read(Pod(pod.spec, Metadata(annotations=modes))).job_request
    if job_request is None:
        return
    if annotations.get(_NODE, pod.spec.node_name) != pod.spec.node_name:
        raise InputError(f"{_NODE} names another node")
    containers = {container.name: container for container, _ in pod.spec.in_start_order()}
    for name in dict.fromkeys(asker.request.kind for asker in job_request.containers):
        kind = reader.config.kinds[name]
        word = _word(annotations, name, reader.config)
        key = _record_key(word)
        asking = [asker for asker in job_request.containers if asker.request.kind == name]
        with located(key):
            entries = _parse(annotations[key])
            if len(entries) < len(asking) and pod.status.phase == "Running":
                # Older releases leave out init containers, which by now have ended.
                asking = [asker for asker in asking if asker.role != "init"]
            if len(entries) != len(asking):
                raise InputError(f"it lists {len(entries)} containers, and {len(asking)} ask for a device")
            pairs = list(zip(asking, entries, strict=True))
            if name == NVIDIA and MIG_RECORD in annotations:
                slices = as_instances(annotations[MIG_RECORD], [_rounded_up(asker, listed) for asker, listed in pairs])
            else:
                slices = [
                    _slices(reader.config, asker.request, containers[asker.container], listed)
                    for asker, listed in pairs
                ]
            found = list(zip(asking, slices, strict=True))
        vnpu_list = annotations.get(f"huawei.com/{word}")
        # Every release that has soft slices writes that list, and only the list tells them from templates.
        if isinstance(kind, ChipKind) and (vnpu_list or asked_mode(annotations) == "soft"):
            _check_templates(vnpu_list or "[]", [piece for _, pieces in found for piece in pieces])
        yield from found


def _record_key(word: str) -> str:
    return f"hami.io/{word}-devices-allocated"


def _word(annotations: Mapping[str, str], kind: str, config: Config) -> str:
    """What HAMi called this kind when it placed the pod."""
    if kind == NVIDIA:
        words = ["vgpu"]
    else:
        words = [word for word, own in config.kinds_of(ASCEND).items() if own.name == kind]
    used = [word for word in words if _record_key(word) in annotations]
    if len(used) != 1:
        raise InputError(f"it has no grant, and {len(used) or 'no'} records from HAMi of its {kind} devices")
    return used[0]


def _parse(text: str) -> list[list[_Entry]]:
    """The containers that have devices, in order. Releases differ in which others get an empty entry."""
    containers = []
    for part in text.split(";"):
        entries = []
        for item in part.split(":"):
            if match := _DEVICE.fullmatch(item):
                entries.append(_Entry(match[1], int(match[2]), int(match[3])))
            elif item not in ("", _PLACEHOLDER):
                raise InputError(f"{item[:60]!r} is not ID,TYPE,MEMORY,CORES")
        if entries:
            containers.append(entries)
    return containers


def _slices(config: Config, request: Request, container: Container, entries: list[_Entry]) -> list[Slice]:
    kind = config.kinds[request.kind]
    limits = container.resources.limits
    # The limit as written comes first, since a 910C that we would give its pair may have been given alone.
    count = 1 if str(limits.get(kind.resources.count)) == "1" else request.count
    distinct_ids = {entry.id for entry in entries}
    if len(entries) != count or len(distinct_ids) != count:
        raise InputError(f'container "{container.name}" asks for {count} devices, and has others')

    slices = []
    for entry in entries:
        piece = None
        if request.mode == "soft":
            piece = _soft_slice(request, entry)
        elif isinstance(kind, ChipKind):
            piece = _npu_slice(kind, request, entry, limits.get(kind.resources.memory))
        elif isinstance(kind, GpuKind):
            piece = _gpu_slice(kind, request, entry, limits_cores=kind.resources.cores in limits)
        if piece is None or not piece.memory_mib:
            raise InputError(f'what container "{container.name}" has of {entry.id} is not what its limits ask for')
        slices.append(piece)
    return slices


def _rounded_up(asker: ContainerRequest, entries: list[_Entry]) -> list[Slice]:
    """Return the sizes of a container's MIG instances. HAMi may put several on one GPU, and ignores its compute."""
    least_mib = asker.request.memory_mib or 1
    if len(entries) != asker.request.count or any(entry.memory_mib < least_mib for entry in entries):
        raise InputError(f'the MIG instances of container "{asker.container}" are not what its limits ask for')
    return [Slice(entry.id, NVIDIA, _NO_INDEX, entry.memory_mib, min(entry.cores, 100)) for entry in entries]


def _npu_slice(kind: ChipKind, request: Request, entry: _Entry, memory_limit: object) -> Slice | None:
    """Return None if the entry is not what was asked for."""
    chip = kind.chip
    template = chip.formerly_sized(entry.memory_mib) or chip.covering(entry.memory_mib, 0)
    recorded_template = template.name if template else None
    if recorded_template != request.template or entry.cores:
        return None
    if former := _former_template(chip, entry.memory_mib, memory_limit):
        return Slice(entry.id, kind.name, _NO_INDEX, entry.memory_mib, chip.percent(former), former.name)
    memory_mib = request.memory_mib or chip.allocatable_mib
    return Slice(entry.id, kind.name, _NO_INDEX, memory_mib, request.cores, request.template)


def _soft_slice(request: Request, entry: _Entry) -> Slice | None:
    """Return None if the entry is not what was asked for."""
    if request.memory_mib not in (None, entry.memory_mib) or request.cores != entry.cores:
        return None
    return Slice(entry.id, request.kind, _NO_INDEX, entry.memory_mib, entry.cores, mode="soft")


def _gpu_slice(kind: GpuKind, request: Request, entry: _Entry, *, limits_cores: bool) -> Slice | None:
    """Return None if the entry is not what was asked for."""
    cores = min(entry.cores, 100)
    # Older releases give a whole GPU the default cores, not 100.
    allowed_cores = [request.cores] if limits_cores else [request.cores, kind.default_cores]
    if request.memory_mib not in (None, entry.memory_mib) or cores not in allowed_cores:
        return None
    return Slice(entry.id, kind.name, _NO_INDEX, entry.memory_mib, cores)


def _former_template(chip: Chip, recorded_mib: int, limit: object) -> Template | None:
    """One that HAMi gives and we no longer would. Its webhook writes the template's size into the limit."""
    if str(limit) != str(recorded_mib):
        return None
    return next((template for template in chip.former_templates if template.memory_mib == recorded_mib), None)


def _check_templates(text: str, slices: list[Slice]) -> None:
    """HAMi's Ascend plugin goes by this second record. A soft slice has no template in it."""
    try:
        vnpus = msgspec.json.decode(text, type=list[_Vnpu])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"its list of vNPUs is malformed: {error}") from None
    listed = {(vnpu.id, vnpu.temp or None) for vnpu in vnpus if vnpu.id}
    expected = {(piece.id, piece.template) for piece in slices}
    if listed != expected:
        raise InputError("its list of vNPUs is not what its limits ask for")
