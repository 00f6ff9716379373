"""Asks the service, on a machine that has one."""

import os
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from aliquot.host.folders.files import opened
from aliquot.host.folders.job_folder import JobFolder, folder_of
from aliquot.host.folders.trust import is_trusted
from aliquot.host.job import Job
from aliquot.host.ledger import protocol
from aliquot.host.ledger.presence import ServiceDownError, has_service, service_dir
from aliquot.host.ledger.schedule import Listed, UnknownJobError
from aliquot.host.loans import Recall
from aliquot.host.state import DiskFullError, reporting_errors
from aliquot.host.waiting import Waiting
from aliquot.model.use import JobUse
from aliquot.support.errors import AliquotError, BusyError, InputError

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_RETRY_S = 0.1
# Each before the error that it is a kind of.
ERRORS_BY_KIND: dict[str, type[AliquotError]] = {
    "disk-full": DiskFullError,
    "unknown-job": UnknownJobError,
    "input": InputError,
    "busy": BusyError,
}


def peer_uid(connection: socket.socket) -> int:
    _, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return int(uid)


class ServiceClient:
    def __init__(self, timeout_s: float = 60, patience_s: float = 3) -> None:
        """`patience_s` is how long to wait for a service that is restarting."""
        self._timeout_s = timeout_s
        self._patience_s = patience_s

    def submit(self, proposal: Job, draft: JobFolder) -> Job:
        job: Job = self._ask(protocol.Submit(proposal), Job)
        if job.ceiling_mib != proposal.ceiling_mib:
            raise InputError("--memory-ceiling: the service is too old to lend memory. Ask for it to be upgraded.")
        if job.resizable != proposal.resizable:
            raise InputError("--resizable: the service is too old to resize jobs. Ask for it to be upgraded.")
        with reporting_errors(Path(job.home)):
            draft.publish(job)
        return job

    def start(self, job: Job) -> Job | Waiting:
        decision = self._ask(protocol.Start(job.id), protocol.Decision)
        if decision.started:
            with reporting_errors(Path(job.home)):
                folder_of(job).record_start(decision.started)
        answer: Job | Waiting = decision.started or decision.waiting
        return answer

    def amend(self, job: Job, question: protocol.Amend) -> protocol.Amendment:
        amendment: protocol.Amendment = self._ask(question, protocol.Amendment)
        with reporting_errors(Path(job.home)):
            folder_of(job).record_size(amendment.job)
        return amendment

    def recall(self, job: Job) -> Recall | None:
        recall: Recall | None = self._ask(protocol.WhatToReturn(job.id), Recall)
        return recall

    def put_back(self, job: Job) -> None:
        self._ask(protocol.PutBack(job.id), Any)

    def why_waiting(self, job: Job) -> Waiting | None:
        waiting: Waiting | None = self._ask(protocol.WhyWaiting(job.id), Waiting)
        return waiting

    def next_detached(self, home: str) -> Job | None:
        job: Job | None = self._ask(protocol.NextDetached(home), Job)
        return job

    def listing(self) -> list[Listed]:
        return list(self._ask(protocol.Listing(), list[Listed]))

    def running(self) -> list[Job]:
        return list(self._ask(protocol.Running(), list[Job]))

    def remember(self, uses: list[JobUse]) -> None:
        for first in range(0, len(uses), protocol.MOST_USES):
            self._ask(protocol.Remember(uses[first : first + protocol.MOST_USES]), Any)

    def cancel(self, job_ids: Sequence[int], grace_s: float) -> None:
        self._ask(protocol.Cancel(list(job_ids), grace_s), Any, extra_s=grace_s)

    def set_profiling(self, is_paused: bool, duration_s: float | None) -> None:
        self._ask(protocol.Profiling(is_paused, duration_s), Any)

    def _ask(self, question: protocol.Question, answer_type: Any, extra_s: float = 0) -> Any:
        """Every question may be asked twice. A job that is admitted twice is published once, and the other lapses."""
        give_up_at = time.monotonic() + self._patience_s
        while True:
            data = b""
            with suppress(OSError):
                data = _exchange(msgspec.json.encode(question), self._timeout_s + extra_s)
            if data.endswith(b"\n"):
                break
            if time.monotonic() >= give_up_at or not has_service():
                raise ServiceDownError
            time.sleep(_RETRY_S)
        try:
            reply = msgspec.json.decode(data, type=protocol.Reply[answer_type])
        except msgspec.DecodeError as error:
            raise AliquotError(f"the service's answer can't be read: {error}. Use the Aliquot that it runs.") from None
        if reply.refusal:
            raise ERRORS_BY_KIND.get(reply.refusal.kind, AliquotError)(reply.refusal.message)
        return reply.answer


def _exchange(question: bytes, timeout_s: float) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        with opened(service_dir(), os.O_PATH | os.O_DIRECTORY) as folder:
            connection.connect(protocol.socket_path(folder))
        if not is_trusted(peer_uid(connection)):
            raise PermissionError
        connection.sendall(question + b"\n")
        with connection.makefile("rb") as replies:
            return replies.readline()
