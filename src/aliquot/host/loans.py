"""The memory that elastic jobs have borrowed, and who must give it back when it is needed. No I/O.

The queue counts only what jobs are guaranteed. So a device can be promised to the full while borrowers still have some
of it, and then that much is *owed*. A job that is guaranteed the memory waits until nothing is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aliquot.host.job import Job
from aliquot.model.resize import NEVER_LENT_MIB
from aliquot.placement.fleet import NodeState

_LOAN_STEP_MIB = 512  # A loan is rounded up to this, so that small allocations don't each have to ask.


class Borrower(NamedTuple):
    """What an elastic job does with its slices, in their order."""

    held_mib: tuple[int, ...]
    wished_mib: tuple[int, ...]  # the least limits that would let a waiting allocation go on, or else its limits
    is_leaving: bool = False  # It is being ended already.


class Claim(NamedTuple):
    """A job that waits for lent memory which it is guaranteed, to start or to grow."""

    job: Job
    device_ids: frozenset[str]


class Recall(Struct, frozen=True):
    """A borrower must yield what it doesn't hold, or be evicted."""

    for_job: int
    is_claim: bool  # If not, that job is only another borrower.
    evicts: bool = False


class _Loan(NamedTuple):
    """One slice of an elastic job."""

    job: Job
    limit_mib: int
    lent_mib: int
    idle_mib: int  # the part of the loan that the job doesn't hold
    wished_mib: int  # on top of its limit
    is_leaving: bool

    @property
    def returnable_mib(self) -> int:
        """What can come back with nobody harmed."""
        return self.limit_mib if self.is_leaving and self.lent_mib else self.idle_mib


