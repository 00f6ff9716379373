"""What the sections `vnpus` and `nodes` change."""

from collections.abc import Iterable

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.config.hami.schema import ChipEntry, ConfigFile, TemplateEntry, VnpusSection
from aliquot.model.device import Device
from aliquot.model.kind import Offer, Resources
from aliquot.support.errors import InputError, located
from aliquot.vendors.ascend.catalog import CHIPS, EXTRA_CHIPS, Chip, Template
from aliquot.vendors.ascend.kinds import ChipKind, chips_in
from aliquot.vendors.nvidia.kinds import NVIDIA

_IS_SOFT = {"hami-core": True, "hamiCore": True, "template": False}  # by hamiVnpuMode


def with_chips(config: Config, file: ConfigFile) -> Config:
    kinds = dict(config.kinds)
    aliases = dict(config.aliases)
    for entry in _chip_entries(file):
        with located(f"vnpus: {entry.common_word}"):
            kind = _chip_kind(entry)
        for word, old_chip in chips_in(kinds).items():
            if old_chip.name == entry.chip_name and word != kind.name:
                # A chip that the file calls by another word keeps answering to the built-in one.
                del kinds[word]
                aliases = _redirected(aliases, old=word, new=kind.name)
            elif old_chip in EXTRA_CHIPS and kinds[word].resources.count == kind.resources.count:
                del kinds[word]
        kinds[kind.name] = kind
    aliases = {alias: target for alias, target in aliases.items() if alias not in kinds}
    return replace(config, kinds=kinds, aliases=aliases)


def with_chip_mode(config: Config, file: ConfigFile) -> Config:
    section = file.vnpus
    if not isinstance(section, VnpusSection):
        return config
    offer = _in_mode(config.offer, section.hami_vnpu_mode, section.hami_vnpu_core, section.device_core_scaling)
    offer = replace(offer, soft_slots=section.device_split_count or offer.soft_slots)
    return replace(config, offer=offer, warnings=config.warnings + _mode_warnings("vnpus", section.hami_vnpu_mode))


def with_chip_nodes(config: Config, file: ConfigFile) -> Config:
    offers = dict(config.node_offers)
    warnings = config.warnings
    for node in file.nodes:
        warnings += _mode_warnings(f"nodes: {node.name}", node.mode)
        offer = _in_mode(offers.get(node.name, config.offer), node.mode, node.soft_slicing, node.soft_core_scaling)
        offers[node.name] = replace(
            offer,
            chip_slots=node.slots or None,
            hidden_ids=offer.hidden_ids.union(node.filter_devices.uuid),
            hidden_cards=frozenset(node.filter_devices.index),
        )
    return replace(config, node_offers=offers, warnings=warnings)


def with_default_mode(config: Config) -> Config:
    """Let pods that name no mode have soft slices, if no node makes templates."""
    if not all(offer.soft_chips for offer in (config.offer, *config.node_offers.values())):
        return config
    return _soft_by_default(config)


def with_mode_of(devices: Iterable[Device], config: Config) -> Config:
    """Take an imagined cluster whose chips are all soft for one that has `hamiVnpuCore: true`.

    A configuration that makes some node soft has said how the cluster is set up, and is kept.
    """
    chips = [device for device in devices if isinstance(config.kinds[device.kind], ChipKind)]
    is_configured = any(offer.soft_chips for offer in (config.offer, *config.node_offers.values()))
    if is_configured or not chips or not all(chip.soft for chip in chips):
        return config
    return _soft_by_default(config)


def _soft_by_default(config: Config) -> Config:
    kinds = dict(config.kinds)
    for word, kind in config.kinds.items():
        if isinstance(kind, ChipKind):
            kinds[word] = replace(kind, soft_by_default=kind.chip.has_soft_mode)
    return replace(config, kinds=kinds)


