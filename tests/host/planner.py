"""Drives the planner through simulated time, on GPUs of 100 MiB."""

import math

from msgspec.structs import replace

from aliquot.host.fitting import machine_state
from aliquot.host.job import Job
from aliquot.host.loans import Borrower
from aliquot.host.queue import Obstacle, Plan, next_turn
from aliquot.host.waiting import explain_all
from aliquot.model.kind import Offer
from aliquot.model.request import Request
from aliquot.model.resize import with_limits
from aliquot.vendors.nvidia.kinds import offer_gpu


class Queue:
    def __init__(self, gpus=1, taken=(), limits=None):
        self.state = machine_state(tuple(offer_gpu(Offer(), str(n), "GPU", n, 100) for n in range(gpus)), taken)
        self.limits = limits
        self.now = 1000.0
        self.jobs = []
        self.absent = set()
        self.borrowers = {}
        self.submitted = {}
        self.started_at = {}  # in the order in which they started
        self._runs_s = {}

    @property
    def started(self):
        return list(self.started_at)

    @property
    def running(self):
        return [job for job in self.jobs if job.slices]

    def submit(self, uid, mib, gpus=1, *, cores=0, on=None, runs_s=None, absent=False, **fields):
        """A job runs for `runs_s`, or else to its time limit, or else until it is ended."""
        job_id = len(self.submitted) + 1
        candidates = frozenset(on or (device.id for device in self.state.node.devices))
        request = Request("nvidia", gpus, mib, cores=cores)
        job = Job(job_id, uid, next_turn(self.jobs, uid, self.absent), (), request, candidates, self.now, **fields)
        self.jobs.append(job)
        self.submitted[job_id] = job
        self._runs_s[job_id] = runs_s or job.time_s or math.inf
        if absent:
            self.absent.add(job_id)
        self.poll()
        return job_id

    def end(self, *job_ids):
        self.jobs = [job for job in self.jobs if job.id not in job_ids]
        self.poll()

    def advance(self, seconds):
        until = self.now + seconds
        while True:
            ends_at = {job.id: job.started_at + self._runs_s[job.id] for job in self.running}
            soonest = min(ends_at.values(), default=math.inf)
            if soonest > until:
                break
            self.now = soonest
            self.end(*(job_id for job_id, moment in ends_at.items() if moment == soonest))
        self.now = until

    def plan(self):
        return Plan(self.jobs, self.state, self.now, self.limits, self.absent, borrowers=self.borrowers)

    def put(self, job_id, **fields):
        (position,) = [position for position, job in enumerate(self.jobs) if job.id == job_id]
        self.jobs[position] = replace(self.jobs[position], **fields)

    def slices(self, job_id):
        return next(job.slices for job in self.jobs if job.id == job_id)

    def borrow(self, job_id, limit_mib, held_mib):
        """Make a running job elastic, with that limit on each of its GPUs. Nothing is checked."""
        slices = [replace(piece, ceiling_mib=100) for piece in self.slices(job_id)]
        self.put(job_id, slices=with_limits(slices, [limit_mib] * len(slices)))
        self.borrowers[job_id] = Borrower((held_mib,) * len(slices), (0,) * len(slices))

    def why(self, job_id):
        return next(waiting for job, waiting in explain_all(self.plan()) if job.id == job_id)

    def poll(self):
        while may_start := [step for step in self.plan().steps() if not isinstance(step[1], Obstacle)]:
            job, slices = may_start[-1]  # The latest asks first, and must not gain by it.
            self.jobs[self.jobs.index(job)] = replace(job, started_at=self.now, slices=slices)
            self.started_at[job.id] = self.now
            self._check_room(job, slices)

    def _check_room(self, job, slices):
        assert len({piece.id for piece in slices} & job.candidates) == job.request.count
        for device, outside in zip(self.state.node.devices, self.state.used, strict=True):
            pieces = [piece for holder in self.running for piece in holder.slices if piece.id == device.id]
            assert outside.memory_mib + sum(piece.memory_mib for piece in pieces) <= 100
            assert sum(piece.cores for piece in pieces) <= 100