def rounded_limit_mib(needed_mib: int) -> int:
    return -(-needed_mib // _LOAN_STEP_MIB) * _LOAN_STEP_MIB


class Loans:
    def __init__(self, borrowers: Mapping[int, Borrower], state: NodeState) -> None:
        """`state` has the guarantees, and goes on changing. A job that is not in `borrowers` gives nothing back."""
        self._borrowers = borrowers
        self._state = state
        self._positions = {device.id: position for position, device in enumerate(state.node.devices)}
        self._by_device: dict[str, list[_Loan]] = defaultdict(list)

    def add(self, job: Job) -> Job:
        """Take note of a running job's loans. Return the job with the slices that the queue is to count."""
        borrower = self._borrowers.get(job.id)
        if borrower is None or len(borrower.held_mib) != len(job.slices):
            return job
        for piece, held_mib, wished_mib in zip(job.slices, borrower.held_mib, borrower.wished_mib, strict=True):
            loan = _Loan(
                job=job,
                limit_mib=piece.memory_mib,
                lent_mib=piece.borrowed_mib,
                idle_mib=min(piece.borrowed_mib, max(0, piece.memory_mib - held_mib)),
                wished_mib=max(0, wished_mib - piece.memory_mib),
                is_leaving=borrower.is_leaving,
            )
            self._by_device[piece.id].append(loan)
        return replace(job, slices=tuple(piece.guaranteed() for piece in job.slices))

    def lent_mib(self, device_id: str) -> int:
        return sum(loan.lent_mib for loan in self._by_device[device_id])

    def borrowers_on(self, device_ids: Iterable[str]) -> list[Job]:
        loans = [loan for device_id in device_ids for loan in self._by_device[device_id]]
        return list({loan.job.id: loan.job for loan in loans if loan.lent_mib}.values())

    def unpromised_mib(self, device_id: str) -> int:
        """Return the memory that nobody is guaranteed. Other programs can take it below 0."""
        position = self._positions.get(device_id)
        if position is None:
            return 0
        return self._state.node.devices[position].memory_mib - self._state.used[position].memory_mib

    def spare_mib(self, device_id: str, promised_mib: int = 0) -> int:
        """Return how much more can be lent, once that much more is guaranteed. It is below 0 by what is owed."""
        lendable_mib = max(0, self.unpromised_mib(device_id) - promised_mib - NEVER_LENT_MIB)
        return lendable_mib - self.lent_mib(device_id)

    def harm(self, device_id: str, needed_mib: int) -> int:
        """Rank a device for a new slice: 0 if its room is free, 1 if yielding frees it, and more for each MiB left."""
        if not self.lent_mib(device_id):
            return 0
        owed_mib = -self.spare_mib(device_id, needed_mib)
        if owed_mib <= 0:
            return 0
        return 1 + max(0, owed_mib - self._returnable_mib(device_id))

    def who_could_yield(self, job_id: int, device_id: str, wished_mib: int) -> list[Job]:
        """Return the borrowers whose idle loans would let a job borrow that much more, if they are enough."""
        others = [loan for loan in self._by_device[device_id] if loan.job.id != job_id]
        idle = [loan for loan in others if loan.idle_mib and not loan.wished_mib]
        lacking_mib = wished_mib - self.spare_mib(device_id)
        if 0 < lacking_mib <= sum(loan.idle_mib for loan in idle):
            return [loan.job for loan in idle]
        return []

    def recalls(self, claims: Sequence[Claim]) -> dict[int, Recall]:
        """Return what borrowers must do, by their numbers. The state already has what the claims are for."""
        recalls = self._recalls_for_wishes()
        # Where other programs have taken some of what was promised, no recall would be enough.
        claimants = {
            device_id: claim.job.id
            for claim in reversed(claims)
            if all(self.unpromised_mib(each) >= 0 for each in claim.device_ids)
            for device_id in sorted(claim.device_ids)
            if self.spare_mib(device_id) < 0
        }
        still_owed: Counter[str] = Counter()
        for device_id, job_id in claimants.items():
            still_owed[device_id] = -self.spare_mib(device_id) - self._returnable_mib(device_id)
            for loan in self._by_device[device_id]:
                if loan.returnable_mib:
                    recalls[loan.job.id] = Recall(job_id, is_claim=True, evicts=loan.is_leaving)
        for victim_id, device_id in self._victims(+still_owed).items():
            recalls[victim_id] = Recall(claimants[device_id], is_claim=True, evicts=True)
        return recalls

    def _recalls_for_wishes(self) -> dict[int, Recall]:
        recalls = {}
        for device_id, loans in self._by_device.items():
            for loan in loans:
                if loan.wished_mib:
                    for other in self.who_could_yield(loan.job.id, device_id, loan.wished_mib):
                        recalls[other.id] = Recall(loan.job.id, is_claim=False)
        return recalls

    def _victims(self, owed: Counter[str]) -> dict[int, str]:
        """Return borrowers whose ends free what is owed, each with a device that it owes. None could be spared."""
        victims: dict[int, str] = {}
        for device_id in sorted(owed):
            holding = [loan for loan in self._by_device[device_id] if loan.lent_mib > loan.returnable_mib]
            while (left_mib := owed[device_id] - self._freed_by(victims)[device_id]) > 0:
                candidates = [loan for loan in holding if loan.job.id not in victims]
                victims[_next_victim(candidates, left_mib).job.id] = device_id
        for job_id in list(victims):
            if not owed - self._freed_by(victims.keys() - {job_id}):
                del victims[job_id]
        return victims

    def _freed_by(self, job_ids: Iterable[int]) -> Counter[str]:
        """Return what these jobs' ends would free, beyond what they can return unharmed."""
        chosen = set(job_ids)
        freed: Counter[str] = Counter()
        for device_id, loans in self._by_device.items():
            freed[device_id] = sum(loan.limit_mib - loan.returnable_mib for loan in loans if loan.job.id in chosen)
        return freed

    def _returnable_mib(self, device_id: str) -> int:
        return sum(loan.returnable_mib for loan in self._by_device[device_id])


def _next_victim(loans: Sequence[_Loan], owed_mib: int) -> _Loan:
    """Of those that free enough, take the one that holds the largest loan. With none, take the one that frees most."""

    def rank(loan: _Loan) -> tuple[int, int, int]:
        freed_mib = loan.limit_mib - loan.idle_mib
        return min(freed_mib, owed_mib), loan.lent_mib - loan.idle_mib, loan.job.id

    return max(loans, key=rank)
