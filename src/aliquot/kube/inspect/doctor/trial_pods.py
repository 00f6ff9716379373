"""Proves that CDI works, with a real pod on each node that uses DRA.

Nothing less does: a runtime that ignores CDI starts the pod all the same, and neither the kubelet nor the agent hears.
"""

import asyncio
import time
from collections import defaultdict
from typing import Any, NamedTuple

from aliquot.config.config import Config
from aliquot.drivers.registry import all_drivers
from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.inspect.doctor import first_few
from aliquot.kube.inspect.doctor.own_pods import component_of
from aliquot.kube.inspect.live import COMPONENT_LABEL, NAME_LABEL, Snapshot, list_all
from aliquot.kube.objects.hand_off import read_hand_offs
from aliquot.kube.objects.injection import GRANT_PATH
from aliquot.model.check import Check
from aliquot.model.device import Device
from aliquot.podspec.pod import Pod

Json = dict[str, Any]

# What the strictest Pod Security level asks for.
RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}

_NAME = "CDI"
_TIMEOUT_S = 90
_POLL_S = 0.5
_MOST_AT_ONCE = 20
_NO_DEVICE, _NO_LIMITER, _NO_DRIVER = 71, 72, 73  # the script's exit statuses
# Its arguments are whether the vendor has a limiter, and the driver's status command. The list is of the devices that
# every container has. Only glibc's programs load the limiter or the driver, so an image of BusyBox can't try them.
_SCRIPT = f"""
for file in /dev/*; do
  case ${{file#/dev/}} in console|core|full|null|ptmx|random|std*|tty|urandom|zero) continue ;; esac
  [ ! -c "$file" ] || found=yes
done
[ -n "$found" ] || exit {_NO_DEVICE}
has_glibc() {{ grep -q '/libc[.-].*so' /proc/self/maps; }}
if [ "$1" = limited ] && ! grep -qs '"mig"' {GRANT_PATH}; then
  grep -qs aliquot /etc/ld.so.preload || exit {_NO_LIMITER}
  ! has_glibc || grep -q libaliquot-limiter /proc/self/maps || exit {_NO_LIMITER}
fi
shift
if has_glibc && [ -n "$(command -v "$1")" ]; then
  "$@" || exit {_NO_DRIVER}
fi
"""
_CDI_FIX = "Use containerd 2, or 1.7 with enable_cdi = true, or CRI-O. It must read the chart's dra.cdiDir."


class Trial(NamedTuple):
    node: str
    check: Check  # Its detail doesn't name the node, so that equal outcomes make one line.
    was_bound: bool = False


async def run_trials(api: Api, snapshot: Snapshot, config: Config, namespace: str, image: str) -> list[Trial]:
    """Run a pod for each vendor on each open DRA node. An empty `image` means that of the node's agent."""
    agents = [pod for pod in snapshot.pods if component_of(pod) == "agent"]
    images = {pod.spec.node_name: pod.spec.containers[0].image for pod in agents}
    turns = asyncio.Semaphore(_MOST_AT_ONCE)

    async def run(node: str, device: Device) -> Trial:
        chosen_image = image or images.get(node)
        if not chosen_image:
            fix = "Give an image that has sh and grep: --run-pods IMAGE."
            return Trial(node, Check(_NAME, "skipped", "there is no agent's pod to take an image from", fix))
        async with turns:
            return await _run(api, namespace, node, _trial_pod(node, device, config, chosen_image))

    return await asyncio.gather(*(run(node, device) for node, device in _targets(snapshot, config)))


def check_trials(trials: list[Trial] | None) -> list[Check]:
    """Return one check for each outcome, and no `ok` while any node is in doubt. None means that no pod was run."""
    if trials is None:
        fix = "Run aliquot doctor --run-pods, which starts a small one on each DRA node."
        return [Check(_NAME, "skipped", "only a pod can show that CDI delivers devices, and none was run", fix)]
    if not trials:
        return [Check(_NAME, "skipped", "no DRA node takes pods", "See the checks of the agents and DRA's runtime.")]
    nodes_by_check: dict[Check, list[str]] = defaultdict(list)
    for trial in trials:
        if trial.node not in nodes_by_check[trial.check]:
            nodes_by_check[trial.check].append(trial.node)
    troubled = [check for check in nodes_by_check if check.status != "ok"]
    return [
        check._replace(detail=f"on {first_few(nodes_by_check[check])}: {check.detail}")
        for check in troubled or nodes_by_check
    ]


def _targets(snapshot: Snapshot, config: Config) -> list[tuple[str, Device]]:
    targets = []
    for node in snapshot.nodes:
        report = read_hand_offs(node.metadata.annotations)
        if report is None or not report.dra or report.other.closed:
            continue
        name = node.metadata.name
        healthy = [device for device in snapshot.fleet.state(name).node.devices if device.healthy]
        by_vendor = {config.kinds[device.kind].vendor: device for device in reversed(healthy)}
        targets += [(name, device) for device in by_vendor.values()]
    return targets


