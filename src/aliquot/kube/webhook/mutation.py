"""The edits that the webhook makes to a pod. Making them twice changes nothing more."""

import hashlib
import posixpath
from typing import Any

from aliquot.kube.objects import injection
from aliquot.kube.webhook.admission import HAMI_SCHEDULER, admit, check_variables, runtime_class
from aliquot.model.device import NVIDIA
from aliquot.podspec.annotations import is_hami_record
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader, check_size
from aliquot.support.documents import convert
from aliquot.support.native import POD_LIMITER_DIR

Json = dict[str, Any]

_VOLUME_PREFIXES = ("aliquot-grant-", "aliquot-counters-")
_PRIORITY = "CUDA_TASK_PRIORITY"


def mutate_pod(raw: Json, reader: PodReader) -> list[str]:
    """Edit a new pod in place, and return warnings for its author. Raises InputError to refuse it."""
    pod = convert(raw, Pod)
    reading = admit(pod, reader)
    spec, warnings = raw["spec"], list(reading.warnings)
    wanted = injection.wanted_variables(reading.demand) if reading.demand else {}

    annotations = raw.get("metadata", {}).get("annotations") or {}
    for key in list(annotations):
        if injection.is_grant_key(key) or key == injection.CLAIM_ANNOTATION or (reading.demand and is_hami_record(key)):
            del annotations[key]
        elif injection.is_cdi_key(key):
            del annotations[key]
            warnings.append(f"the annotation {key} is removed. Devices follow from resource limits.")

    volumes = []
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        name = container["name"]
        warnings += _set_variables(container, wanted.get(name, []))
        warnings += _remove_device_lists(container)
        _set_resources(container, reading.resources[name], reader)
        volumes += _set_mounts(container, name in wanted)
    _replace(spec, "volumes", [v for v in spec.get("volumes") or () if not _is_our_volume(v)] + volumes)

    if pod.spec.scheduler_name == HAMI_SCHEDULER:
        spec["schedulerName"] = "default-scheduler"
    if reading.demand:
        spec["schedulerName"] = injection.SCHEDULER_NAME
        if not pod.spec.runtime_class_name and (name := runtime_class(pod, reading.demand, reader.config)):
            spec["runtimeClassName"] = name
    return warnings


def mutate_ephemeral(raw: Json, old: Json) -> list[str]:
    """Give newly added debugging containers no device. The earlier ones are immutable."""
    earlier = {container.get("name") for container in old.get("spec", {}).get("ephemeralContainers") or ()}
    added = [c for c in raw.get("spec", {}).get("ephemeralContainers") or () if c.get("name") not in earlier]
    containers = convert(added, list[Container])
    check_size(containers)
    check_variables(containers)
    warnings = []
    for container in added:
        warnings += _set_variables(container, [])
        warnings += _remove_device_lists(container)
    return warnings


def _set_variables(container: Json, granted: list[str]) -> list[str]:
    ours: list[Json] = []
    for name, prefix in injection.VARIABLE_PREFIXES.items():
        if name in granted:
            path = injection.field_path(prefix, container["name"])
            ours.append({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}})
        elif name != injection.ASCEND_TEMPLATE:
            ours.append({"name": name})  # Empty, which overrides the image's own value.
    kept, warnings = [], []
    for variable in container.get("env") or ():
        # Huawei's runtime trims the names that it looks for.
        if (name := variable["name"].strip()) in injection.SWARM_VARIABLES:
            warnings.append(f'container "{container["name"]}": {name} is removed. Devices follow from resource limits.')
        elif name not in injection.VARIABLE_PREFIXES:
            kept.append(variable)
        elif variable.get("value", "") not in ("", "none", "void"):
            warnings.append(
                f'container "{container["name"]}": {name} is replaced. Devices follow from resource limits.'
            )
    # Ours go first, so that the user's variables can refer to them as $(NAME).
    container["env"] = ours + kept
    return warnings


def _remove_device_lists(container: Json) -> list[str]:
    """NVIDIA's runtime can be set to read a mount's path as a request for a GPU. It tidies the path first."""
    mounts = container.get("volumeMounts") or []
    kept = [mount for mount in mounts if injection.DEVICE_LIST_FOLDER not in mount.get("mountPath", "")]
    if len(kept) == len(mounts):
        return []
    container["volumeMounts"] = kept
    name, folder = container["name"], injection.DEVICE_LIST_FOLDER
    return [f'container "{name}": mounts under {folder} are removed. Devices follow from resource limits.']


def _set_resources(container: Json, rounded: dict[str, str], reader: PodReader) -> None:
    resources = container.get("resources") or {}
    for side in ("limits", "requests"):
        others = {name: value for name, value in (resources.get(side) or {}).items() if not reader.names.is_ours(name)}
        _replace(resources, side, others | rounded)
    _replace(container, "resources", resources)
    if priority := rounded.get(reader.config.kinds[NVIDIA].resources.priority or ""):
        others_env = [variable for variable in container["env"] if variable["name"] != _PRIORITY]
        container["env"] = [*others_env, {"name": _PRIORITY, "value": priority}]


def _set_mounts(container: Json, has_device: bool) -> list[Json]:
    """Returns the volumes that the container's mounts need."""
    mounts = [
        mount
        for mount in container.get("volumeMounts") or ()
        if not _is_our_volume(mount) and not (has_device and _hides_limiter(mount))
    ]
    volumes = []
    if has_device:
        digest = hashlib.sha256(container["name"].encode()).hexdigest()[:12]
        grant, counters = (prefix + digest for prefix in _VOLUME_PREFIXES)
        source = {"apiVersion": "v1", "fieldPath": injection.field_path(injection.GRANT_PREFIX, container["name"])}
        mounts += [
            {"name": grant, "mountPath": str(injection.GRANT_PATH.parent), "readOnly": True},
            {"name": counters, "mountPath": str(injection.COUNTERS_DIR)},
        ]
        volumes = [
            {
                "name": grant,
                "downwardAPI": {
                    "defaultMode": 0o444,
                    "items": [{"path": injection.GRANT_PATH.name, "fieldRef": source}],
                },
            },
            {"name": counters, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}},
        ]
    _replace(container, "volumeMounts", mounts)
    return volumes


def _is_our_volume(item: Json) -> bool:
    return str(item.get("name", "")).startswith(_VOLUME_PREFIXES)


def _hides_limiter(mount: Json) -> bool:
    path = posixpath.normpath("/" + mount.get("mountPath", "").lstrip("/"))
    return path == "/etc/ld.so.preload" or f"{path}/".startswith(f"{POD_LIMITER_DIR}/")


def _replace(parent: Json, key: str, value: Any) -> None:
    """Set a field, without adding an empty one."""
    if value or key in parent:
        parent[key] = value
