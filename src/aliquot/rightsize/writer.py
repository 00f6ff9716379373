"""The controller's calls that change the cluster."""

from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import quote

import msgspec

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.objects.right_sizing import STORE_KEY, STORE_NAME, Store, StoreObject, digest, stores_path
from aliquot.podspec.pod import ApiObject, Metadata
from aliquot.rightsize.decisions import Event
from aliquot.rightsize.updater import Patch
from aliquot.support.errors import AliquotError

_COMPONENT = "aliquot-rightsize"
_LONGEST_MESSAGE = 1000


class Writer:
    def __init__(self, api: Api, namespace: str) -> None:
        """`namespace` is Aliquot's own."""
        self._api = api
        self._namespace = namespace

    async def load(self) -> StoreObject:
        try:
            return await self._api.get(f"{stores_path(self._namespace)}/{STORE_NAME}", StoreObject)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return StoreObject(Metadata(namespace=self._namespace))

    async def save(self, store: Store, loaded: StoreObject) -> None:
        """It fails if the store has changed since it was loaded, so a second controller can't undo the first's work."""
        data = {STORE_KEY: msgspec.json.encode(store).decode()}
        path = stores_path(self._namespace)
        if version := loaded.metadata.resource_version:
            body = {"metadata": {"resourceVersion": version}, "data": data}
            await self._api.patch(f"{path}/{STORE_NAME}", body, ApiObject)
            return
        try:
            await self._api.post(path, {"metadata": {"name": STORE_NAME}, "data": data})
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            raise AliquotError(
                f"ConfigMap {self._namespace}/{STORE_NAME} is missing, so no pod is resized. Upgrade the chart, "
                "apply `aliquot manifest rightsize`, or give the right --aliquot-namespace."
            ) from None

    async def patch(self, patch: Patch) -> bool:
        """Return False if the pod has changed since it was read, or has gone."""
        body = {"metadata": {"resourceVersion": patch.pod.resource_version, "annotations": patch.annotations}}
        try:
            await self._api.patch(pod_path(patch.pod.namespace, patch.pod.name), body, ApiObject)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return False
            raise
        return True

    async def tell(self, event: Event) -> bool:
        """Return False if the pod has this very event already."""
        pod = event.pod
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        body = {
            "metadata": {"name": event_name(event)},
            "involvedObject": subject,
            "reason": event.reason,
            "message": event.message[:_LONGEST_MESSAGE],
            "type": "Warning" if event.is_warning else "Normal",
            "source": {"component": _COMPONENT},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        try:
            await self._api.post(f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/events", body)
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                return False
            raise
        return True


def event_name(event: Event) -> str:
    return f"{event.pod.name[:200].rstrip('.-')}-{digest(event.pod.uid, event.reason, event.message)}"
