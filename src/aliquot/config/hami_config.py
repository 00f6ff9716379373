"""Reads HAMi's device configuration: the bare files, or the ConfigMaps that hold them."""

from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from aliquot.config.config import Config, GpuNames
from aliquot.model.device import Natural, Positive
from aliquot.model.grant import CorePolicy
from aliquot.model.kind import Offer, Resources
from aliquot.support.documents import convert, load_documents
from aliquot.support.errors import InputError, located, suggestion
from aliquot.vendors.ascend.catalog import CHIPS, EXTRA_CHIPS, REFUSED_TEMPLATES, Chip, Template
from aliquot.vendors.ascend.kinds import ASCEND, ChipKind, chips_in
from aliquot.vendors.nvidia.kinds import GPU_RESOURCES, NVIDIA, GpuKind

_Scaling = Annotated[float, Meta(gt=0, le=100)]
_Slots = Annotated[int, Meta(ge=1, le=1000)]
_Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,50}$")]
_Resource = Annotated[str, Meta(pattern=r"^([a-z0-9.-]+/[A-Za-z0-9_.-]+)?$")]

_FILES = ("device-config.yaml", "config.json", "node-config.yaml")
_SECTIONS = ("nvidia", "vnpus", "nodeconfig", "nodes", "aliquot")
_CORE_POLICIES: dict[str, CorePolicy] = {"": "hard", "default": "burst", "force": "hard", "disable": "off"}
_NO_SOFT_SLICING = "Ascend soft slicing is not supported. Set it to false to use templates."


class _Nvidia(Struct, rename="camel"):
    resource_count_name: _Resource = ""
    resource_memory_name: _Resource = ""
    resource_core_name: _Resource = ""
    resource_memory_percentage_name: _Resource = ""
    resource_priority_name: _Resource = ""
    default_memory: Natural = 0
    default_cores: Annotated[int, Meta(ge=0, le=100)] = 0
    default_gpus: Natural = field(default=1, name="defaultGPUNum")
    memory_factor: Natural = 1
    device_split_count: _Slots = 10
    device_memory_scaling: _Scaling = 1
    device_core_scaling: _Scaling = 1
    pre_configured_device_memory: Natural = 0
    disable_core_limit: bool = False
    gpu_core_policy: Literal["", "default", "force", "disable"] = ""
    runtime_class_name: str = ""


class _Template(Struct, rename={"ai_core": "aiCore", "ai_cpu": "aiCPU"}):
    name: _Word
    memory: Positive
    ai_core: Positive
    ai_cpu: Natural = 0


class _Chip(Struct, rename="camel"):
    chip_name: str
    common_word: _Word
    memory_allocatable: Positive
    ai_core: Positive
    memory_capacity: Natural = 0
    ai_cpu: Natural = field(default=0, name="aiCPU")
    resource_name: _Resource = ""
    resource_memory_name: _Resource = ""
    resource_core_name: _Resource = ""
    memory_factor: Natural = 1
    runtime_class_name: str = ""
    super_pod: bool = False
    templates: list[_Template] = []


class _Vnpus(Struct, rename="camel"):
    hami_vnpu_core: bool = False
    configs: list[_Chip] = []


class _Filter(Struct):
    uuid: list[str] = []
    index: list[int] = []


class _NvidiaNode(Struct):
    name: str
    operatingmode: str = ""
    migstrategy: str = ""
    devicesplitcount: _Slots | None = None
    devicememoryscaling: _Scaling | None = None
    devicecorescaling: _Scaling | None = None
    preconfigureddevicememory: Natural = 0
    filterdevices: _Filter = field(default_factory=_Filter)


class _AscendNode(Struct, forbid_unknown_fields=True):  # or plan's nodes file would pass for one of these
    name: str
    soft: bool = field(default=False, name="hami-vnpu-core")
    slots: Annotated[int, Meta(ge=0, le=1000)] = field(default=0, name="vDeviceCount")
    filter: _Filter = field(default_factory=_Filter, name="filterDevices")


