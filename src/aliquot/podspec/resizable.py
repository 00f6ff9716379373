"""Reads whether a pod's whole GPUs are to be counted by the limiter, without which they can't be resized."""

from collections.abc import Mapping

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.grant import Grant
from aliquot.model.request import ContainerRequest, JobRequest, Preferences
from aliquot.podspec.right_sizing import cuts_running_pods
from aliquot.support.errors import InputError

RESIZABLE_ANNOTATION = "aliquot.io/resizable"


def wants_resizable(annotations: Mapping[str, str]) -> bool:
    """Right-sizing that cuts running pods implies it, unless the annotation says otherwise."""
    if RESIZABLE_ANNOTATION in annotations:
        return annotations[RESIZABLE_ANNOTATION] == "true"
    return cuts_running_pods(annotations)


def with_resizable(grant: Grant, annotations: Mapping[str, str], config: Config) -> Grant:
    """Return the grant with the mark that keeps its limiter from stepping aside, if the pod wants that."""
    is_fixed = any(config.vendor_of(piece.kind).why_fixed(piece.mode, piece.template) for piece in grant.slices)
    if is_fixed or grant.role == "init" or not wants_resizable(annotations):
        return grant
    return replace(grant, slices=tuple(replace(piece, resizable=True) for piece in grant.slices))


def check_resizable(annotations: Mapping[str, str], job_request: JobRequest | None, config: Config) -> list[str]:
    """Refuse a new pod's annotation that could have no effect. Return a warning for each container that it misses."""
    written = annotations.get(RESIZABLE_ANNOTATION, "false")
    if written not in ("true", "false"):
        raise InputError(f'annotation {RESIZABLE_ANNOTATION} is {written[:40]!r}. Write "true" or "false".')
    if written == "false" or job_request is None:  # A written claim is read only after admission.
        return []
    problems = []
    for asker in job_request.containers:
        if reason := _why_not(asker, job_request.preferences, config):
            problems.append(f'container "{asker.container}" can\'t be resized: {reason}')
    if problems and len(problems) == len(job_request.containers):
        raise InputError(f"annotation {RESIZABLE_ANNOTATION}: {problems[-1]}")
    return problems


def _why_not(asker: ContainerRequest, preferences: Preferences, config: Config) -> str | None:
    if asker.role == "init":
        return "it is an init container, which ends before the pod runs."
    request = asker.request
    vendor = config.vendor_of(request.kind)
    selector = preferences.selectors.get(request.kind)
    mode = "mig" if selector and selector.mig else request.mode
    if reason := vendor.why_fixed(mode, request.template):
        return f"{reason}. {vendor.how_to_be_resizable}"
    return None
