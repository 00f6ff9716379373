"""Who holds and who waits for this machine's devices: the service knows if there is one, and else the users' homes."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from aliquot.drivers.base import Say
from aliquot.host.folders.job_folder import JobFolder
from aliquot.host.job import Job
from aliquot.host.ledger.presence import ServiceDownError, ServiceHasComeError, has_service
from aliquot.host.ledger.schedule import Listed
from aliquot.host.loans import Recall
from aliquot.host.machine import Machine
from aliquot.host.waiting import Waiting
from aliquot.model.use import JobUse
from aliquot.support.errors import AliquotError, InputError

if TYPE_CHECKING:
    from aliquot.host.ledger.client import ServiceClient
    from aliquot.host.ledger.protocol import Amend, Amendment
    from aliquot.host.ledger.shared import SharedLedger

_Result = TypeVar("_Result")


class Ledger:
    """Each call looks for the service anew, so waiting jobs carry on when one is installed or removed."""

    def __init__(self, machine: Machine, say: Say) -> None:
        self._machine = machine
        self._say = say

    def submit(self, proposal: Job, draft: JobFolder) -> Job:
        """Give a job its number and its turn, and publish its folder."""
        return self._ask(lambda ledger: ledger.submit(proposal, draft))

    def start(self, job: Job) -> Job | Waiting:
        """Return the job with its slices, or why it has to wait. The caller holds the lock of its active folder."""
        return self._ask(lambda ledger: ledger.start(job))

    def amend(self, job: Job, question: "Amend") -> "Amendment":
        """Make one of the ledger's steps in changing a running job's size. The caller holds its resize lock."""
        return self._ask(lambda ledger: ledger.amend(job, question))

    def recall(self, job: Job) -> Recall | None:
        """Return what a borrower must do about its loan now."""
        return self._ask(lambda ledger: ledger.recall(job))

    def put_back(self, job: Job) -> None:
        """Say that a job could not use the slices that it has just been given, and waits again."""
        self._ask(lambda ledger: ledger.put_back(job))

    def why_waiting(self, job: Job) -> Waiting | None:
        """Return None if the job may start, or has."""
        return self._ask(lambda ledger: ledger.why_waiting(job))

    def next_detached(self, home: str) -> Job | None:
        """Return the first of a home's queued jobs that may start now."""
        return self._ask(lambda ledger: ledger.next_detached(home))

    def listing(self) -> list[Listed]:
        """Return the running jobs by number, and then the waiting ones in the order in which they are served."""
        try:
            return self._ask(lambda ledger: ledger.listing())
        except ServiceDownError as error:
            self._say(f"{error} No job can start until then.")
            return self._shared.listing_unrepaired()

    def restore_if_deleted(self) -> None:
        """The first release can't rebuild the ledger, and would give away the slices of running jobs until we had."""
        with suppress(AliquotError, ServiceHasComeError):
            if not has_service():
                self._shared.restore_if_deleted()

    def remember(self, uses: list[JobUse]) -> None:
        """Add jobs that have ended to the history."""
        self._ask(lambda ledger: ledger.remember(uses))

    # A machine needs only one of the two, and every job would wait for the other's imports.

    @cached_property
    def _shared(self) -> "SharedLedger":
        from aliquot.host.ledger.shared import SharedLedger

        return SharedLedger(self._machine, self._say)

    @cached_property
    def _service(self) -> "ServiceClient":
        from aliquot.host.ledger.client import ServiceClient

        return ServiceClient()

    def _ask(self, question: Callable[["SharedLedger | ServiceClient"], _Result]) -> _Result:
        if has_service():
            try:
                return question(self._service)
            except ServiceDownError:
                if has_service():
                    raise
        try:
            return question(self._shared)
        except (ServiceHasComeError, InputError):
            # The service closes the ledger's files to us as it takes them over.
            if not has_service():
                raise
        return question(self._service)