class _Ours(Struct, forbid_unknown_fields=True, rename="camel"):
    aliases: dict[_Word, str] = {}
    ascend_runtime_class_name: str = ""
    keep_templates: list[_Word] = []
    enforce_rings: bool = True
    always_slice: bool = False
    gpu_names: Literal["auto", GpuNames] | None = None
    gpu_names_by_node: dict[str, Literal["auto", GpuNames]] = {}
    avoid_failing_runtimes: bool | None = None


class _File(Struct):
    nvidia: _Nvidia | None = None
    vnpus: _Vnpus | list[_Chip] | None = None
    nodeconfig: list[_NvidiaNode] = []
    nodes: list[_AscendNode] = []
    aliquot: _Ours = field(default_factory=_Ours)


def parse_config(files: Iterable[tuple[str, bytes]]) -> Config:
    """Lay each (name, content) over the built-in configuration."""
    parts = [part for name, data in files for part in _read(name, data)]
    config = Config()
    # Overrides and aliases refer to what the device sections define, whichever file came first.
    for apply in (_with_nvidia, _with_chips, _with_nodes, _with_ours, _with_hand_off):
        for place, part in parts:
            with located(place):
                config = apply(config, part)
    names = [name.lower() for kind in config.kinds.values() for name in kind.resources.by_role().values()]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{parts[0][0]}: the resource {repeated} has two meanings. Give each its own name.")
    kept = {name for _, part in parts for name in part.aliquot.keep_templates}
    return _without_templates(config, REFUSED_TEMPLATES - kept)


def _without_templates(config: Config, refused: frozenset[str]) -> Config:
    """A pod that was given one of these would never start. Running pods that hold one are still counted by it."""
    kinds, warnings = dict(config.kinds), []
    for word, chip in chips_in(config.kinds).items():
        dropped = tuple(template for template in chip.templates if template.name in refused)
        if not dropped:
            continue
        templates = tuple(template for template in chip.templates if template not in dropped)
        former = tuple(dict.fromkeys((*chip.former_templates, *dropped)))
        kinds[word] = replace(kinds[word], chip=replace(chip, templates=templates, former_templates=former))
        warnings += [
            f"vnpus: {word}: Huawei's driver refuses the template {template.name}, so requests get the next larger "
            "one. Remove it, or if your driver accepts it, list it in aliquot.keepTemplates."
            for template in dropped
        ]
    return replace(config, kinds=kinds, warnings=tuple(warnings))


def _read(name: str, data: bytes) -> list[tuple[str, _File]]:
    with located(name):
        found = [section for document in load_documents(data) for section in _sections(document)]
        if not found:
            raise InputError(
                "no device configuration found. Give a file with the key nvidia or vnpus, or its ConfigMap."
            )
    parts = []
    for key, document in found:
        place = f"{name}: {key}" if key else name
        with located(place):
            parts.append((place, convert(document, _File)))
    return parts


