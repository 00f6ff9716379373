"""Whether a pod may ask for what it does. The webhook and `aliquot plan` both decide here."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.webhook import other_schedulers
from aliquot.kube.webhook.claims import gets_generated_claim, limited_containers
from aliquot.model.request import JobRequest
from aliquot.podspec.claims import is_claimed
from aliquot.podspec.elastic import check_ceilings
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader, Reading
from aliquot.podspec.resizable import check_resizable
from aliquot.support.errors import InputError, located
from aliquot.vendors.registry import all_vendors

OPT_OUT_LABEL = "hami.io/webhook"


def admit(pod: Pod, reader: PodReader) -> Reading:
    """Return what the pod asks for. Raise InputError with the reason for a refusal."""
    warnings: list[str] = []
    pod = other_schedulers.translated(pod, reader, warnings)
    reading = reader.read(pod)
    warnings += reading.warnings
    containers = [container for container, _ in pod.spec.in_start_order()]
    check_variables(containers)
    warnings += check_resizable(pod.metadata.annotations, reading.job_request, reader.config)
    if reading.job_request is None:
        warnings += other_schedulers.check_other_pod(pod, reader)
        return replace(reading, warnings=tuple(warnings))

    warnings += check_ours_to_schedule(pod, reader)
    if gets_generated_claim(pod, reader.config):
        limited_containers(reading.job_request)
    check_ceilings(pod.metadata.annotations, reading.job_request, reader.config)
    warnings += _check_privileges(pod, reading.job_request)
    warnings += _variable_warnings(containers)
    configured = runtime_class(pod, reading.job_request, reader.config)
    if configured and pod.spec.runtime_class_name not in ("", configured):
        warnings.append(
            f"runtimeClassName {pod.spec.runtime_class_name} is kept, though these devices use {configured}."
        )
    return replace(reading, warnings=tuple(warnings))


def check_ours_to_schedule(pod: Pod, reader: PodReader) -> list[str]:
    """Refuse a device pod that our scheduler would never see. Return a warning if it is taken from another."""
    if pod.spec.node_name:
        raise InputError(
            "nodeName skips the scheduler, so the pod would get no device. "
            f"Use the nodeSelector kubernetes.io/hostname: {pod.spec.node_name} instead."
        )
    if pod.metadata.labels.get(OPT_OUT_LABEL) == "ignore":
        raise InputError(f"the label {OPT_OUT_LABEL}: ignore would leave the pod with no device. Remove it.")
    return other_schedulers.check_device_pod(pod, reader)


def _check_privileges(pod: Pod, job_request: JobRequest) -> list[str]:
    """Refuse a container that no grant could hold, and return a warning for each that only prepares the pod."""
    with_devices = {each.container for each in job_request.containers}
    warnings = []
    for container, role in pod.spec.in_start_order():
        if not container.security_context.privileged:
            continue
        if role != "init" or container.name in with_devices:
            raise InputError(
                f'container "{container.name}" is privileged, so it would see every device on the node. '
                "Remove securityContext.privileged."
            )
        warnings.append(f'init container "{container.name}" is privileged, and sees every device until it ends.')
    return warnings


def check_variables(containers: Iterable[Container]) -> None:
    """Refuse the variables with which a vendor's container runtime hands out more than a grant."""
    for container in containers:
        with located(f'container "{container.name}"'):
            _check_container_variables(container)


def _check_container_variables(container: Container) -> None:
    # A runtime may trim names, as Huawei's does, so a padded copy of one of ours could be read in its place.
    if any(" " in source.prefix for source in container.env_from):
        raise InputError("an envFrom prefix holds a space. Remove the space.")
    vendors = all_vendors()
    for variable in container.env:
        value = None if variable.value_from else variable.value
        for vendor in vendors:
            vendor.check_variable(variable.name.strip(), value)


def _variable_warnings(containers: Iterable[Container]) -> Iterator[str]:
    vendors = all_vendors()
    for container in containers:
        for name in dict.fromkeys(variable.name for variable in container.env):
            for vendor in vendors:
                if warning := vendor.variable_warning(name):
                    yield f'container "{container.name}": {warning}'


def runtime_class(pod: Pod, job_request: JobRequest, config: Config) -> str | None:
    """Return the RuntimeClass that the configuration has for the pod's devices. DRA needs none."""
    if config.dra.is_everywhere and gets_generated_claim(pod, config):
        return None
    if any(is_claimed(each.container) for each in job_request.containers):
        return None
    kinds = [config.kinds[each.request.kind] for each in job_request.containers]
    classes = sorted({kind.runtime_class for kind in kinds if kind.runtime_class})
    if len(classes) > 1 and not pod.spec.runtime_class_name:
        raise InputError(f"its devices need the runtime classes {' and '.join(classes)}. Split the pod in two.")
    return classes[0] if classes else None
