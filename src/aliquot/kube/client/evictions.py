"""The Eviction API, which deletes a pod only if its disruption budget allows that."""

from http import HTTPStatus

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.podspec.pod import Metadata


async def evict(api: Api, pod: Metadata, *, dry_run: bool) -> str | None:
    """Evict the pod, unless it has gone. Return why that was refused, if it was. Raise ApiError if it is unclear."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []},
    }
    try:
        await api.post(f"{pod_path(pod.namespace, pod.name)}/eviction", eviction, WRITE_TIMEOUT_S)
    except ApiError as error:
        was_replaced = error.status == HTTPStatus.CONFLICT and "UID" in str(error)
        if error.status == HTTPStatus.NOT_FOUND or was_replaced:
            return None
        # A 500 is how the API server refuses a pod that has several budgets.
        has_several_budgets = dry_run and error.status == HTTPStatus.INTERNAL_SERVER_ERROR
        if error.may_have_applied and not has_several_budgets:
            raise
        return str(error)
    return None
