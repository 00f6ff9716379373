"""Whose turn it is, and which waiting jobs may start. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.host.fitting import as_allocation, devices_held, least_devices_for, slices_for
from aliquot.host.job import LAST_NUMBER, Job
from aliquot.host.limits import Limits
from aliquot.host.loans import Borrower, Claim, Loans
from aliquot.model.fit_failure import DeviceFitFailure
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.placement.fleet import NodeState

# A job with no time limit is expected to run for as long again as it has run, within these bounds.
# If it ends sooner, the upper one is the longest that jobs with a time limit can have delayed the next.
LEAST_EXPECTED_S = 15 * 60
MOST_EXPECTED_S = 60 * 60

_ROUNDING = 1e-6
_LATEST_END = attrgetter("latest_end")
_RECALL_S = 15  # about how long lent memory can take to come back

_Size = tuple[int, Request, frozenset[str]]  # A user's jobs of one size start in order.


class Obstacle(Enum):
    DEPENDENCY = auto()  # a job that it comes after has not ended
    ABSENT = auto()  # nobody is there to start it
    USER_LIMIT = auto()
    NO_ROOM = auto()  # outside the reservations of earlier jobs
    ORDER = auto()  # an earlier job of the same user and size has no room
    LENT = auto()  # it has room, once borrowers have given some back
    ABOUT_TO_START = auto()  # it has room, and such an earlier job must start first


class Reservation(NamedTuple):
    """Devices that are kept for a job which doesn't fit yet."""

    job: Job
    device_ids: frozenset[str]
    blockers: tuple[Job, ...]  # those that must end first
    expected_at: float  # when they will have


def next_turn(jobs: Sequence[Job], uid: int, absent: Collection[int] = ()) -> int:
    """Users take turns. A job's turn never changes, so a stream of later jobs can't keep it waiting."""
    after_own_jobs = [job.turn + 1 for job in jobs if job.uid == uid]
    turn = max([_current_turn(jobs, absent), *after_own_jobs])
    return min(turn, LAST_NUMBER)  # Another user can write any turn in their entries.


def _current_turn(jobs: Sequence[Job], absent: Collection[int]) -> int:
    """Return the turn that the queue has reached, at which a newcomer joins it.

    A job that can't start keeps an old turn. If that counted, all of a newcomer's jobs would get ahead of everyone's.
    """
    ids = {job.id for job in jobs}
    last_running: dict[int, int] = {}  # by user
    first_waiting: dict[int, int] = {}
    for job in jobs:
        if job.slices:
            last_running[job.uid] = max(job.turn, last_running.get(job.uid, 0))
        elif job.id not in absent and ids.isdisjoint(job.after):
            first_waiting[job.uid] = min(job.turn, first_waiting.get(job.uid, job.turn))
    if not first_waiting:
        return max(last_running.values(), default=0)
    # Users who are being served show how far it has got. A job that ran out of its turn doesn't.
    reached = [min(turn, last_running[uid] + 1) for uid, turn in first_waiting.items() if uid in last_running]
    return max([min(first_waiting.values()), *reached])