def _sections(document: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(document, dict):
        return
    if isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _sections(item)
    elif document.get("kind") == "ConfigMap" and isinstance(document.get("data"), dict):
        for key in _FILES:
            with located(key):
                inner = load_documents(convert(document["data"].get(key, ""), str))
            yield from ((key, section) for section in inner)
    elif any(section in document for section in _SECTIONS):
        yield "", document


def _with_nvidia(config: Config, file: _File) -> Config:
    if (nvidia := file.nvidia) is None:
        return config
    resources = Resources(
        nvidia.resource_count_name or GPU_RESOURCES.count,
        nvidia.resource_memory_name or GPU_RESOURCES.memory,
        nvidia.resource_core_name or GPU_RESOURCES.cores,
        nvidia.resource_memory_percentage_name or GPU_RESOURCES.memory_percent,
        nvidia.resource_priority_name or GPU_RESOURCES.priority,
    )
    kind = GpuKind(
        resources=resources,
        memory_factor=nvidia.memory_factor or 1,
        runtime_class=nvidia.runtime_class_name or None,
        default_count=nvidia.default_gpus,
        default_memory_mib=nvidia.default_memory,
        default_cores=nvidia.default_cores,
    )
    return replace(
        config,
        kinds=config.kinds | {NVIDIA: kind},
        core_policy="off" if nvidia.disable_core_limit else _CORE_POLICIES[nvidia.gpu_core_policy],
        offer=Offer(
            nvidia.device_split_count,
            nvidia.device_memory_scaling,
            nvidia.device_core_scaling,
            nvidia.pre_configured_device_memory or None,
        ),
    )


def _with_chips(config: Config, file: _File) -> Config:
    vnpus = file.vnpus
    if isinstance(vnpus, _Vnpus) and vnpus.hami_vnpu_core:
        raise InputError(f"vnpus.hamiVnpuCore: {_NO_SOFT_SLICING}")
    kinds, aliases = dict(config.kinds), dict(config.aliases)
    for entry in vnpus.configs if isinstance(vnpus, _Vnpus) else vnpus or ():
        with located(f"vnpus: {entry.common_word}"):
            kind = _chip_kind(entry)
        # A chip that the file calls by another word keeps answering to the built-in one.
        for word, old_chip in chips_in(kinds).items():
            if old_chip.name == entry.chip_name and word != kind.name:
                del kinds[word]
                aliases = {alias: kind.name if to == word else to for alias, to in aliases.items()} | {word: kind.name}
            elif old_chip in EXTRA_CHIPS and kinds[word].resources.count == kind.resources.count:
                del kinds[word]
        kinds[kind.name] = kind
    return replace(config, kinds=kinds, aliases={alias: to for alias, to in aliases.items() if alias not in kinds})


def _chip_kind(entry: _Chip) -> ChipKind:
    if entry.common_word == NVIDIA:
        raise InputError("this commonWord is taken. Choose another.")
    for template in entry.templates:
        too_many_cpus = entry.ai_cpu and template.ai_cpu > entry.ai_cpu
        if template.memory > entry.memory_allocatable or template.ai_core > entry.ai_core or too_many_cpus:
            raise InputError(f"template {template.name} is larger than the chip. Correct one or the other.")
    templates = [Template(t.name, t.memory, t.ai_core, t.ai_cpu) for t in entry.templates]
    chip = Chip(
        name=entry.chip_name,
        word=entry.common_word,
        allocatable_mib=entry.memory_allocatable,
        capacity_mib=max(entry.memory_capacity, entry.memory_allocatable),
        ai_cores=entry.ai_core,
        ai_cpus=entry.ai_cpu or None,
        templates=tuple(sorted(templates, key=lambda t: (t.memory_mib, t.ai_cores, t.ai_cpus))),
        paired=entry.super_pod,
    )
    chip = _with_catalogs_traits(chip)
    usual = Resources.named_after(entry.resource_name or f"huawei.com/{chip.word}")
    resources = Resources(
        usual.count, entry.resource_memory_name or usual.memory, entry.resource_core_name or usual.cores
    )
    return ChipKind(
        name=chip.word,
        resources=resources,
        chip=chip,
        memory_factor=entry.memory_factor or 1,
        runtime_class=entry.runtime_class_name or None,
    )


def _with_catalogs_traits(chip: Chip) -> Chip:
    """HAMi's file has no keys for these."""
    by_name = [known for known in CHIPS if known.name == chip.name]
    by_word = [known for known in CHIPS if known.word == chip.word]
    if not (by_name or by_word):
        return chip
    known = (by_name or by_word)[0]
    return replace(
        chip,
        grouped=known.grouped,
        network_size=known.network_size,
        strict_rings=known.strict_rings,
        variants=known.variants if by_name else (),
        sizes_vary=known.sizes_vary,
        # Templates grow with a larger chip, and one of unknown size is charged the whole chip.
        other_templates=known.other_templates if chip.allocatable_mib <= known.capacity_mib else (),
        former_templates=known.former_templates,
    )


def _with_nodes(config: Config, file: _File) -> Config:
    offers = dict(config.node_offers)
    for gpus in file.nodeconfig:
        if gpus.operatingmode not in ("", "hami-core") or gpus.migstrategy not in ("", "none"):
            raise InputError(
                f"nodeconfig: {gpus.name}: MIG and MPS are not supported. "
                "Set operatingmode to hami-core and migstrategy to none."
            )
        offer = offers.get(gpus.name, config.offer)
        offers[gpus.name] = replace(
            offer,
            gpu_slots=gpus.devicesplitcount or offer.gpu_slots,
            memory_scaling=gpus.devicememoryscaling or offer.memory_scaling,
            core_scaling=gpus.devicecorescaling or offer.core_scaling,
            unified_memory_mib=gpus.preconfigureddevicememory or offer.unified_memory_mib,
            hidden_ids=offer.hidden_ids.union(gpus.filterdevices.uuid),
            hidden_gpu_indices=frozenset(gpus.filterdevices.index),
        )
    for npus in file.nodes:
        if npus.soft:
            raise InputError(f"nodes: {npus.name}: hami-vnpu-core: {_NO_SOFT_SLICING}")
        offer = offers.get(npus.name, config.offer)
        offers[npus.name] = replace(
            offer,
            chip_slots=npus.slots or None,
            hidden_ids=offer.hidden_ids.union(npus.filter.uuid),
            hidden_cards=frozenset(npus.filter.index),
        )
    return replace(config, node_offers=offers)


def _without_extra_chips(config: Config, words: Collection[str]) -> Config:
    """A file's own use of a word comes before a built-in chip that HAMi doesn't have."""
    taken = [word for word, chip in chips_in(config.kinds).items() if word in words and chip in EXTRA_CHIPS]
    kinds = {word: kind for word, kind in config.kinds.items() if word not in taken}
    return replace(config, kinds=kinds)


def _with_ours(config: Config, file: _File) -> Config:
    config = _without_extra_chips(config, file.aliquot.aliases)
    chips = chips_in(config.kinds)
    words = config.kinds_of(ASCEND)
    aliases = dict(config.aliases)
    for alias, word in file.aliquot.aliases.items():
        if word not in words:
            raise InputError(f"aliquot.aliases.{alias}: no chip is called {word}.{suggestion(word, chips)}")
        if alias in config.kinds:
            raise InputError(f"aliquot.aliases.{alias}: that is already a device's own name. Choose another alias.")
        aliases[alias] = words[word].name
    runtime_class = file.aliquot.ascend_runtime_class_name or None
    kinds = {
        word: replace(kind, runtime_class=kind.runtime_class or runtime_class) if word in chips else kind
        for word, kind in config.kinds.items()
    }
    if not file.aliquot.enforce_rings:
        for word, chip in chips.items():
            kinds[word] = replace(kinds[word], chip=replace(chip, strict_rings=False))
    always_slice = config.always_slice or file.aliquot.always_slice
    return replace(config, kinds=kinds, aliases=aliases, always_slice=always_slice)


def _with_hand_off(config: Config, file: _File) -> Config:
    ours = file.aliquot
    if ours.gpu_names is not None:
        config = replace(config, gpu_names=None if ours.gpu_names == "auto" else ours.gpu_names)
    if ours.avoid_failing_runtimes is not None:
        config = replace(config, avoids_failing_runtimes=ours.avoid_failing_runtimes)
    by_node = dict(config.node_gpu_names)
    for node, names in ours.gpu_names_by_node.items():
        by_node[node] = None if names == "auto" else names
    return replace(config, node_gpu_names=by_node)
