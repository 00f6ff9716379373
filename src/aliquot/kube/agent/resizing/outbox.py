"""Writes the agent's annotations on one pod."""

import logging
import math
import time
from collections.abc import Mapping
from http import HTTPStatus

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.podspec.pod import Pod

RESEND_AFTER_S = 1

_log = logging.getLogger(__name__)


class Outbox:
    """Sends each value until the watch shows it, and again if a write that landed late has replaced it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self.annotations: dict[str, str] = {}  # all that this run of the agent has said
        self._sent: dict[str, str] = {}
        self._quiet_until = -math.inf
        self._problem: str | None = None

    def put(self, annotations: Mapping[str, str]) -> None:
        self.annotations.update(annotations)

    def is_seen_on(self, pod: Pod) -> bool:
        return self.annotations.items() <= pod.metadata.annotations.items()

    async def send(self, pod: Pod) -> None:
        has_news = self.annotations != self._sent and self._problem is None
        if not has_news and (self.is_seen_on(pod) or time.monotonic() < self._quiet_until):
            return
        self._sent = dict(self.annotations)
        metadata = pod.metadata
        pause_s = RESEND_AFTER_S
        try:
            patch = {"metadata": {"uid": metadata.uid, "annotations": self._sent}}
            await self._api.patch(pod_path(metadata.namespace, metadata.name), patch, Pod)
            self._problem = None
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND and str(error) != self._problem:
                _log.warning("can't report on the pod %s/%s: %s", metadata.namespace, metadata.name, error)
            self._problem = str(error)
            pause_s = max(pause_s, error.retry_after_s)
        self._quiet_until = time.monotonic() + pause_s