class Plan:
    """Goes through the waiting jobs in their order, as if each that may start had started.

    A job that doesn't fit reserves the devices that it needs. Later jobs may start on other devices, or on those if
    their time limits end them before it is expected to start. Between two steps, the attributes show the machine as
    the job that was just given found it. They count what borrowers are guaranteed, and `loans` has the rest.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        without_jobs: NodeState,
        now: float,
        limits: Limits | None = None,
        absent: Collection[int] = (),
        starting: Collection[int] = (),
        borrowers: Mapping[int, Borrower] | None = None,
    ) -> None:
        self.now = now
        self.limits = limits or Limits()
        self.live = {job.id: job for job in jobs}
        self.without_jobs = without_jobs
        self.state = without_jobs.without()  # a copy
        self.loans = Loans(borrowers or {}, self.state)
        self.claims: list[Claim] = []  # of the jobs that only wait for loans
        self.holders: list[Job] = []
        self.reservations: list[Reservation] = []
        self.first_of_size: dict[_Size, Job] = {size_of(job): job for job in jobs if job.id in starting}
        self.devices_held: dict[int, float] = defaultdict(float)  # by user
        self.jobs_running: Counter[int] = Counter()
        self.users_at_limit: set[int] = set()
        self._absent = absent
        self._waiting = sorted((job for job in jobs if not job.slices), key=lambda job: (job.turn, job.id))
        self._sizes_held_up: set[_Size] = set()
        # The machine only gets fuller as we go, so what has failed once needs no second try.
        self._misfits: set[tuple[Request, frozenset[str]]] = set()
        self._unreservable: set[tuple[Request, frozenset[str]]] = set()
        self._reserved_ids: frozenset[str] = frozenset()
        for job in jobs:
            if job.slices:
                self._hold(job)

    def steps(self) -> Iterator[tuple[Job, tuple[Slice, ...] | Obstacle]]:
        """Give each waiting job with its slices, or with what keeps it from starting."""
        for job in self._waiting:
            if job.after and not self.live.keys().isdisjoint(job.after):
                yield job, Obstacle.DEPENDENCY
            elif job.id in self._absent:
                yield job, Obstacle.ABSENT
            else:
                yield from self._step(job)

    def to_the_end(self) -> "Plan":
        """Return the plan once it has gone through every waiting job."""
        for _ in self.steps():
            pass
        return self

    def _step(self, job: Job) -> Iterator[tuple[Job, tuple[Slice, ...] | Obstacle]]:
        size = size_of(job)
        is_held_up = size in self._sizes_held_up
        slices = None if is_held_up else self._fit(job)
        if self._is_over_limit(job, slices):
            # The user's later jobs wait too, or a stream of small ones would keep this one over the limit for ever.
            self.users_at_limit.add(job.uid)
            yield job, Obstacle.USER_LIMIT
            return
        if slices is None:
            yield job, Obstacle.ORDER if is_held_up else Obstacle.NO_ROOM
            if not is_held_up:
                self._sizes_held_up.add(size)
                self.first_of_size[size] = job
            self._reserve(job)
            return
        if any(self.loans.harm(piece.id, piece.memory_mib) for piece in slices):
            self.claims.append(Claim(job, frozenset(piece.id for piece in slices)))
            yield job, Obstacle.LENT
        else:
            yield job, Obstacle.ABOUT_TO_START if size in self.first_of_size else slices
        self.first_of_size.setdefault(size, job)
        self._hold(replace(job, slices=slices, started_at=self.now))

    def _hold(self, job: Job) -> None:
        job = self.loans.add(job)
        # Another user's Aliquot may know a kind of device that ours doesn't, and then we can't give that device away.
        known_slices = tuple(piece for piece in job.slices if piece.kind in self.state.rules)
        if known_slices != job.slices:
            job = replace(job, slices=known_slices)
        self.holders.append(job)
        self.state.add(as_allocation(job.slices))
        self.devices_held[job.uid] += devices_held(job.slices, self.state.node.devices)
        self.jobs_running[job.uid] += 1

    def _fit(self, job: Job) -> tuple[Slice, ...] | None:
        allowed = job.candidates
        for reservation in self.reservations:
            starts_at = self.now + _RECALL_S if self.loans.borrowers_on(reservation.device_ids) else self.now
            if job.time_s is None or starts_at + job.time_s > reservation.expected_at:
                allowed -= reservation.device_ids
        if len(allowed) < job.request.count or (job.request, allowed) in self._misfits:
            return None
        result = slices_for(self.state, job.request, allowed)
        if isinstance(result, DeviceFitFailure):
            self._misfits.add((job.request, allowed))
            return None
        if any(self.loans.harm(piece.id, piece.memory_mib) for piece in result):
            return self._sparing_borrowers(job.request, allowed) or result
        return result

    def _sparing_borrowers(self, request: Request, allowed: frozenset[str]) -> tuple[Slice, ...] | None:
        """Fit the request on the devices where borrowers have the least to give up."""
        devices = [device for device in self.state.node.devices if device.id in allowed]
        harms = {device.id: self.loans.harm(device.id, request.memory_on(device)) for device in devices}
        for most in sorted(set(harms.values())):
            result = slices_for(self.state, request, frozenset(each for each in harms if harms[each] <= most))
            if not isinstance(result, DeviceFitFailure):
                return result
        return None

    def _is_over_limit(self, job: Job, slices: tuple[Slice, ...] | None) -> bool:
        if job.uid in self.users_at_limit:
            return True
        limits = self.limits.of(job.uid)
        if limits.running_jobs is not None and self.jobs_running[job.uid] >= limits.running_jobs:
            return True
        if limits.devices is None:
            return False
        devices = self.state.node.devices
        wanted = devices_held(slices, devices) if slices else least_devices_for(job, devices)
        return self.devices_held[job.uid] + wanted > limits.devices + _ROUNDING

    def _reserve(self, job: Job) -> None:
        key = (job.request, job.candidates)
        if key in self._unreservable:
            return
        reservation = self.reservation_for(job, job.candidates - self._reserved_ids)
        if reservation is None:
            self._unreservable.add(key)
            return
        self.reservations.append(reservation)
        self._reserved_ids |= reservation.device_ids

    def reservation_for(self, job: Job, allowed: frozenset[str]) -> Reservation | None:
        """Choose the devices that will do soonest once their jobs end. There are none if other programs block it."""
        if len(allowed) < job.request.count:
            return None
        device_ids = self._soonest_devices(job.request, allowed)
        if device_ids is None:
            return None
        state = self.state.without()
        blockers: list[Job] = []
        for holder in sorted(self._holders_on(device_ids), key=_LATEST_END):
            if not isinstance(slices_for(state, job.request, device_ids), DeviceFitFailure):
                break
            state.remove(as_allocation(holder.slices))
            blockers.append(holder)
        expected_at = max((self._expected_end(blocker) for blocker in blockers), default=self.now)
        return Reservation(job, device_ids, tuple(blockers), expected_at)

    def _soonest_devices(self, request: Request, allowed: frozenset[str]) -> frozenset[str] | None:
        # Among devices whose jobs have no time limits, the least used is likely to be free first. Jobs with a limit
        # don't count as use, or those that fill a reserved device would drive the reservation off it.
        lasting = self.state.without()
        for holder in self.holders:
            if holder.time_s is not None:
                lasting.remove(as_allocation(holder.slices))
        rank = {}
        for device, used in zip(lasting.node.devices, lasting.used, strict=True):
            if device.id in allowed:
                free_at = max(map(_LATEST_END, self._holders_on({device.id})), default=0)
                rank[device.id] = (free_at, used.slots, used.memory_mib)
        soonest_first = sorted(rank, key=lambda device_id: rank[device_id])
        for count in range(request.count, len(soonest_first) + 1):
            result = slices_for(self.without_jobs, request, frozenset(soonest_first[:count]))
            if not isinstance(result, DeviceFitFailure):
                return frozenset(piece.id for piece in result)
        return None

    def _holders_on(self, device_ids: Collection[str]) -> list[Job]:
        return [job for job in self.holders if any(piece.id in device_ids for piece in job.slices)]

    def _expected_end(self, job: Job) -> float:
        if job.time_s is not None:
            return job.latest_end
        has_run_s = self.now - (job.started_at or self.now)
        return self.now + min(max(LEAST_EXPECTED_S, has_run_s), MOST_EXPECTED_S)


def size_of(job: Job) -> _Size:
    return job.uid, job.request, job.candidates
