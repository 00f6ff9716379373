"""Events on pods. They are a courtesy: sent slowly, away from scheduling, and dropped rather than left to pile up."""

import asyncio
import logging
import time
from collections import deque
from datetime import UTC, datetime
from urllib.parse import quote

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.objects.injection import SCHEDULER_NAME
from aliquot.podspec.pod import Metadata

_PER_SECOND = 20
# An event costs the API server as much as a bind. When they come faster than they can be sent, the binds go first.
_PER_SECOND_IN_A_BURST = 2
_log = logging.getLogger(__name__)


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._unsent: deque[tuple[Metadata, str, str, bool, float]] = deque(maxlen=1000)
        self._latest: deque[float] = deque(maxlen=_PER_SECOND + 1)  # when they were recorded
        self._wanted = asyncio.Event()

    def record(self, pod: Metadata, reason: str, message: str, *, warning: bool = False) -> None:
        self._unsent.append((pod, reason, message, warning, time.time()))
        self._latest.append(time.monotonic())
        self._wanted.set()

    async def run(self) -> None:
        failing = False
        while await self._wanted.wait():
            try:
                await self._send(*self._unsent.popleft())
                failing = False
            except ApiError as error:
                if not failing:
                    _log.warning("events are being dropped: %s", error)
                failing = True
                await asyncio.sleep(error.retry_after_s)
            if not self._unsent:
                self._wanted.clear()
            await asyncio.sleep(1 / (_PER_SECOND_IN_A_BURST if self._is_burst() else _PER_SECOND))

    def _is_burst(self) -> bool:
        return len(self._latest) > _PER_SECOND and time.monotonic() - self._latest[0] < 1

    async def _send(self, pod: Metadata, reason: str, message: str, warning: bool, when: float) -> None:
        moment = datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{pod.name[:200].rstrip('.-')}-"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "reason": reason,
            "message": message[:1000],
            "type": "Warning" if warning else "Normal",
            "source": {"component": SCHEDULER_NAME},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        await self._api.post(f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/events", event)
