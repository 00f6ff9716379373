"""How a grant reaches its container: through pod annotations that the container's spec refers to."""

from aliquot.config.config import Config
from aliquot.kube.objects import resizes
from aliquot.model.grant import Grant, Slice, decode_slices, encode_slices
from aliquot.model.hand_off import GpuNames
from aliquot.model.request import JobRequest
from aliquot.podspec.claims import lasting_role, possible_holders
from aliquot.podspec.pod import Container, Pod
from aliquot.support.errors import located
from aliquot.support.native import GRANT_FILE, POD_LIMITER_DIR
from aliquot.vendors.base import RuntimeVariable
from aliquot.vendors.registry import all_vendors, cdi_domains, vendor_named

SCHEDULER_NAME = "aliquot-scheduler"
CPU_SCHEDULER_NAME = "aliquot-cpu-scheduler"  # the same kube-scheduler's profile for pods that ask for no device
CLAIMS_SCHEDULER_NAME = "aliquot-claims-scheduler"  # its profile for pods with claims that other drivers may serve
DEVICE_SCHEDULER_NAMES = (SCHEDULER_NAME, CLAIMS_SCHEDULER_NAME)
WEBHOOK_PATH = "/mutate"
CPU_PODS_SUFFIX = "/cpu-pods"  # after WEBHOOK_PATH
WAKE_ANNOTATION = "aliquot.io/woken"
NOMINATION_ANNOTATION = "aliquot.io/claim"
SCHEDULER_PREFIX = "scheduler.aliquot.io/"  # Only the scheduler may set or change a pod's annotations under this.

# The container's name is the whole of an annotation's name part, where both allow 63 characters.
GRANT_PREFIX = "grant.aliquot.io/"

GRANT_PATH = POD_LIMITER_DIR / GRANT_FILE


def runtime_variables() -> dict[str, RuntimeVariable]:
    """Return the variables that every vendor's container runtime takes devices from, by name."""
    return {variable.name: variable for vendor in all_vendors() for variable in vendor.variables}


def forbidden_variables() -> list[str]:
    return [name for vendor in all_vendors() for name in vendor.forbidden_variables]


def forbidden_folders() -> list[str]:
    return [folder for vendor in all_vendors() for folder in vendor.forbidden_folders]


def is_grant_key(key: str) -> bool:
    return GRANT_PREFIX in key


def is_schedulers_key(key: str) -> bool:
    """Return whether this annotation is about a pod that has been scheduled, and so has no place on a new one."""
    is_resizes = key == resizes.REQUEST_ANNOTATION or key.startswith(resizes.AGENT_PREFIX)
    return is_grant_key(key) or key == NOMINATION_ANNOTATION or key.startswith(SCHEDULER_PREFIX) or is_resizes


def is_cdi_key(key: str) -> bool:
    """A key that is the domain alone counts too, since NVIDIA's NRI plugin obeys it."""
    return key.partition("/")[0] in cdi_domains()


def field_path(prefix: str, container: str) -> str:
    return f"metadata.annotations['{prefix}{container}']"


def wanted_variables(job_request: JobRequest, config: Config) -> dict[str, list[str]]:
    """Return, by container, the variables that its grant will fill."""
    wanted: dict[str, list[str]] = {}
    for each in job_request.containers:
        names = config.vendor_of(each.request.kind).variable_names(each.request)
        wanted.setdefault(each.container, []).extend(names)
    return wanted


def is_injected(pod: Pod, job_request: JobRequest, config: Config) -> bool:
    """Return whether the webhook prepared the pod for exactly this request."""
    wanted = wanted_variables(job_request, config)
    for container, _ in pod.spec.in_start_order():
        if _injected_variables(container) != set(wanted.get(container.name, ())):
            return False
    return True


def _injected_variables(container: Container) -> set[str]:
    """Return the runtime variables that take their value from this container's own grant."""
    known = runtime_variables()
    injected = set()
    for variable in container.env:
        field = variable.value_from.field_ref if variable.value_from else None
        if field is None or variable.name not in known:
            continue
        if field.field_path == field_path(known[variable.name].annotation_prefix, container.name):
            injected.add(variable.name)
    return injected


def grant_annotations(grants: tuple[Grant, ...], config: Config, names: GpuNames | None = "uuid") -> dict[str, str]:
    """Return the annotations that hold each container's grant, and the values of its runtime variables.

    `names` is None under DRA. The variables then stay empty, so that a vendor's runtime adds nothing to what CDI gives.
    """
    variables = runtime_variables()
    annotations = {}
    for grant in grants:
        annotations[GRANT_PREFIX + grant.container] = encode_slices(grant.slices, config.core_policy)
        if names is None:
            continue
        for vendor, slices in _slices_by_vendor(grant, config).items():
            edits = vendor_named(vendor).edits(slices, by_cdi_name=names == "cdi")
            for name, value in edits.env.items():
                annotations[variables[name].annotation_prefix + grant.container] = value
    return annotations


def _slices_by_vendor(grant: Grant, config: Config) -> dict[str, list[Slice]]:
    by_vendor: dict[str, list[Slice]] = {}
    for piece in grant.slices:
        by_vendor.setdefault(config.kinds[piece.kind].vendor, []).append(piece)
    return by_vendor


def read_grants(pod: Pod) -> tuple[Grant, ...]:
    grants = []
    for container, role in possible_holders(pod):
        if text := pod.metadata.annotations.get(GRANT_PREFIX + container.name):
            with located(f'container "{container.name}"'):
                grants.append(Grant(container.name, role, decode_slices(text)))
    in_templates = {piece.kind for grant in grants for piece in grant.slices if piece.mode == "template"}
    if not in_templates:
        return tuple(grants)
    counted = []
    for grant in grants:
        role = lasting_role(pod, grant.role, [piece.kind for piece in grant.slices], in_templates)
        counted.append(Grant(grant.container, role, grant.slices))
    return tuple(counted)
