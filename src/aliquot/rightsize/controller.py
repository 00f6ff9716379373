"""The loop: follow the pods, read Prometheus, decide, and write."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import Watch, pages
from aliquot.kube.objects.right_sizing import NOTES_ANNOTATION, Store
from aliquot.monitor.advice.rules import Rules
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.right_sizing import MODE_ANNOTATION
from aliquot.rightsize.decisions import Decisions, decide
from aliquot.rightsize.evidence import Evidence, History
from aliquot.rightsize.members import PodView, WatchedPod, view
from aliquot.rightsize.report import Report
from aliquot.rightsize.writer import Writer, event_name
from aliquot.support.errors import AliquotError

_PODS = "/api/v1/pods"
_PAUSE_S = 1  # after a pod has changed, for others to do so too
_REST_PER_PASS = 4  # It rests four times as long as a pass took.
_log = logging.getLogger(__name__)


class Settings(NamedTuple):
    rules: Rules
    window_s: float
    interval_s: float
    namespace: str  # Aliquot's own
    dry_run: bool = False


class Controller:
    def __init__(self, api: Api, history: History, settings: Settings) -> None:
        self._api = api
        self._history = history
        self._settings = settings
        self._writer = Writer(api, settings.namespace)
        self._reader = PodReader(settings.rules.config)
        self._views: dict[str, PodView] = {}  # of the pods that ask for devices, by UID
        self._deleted: set[str] = set()  # These stay for one more pass, since one may have crashed or be owed an event.
        self._has_news = asyncio.Event()
        self._store = Store()  # as last seen
        self._evidence: Evidence | None = None
        self._evidence_problem = ""
        self._reading = asyncio.Lock()
        self._told: set[str] = set()  # the names of the last pass's events

    async def run_once(self) -> Report:
        async for _, page in pages(self._api, _PODS, "", WatchedPod):
            for pod in page:
                self._pod_changed(pod)
        self._store = (await self._writer.load()).read()
        await self._read_evidence()
        return await self._pass()

    async def run(self, on_report: Callable[[Report], None]) -> None:
        """Make a pass whenever Prometheus has been read, and soon after a pod that opts in has changed."""
        watch = Watch(WatchedPod, attrgetter("metadata.uid"), self._pod_changed, self._pod_deleted, self._listed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run(self._api, _PODS))
            await watch.synced.wait()
            with suppress(AliquotError):  # The first pass meets it again, and reports it.
                self._store = (await self._writer.load()).read()
            tasks.create_task(self._keep_reading())
            while True:
                self._has_news.clear()
                if self._evidence is None and not self._evidence_problem:  # Nothing had opted in.
                    await self._read_evidence()
                began = time.monotonic()
                try:
                    on_report(await self._pass())
                except AliquotError as error:
                    on_report(Report(problems=[str(error)]))
                await asyncio.sleep(max(_PAUSE_S, _REST_PER_PASS * (time.monotonic() - began)))
                await self._has_news.wait()

    # The pods

    def _pod_changed(self, pod: WatchedPod) -> None:
        seen = view(pod, self._reader)
        is_concerned = MODE_ANNOTATION in pod.metadata.annotations or NOTES_ANNOTATION in pod.metadata.annotations
        if seen.members or is_concerned:
            self._views[pod.metadata.uid] = seen
        if is_concerned:
            self._has_news.set()

    def _pod_deleted(self, uid: str) -> None:
        if uid in self._views:
            self._deleted.add(uid)

    def _listed(self, uids: set[str], began: float) -> None:
        self._deleted |= self._views.keys() - uids

    # Prometheus

    async def _keep_reading(self) -> None:
        while True:
            await asyncio.sleep(self._settings.interval_s)
            await self._read_evidence()
            self._has_news.set()

    async def _read_evidence(self) -> None:
        opts_in = any(member.policy for seen in self._views.values() for member in seen.members)
        if not (opts_in or any(workload.mode for workload in self._store.workloads)):
            self._evidence, self._evidence_problem = None, ""
            return
        try:
            async with self._reading:
                self._evidence = await asyncio.to_thread(self._history.read, self._store, int(time.time()))
            self._evidence_problem = ""
        except AliquotError as error:
            self._evidence = None
            self._evidence_problem = f"nothing more is cut while Prometheus can't be read: {error}"

    # A pass

    async def _pass(self) -> Report:
        loaded = await self._writer.load()
        self._store = loaded.read()
        settings = self._settings
        views, deleted = list(self._views.values()), set(self._deleted)
        decisions = decide(self._store, views, self._evidence, settings.rules, settings.window_s, int(time.time()))
        report = Report(problems=[self._evidence_problem] if self._evidence_problem else [])
        for recommendation in decisions.recommendations:
            report.add_workload(recommendation)

        # The store comes first. A patch forgets why a cut was undone, and then only the store knows that it was.
        if decisions.store != self._store and not settings.dry_run:
            await self._writer.save(decisions.store, loaded)
            self._store = decisions.store
        await self._tell(decisions, report)
        await self._patch(decisions, report)
        for uid in deleted:
            self._views.pop(uid, None)
        self._deleted -= deleted
        return report

    async def _tell(self, decisions: Decisions, report: Report) -> None:
        told = set()
        for event in decisions.events:
            name = event_name(event)
            try:
                if name not in self._told and (self._settings.dry_run or await self._writer.tell(event)):
                    report.add_event(event)
                told.add(name)
            except ApiError as error:
                report.problems.append(str(error))
        self._told = told

    async def _patch(self, decisions: Decisions, report: Report) -> None:
        for patch in decisions.patches:
            try:
                if self._settings.dry_run or await self._writer.patch(patch):
                    report.add_patch(patch)
            except ApiError as error:  # One tenant's policy may refuse it, which is no reason to stop.
                report.problems.append(str(error))


class ReportLog:
    """Logs what each pass did, and what has changed since the last."""

    def __init__(self) -> None:
        self._lines: set[str] = set()

    def __call__(self, report: Report) -> None:
        states = {
            f"{row.workload}: {row.status}{f' to {row.size}' if row.size else ''}": row for row in report.workloads
        }
        for line, row in states.items():
            if line not in self._lines:
                _log.info("%s: %s", line, row.reason)
        for problem in report.problems:
            if problem not in self._lines:
                _log.warning("%s", problem)
        for resize in report.resizes:
            _log.info("asked to resize %s of %s: %s", resize.container, resize.pod, resize.reason)
        self._lines = {*states, *report.problems}
