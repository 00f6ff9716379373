"""Reads a plan's pods again, since they may have changed while the scheduler was confirming the holds."""

from urllib.parse import quote

from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import LIVE_PODS
from aliquot.kube.defrag.pods import FullPod, full_name
from aliquot.kube.defrag.survey import why_not_willing
from aliquot.kube.inspect.live import list_all
from aliquot.support.errors import AliquotError


async def require_movable(api: Api, planned: FullPod) -> None:
    """Raise AliquotError unless the pod is still there, opted in, and with the same controller."""
    pod = await _read_again(api, planned)
    reasons = list(why_not_willing(pod))
    # Its new place is held for the next pod of the controller that it had.
    if pod.metadata.controller != planned.metadata.controller:
        reasons.append("it has lost the controller that was to replace it")
    if reasons:
        raise AliquotError(f"{full_name(pod)} may no longer be moved: {'; '.join(reasons)}. Run it again.")


async def require_pending(api: Api, planned: FullPod) -> None:
    """Raise AliquotError unless the pod still needs the room that is being made for it."""
    pod = await _read_again(api, planned)
    if pod.spec.node_name:
        raise AliquotError(f"{full_name(pod)} has been bound to {pod.spec.node_name} since the plan was made.")


async def _read_again(api: Api, planned: FullPod) -> FullPod:
    # A list, since whoever runs the command need not be allowed to get a pod.
    path = f"/api/v1/namespaces/{quote(planned.metadata.namespace)}/pods"
    for pod in await list_all(api, path, FullPod, f"metadata.name={planned.metadata.name},{LIVE_PODS}"):
        if pod.metadata.uid == planned.metadata.uid and not pod.metadata.deletion_timestamp:
            return pod
    raise AliquotError(f"{full_name(planned)} has ended or been deleted since the plan was made. Run it again.")
