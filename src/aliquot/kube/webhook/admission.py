"""Whether a pod may ask for what it does. The webhook and `aliquot plan` both decide here."""

from collections.abc import Iterable

from aliquot.config.config import Config
from aliquot.kube.objects.injection import SCHEDULER_NAME
from aliquot.model.request import JobRequest
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader, Reading
from aliquot.support.errors import InputError

RUNTIME_OPTIONS = "ASCEND_RUNTIME_OPTIONS"
RUNTIME_SOCKETS = "MOUNT_BY_RUNTIME_FOR_DP"
OPT_OUT_LABEL = "hami.io/webhook"
HAMI_SCHEDULER = "hami-scheduler"

_REPLACED_SCHEDULERS = ("", "default-scheduler", HAMI_SCHEDULER, SCHEDULER_NAME)


def admit(pod: Pod, reader: PodReader) -> Reading:
    """Raises InputError with the reason for a refusal."""
    reading = reader.read(pod)
    containers = [container for container, _ in pod.spec.in_start_order()]
    check_variables(containers)
    if reading.demand is None:
        return reading

    if pod.spec.node_name:
        raise InputError(
            "nodeName skips the scheduler, so the pod would get no device. "
            f"Use the nodeSelector kubernetes.io/hostname: {pod.spec.node_name} instead."
        )
    if pod.spec.scheduler_name not in _REPLACED_SCHEDULERS:
        raise InputError(f"schedulerName {pod.spec.scheduler_name} can't grant devices. Remove it.")
    if pod.metadata.labels.get(OPT_OUT_LABEL) == "ignore":
        raise InputError(f"the label {OPT_OUT_LABEL}: ignore would leave the pod with no device. Remove it.")
    if privileged := next((c for c in containers if c.security_context.privileged), None):
        raise InputError(
            f'container "{privileged.name}" is privileged, so it would see every device on the node. '
            "Remove securityContext.privileged."
        )

    warnings = [
        f'container "{container.name}": CUDA_DISABLE_CONTROL has no effect. Ask for a whole GPU to run without limits.'
        for container in containers
        if any(variable.name == "CUDA_DISABLE_CONTROL" for variable in container.env)
    ]
    configured = runtime_class(pod, reading.demand, reader.config)
    if configured and pod.spec.runtime_class_name not in ("", configured):
        warnings.append(
            f"runtimeClassName {pod.spec.runtime_class_name} is kept, though these devices use {configured}."
        )
    return Reading(reading.demand, reading.resources, (*reading.warnings, *warnings))


def check_variables(containers: Iterable[Container]) -> None:
    """Refuse the variables with which Huawei's runtime hands out more than a grant."""
    for container in containers:
        # The runtime trims names, so a padded copy of one of ours could be read in its place.
        if any(" " in source.prefix for source in container.env_from):
            raise InputError(f'container "{container.name}": an envFrom prefix holds a space. Remove the space.')
        for variable in container.env:
            name = variable.name.strip()
            # An empty value is no way out: the runtime goes by the first's presence, and fails a slice on the second's.
            if name == RUNTIME_SOCKETS:
                problem = "mounts the node's container runtime sockets"
            elif name == RUNTIME_OPTIONS and (variable.value_from or variable.value.strip() != "NODRV"):
                problem = "may only be NODRV, as other values reach vNPUs outside the grant"
            else:
                continue
            raise InputError(f'container "{container.name}": {name} {problem}. Remove it.')


def runtime_class(pod: Pod, demand: JobRequest, config: Config) -> str | None:
    classes = sorted({name for claim in demand.claims if (name := config.kinds[claim.request.kind].runtime_class)})
    if len(classes) > 1 and not pod.spec.runtime_class_name:
        raise InputError(f"its devices need the runtime classes {' and '.join(classes)}. Split the pod in two.")
    return classes[0] if classes else None
