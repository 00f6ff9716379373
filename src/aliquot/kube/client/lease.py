"""Follows the Lease that the replicas' kube-schedulers compete for. The extender itself never writes it.

No clocks are compared between hosts. A replica starts a write only within FRESH_S of asking who holds the Lease, and
gives the write WRITE_TIMEOUT_S. So after FRESH_S a successor knows that it starts no more, and can void the binds that
are on their way. An eviction can't be voided, and has to be outlasted.
"""

import asyncio
import logging
import socket
import time
from http import HTTPStatus
from typing import NamedTuple

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.names import split_name
from aliquot.podspec.pod import ApiObject
from aliquot.support.errors import InputError

FRESH_S = 2
WRITE_TIMEOUT_S = 3
_POLL_S = 0.25
_log = logging.getLogger(__name__)


class LeaseName(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "LeaseName":
        return cls(*split_name(text, "Lease"))


class Term(ApiObject, frozen=True):
    """One replica's unbroken time as leader."""

    holder_identity: str = ""
    lease_transitions: int = 0
    acquire_time: str | None = None


class _LeaseObject(ApiObject, frozen=True):
    spec: Term = Term()


class Leadership:
    """Whether this replica leads. This base class is for a lone scheduler, which always does."""

    hand_over_s = 0  # how long its predecessor may go on starting writes, once a replica leads
    last_write_s = 0  # how long the last of those may take

    def __init__(self) -> None:
        self.term: Term | None = Term()  # None while another replica leads
        self.changed = asyncio.Event()

    async def follow(self, api: Api) -> None:
        """Keep `term` up to date."""

    async def confirm(self, api: Api, term: Term) -> None:
        """Raise InputError unless a write may start now."""

    async def next_term(self) -> Term:
        """Return the term in which this replica leads, once there is one. `changed` is then set when it ends."""
        while True:
            self.changed.clear()
            if self.term:
                return self.term
            await self.changed.wait()

    @property
    def is_followed(self) -> bool:
        """Whether there is a Lease, and it has been read at least once."""
        return False


class Lease(Leadership):
    """Leads while the kube-scheduler on this host holds the Lease."""

    hand_over_s = FRESH_S
    last_write_s = WRITE_TIMEOUT_S

    def __init__(self, name: LeaseName) -> None:
        super().__init__()
        self.term = None
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{name.namespace}/leases/{name.name}"
        self._host = socket.gethostname()
        self._asked: float | None = None  # when the last successful read began
        self._asking = asyncio.Lock()

    async def follow(self, api: Api) -> None:
        problem = None
        while True:
            try:
                await self._refresh(api, _POLL_S)
                problem = None
            except ApiError as error:
                if str(error) != problem:
                    _log.warning("can't tell who leads: %s", error)
                problem = str(error)
                await asyncio.sleep(error.retry_after_s)
            await asyncio.sleep(_POLL_S)

    async def confirm(self, api: Api, term: Term) -> None:
        if not self._is_fresh(FRESH_S):
            try:
                await self._refresh(api, FRESH_S)
            except ApiError as error:
                raise InputError(f"this replica can't tell whether it still leads: {error}") from None
        if self.term != term or not self._is_fresh(FRESH_S):
            raise InputError("this replica may no longer lead")

    @property
    def is_followed(self) -> bool:
        return self._asked is not None

    def _is_fresh(self, within_s: float) -> bool:
        return self._asked is not None and _now() - self._asked < within_s

    async def _refresh(self, api: Api, unless_within_s: float) -> None:
        async with self._asking:
            if self._is_fresh(unless_within_s):
                return
            asked = _now()
            try:
                lease = await api.get(self._path, _LeaseObject, timeout_s=FRESH_S)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                lease = _LeaseObject()
            self._asked = asked
            # kube-scheduler calls itself HOST_UUID, and shares its host name with us.
            holder_host, _, _ = lease.spec.holder_identity.rpartition("_")
            term = lease.spec if holder_host == self._host else None
            if term != self.term:
                self.term = term
                self.changed.set()


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It goes on while the machine is suspended.
