"""Answers each new record of holds, ends those that have expired, and wakes their heirs."""

import asyncio
import logging
from datetime import UTC, datetime
from http import HTTPStatus

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import LIVE_PODS, pages
from aliquot.kube.objects.holds import ACCEPTED, ANSWERS, REFUSED, answer_name
from aliquot.kube.objects.injection import SCHEDULER_NAME
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.holds.holds import Entry, Holds
from aliquot.podspec.pod import Pod
from aliquot.support.text import plural

_TICK_S = 0.2
_RETRY_S = 1
_log = logging.getLogger(__name__)


class HoldKeeper:
    def __init__(self, api: Api, holds: Holds, activator: PodActivator) -> None:
        self._api = api
        self._holds = holds
        self._activator = activator

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_answering())
            while True:
                self._holds.expire()
                for pod in self._holds.to_wake():
                    tasks.create_task(self._activator.activate(pod))
                await asyncio.sleep(_TICK_S)

    async def _keep_answering(self) -> None:
        while True:
            unanswered = [entry for entry in self._holds.entries if not entry.is_answered]
            for entry in unanswered:
                try:
                    await self._answer(entry)
                except ApiError as error:
                    _log.warning("holding room on %s: %s", entry.node, error)
                    await asyncio.sleep(max(_RETRY_S, error.retry_after_s))
            await asyncio.sleep(_TICK_S)

    async def _answer(self, entry: Entry) -> None:
        event = _event(entry, is_refused=self._holds.has_newcomers(entry))
        # A new leader may have listed an heir before the node that has its hold.
        async for _, pods in pages(self._api, "/api/v1/pods", f"{LIVE_PODS},spec.nodeName={entry.node}", Pod):
            for pod in pods:
                self._holds.pod_bound(pod)
        try:
            await self._api.post(ANSWERS, event)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # An earlier leader has answered.
                raise
        entry.is_answered = True


def _event(entry: Entry, is_refused: bool) -> dict[str, object]:
    # It names no pod, since anyone who may read the namespace's events sees it.
    if is_refused:
        message = "another pod has taken room on the node since aliquot defrag made its plan"
    elif entry.record.closed:
        message = "the node takes no device pod while aliquot defrag frees it"
    else:
        message = f"room is held for {plural(len(entry.record.holds), 'pod')}, for aliquot defrag"
    moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {"name": answer_name(entry.node, entry.run)},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": entry.node, "uid": entry.node},
        "reason": REFUSED if is_refused else ACCEPTED,
        "message": message,
        "type": "Warning" if is_refused else "Normal",
        "source": {"component": SCHEDULER_NAME},
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
