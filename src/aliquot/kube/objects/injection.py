"""How a grant reaches its container: through pod annotations that the container's spec refers to."""

from aliquot.config.config import GpuNames
from aliquot.kube.objects.hand_off import visible_name
from aliquot.model.device import NVIDIA
from aliquot.model.grant import CorePolicy, Grant, decode_slices, encode_slices
from aliquot.model.request import JobRequest, Request
from aliquot.podspec.pod import Pod
from aliquot.support.errors import located
from aliquot.support.native import COUNTERS_FILE, GRANT_FILE, POD_LIMITER_DIR

SCHEDULER_NAME = "aliquot-scheduler"
WEBHOOK_PATH = "/mutate"
WAKE_ANNOTATION = "aliquot.io/woken"
CLAIM_ANNOTATION = "aliquot.io/claim"

NVIDIA_DEVICES = "NVIDIA_VISIBLE_DEVICES"
ASCEND_DEVICES = "ASCEND_VISIBLE_DEVICES"
ASCEND_TEMPLATE = "ASCEND_VNPU_SPECS"

# The container's name is the whole of an annotation's name part, where both allow 63 characters.
GRANT_PREFIX = "grant.aliquot.io/"
VARIABLE_PREFIXES = {
    NVIDIA_DEVICES: "gpus.grant.aliquot.io/",
    ASCEND_DEVICES: "npus.grant.aliquot.io/",
    ASCEND_TEMPLATE: "template.grant.aliquot.io/",
}

# Other ways of asking NVIDIA's toolkit for GPUs. Where one is turned on, it comes before NVIDIA_VISIBLE_DEVICES.
CDI_DOMAINS = ("cdi.k8s.io", "nvidia.cdi.k8s.io")  # of annotations
DEVICE_LIST_FOLDER = "nvidia-container-devices"  # in /var/run, where a mount's name names a GPU
SWARM_VARIABLES = ("DOCKER_RESOURCE_GPU", "DOCKER_RESOURCE_NVIDIA-GPU")

GRANT_PATH = POD_LIMITER_DIR / GRANT_FILE
COUNTERS_DIR = (POD_LIMITER_DIR / COUNTERS_FILE).parent


def is_grant_key(key: str) -> bool:
    return GRANT_PREFIX in key


def is_cdi_key(key: str) -> bool:
    """NVIDIA's NRI plugin also obeys a key that is the domain alone."""
    return key.partition("/")[0] in CDI_DOMAINS


def field_path(prefix: str, container: str) -> str:
    return f"metadata.annotations['{prefix}{container}']"


def variables_for(request: Request) -> tuple[str, ...]:
    if request.kind == NVIDIA:
        return (NVIDIA_DEVICES,)
    # Huawei's runtime rejects an empty template, so a whole chip must not have the variable at all.
    return (ASCEND_DEVICES, ASCEND_TEMPLATE) if request.template else (ASCEND_DEVICES,)


def wanted_variables(demand: JobRequest) -> dict[str, list[str]]:
    """By container, the variables that its grant will fill."""
    wanted: dict[str, list[str]] = {}
    for claim in demand.claims:
        wanted.setdefault(claim.container, []).extend(variables_for(claim.request))
    return wanted


def is_wired(pod: Pod, demand: JobRequest) -> bool:
    """Whether the webhook prepared the pod for exactly this demand."""
    wanted = wanted_variables(demand)
    for container, _ in pod.spec.in_start_order():
        wired = {
            variable.name
            for variable in container.env
            if variable.name in VARIABLE_PREFIXES
            and variable.value_from
            and variable.value_from.field_ref
            and variable.value_from.field_ref.field_path == field_path(VARIABLE_PREFIXES[variable.name], container.name)
        }
        if wired != set(wanted.get(container.name, ())):
            return False
    return True


def grant_annotations(grants: tuple[Grant, ...], core_policy: CorePolicy, names: GpuNames = "uuid") -> dict[str, str]:
    annotations = {}
    for grant in grants:
        values = {
            NVIDIA_DEVICES: [visible_name(piece.id, names) for piece in grant.slices if piece.kind == NVIDIA],
            ASCEND_DEVICES: [str(piece.index) for piece in grant.slices if piece.kind != NVIDIA],
            ASCEND_TEMPLATE: [piece.template for piece in grant.slices if piece.template],
        }
        annotations[GRANT_PREFIX + grant.container] = encode_slices(grant.slices, core_policy)
        annotations |= {VARIABLE_PREFIXES[name] + grant.container: ",".join(v) for name, v in values.items() if v}
    return annotations


def read_grants(pod: Pod) -> tuple[Grant, ...]:
    grants = []
    for container, role in pod.spec.in_start_order():
        if text := pod.metadata.annotations.get(GRANT_PREFIX + container.name):
            with located(f'container "{container.name}"'):
                grants.append(Grant(container.name, role, decode_slices(text)))
    return tuple(grants)