def _in_mode(offer: Offer, mode: str, soft_slicing: bool | None, core_scaling: float) -> Offer:
    """Lay the settings that are given over the offer. As in HAMi, the mode's name comes before the older switch."""
    if mode:
        offer = replace(offer, soft_chips=_IS_SOFT.get(mode, False))
    elif soft_slicing is not None:
        offer = replace(offer, soft_chips=soft_slicing)
    if core_scaling:
        offer = replace(offer, soft_core_scaling=max(1, core_scaling))
    return offer


def _mode_warnings(place: str, mode: str) -> tuple[str, ...]:
    if not mode or mode in _IS_SOFT:
        return ()
    return (
        f"{place}: hamiVnpuMode: {mode[:40]} is not supported, so templates are used. Write hami-core or template.",
    )


def without_templates(config: Config, refused: frozenset[str]) -> Config:
    """Stop offering templates that the driver refuses. Running pods that hold one are still counted by it."""
    kinds = dict(config.kinds)
    warnings = list(config.warnings)
    for word, chip in chips_in(config.kinds).items():
        dropped = tuple(template for template in chip.templates if template.name in refused)
        if not dropped:
            continue
        kept = tuple(template for template in chip.templates if template not in dropped)
        former = tuple(dict.fromkeys((*chip.former_templates, *dropped)))
        kinds[word] = replace(kinds[word], chip=replace(chip, templates=kept, former_templates=former))
        warnings += [
            f"vnpus: {word}: Huawei's driver refuses the template {template.name}, so requests get the next larger "
            "one. Remove it, or if your driver accepts it, list it in aliquot.keepTemplates."
            for template in dropped
        ]
    return replace(config, kinds=kinds, warnings=tuple(warnings))


def _chip_entries(file: ConfigFile) -> list[ChipEntry]:
    if not isinstance(file.vnpus, VnpusSection):
        return file.vnpus or []
    return file.vnpus.configs


def _redirected(aliases: dict[str, str], old: str, new: str) -> dict[str, str]:
    """Return the aliases with a kind's old name, and all that led to it, leading to its new name."""
    redirected = {alias: new if target == old else target for alias, target in aliases.items()}
    redirected[old] = new
    return redirected


def _chip_kind(entry: ChipEntry) -> ChipKind:
    if entry.common_word == NVIDIA:
        raise InputError("this commonWord is taken. Choose another.")
    templates = [_template(template, entry) for template in entry.templates]
    templates.sort(key=lambda template: (template.memory_mib, template.ai_cores, template.ai_cpus))
    chip = Chip(
        name=entry.chip_name,
        word=entry.common_word,
        allocatable_mib=entry.memory_allocatable,
        capacity_mib=max(entry.memory_capacity, entry.memory_allocatable),
        ai_cores=entry.ai_core,
        ai_cpus=entry.ai_cpu or None,
        templates=tuple(templates),
        paired=entry.super_pod,
    )
    usual = Resources.named_after(entry.resource_name or f"huawei.com/{chip.word}")
    resources = Resources(
        count=usual.count,
        memory=entry.resource_memory_name or usual.memory,
        cores=entry.resource_core_name or usual.cores,
    )
    return ChipKind(
        name=chip.word,
        resources=resources,
        chip=_with_traits_from_catalog(chip),
        memory_factor=entry.memory_factor or 1,
        runtime_class=entry.runtime_class_name or None,
    )


def _template(entry: TemplateEntry, chip: ChipEntry) -> Template:
    too_many_cpus = 0 < chip.ai_cpu < entry.ai_cpu
    if entry.memory > chip.memory_allocatable or entry.ai_core > chip.ai_core or too_many_cpus:
        raise InputError(f"template {entry.name} is larger than the chip. Correct one or the other.")
    return Template(name=entry.name, memory_mib=entry.memory, ai_cores=entry.ai_core, ai_cpus=entry.ai_cpu)


def _with_traits_from_catalog(chip: Chip) -> Chip:
    """Fill in what HAMi's file has no keys for, from the built-in chip of the same name or word."""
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