def _trial_pod(node: str, device: Device, config: Config, image: str) -> Json:
    """Return a pod that asks for the smallest slice of this kind of device, on this node alone."""
    resources = config.kinds[device.kind].resources
    limits: Json = {resources.count: 1, "cpu": "100m", "memory": "128Mi"}
    if device.soft or not device.whole_only:
        limits[resources.memory] = "64Mi"
    driver = next(each for each in all_drivers(config, time.monotonic) if each.owns(device))
    limited = "limited" if driver.vendor.needs_limiter or device.soft else "unlimited"
    status_command = driver.status_command or "true"
    container = {
        "name": "trial",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", _SCRIPT, "trial", limited, *status_command.split()],
        "resources": {"limits": limits},
        "securityContext": RESTRICTED | {"runAsUser": 65532},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    labels = {NAME_LABEL: "aliquot", COMPONENT_LABEL: "test"}
    annotations = driver.vendor.mode_annotations("soft") if device.soft else {}
    return {
        "metadata": {"generateName": "aliquot-doctor-", "labels": labels, "annotations": annotations},
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            },
        },
    }


async def _run(api: Api, namespace: str, node: str, manifest: Json) -> Trial:
    folder = f"/api/v1/namespaces/{namespace}"
    try:
        created = await api.create(f"{folder}/pods", manifest, Pod)
        path = pod_path(namespace, created.metadata.name)
        try:
            last_seen = await _wait_for_end(api, path)
            warning = await _last_warning(api, folder, created.metadata.uid)
        finally:
            await api.delete(path)
    except ApiError as error:
        fix = "Give a namespace where you may create and delete pods, with --namespace."
        return Trial(node, Check(_NAME, "skipped", str(error), fix))
    return Trial(node, judge(last_seen, warning), was_bound=bool(last_seen["spec"].get("nodeName")))


async def _wait_for_end(api: Api, path: str) -> Json:
    """Return the pod once it has ended, or as it is when the time is up."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _TIMEOUT_S
    while True:
        pod = await api.get(path, Json)
        if pod["status"].get("phase") in ("Succeeded", "Failed") or loop.time() > deadline:
            return pod
        await asyncio.sleep(_POLL_S)


async def _last_warning(api: Api, namespace_path: str, pod_uid: str) -> str:
    """Only an event says why the kubelet can't make a pod's sandbox or prepare its claim."""
    try:
        events = await list_all(api, f"{namespace_path}/events", Json, f"involvedObject.uid={pod_uid},type=Warning")
    except ApiError:
        return ""
    return f"{events[-1].get('reason')}: {events[-1].get('message', '')[:500]}" if events else ""


def judge(pod: Json, warning: str = "") -> Check:
    """Return what a trial pod's last status shows, and its last warning event."""
    status = pod["status"]
    if not pod["spec"].get("nodeName"):
        reasons = [condition.get("message", "") for condition in status.get("conditions", ())]
        detail = f"the pod was not placed: {' '.join(reasons) or 'no scheduler looked at it'}"
        return Check(_NAME, "skipped", detail, "Try again when the node has room for a slice.")

    container_statuses = status.get("containerStatuses") or [{}]
    state = container_statuses[0].get("state", {})
    exit_code = state.get("terminated", {}).get("exitCode")
    if exit_code == 0:
        return Check(_NAME, "ok", "a pod got its device")
    if exit_code == _NO_DEVICE:
        return Check(_NAME, "failed", "a pod started with no device, so the container runtime ignores CDI", _CDI_FIX)
    if exit_code == _NO_LIMITER:
        fix = "Set the chart's nodes.limiterDir to a folder that is not mounted noexec."
        return Check(_NAME, "failed", "a pod got its device, but could not load the limiter", fix)
    if exit_code == _NO_DRIVER:
        said = " ".join(state["terminated"].get("message", "").split())[:500]
        fix = "Check that it works on the node for a user other than root. See docs/nvidia-runtime.md#with-dra."
        return Check(_NAME, "warning", f"a pod got its device, but the driver's own tool fails in it: {said}", fix)

    last = state.get("terminated") or state.get("waiting") or status
    reason = last.get("reason", "it is still starting")
    detail = f"{reason}: {last.get('message', '').strip()[:500]}".removesuffix(": ")
    if "Image" in reason:
        return Check(_NAME, "skipped", detail, "Give an image that the node can pull: --run-pods IMAGE.")
    if "terminated" not in state:
        detail = warning or detail
    return Check(_NAME, "failed", f"the pod did not run. {detail}", "See the logs of the node's agent and kubelet.")
