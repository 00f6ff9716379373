"""Events on pods. They are a courtesy: sent slowly, away from scheduling, and dropped rather than left to pile up."""

import asyncio
import logging
import time
from collections import deque
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.objects.injection import SCHEDULER_NAME
from aliquot.podspec.pod import Metadata

_PER_SECOND = 20
# An event costs the API server as much as a bind. When they come faster than they can be sent, the binds go first.
_PER_SECOND_IN_A_BURST = 2
_MOST_UNSENT = 1000
_log = logging.getLogger(__name__)


class _Event(NamedTuple):
    pod: Metadata
    reason: str
    message: str
    is_warning: bool
    when: float  # seconds since 1970


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._unsent: deque[_Event] = deque(maxlen=_MOST_UNSENT)
        self._latest: deque[float] = deque(maxlen=_PER_SECOND + 1)  # when the latest were recorded
        self._has_unsent = asyncio.Event()

    def record(self, pod: Metadata, reason: str, message: str, *, warning: bool = False) -> None:
        self._unsent.append(_Event(pod, reason, message, warning, time.time()))
        self._latest.append(time.monotonic())
        self._has_unsent.set()

    async def run(self) -> None:
        failing = False
        while True:
            await self._has_unsent.wait()
            try:
                await self._send(self._unsent.popleft())
                failing = False
            except ApiError as error:
                if not failing:
                    _log.warning("events are being dropped: %s", error)
                failing = True
                await asyncio.sleep(error.retry_after_s)
            if not self._unsent:
                self._has_unsent.clear()
            per_second = _PER_SECOND_IN_A_BURST if self._is_burst() else _PER_SECOND
            await asyncio.sleep(1 / per_second)

    def _is_burst(self) -> bool:
        """Whether more were recorded in the last second than can be sent in one."""
        return len(self._latest) > _PER_SECOND and time.monotonic() - self._latest[0] < 1

    async def _send(self, event: _Event) -> None:
        pod = event.pod
        moment = datetime.fromtimestamp(event.when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "metadata": {"generateName": f"{pod.name[:200].rstrip('.-')}-"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "reason": event.reason,
            "message": event.message[:1000],
            "type": "Warning" if event.is_warning else "Normal",
            "source": {"component": SCHEDULER_NAME},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        await self._api.post(f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/events", body)
