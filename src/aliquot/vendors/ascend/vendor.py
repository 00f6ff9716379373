"""Huawei's Ascend, behind the vendor seam."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer, Resources
from aliquot.model.request import Mode, Request, Selector
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.annotations import CHIP_IDS, NPU_MODE, SOFT, asked_mode, chip_selectors
from aliquot.vendors.ascend.catalog import ALIASES, CHIPS
from aliquot.vendors.ascend.described import chip_named, described_npu
from aliquot.vendors.ascend.kinds import ASCEND, ChipKind, chip_resources, offer_npu
from aliquot.vendors.ascend.rings import can_link, explain_counts
from aliquot.vendors.ascend.rounding import round_npu
from aliquot.vendors.ascend.runtime import (
    ASCEND_DEVICES,
    ASCEND_TEMPLATE,
    NPU_VARIABLE,
    RUNTIME_OPTIONS,
    RUNTIME_SOCKETS,
)
from aliquot.vendors.ascend.soft_rule import ChipRule
from aliquot.vendors.base import (
    ContainerEdits,
    DescribedDevice,
    FixedSize,
    PolicyRule,
    Rounded,
    RuntimeVariable,
    Vendor,
    Written,
    for_every_variable,
)
from aliquot.vendors.fit_rule import FitRule

if TYPE_CHECKING:
    from aliquot.model.holding import Holding, Owner


class Ascend(Vendor[ChipKind]):
    name = ASCEND
    brand = "Ascend"
    noun = "NPU"
    visible_variable = NPU_VARIABLE
    title = "Ascend chip"
    modes = ("template", "soft", "fraction")  # Its only fraction is a whole chip.
    resizable_modes = ("soft",)
    how_to_be_resizable = f"Ask for a soft slice, with the annotation {NPU_MODE}: {SOFT}."
    resource_pattern = "huawei?[.]com/(ascend|npu|vnpu)"
    annotation_keys = (NPU_MODE,)
    variables = (
        RuntimeVariable(ASCEND_DEVICES, annotation_prefix="npus.grant.aliquot.io/"),
        # Huawei's runtime rejects an empty template.
        RuntimeVariable(ASCEND_TEMPLATE, annotation_prefix="template.grant.aliquot.io/", may_be_empty=False),
    )
    # containerd keeps both this value and the pod's. Huawei's runtime takes the devices from the last, but its hook
    # mounts the driver's libraries only if the first is not empty.
    no_device_value = "void"
    dra_drivers = ("npu.huawei.com", "ascend.project-hami.io")
    node_labels = (("accelerator", "huawei-Ascend"), ("ascend", "on"))
    node_sign_pattern = r"huawei\.com/Ascend.*|.*/pci-1200_19e5\.present"

    def kinds(self) -> list[ChipKind]:
        return [ChipKind(name=chip.word, resources=chip_resources(chip.word), chip=chip) for chip in CHIPS]

    def aliases(self) -> dict[str, str]:
        return dict(ALIASES)

    def resources_under(self, alias: str) -> Resources:
        return chip_resources(alias)

    def respell(self, resource: str, beside: Collection[str]) -> str:
        """Forgive the slips in HAMi's 2024 guide."""
        resource = _with_domain_corrected(resource)
        if resource != "huawei.com/ascend310":
            return resource
        others = [_with_domain_corrected(other.lower()) for other in beside]
        if any(other.startswith("huawei.com/ascend310p-") for other in others):
            return "huawei.com/ascend310p"
        return resource

    def is_in_hardware_domain(self, resource: str) -> bool:
        return resource.startswith("huawei.com/")

    def round(self, kind: ChipKind, written: Mapping[str, Written], warnings: list[str]) -> Rounded:
        return round_npu(kind, written, None, warnings)

    def asked_mode(self, annotations: Mapping[str, str]) -> Mode | None:
        return asked_mode(annotations)

    def mode_annotations(self, mode: Mode) -> dict[str, str]:
        return {NPU_MODE: SOFT if mode == "soft" else "template"}

    def round_in_mode(self, kind: ChipKind, written: Mapping[str, Written], mode: Mode, warnings: list[str]) -> Rounded:
        return round_npu(kind, written, mode, warnings)

    def check_placeable(self, kind: ChipKind, request: Request) -> None:
        ring_size = kind.chip.ring_size
        if ring_size and not can_link(ring_size, request.count):
            raise InputError(
                f"{kind.resources.count} is {request.count}, but {explain_counts(ring_size)}. Ask for one of those."
            )

    def reads_annotation(self, key: str) -> bool:
        return key == NPU_MODE or CHIP_IDS.fullmatch(key) is not None

    def selectors(self, annotations: Mapping[str, str], kinds: Mapping[str, ChipKind]) -> dict[str, Selector]:
        return chip_selectors(annotations, kinds)

    def fit_rule(self, kind: ChipKind) -> FitRule:
        return ChipRule(kind.chip)

    def knows_model(self, model: str, kinds: Mapping[str, ChipKind]) -> bool:
        return model.lower().startswith("ascend") or chip_named(model, kinds) is not None

    def described(
        self, device: DescribedDevice, kinds: Mapping[str, ChipKind], offer: Offer, always_slice: bool
    ) -> Device:
        return described_npu(device, kinds, offer, always_slice)

    def opens_in_one_container(self, request: Request) -> bool:
        # The kernel driver ties a chip or a vNPU to one mount namespace, unless the chip is in soft mode.
        return request.mode != "soft"

    def variable_names(self, request: Request) -> tuple[str, ...]:
        if request.mode == "template":
            return (ASCEND_DEVICES, ASCEND_TEMPLATE)
        return (ASCEND_DEVICES,)

    def edits(self, slices: Sequence[Slice], *, by_cdi_name: bool) -> ContainerEdits:
        env = {ASCEND_DEVICES: ",".join(str(piece.index) for piece in slices)}
        templates = [piece.template for piece in slices if piece.template]
        if templates:
            env[ASCEND_TEMPLATE] = ",".join(templates)
        return ContainerEdits(env=env)

    def check_variable(self, name: str, value: str | None) -> None:
        # An empty value is no way out: the runtime goes by the first's presence, and fails a slice on the second's.
        if name == RUNTIME_SOCKETS:
            raise InputError(f"{name} mounts the node's container runtime sockets. Remove it.")
        if name == RUNTIME_OPTIONS and (value is None or value.strip() != "NODRV"):
            raise InputError(f"{name} may only be NODRV, as other values reach vNPUs outside the grant. Remove it.")

    def policy_rules(self) -> list[PolicyRule]:
        is_nodrv = "!has(e.valueFrom) && e.?value.orValue('').trim() == 'NODRV'"
        no_sockets = f"e.name.trim() != '{RUNTIME_SOCKETS}'"
        no_other_options = f"e.name.trim() != '{RUNTIME_OPTIONS}' || ({is_nodrv})"
        return [
            PolicyRule(
                for_every_variable(f"{no_sockets} && ({no_other_options})"),
                f"{RUNTIME_SOCKETS} may not be set, and {RUNTIME_OPTIONS} may only be NODRV",
            )
        ]

    def is_plugin_resource(self, resource: str) -> bool:
        return resource.startswith("huawei.com/")

    def plugin_holding(self, owner: "Owner", device_id: str) -> "Holding | None":
        from aliquot.vendors.ascend.device_ids import npu_holding

        return npu_holding(owner, device_id)

    def partition_id(self, device_files: Sequence[str]) -> int | None:
        from aliquot.vendors.ascend.device_ids import only_vnpu

        return only_vnpu(device_files)

    def kind_of_model(self, model: str, kinds: Sequence[ChipKind]) -> ChipKind | None:
        if "Ascend" not in model:
            return None
        named = [kind for kind in kinds if kind.chip.name in model]
        # The 910C's name, Ascend910, is the start of every other 910's model. So any other name comes first.
        others = [kind for kind in named if not kind.chip.name.startswith("Ascend")]
        return max(others or named, key=lambda kind: len(kind.chip.name), default=None)

    def fixed_sizes(self, kind: ChipKind, mode: Mode | None = None) -> list[FixedSize] | None:
        if mode == "soft":
            return None
        chip = kind.chip
        return [FixedSize(template.name, template.memory_mib, chip.percent(template)) for template in chip.templates]

    def device_of_model(self, kind: ChipKind, model: str, memory_mib: int | None, offer: Offer) -> Device:
        return offer_npu(offer, id="", model=model, index=0, chip=kind.chip)


def _with_domain_corrected(resource: str) -> str:
    return resource.replace("huawe.com/", "huawei.com/")
