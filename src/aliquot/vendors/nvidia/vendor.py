"""NVIDIA, behind the vendor seam."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer
from aliquot.model.request import Request, Selector
from aliquot.vendors.base import ContainerEdits, DescribedDevice, PolicyRule, Rounded, RuntimeVariable, Vendor, Written
from aliquot.vendors.fit_rule import FitRule
from aliquot.vendors.nvidia import runtime
from aliquot.vendors.nvidia.annotations import KEYS, gpu_selector
from aliquot.vendors.nvidia.described import described_gpu
from aliquot.vendors.nvidia.fit import GpuRule
from aliquot.vendors.nvidia.kinds import NVIDIA, GpuKind, is_gpu_hidden
from aliquot.vendors.nvidia.mig import offer_mig_gpu
from aliquot.vendors.nvidia.mig_advice import instance_remarks, instead_of_resource
from aliquot.vendors.nvidia.mig_cards import known_profiles
from aliquot.vendors.nvidia.rounding import round_gpu
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

if TYPE_CHECKING:
    from aliquot.model.holding import Holding, Owner


class Nvidia(Vendor[GpuKind]):
    name = NVIDIA
    brand = "NVIDIA"
    noun = "GPU"
    visible_variable = GPU_VARIABLE
    title = "NVIDIA GPU"
    modes = ("fraction", "mig")
    needs_limiter = True
    resizable_modes = ("fraction",)
    how_to_be_resizable = "Ask for a GPU, or a slice of one, that is not in MIG mode."
    resource_pattern = "nvidia[.]com/(gpu|vgpu|mig|mps)"  # which leaves out its network cards
    annotation_keys = KEYS
    takes_any_model = True  # People write A100 or Tesla T4.
    variables = (RuntimeVariable(runtime.NVIDIA_DEVICES, annotation_prefix="gpus.grant.aliquot.io/"),)
    reports_hand_offs = True
    forbidden_variables = runtime.SWARM_VARIABLES
    forbidden_folders = (runtime.DEVICE_LIST_FOLDER,)
    cdi_domains = (runtime.CDI_DOMAIN,)
    dra_drivers = ("gpu.nvidia.com", "hami-core-gpu.project-hami.io")
    node_labels = (("gpu", "on"),)
    node_sign_pattern = r"nvidia\.com/gpu.*|.*/pci-(030.?_)?10de\.present"
    plugin_pattern = r"nvidia[\w-]*device-?plugin|nvidia/k8s-device-plugin"
    missing_runtime_class_hint = "The GPU Operator deletes its own when cdi.nriPluginEnabled is set."

    def kinds(self) -> list[GpuKind]:
        return [GpuKind()]

    def why_unserved(self, resource: str) -> str | None:
        if resource.startswith("nvidia.com/mig"):
            return instead_of_resource(resource)
        if resource.startswith("nvidia.com/mps") or resource.endswith(".shared"):
            return "MPS and replicas are not supported. Ask for a GPU with a memory limit instead."
        return None

    def round(self, kind: GpuKind, written: Mapping[str, Written], warnings: list[str]) -> Rounded:
        return round_gpu(kind, written, warnings)

    def selectors(self, annotations: Mapping[str, str], kinds: Mapping[str, GpuKind]) -> dict[str, Selector]:
        return {NVIDIA: gpu_selector(annotations)}

    def remarks(self, request: Request, selector: Selector) -> list[str]:
        return instance_remarks(request) if selector.mig else []

    def fit_rule(self, kind: GpuKind) -> FitRule:
        return GpuRule(self.noun)

    def knows_model(self, model: str, kinds: Mapping[str, GpuKind]) -> bool:
        return model.lower().startswith("nvidia")

    def described(
        self, device: DescribedDevice, kinds: Mapping[str, GpuKind], offer: Offer, always_slice: bool
    ) -> Device:
        return described_gpu(device, offer)

    def is_hidden(self, device: Device, offer: Offer) -> bool:
        return is_gpu_hidden(offer, device)

    def edits(self, slices: Sequence[Slice], *, by_cdi_name: bool) -> ContainerEdits:
        prefix = f"{runtime.AUTOMATIC_KIND}=" if by_cdi_name else ""
        names = [prefix + piece.id for piece in slices]
        return ContainerEdits(env={runtime.NVIDIA_DEVICES: ",".join(names)})

    def request_variables(self, kind: GpuKind, resources: Mapping[str, str]) -> dict[str, str]:
        priority = resources.get(kind.resources.priority or "")
        return {"CUDA_TASK_PRIORITY": priority} if priority else {}

    def variable_warning(self, name: str) -> str | None:
        if name == "CUDA_DISABLE_CONTROL":
            return f"{name} has no effect. Ask for a whole GPU to run without limits."
        return None

    def policy_rules(self) -> list[PolicyRule]:
        # The toolkit takes CUDA_VERSION for the mark of an old CUDA image, which gets every GPU.
        devices = runtime.NVIDIA_DEVICES
        is_harmless = f"!{_sets('CUDA_VERSION')} || {_sets(devices)} || c.name in variables.left"
        return [
            PolicyRule(
                f"variables.containers.all(c, {is_harmless})",
                f"CUDA_VERSION asks for every GPU unless {devices} is set. Set that to void",
            )
        ]

    def is_plugin_resource(self, resource: str) -> bool:
        return resource.startswith("nvidia.com/")  # Its plugin can rename a GPU's resource.

    def plugin_holding(self, owner: "Owner", device_id: str) -> "Holding | None":
        from aliquot.vendors.nvidia.device_ids import gpu_holding

        return gpu_holding(owner, device_id)

    def mig_device_of_model(self, kind: GpuKind, model: str, offer: Offer) -> Device | None:
        return offer_mig_gpu(offer, id="", model=model, index=0, profiles=known_profiles(model))


def _sets(variable: str) -> str:
    """In CEL, whether the container `c` has the variable."""
    return f"c.?env.orValue([]).exists(e, e.name == '{variable}')"
