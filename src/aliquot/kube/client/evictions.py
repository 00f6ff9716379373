"""The Eviction API, which deletes a pod only if its disruption budget allows that."""

from contextlib import suppress
from http import HTTPStatus

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.podspec.pod import Metadata


async def evict(api: Api, pod: Metadata, *, dry_run: bool, grace_s: int | None = None) -> str | None:
    """Evict the pod, unless it has gone. Return why that was refused, if it was. Raise ApiError if it is unclear."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": _delete_options(pod, grace_s) | {"dryRun": ["All"] if dry_run else []},
    }
    try:
        await api.post(f"{pod_path(pod.namespace, pod.name)}/eviction", eviction, WRITE_TIMEOUT_S)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND or _was_replaced(error):
            return None
        # A 500 is how the API server refuses a pod that has several budgets.
        has_several_budgets = dry_run and error.status == HTTPStatus.INTERNAL_SERVER_ERROR
        if error.may_have_applied and not has_several_budgets:
            raise
        return str(error)
    return None


async def evict_despite_budget(api: Api, pod: Metadata, grace_s: int) -> None:
    """Evict the pod, or delete it if that is refused. Raise ApiError if neither is known to have worked."""
    # An eviction is tried first, since it marks the pod as disrupted, which a Job's failure policy can go by.
    with suppress(ApiError):
        if await evict(api, pod, dry_run=False, grace_s=grace_s) is None:
            return
    try:
        await api.delete(pod_path(pod.namespace, pod.name), _delete_options(pod, grace_s))
    except ApiError as error:
        if not _was_replaced(error):
            raise


def _delete_options(pod: Metadata, grace_s: int | None) -> dict[str, object]:
    options: dict[str, object] = {"preconditions": {"uid": pod.uid}}
    if grace_s is not None:
        options["gracePeriodSeconds"] = grace_s
    return options


def _was_replaced(error: ApiError) -> bool:
    return error.status == HTTPStatus.CONFLICT and "UID" in str(error)
